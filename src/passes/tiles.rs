//! Runs a filter that is written as shifted slices on one stretch of time after another.
//!
//! The true-peak stage is such a filter. TensorRT fuses it, but ONNX Runtime holds about twenty
//! copies of the signal for it. Each value still comes from the same operations on the same values.

use crate::onnx::{Attribute, DataType, Graph, Index, Model, Node, Patch, Types, ValueInfo};
use anyhow::Result;
use std::collections::HashMap;

/// A filter with fewer slices holds little.
const LEAST_SLICES: usize = 8;
/// The longest tile, which stays in a processor's cache.
const MOST_STEPS: i64 = 1 << 13;

struct Filter<'g> {
    padded: &'g str,
    rank: i64,
    axis: i64,
    nodes: Vec<&'g Node>,
    result: &'g str,
    /// By how much that is shorter than `padded`.
    lost_steps: i64,
}

/// Returns whether there was any such filter.
pub fn apply(model: &mut Model) -> Result<bool> {
    let (index, types) = (Index::new(&model.graph), Types::infer(&model.graph));
    let mut patch = Patch::new(model, "tiles/");
    for pad in model.graph.nodes_of("Pad") {
        let is_float = types.of(pad.output_at(0)) == Some(DataType::F32);
        if let Some(filter) = Filter::after(pad, &model.graph, &index).filter(|_| is_float) {
            filter.emit(&mut patch);
        }
    }
    patch.apply_if_any(model)
}

/// The axis of a Slice that drops so many steps at its ends, whatever the length.
fn trimming(node: &Node, index: &Index) -> Option<(i64, i64)> {
    let one = |at| Some(<[i64; 1]>::try_from(index.integers(node.input_at(at))?).ok()?[0]);
    let is_plain = node.is("Slice") && node.input.len() == 4;
    let (start, end, axis) = (one(1).filter(|_| is_plain)?, one(2)?, one(3)?);
    let at_the_end = if end == i64::MAX {
        0
    } else {
        end.checked_neg()?
    };
    let is_small = |steps| (0..MOST_STEPS).contains(&steps);
    (is_small(start) && is_small(at_the_end) && end != 0).then(|| (axis, start + at_the_end))
}

impl<'g> Filter<'g> {
    /// All that follows from a Pad by such slices and by pointwise arithmetic, if it has one result.
    fn after(pad: &'g Node, graph: &'g Graph, index: &Index<'g>) -> Option<Self> {
        let (padded, readers) = (pad.output_at(0), index.consumers(pad.output_at(0)));
        (readers.len() >= LEAST_SLICES && pad.input_at(3).is_empty()).then_some(())?;
        let rank = index.integers(pad.input_at(1))?.len() as i64 / 2;
        let (axis, _) = trimming(readers[0], index).filter(|(axis, _)| (0..rank).contains(axis))?;
        let (mut lost, mut nodes) = (HashMap::from([(padded, 0)]), Vec::new());
        let is_scalar = |name: &&str| index.constant(name).is_some_and(|it| it.dims().is_empty());
        let mut loss_of = |node: &'g Node| {
            let steps = if matches!(node.standard_op(), "Add" | "Sub" | "Mul" | "Abs" | "Max") {
                let signals = node.inputs().filter(|name| !is_scalar(name));
                let mut each = signals.map(|name| lost.get(name).copied());
                let first = each.next()??;
                each.all(|steps| steps == Some(first)).then_some(first)?
            } else {
                let before = *lost.get(node.input_at(0))?;
                before + trimming(node, index).filter(|(own, _)| *own == axis)?.1
            };
            lost.insert(node.output_at(0), steps)
        };
        graph.node.iter().for_each(|node| _ = loss_of(node));
        nodes.extend(
            graph
                .node
                .iter()
                .filter(|node| node.output_at(0) != padded && lost.contains_key(node.output_at(0))),
        );
        let leaves = |node: &&&Node| {
            let mut readers = index.consumers(node.output_at(0)).iter();
            index.is_output(node.output_at(0))
                || readers.any(|it| !lost.contains_key(it.output_at(0)))
        };
        let [last] = <[_; 1]>::try_from(Vec::from_iter(nodes.iter().filter(leaves))).ok()?;
        let result = last.output_at(0);
        Some(Self {
            padded,
            rank,
            axis,
            lost_steps: lost[result],
            result,
            nodes,
        })
    }

    fn emit(&self, patch: &mut Patch) {
        let Self { rank, axis, .. } = *self;
        let shape = patch.op("Shape", &[self.padded]);
        let steps = patch.slice(&shape, 0, axis, axis + 1);
        let steps = patch.op_ints("Sub", &steps, &[&[self.lost_steps]]);
        let tile = patch.op_ints("Min", &steps, &[&[MOST_STEPS]]);
        let whole = patch.rounded_up(&steps, MOST_STEPS);
        let count = patch.op_ints("Div", &whole, &[&[MOST_STEPS]]);
        let count = patch.op_ints("Reshape", &count, &[&[]]);
        let body = Attribute::graph("body", self.body(patch, &tile));
        let tiles = patch.op_with("Loop", &[&count, ""], [body]);

        // The tiles lie along a new first axis, which joins the time axis.
        let order = Vec::from_iter((1..=axis).chain([0]).chain(axis + 1..=rank));
        let in_order = patch.transpose(&tiles, &order);
        let (before, after) = (
            patch.slice(&shape, 0, 0, axis),
            patch.slice(&shape, 0, axis + 1, rank),
        );
        let rest = patch.ints(&[-1]);
        let joined_shape = patch.concat(&[&before, &rest, &after], 0);
        let joined = patch.op("Reshape", &[&in_order, &joined_shape]);
        let (start, axes) = (patch.ints(&[0]), patch.ints(&[axis]));
        let result = patch.op("Slice", &[&joined, &start, &steps, &axes]);
        patch.bind(&result, self.result);
    }

    /// Zeros fill the last tile, and what they reach is cut off again.
    fn body(&self, patch: &mut Patch, tile: &str) -> Graph {
        let outer = std::mem::take(&mut patch.nodes);
        let [number, goes_on] = ["number", "goes_on"].map(|hint| patch.fresh(hint));
        let start = patch.op("Mul", &[&number, tile]);
        let length = patch.op_ints("Add", tile, &[&[self.lost_steps]]);
        let (end, axes) = (
            patch.op("Add", &[&start, &length]),
            patch.ints(&[self.axis]),
        );
        let stretch = patch.op("Slice", &[self.padded, &start, &end, &axes]);
        let shape = patch.op("Shape", &[&stretch]);
        let present = patch.slice(&shape, 0, self.axis, self.axis + 1);
        let missing = patch.op("Sub", &[&length, &present]);
        let at_the_end =
            Vec::from_iter((0..2 * self.rank).map(|at| i64::from(at == self.rank + self.axis)));
        let pads = patch.op_ints("Mul", &missing, &[&at_the_end]);
        let mut copies = HashMap::from([(self.padded, patch.op("Pad", &[&stretch, &pads]))]);
        for node in &self.nodes {
            let inputs = node
                .inputs()
                .map(|name| copies.get(name).map_or(name, String::as_str));
            let copy = patch.op(node.op_type(), &Vec::from_iter(inputs));
            copies.insert(node.output_at(0), copy);
        }
        let still = patch.op("Identity", &[&goes_on]);
        let scalar = |name: &str, data_type| ValueInfo::tensor(name, data_type, Some(&[]));
        Graph {
            name: Some(patch.fresh("tile")),
            node: std::mem::replace(&mut patch.nodes, outer),
            input: vec![
                scalar(&number, DataType::I64),
                scalar(&goes_on, DataType::BOOL),
            ],
            output: vec![
                scalar(&still, DataType::BOOL),
                ValueInfo::tensor(&copies[self.result], DataType::F32, None),
            ],
            ..Graph::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn tiles_give_the_same_bits_on_any_axis_and_at_any_length() {
        for (axis, length) in [(0, 1), (1, 8192), (2, 8193), (1, 20_000)] {
            let [input, output] = ["x", "y"].map(|name| binding(name, DataType::F32, &[-1; 3]));
            let mut filter = model(17, vec![input], output, |patch| {
                let pads = Vec::from_iter((0..6).map(|at| 4 * i64::from(at % 3 == axis)));
                let padded = patch.op_ints("Pad", "x", &[&pads]);
                let taps = (0..9).map(|at| (patch.shifted(&padded, axis, at, 8), 0.3 * at as f32));
                let taps = Vec::from_iter(taps);
                patch.weighted_sum(taps)
            });
            let mut shape = [2, 3, 2];
            shape[axis as usize] = length;
            // A second result keeps the filter as it is.
            let mut whole = filter.clone();
            let product = whole.graph.nodes_of("Mul").next().unwrap().output_at(0);
            let product = ValueInfo::tensor(product, DataType::F32, None);
            whole.graph.output.push(product);
            assert!(!apply(&mut whole).unwrap() && apply(&mut filter).unwrap());
            let [found, expected] = [filter, whole].map(|it| run(&it, [("x", noise(&shape, 1))]));
            assert!(found == expected, "{shape:?}");
        }
    }
}
