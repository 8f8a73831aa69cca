//! Lowers custom operators either as the source computes them, or for speed.

use super::layer::Layer;
use super::lower::{self, attention};
use super::precision::{self, Precision};
use crate::onnx::{Changes, DataType, Graph, Index, Model, Node};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::fmt;

/// How SAME-L's sliding-window attention is written in standard operators.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Tuning {
    /// Keep the source's types.
    Exact,
    /// Run the attention and its projections in float16.
    Fast,
}

impl Tuning {
    pub(crate) fn usual_for(precision: Precision) -> Self {
        if matches!(precision, Precision::Fp32 | Precision::Auto) {
            Self::Exact
        } else {
            Self::Fast
        }
    }
}

impl fmt::Display for Tuning {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(if *self == Self::Exact {
            "exact"
        } else {
            "fast"
        })
    }
}

/// Whether the two tunings give different graphs.
pub fn matters(model: &Model) -> bool {
    model.graph.node.iter().any(attention::is_sliding)
}

/// The tuning that a graph's attention was lowered with, told by the type of its mask.
pub fn found_in(graph: &Graph) -> Option<Tuning> {
    let mask = graph
        .initializer
        .iter()
        .find(|tensor| tensor.name().ends_with(attention::MASKED))?;
    Some(if mask.element_type() == DataType::F16 {
        Tuning::Fast
    } else {
        Tuning::Exact
    })
}

/// `most_latents` is the longest call that the graph must run as an engine.
pub fn apply(model: &mut Model, tuning: Tuning, most_latents: u64) -> Result<Changes> {
    if tuning == Tuning::Exact || !matters(model) {
        return lower::apply_with(
            model,
            lower::Options {
                attention_type: DataType::F32,
                most_latents,
            },
        );
    }
    let projections = projections(&Index::new(&model.graph));
    let changes = lower::apply_with(
        model,
        lower::Options {
            attention_type: DataType::F16,
            most_latents,
        },
    )?;
    precision::narrow_layers(
        model,
        DataType::F16,
        &|node| projections.contains(node.output_at(0)),
        &[],
    )?;
    Ok(changes)
}

/// The outputs of the nearest layers on both sides of each attention.
fn projections<'a>(index: &Index<'a>) -> HashSet<String> {
    let upstream = |node: &'a Node| {
        node.input
            .iter()
            .filter_map(|input| index.producer(input))
            .collect()
    };
    let downstream = |node: &'a Node| {
        node.outputs()
            .flat_map(|output| index.consumers(output))
            .copied()
            .collect()
    };
    let mut found = HashSet::new();
    for neighbours in [&upstream as &dyn Fn(&'a Node) -> Vec<&'a Node>, &downstream] {
        let mut pending: Vec<&Node> = index
            .graph
            .node
            .iter()
            .filter(|node| attention::is_sliding(node))
            .collect();
        let mut seen = HashSet::new();
        while let Some(node) = pending.pop() {
            if Layer::of(index, node).is_some() {
                found.insert(node.output_at(0).to_owned());
            } else if !node.is("Shape") {
                pending.extend(
                    neighbours(node)
                        .into_iter()
                        .filter(|next| seen.insert(next.output_at(0))),
                );
            }
        }
    }
    found
}
