//! Brings a graph that was made for TensorRT into a form that ONNX Runtime runs on the CPU.

use super::precision::MOVING;
use super::{lower, opset, tiles};
use crate::onnx::{DataType, Index, Model, Node, Patch, TensorProto, Types};
use anyhow::Result;

/// Returns what was changed, in words. Nothing means that the file can be run as it is.
pub fn apply(model: &mut Model) -> Result<Vec<&'static str>> {
    let mut notes = Vec::new();
    if model
        .graph
        .node
        .iter()
        .any(|node| node.domain() == "samel" && lower::can_lower(node))
    {
        lower::apply_custom(model, lower::Options::default())?;
        notes.push("custom attention was lowered to standard operators for the CPU");
    }
    if needs_skip_statistics(model) {
        lower::apply_custom(model, lower::Options::default())?;
        notes
            .push("skip normalisations were lowered for the CPU, whose kernel gives no statistics");
    }
    let types = Types::infer(&model.graph);
    let is_fp8 = |name: &String| types.of(name).is_some_and(DataType::is_fp8);
    let mut inputs = model.graph.node.iter().flat_map(|node| &node.input);
    if model.opset() < opset::FP8 && inputs.any(is_fp8) {
        opset::raise(model, opset::FP8)?;
        notes.push("the opset was raised to 19 for the CPU, which needs that for fp8");
    }
    if widen_indices(model)? {
        notes.push(
            "the indices of a ScatterND were made int64 for the CPU, as the standard has them",
        );
    }
    if spread_zero_points(model)? {
        notes.push("a scalar zero point beside per-channel scales was repeated for the CPU, which needs one for each");
    }
    if simulate(model, DataType::BF16)? {
        notes.push("bfloat16 is simulated on the CPU: each operator runs in float32, and its result is rounded");
    }
    if simulate(model, DataType::F16)? {
        notes.push("float16 is simulated on the CPU: each operator runs in float32, and its result is rounded");
    }
    if tiles::apply(model)? {
        notes.push(
            "the true peaks are found one stretch after another on the CPU, by the same operations",
        );
    }
    Ok(notes)
}

fn needs_skip_statistics(model: &Model) -> bool {
    let index = Index::new(&model.graph);
    let is_used = |name: &str| index.is_output(name) || !index.consumers(name).is_empty();
    let skips = model
        .graph
        .node
        .iter()
        .filter(|node| node.op_type().starts_with("Skip") && lower::can_lower(node));
    let mut statistics = skips.flat_map(|node| [node.output_at(1), node.output_at(2)]);
    statistics.any(|name| !name.is_empty() && is_used(name))
}

/// PyTorch exports those of `torch.istft` in int32.
fn widen_indices(model: &mut Model) -> Result<bool> {
    let (types, mut patch) = (Types::infer(&model.graph), Patch::new(model, "cpu/"));
    for node in model.graph.nodes_of("ScatterND") {
        if types.of(node.input_at(1)) == Some(DataType::I32) {
            let mut wide = node.clone();
            wide.input[1] = patch.cast(node.input_at(1), DataType::I64);
            patch.nodes.push(wide);
        }
    }
    patch.apply_if_any(model)
}

fn spread_zero_points(model: &mut Model) -> Result<bool> {
    let (index, mut patch) = (Index::new(&model.graph), Patch::new(model, "cpu/"));
    for node in model
        .graph
        .node
        .iter()
        .filter(|node| node.is("QuantizeLinear") || node.is("DequantizeLinear"))
    {
        let (Some(scale), Some(zero)) = (
            index.constant(node.input_at(1)),
            index.constant(node.input_at(2)),
        ) else {
            continue;
        };
        if zero.element_count() == Some(1) && scale.element_count() > Some(1) {
            let stored = zero.storage();
            let one = match &stored.raw_data {
                Some(bytes) => bytes.to_vec(),
                None => stored.int32_data.iter().map(|&bits| bits as u8).collect(),
            };
            let bytes = one.repeat(scale.element_count().unwrap_or(0) as usize);
            let mut spread = node.clone();
            spread.input[2] = patch.constant(
                "zero",
                TensorProto::from_bytes(stored.element_type(), scale.dims(), bytes),
            );
            patch.nodes.push(spread);
        }
    }
    patch.apply_if_any(model)
}

/// Left to itself, ONNX Runtime refuses bfloat16, and keeps float32 from one float16 operator to
/// the next, which hides overflow.
fn simulate(model: &mut Model, narrow_type: DataType) -> Result<bool> {
    let (types, mut patch) = (Types::infer(&model.graph), Patch::new(model, "simulated/"));
    let is_narrow = |name: &str| types.of(name) == Some(narrow_type);
    let runs_as_it_is = |node: &Node| {
        let is_typed = node
            .reads()
            .into_iter()
            .chain(node.outputs())
            .all(|name| types.of(name).is_some());
        let is_plain =
            is_typed && node.subgraphs().next().is_none() && !MOVING.contains(&node.standard_op());
        node.is("Cast") || node.is("Shape") || narrow_type == DataType::F16 && !is_plain
    };
    let computes =
        |node: &&Node| node.input.iter().any(|input| is_narrow(input)) && !runs_as_it_is(node);
    for node in model.graph.node.iter().filter(computes) {
        let mut wide = node.clone();
        for input in wide.input.iter_mut().filter(|input| is_narrow(input)) {
            *input = patch.cast(input, DataType::F32);
        }
        let outputs = wide.output.iter_mut().filter(|output| is_narrow(output));
        let rounded: Vec<(String, String)> = outputs
            .map(|output| {
                (
                    std::mem::replace(output, patch.fresh("wide")),
                    output.clone(),
                )
            })
            .collect();
        patch.nodes.push(wide);
        for (name, wide_name) in rounded {
            patch.bind_cast(&wide_name, narrow_type, &name);
        }
    }
    patch.apply_if_any(model)
}
