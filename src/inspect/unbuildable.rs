//! The standard operators of a graph that TensorRT cannot build.
//!
//! Only what is sure to fail is listed. The builder has the last word on the rest.

use super::data_flow::DataFlow;
use crate::onnx::{DataType, Index, Model, Node, Types};
use crate::passes::{axes, lower};
use serde::Serialize;
use std::collections::{BTreeMap, HashSet};
use std::fmt;

/// Those that NVIDIA's table for TensorRT 10.15 marks as unsupported.
#[rustfmt::skip]
const MISSING: [&str; 42] = [
    "AffineGrid", "Bernoulli", "BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor",
    "CenterCropPad", "Col2Im", "Compress", "ConcatFromSequence", "ConvInteger", "DFT", "Det",
    "DynamicQuantizeLinear", "ImageDecoder", "MatMulInteger", "MaxRoiPool", "MaxUnpool",
    "MelWeightMatrix", "Multinomial", "NegativeLogLikelihoodLoss", "Optional",
    "OptionalGetElement", "OptionalHasElement", "QLinearConv", "QLinearMatMul", "RegexFullMatch",
    "SequenceAt", "SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert",
    "SequenceLength", "SequenceMap", "SoftmaxCrossEntropyLoss", "SplitToSequence", "StringConcat",
    "StringNormalizer", "StringSplit", "TfIdfVectorizer", "Unique",
];

/// The nodes of one operator that fail for one reason.
#[derive(Serialize)]
pub struct Unbuildable {
    pub operator: String,
    pub count: usize,
    /// The name of the first.
    pub example: String,
    pub reason: String,
    /// Standard TensorRT may take them.
    pub only_in_rtx: bool,
    pub can_be_lowered: bool,
    pub is_shaped_by_data: bool,
}

impl fmt::Display for Unbuildable {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            operator,
            count,
            example,
            reason,
            ..
        } = self;
        let such_as = if *count > 1 { "such as " } else { "" };
        write!(out, "{count} {operator} ({such_as}{example:?}): {reason}")?;
        if self.can_be_lowered {
            write!(out, "; `engine-build transform --lower` rewrites that")?;
        }
        Ok(())
    }
}

pub fn find(model: &Model) -> Vec<Unbuildable> {
    let (index, types) = (Index::new(&model.graph), Types::infer(&model.graph));
    let flow = DataFlow::of(model);
    let shaped: HashSet<_> = flow.shaped_by_data.iter().map(|it| &it.output).collect();
    // Functions are left to the parser, which reads only those that are called.
    let nodes = model.graph.all_nodes().filter(|node| !model.is_call(node));
    let failing = Vec::from_iter(nodes.filter_map(|node| {
        let is_shaped_by_data = shaped.contains(&node.output);
        Some((node, failure(node, &index, &types, is_shaped_by_data)?))
    }));
    if failing.is_empty() {
        return Vec::new();
    }

    let (lowered, left_alone) = lower::standard_form(model);
    let is_left = {
        let nodes = lowered.graph.all_nodes();
        let left: HashSet<_> = nodes.map(|node| (node.op_type(), &node.output)).collect();
        move |node: &Node| left.contains(&(node.op_type(), &node.output))
    };
    let mut found = BTreeMap::new();
    for (node, (mut reason, only_in_rtx)) in failing {
        if let Some(why) = left_alone.get(node.output_at(0)) {
            reason = format!("{reason}, and {why}");
        }
        let can_be_lowered = !is_left(node);
        let entry = found.entry((node.op_type(), reason.clone(), can_be_lowered));
        let entry = entry.or_insert_with(|| Unbuildable {
            operator: node.op_type().into(),
            count: 0,
            example: node.display_name().into(),
            reason,
            only_in_rtx,
            can_be_lowered,
            is_shaped_by_data: shaped.contains(&node.output),
        });
        entry.count += 1;
    }
    found.into_values().collect()
}

/// Why a node fails, and whether that is known only of TensorRT-RTX.
fn failure(
    node: &Node,
    index: &Index,
    types: &Types,
    is_shaped_by_data: bool,
) -> Option<(String, bool)> {
    let (input, in_rtx) = (node.input_at(0), |what: &str| {
        Some((format!("TensorRT-RTX {what}"), true))
    });
    match node.standard_op() {
        op if MISSING.contains(&op) => Some(("TensorRT does not have the operator".into(), false)),
        "STFT" if matches!(index.sizes(input).as_deref(), Some([_, _, Some(2)])) => {
            Some(("TensorRT takes only a real signal".into(), false))
        }
        "NonZero" | "NonMaxSuppression" => {
            in_rtx("does not have the operator, whose result has a size that depends on the data")
        }
        "ScatterElements" | "ScatterND"
            if node.text("reduction").is_some_and(|it| it != b"none") =>
        {
            in_rtx("does not take it with a reduction")
        }
        "Squeeze" if axes::is_bare_squeeze(node) && has_open_batch(index, input) => {
            let why = "TensorRT needs its axes where the batch is open; the pipeline names them";
            Some((why.into(), false))
        }
        _ if is_shaped_by_data => in_rtx("cannot take a shape that depends on the data"),
        "Attention" => match lower::unparsed_feature(node) {
            Some(feature) => in_rtx(&format!("does not take it with {feature}")),
            None if types.of(input) == Some(DataType::F32) && index.rank(input) == Some(4) => {
                in_rtx("has no float32 kernel for it")
            }
            None => None,
        },
        _ => None,
    }
}

/// TensorRT takes a bare Squeeze of a length that cannot be 1, but a batch always can.
fn has_open_batch(index: &Index, tensor: &str) -> bool {
    let inputs = index.graph.fed_inputs().into_iter();
    let shapes = inputs.filter_map(|it| index.extents(it.name()).filter(|it| it.len() > 1));
    let batches = Vec::from_iter(shapes.map(|it| &it[0]).filter(|it| it.fixed().is_none()));
    let mut sizes = index.extents(tensor).into_iter().flatten();
    sizes.any(|size| batches.contains(&size))
}
