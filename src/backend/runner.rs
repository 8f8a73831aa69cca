//! A loaded graph or engine, and what each caller holds to run it.

use super::Tensor;
use super::call::{Call, Rows, Shape, Source, State, View};
use super::profile::{Profile, fits};
use crate::onnx::{DataType, Dim, state_output_for};
use anyhow::{Context, Result, bail, ensure};
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    pub name: String,
    pub data_type: DataType,
    pub dims: Vec<Dim>,
}

#[derive(Clone)]
pub struct Interface {
    pub inputs: Vec<Binding>,
    pub outputs: Vec<Binding>,
    /// The shapes that each optimization profile takes. A graph has none, and takes any shape.
    pub profiles: Vec<Profile>,
    /// For each input, the output that feeds it on a stream's next call.
    pub carried: Vec<Option<usize>>,
}

/// A model that is loaded once, and shared by all who run it.
pub trait Loaded: Send + Sync {
    fn interface(&self) -> &Interface;

    fn runner(self: Arc<Self>) -> Result<Box<dyn Runner>>;
}

/// One caller's queue of calls. A failure empties it.
pub trait Runner: Send {
    /// Starts a call, and returns the shape of its first output. It leaves its first rows of
    /// state in `states`. At most two calls wait to be collected.
    fn launch(&mut self, call: &Call, states: &mut [&mut State]) -> Result<Shape>;

    /// Waits for the oldest call, and gives its first output.
    fn collect(&mut self) -> Result<View<'_>>;

    /// The same for all that it downloads.
    fn collect_all(&mut self) -> Result<Vec<Tensor>>;

    /// Forgets the calls that have not been collected.
    fn abandon(&mut self);

    /// The shape that `launch` would return. It leaves the queue as it is.
    fn output_shape(&mut self, call: &Call) -> Result<Shape>;

    /// Copies what a state holds for an input to the host.
    fn fetch(&mut self, state: &State, input: usize) -> Result<Tensor>;

    /// How long the last call computed, without copies to and from a device.
    fn last_duration(&mut self) -> Result<Duration>;

    /// None for a runner that computes on the host, inside `launch`.
    fn device(&mut self) -> Option<&mut dyn Device>;
}

/// A CUDA stream of the caller's. Zero is the default stream.
#[derive(Clone, Copy)]
pub struct ForeignStream(pub usize);

/// What only a runner on a GPU can do.
pub trait Device {
    /// Makes later calls start after what is queued on `stream`, whose memory is at `addresses`.
    /// If that stream is being captured, they are recorded in its graph.
    fn follow(&mut self, stream: ForeignStream, addresses: [u64; 2]) -> Result<()>;

    /// Makes later work on `stream` start after all that is queued here.
    fn lead(&mut self, stream: ForeignStream) -> Result<()>;

    /// Queues a copy out of the last call's first output. `from` counts from its start.
    fn copy_out(&mut self, from: Rows, to: Rows) -> Result<()>;

    /// Copies from the host, and waits.
    fn put(&mut self, bytes: &[u8], to: u64) -> Result<()>;

    fn clear(&mut self, address: u64, bytes: usize) -> Result<()>;

    /// Keeps all that the last call's shape needs, with a CUDA graph, for as long as the runner
    /// lives. No call may be queued.
    fn pin_last_shape(&mut self) -> Result<()>;

    /// The memory that the last call needs beside the weights.
    fn scratch_bytes(&self) -> Option<u64>;

    /// Repeats the last call, and gives each kernel's name and milliseconds.
    fn kernel_times(&mut self) -> Result<Vec<(String, f32)>>;
}

impl Interface {
    pub fn new(
        inputs: Vec<Binding>,
        outputs: Vec<Binding>,
        profiles: Vec<Profile>,
    ) -> Result<Self> {
        ensure!(!outputs.is_empty(), "the model has no output");
        let feeding = |input: &Binding| {
            let name = state_output_for(&input.name);
            outputs.iter().position(|output| output.name == name)
        };
        Ok(Self {
            carried: inputs.iter().map(feeding).collect(),
            inputs,
            outputs,
            profiles,
        })
    }

    /// Holds a call to the inputs' declarations and to its profile.
    pub(super) fn check(&self, call: &Call) -> Result<()> {
        let (number, count) = (call.profile, self.profiles.len());
        ensure!(
            number < count || count == 0,
            "there is no profile {number}: the engine has {count}"
        );
        for (at, input) in self.inputs.iter().enumerate() {
            let name = &input.name;
            let feed = call.feeds.get(at);
            let feed = feed.with_context(|| format!("the input {name:?} has no value"))?;
            let (shape, wanted) = (&feed.shape[..], input.data_type);
            let found = match (feed.source, self.carried[at]) {
                (Source::Tensor(tensor), _) => tensor.data_type(),
                (Source::Kept(_), Some(output)) => self.outputs[output].data_type,
                _ => wanted,
            };
            ensure!(
                found == wanted,
                "input {name:?}: expected {wanted}, found {found}"
            );
            ensure!(
                input.fits(shape),
                "input {name:?}: expected the shape {}, found {shape:?}",
                Dim::list(&input.dims)
            );
            if let Some(profile) = self.profiles.get(number)
                && !profile.admits(name, shape)
            {
                bail!("input {name:?}: profile {number} takes {profile}, not {shape:?}");
            }
        }
        Ok(())
    }
}

impl Binding {
    fn fits(&self, shape: &[usize]) -> bool {
        // ONNX Runtime reports an undeclared shape as it does a scalar's, and checks scalars
        // itself.
        self.dims.is_empty() || fits(&self.dims, shape.iter().map(|&size| size as u64))
    }
}

/// Runtimes report an open axis as -1.
pub fn dims_from(sizes: &[i64]) -> Vec<Dim> {
    sizes
        .iter()
        .map(|&size| u64::try_from(size).map_or(Dim::Open(String::new()), Dim::Fixed))
        .collect()
}
