//! The first half of the codec route: what the noclip decoder makes of each call.
//!
//! The audio waits on disk, so that only one model is loaded at a time.

use super::cases::{Call, Case};
use crate::backend::Tensor;
use crate::codec::Decoder;
use crate::files::Spool;
use anyhow::{Context, Result};
use std::ops::Range;
use std::rc::Rc;

pub struct Recorded {
    pub call: Call,
    /// Batch, frames and channels.
    pub shape: [usize; 3],
    /// Whether it is a case's own window in the first lane, and so stands for audio that a user hears.
    pub is_heard: bool,
    samples: Range<usize>,
}

pub struct RawAudio {
    pub cases: Vec<Rc<Case>>,
    pub calls: Vec<Recorded>,
    pub lane_count: usize,
    samples: Spool,
}

impl RawAudio {
    pub fn new(cases: Vec<Rc<Case>>, noclip: &Decoder) -> Result<Self> {
        Ok(Self {
            cases,
            calls: Vec::new(),
            lane_count: noclip.session.lanes().len(),
            samples: Spool::new(1)?,
        })
    }

    pub fn channels(&self) -> Option<usize> {
        self.calls.first().map(|recorded| recorded.shape[2])
    }

    pub fn audio(&self, recorded: &Recorded) -> Result<Vec<f32>> {
        self.samples.read(recorded.samples.clone())
    }

    /// Runs a call unless it has been run, and returns its place among `calls`.
    pub fn record(&mut self, call: Call, is_heard: bool, noclip: &mut Decoder) -> Result<usize> {
        if let Some(known) = self
            .calls
            .iter()
            .position(|recorded| !is_heard && recorded.call.is_same(&call))
        {
            return Ok(known);
        }
        let audio = run(&call, noclip)?;
        let shape = [0, 1, 2].map(|axis| audio.shape()[axis]);
        let audio = audio
            .into_f32()
            .context("the noclip decoder's output (are --limited and --noclip swapped?)")?;
        let samples = self.samples.rows()..self.samples.rows() + audio.len();
        self.samples.append(&audio)?;
        self.calls.push(Recorded {
            call,
            shape,
            is_heard,
            samples,
        });
        Ok(self.calls.len() - 1)
    }
}

pub fn run(call: &Call, decoder: &mut Decoder) -> Result<Tensor> {
    call.inputs()
        .and_then(|inputs| decoder.call(inputs, call.lane))
        .with_context(|| format!("cannot decode {:?}", call.case.name))
}
