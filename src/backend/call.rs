//! One call of a model: where its inputs come from, and where its outputs go.

use super::Tensor;
use crate::cancel::Cancel;
use crate::onnx::DataType;
use anyhow::Result;
use ndarray::{Dimension, IxDyn};
use std::any::Any;
use std::ops::Deref;

/// Up to four axes take no allocation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shape(IxDyn);

impl Shape {
    pub fn new(sizes: &[usize]) -> Self {
        Self(IxDyn(sizes))
    }

    pub fn collect(sizes: impl ExactSizeIterator<Item = usize>) -> Self {
        let mut shape = IxDyn::zeros(sizes.len());
        sizes.enumerate().for_each(|(at, size)| shape[at] = size);
        Self(shape)
    }

    /// Of one stream's share, if a call has so many `rows`.
    pub(super) fn of_a_row(&self, rows: usize) -> Self {
        let size = |(axis, &size): (usize, &usize)| if axis == 0 { size / rows } else { size };
        Self::collect(self.iter().enumerate().map(size))
    }

    pub fn bytes(&self, data_type: DataType) -> usize {
        self.0.size() * data_type.size()
    }
}

impl Deref for Shape {
    type Target = [usize];

    fn deref(&self) -> &[usize] {
        self.0.slice()
    }
}

/// Rows of bytes in a device's memory.
#[derive(Clone, Copy)]
pub struct Rows {
    pub address: u64,
    /// From the start of one row to that of the next.
    pub pitch: usize,
    pub width: usize,
    pub count: usize,
}

impl Rows {
    pub fn columns(self, bytes: std::ops::Range<usize>) -> Self {
        Self {
            address: self.address + bytes.start as u64,
            width: bytes.len(),
            ..self
        }
    }
}

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Tensor(&'a Tensor),
    /// Writes the value, in the input's type, into memory of the runner's.
    Written(&'a dyn Fn(&mut [u8]) -> Result<()>),
    /// The same in every element.
    Every(f32),
    /// The bits of the first elements of a 32-bit input, with zeros after them. It needs no memory on the host.
    Integers(&'a [i32]),
    /// The start of each row along the input's last axis. Zeros fill the rest.
    Device(Rows),
    /// What each stream's last call left in its `State`. Any other row of a batch is zeros, but for
    /// these bits at its start.
    Kept(i32),
}

#[derive(Clone)]
pub struct Feed<'a> {
    pub shape: Shape,
    pub source: Source<'a>,
}

impl<'a> Feed<'a> {
    pub fn of(tensor: &'a Tensor) -> Self {
        Self {
            shape: Shape::new(tensor.shape()),
            source: Source::Tensor(tensor),
        }
    }
}

pub struct Call<'a> {
    pub profile: usize,
    /// One for each input of the model, in their order.
    pub feeds: &'a [Feed<'a>],
    /// Beyond one, each part of the state has so many on its first axis, one for each stream.
    pub rows: usize,
    /// How many outputs, from the first on, come to the host. With none, nothing is collected.
    pub downloads: usize,
    pub cancel: &'a Cancel,
}

/// An output, in the runner's own memory.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub data_type: DataType,
    pub shape: &'a [usize],
    pub bytes: &'a [u8],
}

impl<'a> View<'a> {
    pub fn of(tensor: &'a Tensor) -> Self {
        Self {
            data_type: tensor.data_type(),
            shape: tensor.shape(),
            bytes: tensor.bytes(),
        }
    }

    pub fn to_tensor(self) -> Result<Tensor> {
        Tensor::from_bytes(self.data_type, self.shape, self.bytes)
    }
}

/// What the outputs `next_X` of a stream's last call left for its inputs `X`. It stays wherever the
/// model runs.
#[derive(Default)]
pub struct State {
    /// By input. Empty before a stream's first call.
    pub(super) shapes: Vec<Option<Shape>>,
    pub(super) memory: Option<Box<dyn Any + Send>>,
    pub(super) changes: u64,
}

impl State {
    pub fn shape(&self, input: usize) -> Option<&Shape> {
        self.shapes.get(input)?.as_ref()
    }

    /// How many calls have written to it.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// Its memory is kept for the next stream.
    pub fn reset(&mut self) {
        self.shapes.clear();
    }

    pub(super) fn memory<T: Any>(&self) -> Option<&T> {
        self.memory.as_ref()?.downcast_ref()
    }
}
