//! Which shapes keep a context, and the scratch that those share.

use super::context::Context;
use super::cuda::{Buffer, CudaStream};
use super::engine::LoadedPlan;
use super::kernels::Kernels;
use crate::backend::call::Call;
use anyhow::{Context as _, Result};
use std::sync::Arc;

/// How many of the latest shapes keep their context, beside those that are pinned.
const MOST_RECENT: usize = 6;

pub struct Contexts {
    /// The one that was asked for last comes last.
    pub all: Vec<Context>,
    kernels: Arc<Kernels>,
}

impl Contexts {
    pub fn new(engine: &Arc<LoadedPlan>) -> Result<Self> {
        Ok(Self {
            all: Vec::new(),
            kernels: Arc::new(Kernels::load(engine)?),
        })
    }

    pub fn latest(&mut self) -> Result<&mut Context> {
        self.all.last_mut().context("no call has run")
    }

    /// The context that is set up for a call already.
    pub fn find(&mut self, call: &Call) -> Option<&mut Context> {
        let at = self.all.iter().position(|known| known.serves(call))?;
        self.all[at..].rotate_left(1);
        self.all.last_mut()
    }

    /// The same, or else a new one, or else the least recent.
    pub fn set_up_for(&mut self, call: &Call, stream: &CudaStream) -> Result<&mut Context> {
        if self.find(call).is_none() {
            let recent = self.all.iter().filter(|it| !it.is_pinned).count();
            let spare = (recent >= MOST_RECENT).then(|| self.take_least_recent());
            let mut context = spare
                .flatten()
                .unwrap_or_else(|| Context::new(&self.kernels))?;
            context.set_up(call, stream, |bytes| self.scratch_for(bytes))?;
            self.all.push(context);
        }
        self.latest()
    }

    /// Waits until it is idle. None if all are pinned.
    fn take_least_recent(&mut self) -> Option<Result<Context>> {
        let context = self
            .all
            .remove(self.all.iter().position(|it| !it.is_pinned)?);
        Some(context.released.wait().map(|()| context))
    }

    /// The smallest that is large enough, unless half of it would lie unused. A graph has its
    /// scratch's address in it, so new scratch takes the place of the old one's contexts.
    fn scratch_for(&mut self, bytes: usize) -> Result<Arc<Buffer>> {
        let in_use = self.all.iter().filter(|context| {
            let scratch = &context.scratch;
            scratch.holds(bytes) && scratch.capacity() <= 2 * context.scratch_bytes.max(bytes)
        });
        if let Some(context) = in_use.min_by_key(|context| context.scratch.capacity()) {
            return Ok(context.scratch.clone());
        }
        while self.take_least_recent().transpose()?.is_some() {}
        let mut scratch = Buffer::default();
        scratch
            .reserve(self.kernels.engine.gpu, bytes)
            .context("the scratch of this call does not fit")?;
        Ok(Arc::new(scratch))
    }
}
