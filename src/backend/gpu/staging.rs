//! The way between the host and the engine for one call.
//!
//! A runner has two, each with a stream of its own, so one call's copies overlap the next call's
//! kernels. Their buffers are touched only while their call is not queued.

use super::context::Context;
use super::cuda::{Buffer, CudaStream, Event, Pinned};
use super::engine::LoadedPlan;
use crate::backend::call::{Shape, View};
use crate::backend::driver::Gpu;
use anyhow::Result;
use std::ops::Range;

#[derive(Default)]
struct Stage {
    host: Pinned,
    device: Buffer,
    shape: Shape,
}

pub struct Staging {
    gpu: &'static Gpu,
    pub stream: CudaStream,
    uploaded: Event,
    /// By slot.
    stages: Vec<Stage>,
    /// The slots that its call brings to the host.
    pub downloads: Range<usize>,
}

impl Staging {
    pub fn new(engine: &LoadedPlan) -> Result<Self> {
        Ok(Self {
            gpu: engine.gpu,
            stream: CudaStream::new(engine.gpu)?,
            uploaded: Event::new(engine.gpu)?,
            stages: engine.indices.iter().map(|_| Stage::default()).collect(),
            downloads: 0..0,
        })
    }

    /// Makes room for a context's calls, in these slots.
    pub fn reserve(&mut self, context: &Context, slots: impl Iterator<Item = usize>) -> Result<()> {
        for slot in slots {
            let (stage, (_, bytes)) = (&mut self.stages[slot], context.memory(slot));
            stage.host.reserve(self.gpu, bytes)?;
            stage.device.reserve(self.gpu, bytes)?;
        }
        Ok(())
    }

    /// Takes what `write` writes to an input of the context, in the order of `compute`.
    pub fn upload(
        &mut self,
        write: &dyn Fn(&mut [u8]) -> Result<()>,
        (context, slot): (&Context, usize),
        compute: &CudaStream,
    ) -> Result<()> {
        let (stage, (address, bytes)) = (&mut self.stages[slot], context.memory(slot));
        let host = stage.host.reserve(self.gpu, bytes)?;
        write(host)?;
        stage.device.reserve(self.gpu, bytes)?;
        self.stream.upload(host, stage.device.address())?;
        self.stream.record(&self.uploaded)?;
        compute.wait_for(&self.uploaded)?;
        compute.copy(stage.device.address(), address, bytes)
    }

    /// Moves outputs aside, releases the context for its next call, and brings them to the host.
    pub fn download(
        &mut self,
        context: &Context,
        slots: Range<usize>,
        compute: &CudaStream,
    ) -> Result<()> {
        for slot in slots.clone() {
            let (stage, (address, bytes)) = (&mut self.stages[slot], context.memory(slot));
            stage.shape.clone_from(&context.shapes[slot]);
            stage.device.reserve(self.gpu, bytes)?;
            compute.copy(address, stage.device.address(), bytes)?;
        }
        compute.record(&context.released)?;
        self.stream.wait_for(&context.released)?;
        for slot in slots.clone() {
            let stage = &mut self.stages[slot];
            let host = stage.host.reserve(self.gpu, context.memory(slot).1)?;
            self.stream.download(stage.device.address(), host)?;
        }
        self.downloads = slots;
        Ok(())
    }

    /// Valid once the stream has been waited for.
    pub fn view(&mut self, engine: &LoadedPlan, slot: usize) -> View<'_> {
        let (stage, data_type) = (&mut self.stages[slot], engine.binding(slot).data_type);
        View {
            data_type,
            shape: &stage.shape,
            bytes: &stage.host.bytes()[..stage.shape.bytes(data_type)],
        }
    }
}
