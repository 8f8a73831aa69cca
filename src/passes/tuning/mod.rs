//! Rewrites a graph in the forms that TensorRT has its best kernels for.

mod cores;
mod fused;
mod gates;
mod masks;
mod paddings;
mod rotary;
mod synthesis;
mod trunks;

use super::blocks::MASKED;
use super::layer::Layer;
use super::lower::{self, attention};
use super::precision::{self, Precision};
use crate::onnx::{Changes, DataType, Graph, Index, Model, Node, Patch};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::fmt;

/// How far a model is rewritten for speed. Each does what the one before it does, and more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Tuning {
    /// Only lower what TensorRT cannot build.
    Exact,
    /// Rewrite layers for better kernels, in the source's types.
    Layout,
    /// Run the attention in float16, where TensorRT fuses it.
    Fast,
}

impl Tuning {
    pub(crate) fn usual_for(precision: Precision) -> Self {
        if matches!(precision, Precision::Fp32 | Precision::Auto) {
            Self::Layout
        } else {
            Self::Fast
        }
    }

    /// Whether it changes the type that anything is computed in.
    pub(crate) fn narrows(self) -> bool {
        self == Self::Fast
    }
}

impl fmt::Display for Tuning {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&format!("{self:?}").to_lowercase())
    }
}

/// The rewrites that keep every type, in their order. Each patch is empty if it finds nothing.
const LAYOUTS: [fn(&Model) -> Patch; 3] = [paddings::patch, synthesis::patch, trunks::patch];

/// Whether a tuning gives another graph than the exact one does.
pub fn matters(model: &Model, tuning: Tuning) -> bool {
    if tuning == Tuning::Exact {
        return false;
    }
    let (model, _) = &lower::standard_form(model);
    tuning.narrows() && model.graph.node.iter().any(attention::is_sliding)
        || fused::any_to_rewrite(&model.graph, tuning.narrows())
        || LAYOUTS.iter().any(|patch| !patch(model).nodes.is_empty())
}

/// The tuning that a graph's attention was rewritten with. A lowering's is told by its mask's type.
pub fn found_in(graph: &Graph) -> Option<Tuning> {
    if fused::any_in(graph) {
        return Some(Tuning::Fast);
    }
    let mask = graph
        .initializer
        .iter()
        .find(|tensor| tensor.name().ends_with(MASKED))?;
    Some(if mask.element_type() == DataType::F16 {
        Tuning::Fast
    } else {
        Tuning::Exact
    })
}

/// `most_latents` is the longest call that the graph must run as an engine.
pub fn apply(model: &mut Model, tuning: Tuning, most_latents: u64) -> Result<Changes> {
    let (source, projections) = (model.graph.clone(), projections(&Index::new(&model.graph)));
    let options = lower::Options {
        attention_type: match tuning.narrows() {
            true => DataType::F16,
            false => DataType::F32,
        },
        most_latents,
    };
    lower::apply_with(model, options)?;
    if tuning == Tuning::Exact {
        return Ok(Changes::between(&source, &model.graph));
    }
    let has_attention =
        fused::rewrite(model, tuning.narrows())? || source.node.iter().any(attention::is_sliding);
    if tuning.narrows() && has_attention {
        let is_projection = |node: &Node| projections.contains(node.output_at(0));
        precision::narrow_layers(model, DataType::F16, &is_projection, &[])?;
        rotary::set_apart(model)?;
        gates::split(model)?;
    }
    for patch in LAYOUTS {
        patch(model).apply_if_any(model)?;
    }
    Ok(Changes::between(&source, &model.graph))
}

/// The one rewrite that helps a step graph too. The others join its state where kernels would fuse.
pub fn for_steps(model: &mut Model) -> Result<()> {
    synthesis::patch(model).apply_if_any(model).map(drop)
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
