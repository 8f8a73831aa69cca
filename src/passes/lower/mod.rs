//! Rewrites operators that TensorRT cannot build as ones that it can, from tables of bodies.
//!
//! A custom operator that cannot be lowered is an error. A standard one is left as it is.

pub mod attention;
mod dot_product;
mod elu;
mod fourier;
mod masked_division;
mod norms;
mod overlap_add;
mod resize;
mod scatter;
mod site;
mod turns;

pub use dot_product::unparsed_feature;
pub use fourier::{BASIS, MOST_POINTS, inverse_basis};
pub use site::Options;

use super::opset;
use crate::onnx::{Changes, DataType, Index, Model, Node, Patch, Types, ValueInfo};
use anyhow::{Context, Result, bail, ensure};
use site::Site;
use std::collections::HashMap;
use std::ops::RangeInclusive;

struct Lowering {
    domain: &'static str,
    op_type: &'static str,
    /// From the required inputs to all of them.
    inputs: RangeInclusive<usize>,
    body: Body,
}

/// Emits the body and returns its outputs by position.
type Body = fn(&mut Site) -> Result<Vec<String>>;

const MICROSOFT: &str = "com.microsoft";

const CUSTOM: &[Lowering] = &[
    Lowering {
        domain: "samel",
        op_type: "diff_attn_swa",
        inputs: 3..=3,
        body: attention::body,
    },
    Lowering {
        domain: MICROSOFT,
        op_type: "SkipLayerNormalization",
        inputs: 3..=5,
        body: norms::skip,
    },
    Lowering {
        domain: MICROSOFT,
        op_type: "SkipSimplifiedLayerNormalization",
        inputs: 3..=4,
        body: norms::skip_simplified,
    },
    Lowering {
        domain: MICROSOFT,
        op_type: "SimplifiedLayerNormalization",
        inputs: 2..=2,
        body: norms::simplified,
    },
    // ONNX Runtime registers this one in the standard domain, though the standard does not have it.
    Lowering {
        domain: "",
        op_type: "SimplifiedLayerNormalization",
        inputs: 2..=2,
        body: norms::simplified,
    },
];

const fn standard(op_type: &'static str, inputs: RangeInclusive<usize>, body: Body) -> Lowering {
    Lowering {
        domain: "",
        op_type,
        inputs,
        body,
    }
}

const STANDARD: &[Lowering] = &[
    standard("Attention", 3..=7, dot_product::body),
    standard("Col2Im", 3..=3, overlap_add::body),
    standard("CumSum", 2..=2, turns::body),
    standard("DFT", 1..=3, fourier::dft),
    standard("Elu", 1..=1, elu::body),
    standard("Resize", 1..=4, resize::body),
    standard("STFT", 2..=4, fourier::stft),
    standard("ScatterElements", 3..=3, scatter::body),
    standard("ScatterND", 3..=3, scatter::body),
];

fn lowering_in(table: &'static [Lowering], node: &Node) -> Option<&'static Lowering> {
    table.iter().find(|entry| {
        entry.op_type == node.op_type()
            && entry.domain
                == if node.is_standard() {
                    ""
                } else {
                    node.domain()
                }
    })
}

/// Whether it is a custom operator that has a lowering.
pub fn can_lower(node: &Node) -> bool {
    lowering_in(CUSTOM, node).is_some()
}

/// The nodes that are neither standard operators nor calls of the model's own functions.
pub fn custom_nodes(model: &Model) -> impl Iterator<Item = &Node> {
    model
        .all_nodes()
        .filter(|node| (!node.is_standard() || can_lower(node)) && !model.is_call(node))
}

/// Lowers in the source's types.
pub fn apply(model: &mut Model) -> Result<Changes> {
    apply_with(model, Options::default())
}

pub fn apply_with(model: &mut Model, options: Options) -> Result<Changes> {
    let source = model.graph.clone();
    opset::make_supported(model)?;
    apply_standard(model)?;
    apply_custom(model, options)?;
    Ok(Changes::between(&source, &model.graph))
}

/// Only makes running phases exact. The graph shows that this is right, and no run could: the
/// source's own phase drifts by whole turns.
pub fn make_phases_exact(model: &mut Model) -> Result<()> {
    let (patch, _) = standard_patch(model, |node| node.is("CumSum"));
    patch.apply_if_any(model).map(drop)
}

/// A model in which each standard operator that `apply` would rewrite has its rewrite beside it, on
/// the same inputs. Its outputs are the results of both, in pairs, with a label for each pair.
pub fn side_by_side(model: &Model) -> Result<(Model, Vec<String>)> {
    let (mut patch, _) = standard_patch(model, |_| true);
    let (index, types) = (Index::new(&model.graph), Types::infer(&model.graph));
    let mut labels = Vec::new();
    patch.outputs.clear();
    for at in 0..patch.nodes.len() {
        let own = patch.nodes[at].output_at(0).to_owned();
        if let Some(node) = index.producer(&own) {
            let (rewritten, data_type) = (
                patch.fresh("rewritten"),
                types.of(&own).unwrap_or(DataType::F32),
            );
            patch.nodes[at].output = vec![rewritten.clone()];
            let pair = [own, rewritten].map(|name| ValueInfo::tensor(&name, data_type, None));
            patch.outputs.extend(pair);
            labels.push(node.label());
        }
    }
    let mut both = model.clone();
    patch.apply_if_any(&mut both).map(|_| (both, labels))
}

/// Why each standard operator that has a lowering is left alone, by its first output.
pub type LeftAlone = HashMap<String, String>;

/// The model as `apply` leaves its standard operators, for a report on it.
pub fn standard_form(model: &Model) -> (Model, LeftAlone) {
    let mut lowered = model.clone();
    let raised = opset::make_supported(&mut lowered);
    let left_alone = raised
        .and_then(|_| apply_standard(&mut lowered))
        .unwrap_or_default();
    (lowered, left_alone)
}

fn apply_standard(model: &mut Model) -> Result<LeftAlone> {
    let (patch, left_alone) = standard_patch(model, |_| true);
    patch.apply_if_any(model).map(|_| left_alone)
}

fn standard_patch(model: &Model, is_chosen: fn(&Node) -> bool) -> (Patch, LeftAlone) {
    let (index, types) = (Index::new(&model.graph), Types::infer(&model.graph));
    let (mut patch, mut left_alone) = (Patch::new(model, ""), LeftAlone::new());
    for node in model
        .graph
        .node
        .iter()
        .filter(|node| is_chosen(node) && !model.is_call(node))
    {
        let Some(lowering) = lowering_in(STANDARD, node) else {
            continue;
        };
        let (nodes, initializers) = (patch.nodes.len(), patch.initializers.len());
        let mut site = Site {
            patch: &mut patch,
            node,
            index: &index,
            types: &types,
            options: Options::default(),
        };
        if let Err(why) = inline(lowering, &mut site) {
            patch.nodes.truncate(nodes);
            patch.initializers.truncate(initializers);
            left_alone.insert(node.output_at(0).into(), format!("{why:#}"));
        }
    }
    (patch, left_alone)
}

/// Leaves every standard operator as it is.
pub fn apply_custom(model: &mut Model, options: Options) -> Result<()> {
    opset::make_supported(model)?;
    let (index, types) = (Index::new(&model.graph), Types::infer(&model.graph));
    let mut patch = Patch::new(model, "");
    if let Some(node) = model.enclosed_nodes().find(|node| can_lower(node)) {
        bail!(
            "cannot lower {}, which is inside an If or Loop body or a local function",
            node.label()
        );
    }
    for node in &model.graph.node {
        if let Some(lowering) = lowering_in(CUSTOM, node) {
            inline(
                lowering,
                &mut Site {
                    patch: &mut patch,
                    node,
                    index: &index,
                    types: &types,
                    options,
                },
            )
            .with_context(|| format!("cannot lower {}", node.label()))?;
        }
    }
    patch.apply(model)?;
    let in_use =
        |domain: &str| domain.is_empty() || model.all_nodes().any(|node| node.domain() == domain);
    let unused: Vec<&str> = CUSTOM
        .iter()
        .map(|entry| entry.domain)
        .filter(|domain| !in_use(domain))
        .collect();
    model
        .header
        .opset_import
        .retain(|opset| !unused.contains(&opset.domain()));
    Ok(())
}

fn inline(lowering: &Lowering, site: &mut Site) -> Result<()> {
    let (node, (required, most)) = (site.node, lowering.inputs.clone().into_inner());
    ensure!(
        node.input.len() <= most,
        "expected at most {most} inputs, found {}",
        node.input.len()
    );
    if let Some(position) = (0..required).find(|&position| node.input_at(position).is_empty()) {
        bail!("expected {required} inputs, found none at position {position}");
    }
    site.patch.set_prefix(&format!("{}/", node.display_name()));
    let results = (lowering.body)(site)?;
    for (position, name) in node.outputs_by_position() {
        let result = results.get(position).with_context(|| {
            format!(
                "it uses output {position}, and the body has only {}",
                results.len()
            )
        })?;
        // A body's outputs may feed each other, so each is passed on and none is renamed.
        site.patch.pass_on(result, name);
    }
    Ok(())
}
