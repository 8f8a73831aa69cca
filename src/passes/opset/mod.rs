//! Raises a model's opset, rewriting the operators whose form changed on the way.

mod old;

use crate::onnx::{Attribute, Graph, Model, Node, TensorProto};
use anyhow::{Context, Result, bail, ensure};
use std::collections::HashSet;

/// The passes emit operators in their forms from this opset on.
const OLDEST: i64 = 13;
/// Before this, operators did not broadcast as they do now.
const OLDEST_RAISED: i64 = 7;
/// The standard has fp8 from this opset on. TensorRT takes it at any.
pub const FP8: i64 = 19;
/// The newest opset whose changes are listed here.
const NEWEST_KNOWN: i64 = 29;

/// Operators whose meaning or attributes changed in a way that is not rewritten, and when.
const CHANGED: [(&str, i64); 4] = [
    ("RoiAlign", 16),
    ("DFT", 20),
    ("GridSample", 20),
    ("GroupNormalization", 21),
];

/// Raises a model that is older than the passes need. Returns the opset that it had, if so.
pub fn make_supported(model: &mut Model) -> Result<Option<i64>> {
    let from = model.opset();
    if from >= OLDEST {
        return Ok(None);
    }
    ensure!(
        from >= OLDEST_RAISED && model.header.functions.is_empty(),
        "expected opset {OLDEST_RAISED} or newer, found opset {from}; export the model again"
    );
    let (mut graph, mut names) = (model.graph.clone(), model.graph.all_names());
    old::rewrite(&mut graph, from, &mut names).with_context(|| {
        format!("cannot raise opset {from} to {OLDEST}; export the model again")
    })?;
    model.graph = graph;
    model.declare_opset(OLDEST);
    model.validate().map(|()| Some(from))
}

pub fn raise(model: &mut Model, to: i64) -> Result<()> {
    let from = model.opset();
    if from >= to {
        return Ok(());
    }
    make_supported(model)?;
    ensure!(
        to <= NEWEST_KNOWN,
        "cannot convert opset {from} to opset {to}; export the model for opset {to}"
    );
    ensure!(
        model.header.functions.is_empty(),
        "cannot convert local functions from opset {from} to opset {to}; inline them, or export the model for opset {to}"
    );
    let mut names = model.graph.all_names();
    raise_graph(
        &mut model.graph,
        &|version| from < version && version <= to,
        &mut names,
    )?;
    model.declare_opset(to);
    model.validate()
}

fn raise_graph(
    graph: &mut Graph,
    crosses: &dyn Fn(i64) -> bool,
    names: &mut HashSet<String>,
) -> Result<()> {
    for node in &mut graph.node {
        node.subgraphs_mut()
            .try_for_each(|body| raise_graph(body, crosses, names))?;
        if let Some((_, version)) = CHANGED
            .iter()
            .find(|&&(op, version)| node.is(op) && crosses(version))
        {
            bail!(
                "{} changed its form in opset {version}; export the model for that opset",
                node.label()
            );
        }
        if crosses(18) {
            graph.initializer.extend(to_opset_18(node, names));
        }
    }
    Ok(())
}

/// Returns the constant that the node now reads, if any.
fn to_opset_18(node: &mut Node, names: &mut HashSet<String>) -> Option<TensorProto> {
    if node.is("Split") && node.input_at(1).is_empty() {
        node.input.truncate(1);
        node.attribute
            .push(Attribute::int("num_outputs", node.output.len() as i64));
    }
    let is_reduction = node.standard_op().starts_with("Reduce");
    let at = node
        .attribute
        .iter()
        .position(|attribute| is_reduction && attribute.name() == "axes")?;
    let axes = node.attribute.remove(at).ints;
    let name = (0..)
        .map(|number| format!("{}/axes{number}", node.output_at(0)))
        .find(|name| names.insert(name.clone()))?;
    node.input.push(name.clone());
    Some(TensorProto {
        name: Some(name),
        ..TensorProto::from_i64(&[axes.len() as i64], &axes)
    })
}
