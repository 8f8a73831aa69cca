//! A graph with one open size, its length or its batch, and every shape as a formula in that.

use super::inputs::{Inputs, Size};
use super::units::{SLACK, is_whole};
use crate::onnx::{Extent, Graph, Index, Sizes, Types};

/// Formulas must hold from this length on. A shorter call can differ only where a slice or a mask is
/// cut short by an end of the signal, which the reach allows for.
const LEAST_LENGTH: i64 = 32;
/// The value of the open size wherever a number is needed. Nearly any divisor divides it.
const EXAMPLE: i64 = 720_720;
/// The length while the batch is open.
const SOME_LENGTH: usize = 720;

/// What a walk follows.
#[derive(Clone, Copy, PartialEq)]
pub enum Along {
    Time,
    /// Its entries stand where the latents otherwise do.
    Batch,
}

pub struct Scope<'a> {
    pub index: Index<'a>,
    pub sizes: Sizes,
    pub types: Types,
    pub along: Along,
    /// The latents for each unit of the open size.
    unit: f64,
    /// For a graph that takes only one length, and so has no open size.
    fixed: Option<i64>,
}

impl<'a> Scope<'a> {
    pub fn new(graph: &'a Graph, inputs: &Inputs, along: Along) -> Self {
        let (fixed, step) = (inputs.fixed_length(graph), inputs.step as i64);
        let open = Extent::variable((LEAST_LENGTH + step - 1) / step).scaled(step);
        let (length, batch) = match along {
            Along::Time => (fixed.map(Extent::from).or(open), 1.into()),
            Along::Batch => {
                let usual = SOME_LENGTH.next_multiple_of(inputs.step) as i64;
                (Some(fixed.unwrap_or(usual).into()), Extent::variable(2))
            }
        };
        let size = |size: &Size| match *size {
            Size::Fixed(size) => Some(i64::try_from(size).ok()?.into()),
            Size::PerLatent(rate) => length.as_ref()?.scaled(rate.try_into().ok()?),
            Size::Batch => Some(batch.clone()),
            Size::Any => Some(1.into()),
        };
        let shapes = inputs.shapes.iter().filter_map(|(name, sizes)| {
            Some((&**name, sizes.iter().map(size).collect::<Option<_>>()?))
        });
        let is_time = along == Along::Time;
        Self {
            index: Index::new(graph),
            sizes: Sizes::given(graph, shapes),
            types: Types::infer(graph),
            along,
            unit: if is_time { step as f64 } else { 1.0 },
            fixed: fixed.filter(|_| is_time),
        }
    }

    pub fn is_fixed(&self) -> bool {
        self.fixed.is_some()
    }

    /// In the example, as are `size` and `dims`.
    pub fn latents(&self) -> f64 {
        self.fixed
            .map_or(EXAMPLE as f64 * self.unit, |it| it as f64)
    }

    /// None if it does not follow from the open size alone.
    pub fn size(&self, extent: &Extent) -> Option<i64> {
        extent.trend().and(extent.at(EXAMPLE))
    }

    pub fn dims(&self, tensor: &str) -> Option<Vec<i64>> {
        let shape = self.sizes.shape(tensor)?;
        shape.iter().map(|extent| self.size(extent)).collect()
    }

    /// By how much it grows with each latent.
    pub fn rate(&self, extent: &Extent) -> Option<f64> {
        Some(extent.trend()?.growth / self.unit)
    }

    /// The same for each rounding in it that the model's own lengths do not make exact.
    pub fn roundings(&self, extent: &Extent) -> Vec<f64> {
        let uneven = extent.roundings().into_iter().filter(|&it| !is_whole(it));
        uneven.map(|growth| growth / self.unit).collect()
    }

    /// The only axis whose size is open, with its rate.
    pub fn open_axis(&self, tensor: &str) -> Option<(usize, f64)> {
        let shape = self.sizes.shape(tensor)?;
        let mut open = (0..shape.len()).filter(|&axis| shape[axis].fixed().is_none());
        let axis = open.next().filter(|_| open.next().is_none())?;
        Some((axis, self.rate(&shape[axis]).filter(|&rate| rate > 0.0)?))
    }

    /// By how many latents an axis is longer than the signal, at the least and at the most, if each
    /// of its places stands for `step` of them. None if it does not keep up with the signal.
    pub fn excess(&self, extent: &Extent, step: f64) -> Option<[f64; 2]> {
        let offsets = extent.trend()?.offsets.map(|offset| offset * step);
        match self.fixed {
            Some(latents) => Some(offsets.map(|length| length - latents as f64)),
            None => ((self.rate(extent)? * step - 1.0).abs() < SLACK).then_some(offsets),
        }
    }
}
