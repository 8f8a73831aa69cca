//! What is known of each tensor: its shape, and its values if it holds sizes.

use super::extent::Extent;
use crate::onnx::{DataType, TensorProto};
use std::collections::HashMap;

/// None where it is open, or cannot be told.
pub type Size = Option<i64>;
/// None where it cannot be told.
pub(super) type Inferred = Option<Extent>;

/// No shape is longer, and so no list that describes one.
pub(super) const LONGEST: usize = 64;

#[derive(Default)]
pub struct Sizes {
    pub(super) shapes: HashMap<String, Vec<Extent>>,
    /// Of the small tensors that hold sizes.
    pub(super) values: HashMap<String, Values>,
    /// The short lists of floats that are stored, among which are the scales of a Resize.
    pub(super) floats: HashMap<String, Vec<f64>>,
    /// Whether a scale counts as the simple fraction that it is rounded from.
    pub(super) rounds_scales: bool,
    pub(super) open_sizes: usize,
}

impl Sizes {
    pub fn shape(&self, tensor: &str) -> Option<&[Extent]> {
        self.shapes.get(tensor).map(Vec::as_slice)
    }

    /// The shape, if none of its sizes is open.
    pub fn dims(&self, tensor: &str) -> Option<Vec<i64>> {
        self.shape(tensor)?.iter().map(Extent::fixed).collect()
    }

    /// The integers of a scalar or a short list, such as a shape.
    pub fn list(&self, tensor: &str) -> Option<Vec<Option<Extent>>> {
        let length = match self.dims(tensor)?[..] {
            [] => 1,
            [length] if length <= LONGEST as i64 => length as usize,
            _ => return None,
        };
        let whole = self.values.get(tensor).and_then(Values::whole);
        Some(whole.map_or(vec![None; length], <[_]>::to_vec))
    }

    /// The same, if none of them changes with the length.
    pub fn integers(&self, tensor: &str) -> Option<Vec<i64>> {
        self.list(tensor)?
            .into_iter()
            .map(|it| it?.fixed())
            .collect()
    }
}

pub(super) fn known(values: &[i64]) -> Vec<Inferred> {
    values.iter().map(|&value| Some(value.into())).collect()
}

const LARGEST_WHOLE_FLOAT: f64 = (1 << 24) as f64;

#[derive(Clone)]
pub(super) struct Values {
    /// In row-major order. A truth value is 0 or 1.
    pub items: Vec<Inferred>,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Integer,
    /// Each value is its item over this.
    Float(i64),
}

impl Kind {
    pub fn of(data_type: DataType) -> Option<Self> {
        match data_type {
            DataType::I32 | DataType::I64 => Some(Self::Integer),
            DataType::F32 | DataType::F64 => Some(Self::Float(1)),
            _ => None,
        }
    }

    pub fn divisor(self) -> i64 {
        match self {
            Self::Integer => 1,
            Self::Float(divisor) => divisor,
        }
    }
}

impl Values {
    pub fn stored(tensor: &TensorProto) -> Option<Self> {
        let kind = Kind::of(tensor.element_type())?;
        (tensor.element_count()? <= LONGEST as u64).then_some(())?;
        let item = |value: f64| {
            let is_whole = value.fract() == 0.0 && value.abs() <= LARGEST_WHOLE_FLOAT;
            (kind == Kind::Integer || is_whole).then(|| (value as i64).into())
        };
        let items = tensor.values().ok()?.into_iter().map(item).collect();
        Some(Self { items, kind })
    }

    pub fn whole(&self) -> Option<&[Inferred]> {
        (self.kind.divisor() == 1).then_some(&self.items)
    }
}
