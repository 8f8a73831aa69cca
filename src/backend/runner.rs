//! A loaded graph or engine.

use super::profile::{Profile, Shapes};
use super::{Tensor, Tensors};
use crate::onnx::{DataType, Dim};
use anyhow::{Context, Result, ensure};
use std::time::Duration;

#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    pub name: String,
    pub data_type: DataType,
    pub dims: Vec<Dim>,
}

/// A loaded graph or engine.
pub trait Runner: Send {
    fn inputs(&self) -> &[Binding];

    fn outputs(&self) -> &[Binding];

    /// The shapes that each optimization profile takes. A graph has none, and takes any shape.
    fn profiles(&self) -> &[Profile];

    /// Chooses the profile for the calls that follow. A graph ignores it.
    fn select_profile(&mut self, profile: usize) -> Result<()>;

    /// Returns the outputs in the order of `outputs`. Inputs that the graph lacks are ignored.
    fn run(&mut self, inputs: &Tensors) -> Result<Vec<Tensor>>;

    /// How long the last call computed, without copies to and from a device.
    fn last_duration(&self) -> Result<Duration>;

    /// The device memory that the selected profile needs beside the weights.
    fn scratch_bytes(&self) -> Option<u64>;

    /// Repeats the last call, and gives each kernel's name and milliseconds. A graph has none.
    fn kernel_times(&mut self) -> Result<Vec<(String, f32)>> {
        Ok(Vec::new())
    }

    /// None for a runner whose memory is the host's anyway.
    fn state_keeper(&mut self) -> Option<&mut dyn StateKeeper> {
        None
    }
}

/// A runner that keeps a stream's state on its device, where each `next_X` feeds the input `X`.
pub trait StateKeeper {
    /// Runs a call and keeps its state. A state input that is not given gets what the last such
    /// call kept. Returns the first output.
    fn step(&mut self, inputs: &Tensors) -> Result<Tensor>;

    /// By the input that each feeds.
    fn kept_shapes(&self) -> Shapes;

    /// Copies what is kept for an input to the host.
    fn fetch(&mut self, input: &str) -> Result<Tensor>;
}

impl Binding {
    /// This input's value, checked against its declaration.
    pub fn value_in<'t>(&self, inputs: &'t Tensors) -> Result<&'t Tensor> {
        let Self {
            name,
            data_type,
            dims,
        } = self;
        let tensor = inputs
            .get(name)
            .with_context(|| format!("no value was given for the input {name:?}"))?;
        let (found, shape) = (tensor.data_type(), tensor.shape());
        ensure!(
            found == *data_type,
            "input {name:?}: expected {data_type}, found {found}"
        );
        let fits =
            |(dim, &size): (&Dim, &usize)| dim.fixed().is_none_or(|fixed| fixed == size as u64);
        // ONNX Runtime reports an undeclared shape as it does a scalar's, and checks scalars
        // itself.
        ensure!(
            dims.is_empty() || dims.len() == shape.len() && dims.iter().zip(shape).all(fits),
            "input {name:?}: expected the shape {}, found {shape:?}",
            Dim::list(dims)
        );
        Ok(tensor)
    }
}

/// Runtimes report an open axis as -1.
pub fn dims_from(sizes: &[i64]) -> Vec<Dim> {
    sizes
        .iter()
        .map(|&size| u64::try_from(size).map_or(Dim::Open(String::new()), Dim::Fixed))
        .collect()
}
