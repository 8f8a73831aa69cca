//! Tells TensorRT what it must know of a graph's axes.

use crate::onnx::{DataType, Dim, Graph, Model, Node, Patch, ValueInfo};
use crate::time::{Along, Inputs, Scope};
use anyhow::Result;
use std::collections::HashMap;

fn redeclare(value: &mut ValueInfo, change: impl FnOnce(&mut [Dim])) {
    if let Some(mut dims) = value.dims() {
        change(&mut dims);
        let data_type = value.element_type().unwrap_or(DataType::F32);
        value.value_type = ValueInfo::tensor("", data_type, Some(&dims)).value_type;
    }
}

/// For a graph that was exported for one signal. A Reshape may still fix the batch, which a probe
/// then shows.
pub fn open_batch(graph: &mut Graph) {
    let is_open =
        |input: &&ValueInfo| matches!(input.dims().as_deref(), Some([Dim::Open(_), _, ..]));
    if graph.fed_inputs().iter().any(is_open) {
        return;
    }
    let stored = Vec::from_iter(graph.stored().map(String::from));
    let is_computed = |value: &&mut ValueInfo| stored.iter().all(|name| name != value.name());
    for binding in graph
        .input
        .iter_mut()
        .chain(&mut graph.output)
        .filter(is_computed)
    {
        redeclare(binding, |dims| {
            if let [batch @ Dim::Fixed(1), _, ..] = dims {
                *batch = Dim::Open("batch".into());
            }
        });
    }
    // Inside, the batch may be on any axis, or merged with another.
    for value in graph.value_info.iter_mut().filter(is_computed) {
        redeclare(value, |dims| dims.fill(Dim::UNNAMED));
    }
}

/// TensorRT must know a convolution's channels as it parses it. `size` takes an input and an axis
/// after the first that is open.
pub fn fix_channels(graph: &mut Graph, size: impl Fn(&str, usize) -> Option<u64>) {
    for input in &mut graph.input {
        let (name, dims) = (input.name().to_owned(), input.dims().unwrap_or_default());
        for axis in (1..dims.len()).filter(|&axis| dims[axis].fixed().is_none()) {
            if let Some(size) = size(&name, axis) {
                redeclare(input, |dims| dims[axis] = Dim::Fixed(size));
            }
        }
    }
}

/// TensorRT takes axes of one name to have one size. Exporters give one name to any axis of time,
/// whatever its rate.
pub fn part_names(graph: &mut Graph, inputs: &Inputs) {
    let mut meanings = HashMap::new();
    for input in &mut graph.input {
        let Some(sizes) = inputs.shapes.get(input.name()) else {
            continue;
        };
        redeclare(input, |dims| {
            for (dim, size) in dims.iter_mut().zip(sizes) {
                if let Dim::Open(name) = dim
                    && !name.is_empty()
                    && *meanings.entry(name.clone()).or_insert(size) != size
                {
                    *name = format!("{name} as {}", Dim::from(size.clone()));
                }
            }
        });
    }
}

/// Whether it is a Squeeze of every axis that happens to have the size 1.
pub fn is_bare_squeeze(node: &Node) -> bool {
    node.is("Squeeze") && node.input_at(1).is_empty() && node.ints("axes").is_none()
}

/// Gives each bare Squeeze the axes that it takes away from one long signal.
pub fn name_squeezed(model: &mut Model, inputs: &Inputs) -> Result<()> {
    if !model.graph.node.iter().any(is_bare_squeeze) {
        return Ok(());
    }
    let (scope, mut patch) = (
        Scope::new(&model.graph, inputs, Along::Time),
        Patch::new(model, "squeezed/"),
    );
    for node in model.graph.node.iter().filter(|node| is_bare_squeeze(node)) {
        let Some(dims) = scope.dims(node.input_at(0)) else {
            continue;
        };
        let axes = Vec::from_iter((0..).zip(dims).filter(|it| it.1 == 1).map(|it| it.0));
        let squeezed = match axes.is_empty() {
            true => node.input_at(0).into(),
            false => patch.op_ints("Squeeze", node.input_at(0), &[&axes]),
        };
        patch.pass_on(&squeezed, node.output_at(0));
    }
    patch.apply_if_any(model).map(drop)
}
