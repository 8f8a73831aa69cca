//! The order of calls that runs an engine, apart from the calls themselves.

use crate::backend::profile::Profile;
use crate::backend::{Binding, Runner, Tensor, Tensors};
use anyhow::{Context, Result, ensure};
use std::time::Duration;

/// An engine's interface. Slots number the inputs first and then the outputs.
#[derive(Clone, Default)]
pub struct Description {
    pub inputs: Vec<Binding>,
    pub outputs: Vec<Binding>,
    pub profiles: Vec<Profile>,
    pub scratch_bytes: Vec<usize>,
}

/// One execution context on one stream.
pub trait Device: Send {
    /// Makes the device current on this thread, which may not be the one that made the last call.
    fn enter(&self) -> Result<()>;
    fn describe(&self) -> Result<Description>;
    fn select_profile(&mut self, profile: usize) -> Result<()>;
    /// Replaces the context's scratch memory.
    fn allocate_scratch(&mut self, bytes: usize) -> Result<()>;
    fn set_shape(&mut self, slot: usize, shape: &[usize]) -> Result<()>;
    fn shape(&mut self, slot: usize) -> Result<Vec<usize>>;
    /// Replaces a slot's device buffer and its pinned twin.
    fn allocate(&mut self, slot: usize, bytes: usize) -> Result<()>;
    fn upload(&mut self, slot: usize, bytes: &[u8]) -> Result<()>;
    fn clear(&mut self, slot: usize, bytes: usize) -> Result<()>;
    /// Records an enqueue as a CUDA graph, without running it.
    fn capture(&mut self) -> Result<()>;
    /// Starts the engine, from the last captured graph or by an enqueue.
    fn launch(&mut self, captured: bool) -> Result<()>;
    /// Waits for the stream.
    fn download(&mut self, slot: usize, bytes: usize) -> Result<&[u8]>;
    fn last_duration(&self) -> Result<Duration>;
    /// Enqueues under TensorRT's profiler.
    fn kernel_times(&mut self) -> Result<Vec<(String, f32)>>;
}

/// What a successful call leaves set up for the next.
struct Prepared {
    /// Of every slot.
    shapes: Vec<Vec<usize>>,
    /// None until a capture has been tried.
    captured: Option<bool>,
}

pub struct GpuRunner<D> {
    device: D,
    engine: Description,
    cuda_graphs: bool,
    /// None after a failed switch.
    profile: Option<usize>,
    capacities: Vec<usize>,
    prepared: Option<Prepared>,
}

impl<D: Device> GpuRunner<D> {
    pub fn new(device: D, cuda_graphs: bool) -> Result<Self> {
        let engine = device.describe()?;
        let capacities = vec![0; engine.inputs.len() + engine.outputs.len()];
        let mut runner = Self {
            device,
            engine,
            cuda_graphs,
            profile: None,
            capacities,
            prepared: None,
        };
        runner.select_profile(0)?;
        Ok(runner)
    }

    fn bytes(&self, slot: usize, shape: &[usize]) -> Result<usize> {
        let binding = self
            .engine
            .inputs
            .iter()
            .chain(&self.engine.outputs)
            .nth(slot)
            .context("no such binding")?;
        let bytes = binding
            .data_type
            .bytes_for(shape.iter().product::<usize>() as u64);
        Ok(bytes.with_context(|| format!("{:?} has no size in bytes", binding.name))? as usize)
    }

    /// An engine that cannot be captured still runs, and is not tried again.
    fn capture(&mut self) -> bool {
        if let Err(reason) = self.device.capture() {
            log::warn!(
                "this engine runs without a CUDA graph, because it cannot be captured in one: {reason:#}"
            );
            self.cuda_graphs = false;
        }
        self.cuda_graphs
    }

    fn prepare(&mut self, values: &[&Tensor]) -> Result<Prepared> {
        let number = self
            .profile
            .context("no optimization profile is selected")?;
        let profile = &self.engine.profiles[number];
        let mut shapes = Vec::new();
        for (slot, (Binding { name, .. }, value)) in
            self.engine.inputs.iter().zip(values).enumerate()
        {
            let shape = value.shape();
            ensure!(
                profile.admits(name, shape),
                "input {name:?}: profile {number} takes {:?} to {:?}, not {shape:?}",
                profile.min.0[name],
                profile.max.0[name]
            );
            self.device.set_shape(slot, shape)?;
            shapes.push(shape.to_vec());
        }
        for slot in shapes.len()..self.capacities.len() {
            shapes.push(self.device.shape(slot)?);
        }
        for (slot, shape) in shapes.iter().enumerate() {
            // TensorRT wants an address even for an empty tensor.
            let bytes = self.bytes(slot, shape)?.max(1);
            if bytes > self.capacities[slot] {
                self.capacities[slot] = 0;
                self.device.allocate(slot, bytes)?;
                self.capacities[slot] = bytes;
            }
        }
        Ok(Prepared {
            shapes,
            captured: (!self.cuda_graphs).then_some(false),
        })
    }
}

impl<D: Device> Runner for GpuRunner<D> {
    fn inputs(&self) -> &[Binding] {
        &self.engine.inputs
    }

    fn outputs(&self) -> &[Binding] {
        &self.engine.outputs
    }

    fn profiles(&self) -> &[Profile] {
        &self.engine.profiles
    }

    fn select_profile(&mut self, profile: usize) -> Result<()> {
        let count = self.engine.profiles.len();
        ensure!(
            profile < count,
            "there is no profile {profile}: the engine has {count}"
        );
        if self.profile != Some(profile) {
            self.device.enter()?;
            (self.profile, self.prepared) = (None, None);
            // TensorRT does not promise that addresses outlast a switch, so they are given again.
            self.capacities.fill(0);
            self.device.select_profile(profile)?;
            self.device
                .allocate_scratch(self.engine.scratch_bytes[profile])?;
            self.profile = Some(profile);
        }
        Ok(())
    }

    fn run(&mut self, inputs: &Tensors) -> Result<Vec<Tensor>> {
        let values: Vec<&Tensor> = self
            .engine
            .inputs
            .iter()
            .map(|input| input.value_in(inputs))
            .collect::<Result<_>>()?;
        self.device.enter()?;
        // Taken, so that a failure anywhere below makes the next call start afresh.
        let repeated = self.prepared.take().filter(|last| {
            values
                .iter()
                .zip(&last.shapes)
                .all(|(value, shape)| value.shape() == shape)
        });
        let prepared = match repeated {
            // The first enqueue after a change of shape does work that cannot be captured.
            Some(last @ Prepared { captured: None, .. }) => Prepared {
                captured: Some(self.capture()),
                ..last
            },
            Some(last) => last,
            None => self.prepare(&values)?,
        };
        for (slot, value) in values.iter().enumerate() {
            self.device.upload(slot, value.bytes())?;
        }
        let output_slots = values.len()..prepared.shapes.len();
        for slot in output_slots.clone() {
            // Whatever goes wrong unreported, the last call's audio is gone.
            self.device
                .clear(slot, self.bytes(slot, &prepared.shapes[slot])?)?;
        }
        self.device.launch(prepared.captured == Some(true))?;
        let mut outputs = Vec::new();
        for slot in output_slots {
            let (shape, data_type) = (
                &prepared.shapes[slot],
                self.engine.outputs[outputs.len()].data_type,
            );
            let bytes = self.bytes(slot, shape)?;
            outputs.push(Tensor::from_bytes(
                data_type,
                shape,
                self.device.download(slot, bytes)?,
            )?);
        }
        self.prepared = Some(prepared);
        Ok(outputs)
    }

    fn last_duration(&self) -> Result<Duration> {
        self.device.last_duration()
    }

    fn scratch_bytes(&self) -> Option<u64> {
        Some(self.engine.scratch_bytes[self.profile?] as u64)
    }

    fn kernel_times(&mut self) -> Result<Vec<(String, f32)>> {
        self.prepared.take().context("there is no call to repeat")?;
        // The profiler stays on the context, and waits inside each enqueue, which a capture
        // forbids.
        self.cuda_graphs = false;
        self.device.kernel_times()
    }
}
