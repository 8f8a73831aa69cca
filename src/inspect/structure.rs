//! Recovers a transformer's shape from its wiring. Initializer names change between exports, so a
//! weight is always found from the node that reads it.

use crate::onnx::{Index, Node};
use crate::passes::layer::Layer;
use crate::passes::lower::attention;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashSet, VecDeque};
use std::fmt;

/// How many nodes a search for a neighbouring layer may visit.
const MOST_VISITS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Attention {
    /// `samel::diff_attn_swa`, or its lowering.
    SlidingDifferential,
    /// Softmax attention whose halves are subtracted.
    Differential,
    Softmax,
}

impl fmt::Display for Attention {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(match self {
            Self::SlidingDifferential => "sliding-window differential",
            Self::Differential => "differential",
            Self::Softmax => "softmax",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Block {
    /// The attention node, or the block's first Softmax.
    pub node: String,
    pub attention: Attention,
    pub width: Option<i64>,
    pub heads: Option<i64>,
    /// The layer that projects attention back to the model's width.
    pub projection: Option<String>,
}

/// The rows and columns of a dense layer's constant weight.
fn dense_weight(index: &Index, node: &Node) -> Option<[i64; 2]> {
    let layer = Layer::of(index, node).filter(|layer| layer.position == 1)?;
    match *layer.dims() {
        [rows, columns] if layer.output_axis == 1 => Some([rows, columns]),
        // A convolution of width 1 is a dense layer too.
        [columns, rows] | [columns, rows, 1] => Some([rows, columns]),
        _ => None,
    }
}

/// The nodes from `start` to the nearest dense layer downstream, and that layer.
fn up_to_projection<'a>(index: &Index<'a>, start: &'a Node) -> (Vec<&'a Node>, Option<&'a Node>) {
    let (mut pending, mut seen, mut passed) = (VecDeque::from([start]), HashSet::new(), Vec::new());
    while let Some(node) = pending.pop_front().filter(|_| passed.len() < MOST_VISITS) {
        if dense_weight(index, node).is_some() {
            return (passed, Some(node));
        }
        passed.push(node);
        let readers = node
            .outputs()
            .flat_map(|output| index.consumers(output))
            .filter(|reader| !reader.is("Shape"));
        pending.extend(readers.filter(|reader| seen.insert(reader.output_at(0))));
    }
    (passed, None)
}

/// The last entry of the nearest Reshape upstream that splits a projection into heads.
fn head_width(index: &Index, softmax: &Node) -> Option<i64> {
    let (mut pending, mut seen) = (VecDeque::from([softmax]), HashSet::new());
    while let Some(node) = pending.pop_front().filter(|_| seen.len() < MOST_VISITS) {
        // Before the projection, a last axis is the model's width and not a head's.
        if dense_weight(index, node).is_some() {
            continue;
        }
        let last_size = || {
            let parts = index
                .producer(node.input_at(1))
                .filter(|parts| parts.is("Concat"));
            let last = parts
                .and_then(|parts| parts.input.last())
                .map_or(node.input_at(1), String::as_str);
            index
                .integers(index.source_through(last, &["Unsqueeze"]))?
                .pop()
                .filter(|&size| size > 0)
        };
        if let Some(size) = node.is("Reshape").then(last_size).flatten() {
            return Some(size);
        }
        // Queries come through first inputs, while masks and shapes come through the others.
        let inputs = if node.is("Where") {
            &node.input[1.min(node.input.len())..]
        } else {
            &node.input[..1.min(node.input.len())]
        };
        pending.extend(
            inputs
                .iter()
                .filter(|input| seen.insert(input.as_str()))
                .filter_map(|input| index.producer(input)),
        );
    }
    None
}

/// One block for each attention, in graph order.
pub fn blocks(index: &Index) -> Vec<Block> {
    let (mut blocks, mut projections) = (Vec::new(), HashSet::new());
    for node in &index.graph.node {
        let is_custom = attention::is_sliding(node);
        if !is_custom && !node.is("Softmax") {
            continue;
        }
        let (passed, projection) = up_to_projection(index, node);
        let weighs_values = is_custom
            || passed
                .iter()
                .take(8)
                .any(|step| step.is("MatMul") || step.is("Einsum"));
        // Both halves of a differential attention lead to one projection.
        if !weighs_values
            || projection.is_some_and(|projection| !projections.insert(projection.output_at(0)))
        {
            continue;
        }
        let weight = projection.and_then(|projection| dense_weight(index, projection));
        let attention = match passed.iter().any(|step| subtracts_heads(index, step)) {
            _ if is_custom || has_band_mask(index, node) => Attention::SlidingDifferential,
            true => Attention::Differential,
            false => Attention::Softmax,
        };
        let heads = node.int("num_heads").or_else(|| {
            let ([rows, _], head_width) = (weight?, head_width(index, node)?);
            (rows % head_width == 0).then_some(rows / head_width)
        });
        blocks.push(Block {
            node: node.label(),
            attention,
            width: weight.map(|[_, columns]| columns),
            heads,
            projection: projection.map(Node::label),
        });
    }
    blocks
}

/// A Sub of two results of attention, as opposed to one in a shape computation.
fn subtracts_heads(index: &Index, node: &Node) -> bool {
    let moves = ["Cast", "Identity", "Transpose", "Reshape", "Slice", "Split"];
    let is_product = |input: &String| {
        index
            .producer(index.source_through(input, &moves))
            .is_some_and(|source| source.is("MatMul"))
    };
    node.is("Sub") && node.input.iter().all(is_product)
}

/// A lowering adds a mask that it makes from a constant band of queries by keys.
fn has_band_mask(index: &Index, softmax: &Node) -> bool {
    const MASKING: [&str; 6] = ["Add", "Mul", "Sub", "Where", "And", "Cast"];
    let is_band = |tensor: &&str| {
        let band = index.constant(tensor);
        band.is_some_and(|band| matches!(*band.dims(), [queries, keys] if keys - queries == 2 * attention::REACH))
    };
    let mut tensors = vec![softmax.input_at(0)];
    for _ in 0..6 {
        let producers = tensors.iter().filter_map(|tensor| index.producer(tensor));
        tensors = producers
            .filter(|node| MASKING.contains(&node.standard_op()))
            .flat_map(Node::reads)
            .collect();
        if tensors.iter().any(is_band) {
            return true;
        }
    }
    false
}

/// The value that most blocks have.
pub fn usual(blocks: &[Block], value: impl Fn(&Block) -> Option<i64>) -> Option<i64> {
    let mut counts: BTreeMap<i64, usize> = BTreeMap::new();
    for value in blocks.iter().filter_map(value) {
        *counts.entry(value).or_default() += 1;
    }
    counts
        .into_iter()
        .max_by_key(|&(_, count)| count)
        .map(|(value, _)| value)
}
