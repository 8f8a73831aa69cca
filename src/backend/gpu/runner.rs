//! The order of calls that runs an engine, apart from the calls themselves.

use crate::backend::profile::{Profile, Shapes};
use crate::backend::{Binding, Runner, StateKeeper, Tensor, Tensors};
use crate::onnx::state_output_for;
use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;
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
    /// Copies an output to a spare buffer on the device, which outlasts every slot's own.
    fn keep(&mut self, slot: usize, bytes: usize) -> Result<()>;
    /// Copies what was kept of an output into an input, on the device.
    fn restore(&mut self, kept: usize, slot: usize, bytes: usize) -> Result<()>;
    fn download_kept(&mut self, kept: usize, bytes: usize) -> Result<Vec<u8>>;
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

/// An output of a stream's last call, which waits on the device.
#[derive(Clone)]
struct Kept {
    slot: usize,
    shape: Vec<usize>,
}

/// Where an input's value comes from.
enum Feed<'a> {
    Host(&'a Tensor),
    Device(Kept),
}

impl Feed<'_> {
    fn shape(&self) -> &[usize] {
        match self {
            Self::Host(value) => value.shape(),
            Self::Device(kept) => &kept.shape,
        }
    }
}

pub struct GpuRunner<D> {
    device: D,
    engine: Description,
    cuda_graphs: bool,
    /// None after a failed switch.
    profile: Option<usize>,
    capacities: Vec<usize>,
    prepared: Option<Prepared>,
    /// By the input that each feeds.
    kept: BTreeMap<String, Kept>,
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
            kept: BTreeMap::new(),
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

    /// Starts a call. State is copied between buffers and never swapped, so the addresses that a
    /// CUDA graph has recorded stay right.
    fn launch(&mut self, feeds: &[Feed]) -> Result<Prepared> {
        self.device.enter()?;
        // Taken, so that a failure anywhere in the call makes the next one start afresh.
        let repeated = self.prepared.take().filter(|last| {
            feeds
                .iter()
                .zip(&last.shapes)
                .all(|(feed, shape)| feed.shape() == shape)
        });
        let prepared = match repeated {
            // The first enqueue after a change of shape does work that cannot be captured.
            Some(last @ Prepared { captured: None, .. }) => Prepared {
                captured: Some(self.capture()),
                ..last
            },
            Some(last) => last,
            None => self.prepare(feeds)?,
        };
        for (slot, shape) in prepared.shapes.iter().enumerate() {
            let bytes = self.bytes(slot, shape)?;
            match feeds.get(slot) {
                Some(Feed::Host(value)) => self.device.upload(slot, value.bytes()),
                Some(Feed::Device(kept)) => self.device.restore(kept.slot, slot, bytes),
                // Whatever goes wrong unreported, the last call's audio is gone.
                None => self.device.clear(slot, bytes),
            }?;
        }
        self.device.launch(prepared.captured == Some(true))?;
        Ok(prepared)
    }

    fn download(&mut self, output: usize, prepared: &Prepared) -> Result<Tensor> {
        let slot = self.engine.inputs.len() + output;
        let shape = prepared
            .shapes
            .get(slot)
            .context("the engine has no output")?;
        let (bytes, data_type) = (
            self.bytes(slot, shape)?,
            self.engine.outputs[output].data_type,
        );
        Tensor::from_bytes(data_type, shape, self.device.download(slot, bytes)?)
    }

    fn prepare(&mut self, values: &[Feed]) -> Result<Prepared> {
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
        let feeds = self
            .engine
            .inputs
            .iter()
            .map(|input| input.value_in(inputs).map(Feed::Host));
        let prepared = self.launch(&feeds.collect::<Result<Vec<_>>>()?)?;
        let outputs = (0..self.engine.outputs.len()).map(|output| self.download(output, &prepared));
        let outputs = outputs.collect::<Result<_>>()?;
        self.prepared = Some(prepared);
        Ok(outputs)
    }

    fn state_keeper(&mut self) -> Option<&mut dyn StateKeeper> {
        Some(self)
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

impl<D: Device> StateKeeper for GpuRunner<D> {
    fn step(&mut self, inputs: &Tensors) -> Result<Tensor> {
        let feed = |input: &Binding| match self.kept.get(&input.name) {
            Some(kept) if !inputs.contains_key(&input.name) => Ok(Feed::Device(kept.clone())),
            _ => input.value_in(inputs).map(Feed::Host),
        };
        let feeds: Vec<Feed> = self.engine.inputs.iter().map(feed).collect::<Result<_>>()?;
        let prepared = self.launch(&feeds)?;
        let audio = self.download(0, &prepared)?;

        // A failure below would leave some state old and some new, so it ends the stream.
        self.kept.clear();
        let mut kept = BTreeMap::new();
        for input in &self.engine.inputs {
            let feeds_it = |output: &Binding| output.name == state_output_for(&input.name);
            let Some(output) = self.engine.outputs.iter().position(feeds_it) else {
                continue;
            };
            ensure!(
                self.engine.outputs[output].data_type == input.data_type,
                "the state {:?} leaves the engine in another type than it enters in",
                input.name
            );
            let slot = feeds.len() + output;
            let shape = prepared.shapes[slot].clone();
            self.device.keep(slot, self.bytes(slot, &shape)?)?;
            kept.insert(input.name.clone(), Kept { slot, shape });
        }
        (self.kept, self.prepared) = (kept, Some(prepared));
        Ok(audio)
    }

    fn kept_shapes(&self) -> Shapes {
        let sizes = |kept: &Kept| kept.shape.iter().map(|&size| size as u64).collect();
        Shapes(
            self.kept
                .iter()
                .map(|(name, kept)| (name.clone(), sizes(kept)))
                .collect(),
        )
    }

    fn fetch(&mut self, input: &str) -> Result<Tensor> {
        let Kept { slot, shape } = self.kept.get(input).context("no such state is kept")?;
        let data_type = self.engine.outputs[slot - self.engine.inputs.len()].data_type;
        self.device.enter()?;
        let bytes = self
            .device
            .download_kept(*slot, self.bytes(*slot, shape)?)?;
        Tensor::from_bytes(data_type, shape, &bytes)
    }
}
