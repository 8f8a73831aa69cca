//! A graph with one open size, its length or its batch, and every shape as a formula in that.

use super::inputs::{Inputs, Size};
use super::units::{SLACK, is_whole};
use crate::onnx::{Extent, Graph, Index, Node, Sizes, Types};

/// Formulas must hold from this length on. A shorter call can differ only where a slice or a mask is
/// cut short by an end of the signal, which the reach allows for.
const LEAST_LENGTH: i64 = 32;
/// No pooling or Resize needs more latents for its first places.
const MOST_DEGENERATE: i64 = 4096;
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

fn sizes_for(graph: &Graph, inputs: &Inputs, length: Option<Extent>, batch: Extent) -> Sizes {
    let size = |size: &Size| match *size {
        Size::Fixed(size) => Some(i64::try_from(size).ok()?.into()),
        Size::PerLatent(rate) => length.as_ref()?.scaled(rate.try_into().ok()?),
        Size::Batch => Some(batch.clone()),
        Size::Any => Some(1.into()),
    };
    let shapes = inputs.shapes.iter().filter_map(|(name, sizes)| {
        Some((&**name, sizes.iter().map(size).collect::<Option<_>>()?))
    });
    Sizes::given(graph, shapes)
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
        let is_time = along == Along::Time;
        Self {
            index: Index::new(graph),
            sizes: sizes_for(graph, inputs, length, batch),
            types: Types::infer(graph),
            along,
            unit: if is_time { step as f64 } else { 1.0 },
            fixed: fixed.filter(|_| is_time),
        }
    }

    /// The least length, from `least` on, at which the formulas hold, as they do at any above it.
    pub fn shortest_regular(&self, inputs: &Inputs, least: usize) -> usize {
        let (graph, step) = (self.index.graph, inputs.step as i64);
        let formulas = |name, count: i64| {
            let extents = self.sizes.shape(name)?.iter();
            extents.map(|it| it.at(count)).collect::<Option<Vec<_>>>()
        };
        let is_degenerate = |count: &i64| {
            let mut nodes = graph.node.iter();
            nodes.any(|node| self.is_degenerate(node, *count) == Some(true))
        };
        let is_cut_short = |count: &i64| {
            let own = sizes_for(graph, inputs, Some((count * step).into()), 1.into());
            graph.node.iter().flat_map(Node::outputs).any(|name| {
                let both = own.dims(name).zip(formulas(name, *count));
                both.is_some_and(|(own, formulas)| own != formulas)
            })
        };
        let first = least.div_ceil(inputs.step) as i64;
        let first = first
            + (first..first + MOST_DEGENERATE)
                .take_while(is_degenerate)
                .count() as i64;
        let last_odd = (first..(LEAST_LENGTH + step - 1) / step).rfind(is_cut_short);
        (last_odd.map_or(first, |count| count + 1) * step) as usize
    }

    /// Whether a node has so few places that runtimes treat it in a way of their own.
    fn is_degenerate(&self, node: &Node, count: i64) -> Option<bool> {
        let is_pooling = node.standard_op().ends_with("Pool");
        (is_pooling || node.is("Resize")).then_some(())?;
        let (axis, _) = self.open_axis(node.output_at(0))?;
        let [from, to] =
            [node.input_at(0), node.output_at(0)].map(|it| self.sizes.shape(it)?.get(axis));
        let (is_scaled, from, to) = (from != to, from?.at(count)?, to?.at(count)?);
        let is_centred = node.text("coordinate_transformation_mode") == Some(b"pytorch_half_pixel");
        // The step of a linear Resize copies such a signal, as they do.
        let is_copied = is_scaled && from == to && node.text("mode") != Some(b"linear");
        Some(to < 1 || !is_pooling && (is_copied || is_centred && to == 1 && from > 1))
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
