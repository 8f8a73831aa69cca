//! Quantising a model's layers, and the graph that holds the result.

use super::effect::Effect;
use super::tiers::{Quantised, Tier};
use crate::audio::finite;
use crate::onnx::{Attribute, DataType, Graph, Index, Model, Node, Patch, TensorProto, ValueInfo};
use crate::passes::layer::Layer;
use crate::passes::{opset, taps};
use anyhow::{Context, Result, ensure};
use serde::Serialize;
use std::collections::{HashMap, HashSet};

/// One layer's weights in a tier.
#[derive(Serialize)]
pub struct QuantisedLayer {
    pub name: String,
    pub operator: String,
    pub shape: Vec<i64>,
    /// Zero, like `bytes`, where an earlier layer has the same weights.
    pub original_bytes: u64,
    /// With the scales. For pot5 it is the packed size; the graph holds a byte per weight.
    pub bytes: u64,
    pub weight_error_db: Option<f64>,
    /// For pot5, the fourth zeros in a row, which are stored as +1.
    pub forced_ones: Option<u64>,
    /// What this layer alone does to the audio.
    pub audio: Option<Effect>,
    /// The layer's output tensor, which identifies its node.
    #[serde(skip)]
    output: String,
    #[serde(skip)]
    pub(super) weights: Quantised,
}

/// Quantises the layers whose names match, or all. The limiter's own are never among them.
pub fn quantise(model: &Model, tier: Tier, patterns: &[String]) -> Result<Vec<QuantisedLayer>> {
    let index = Index::new(&model.graph);
    let candidates = model
        .graph
        .node
        .iter()
        .filter(|node| !node.is_in_limiter() && Layer::unquantised(&index, node).is_some());
    if let [first, rest @ ..] = &left_out(model, &index)[..] {
        log::warn!(
            "layers that are transposed convolutions, are quantised already, have weights that cannot be read or stand in a body are left as they are: {} and {} more",
            first.label(),
            rest.len()
        );
    }
    let nodes = if patterns.is_empty() {
        candidates.collect()
    } else {
        taps::matching(candidates, patterns)
            .context("among the MatMul, Gemm and Conv nodes with constant weights")?
    };
    ensure!(
        !nodes.is_empty(),
        "the model has no MatMul, Gemm or Conv with constant float weights"
    );
    let mut counted = HashSet::new();
    let total = nodes.len();
    let one = |(done, layer): (usize, Layer)| {
        let name = layer.node.display_name();
        crate::progress::step("quantising", done, total);
        let (weights, error) = tier.quantise(&layer).with_context(|| layer.node.label())?;
        let copies = u64::from(counted.insert(storage_key(&index, &layer)));
        let (stored_type, count) = (layer.weight.storage().element_type(), weights.codes.len());
        let code_bytes = weights.packed.as_ref().map_or(count, |it| it.bytes.len());
        Ok(QuantisedLayer {
            name: name.into(),
            operator: layer.node.op_type().into(),
            shape: layer.dims().into(),
            original_bytes: copies * stored_type.bytes_for(count as u64).unwrap_or(0),
            bytes: copies * (code_bytes + 4 * weights.scales.len()) as u64,
            weight_error_db: finite(error.error_to_signal_db()),
            forced_ones: weights.packed.as_ref().map(|packed| packed.forced_ones),
            audio: None,
            output: layer.node.output_at(0).into(),
            weights,
        })
    };
    nodes
        .into_iter()
        .filter_map(|node| Layer::unquantised(&index, node))
        .enumerate()
        .map(one)
        .collect()
}

type StorageKey = (String, Vec<i64>, usize, String);

/// Equal for layers that read the same weights in one way, and so share their quantised form. An
/// export that is not folded gives each reader of a tensor a Transpose of its own.
fn storage_key(index: &Index, layer: &Layer) -> StorageKey {
    let input = index.source_through(layer.node.input_at(layer.position), &["Identity"]);
    let transpose = index.producer(input).filter(|node| node.is("Transpose"));
    let (tensor, order) = transpose.map_or((input, &[][..]), |node| {
        (node.input_at(0), node.ints("perm").unwrap_or(&[-1]))
    });
    (
        tensor.into(),
        order.into(),
        layer.output_axis,
        layer.node.op_type().into(),
    )
}

/// The layers with constant weights that cannot be quantised.
pub(super) fn left_out<'a>(model: &'a Model, index: &Index<'a>) -> Vec<&'a Node> {
    const LAYERS: [&str; 4] = ["MatMul", "Gemm", "Conv", "ConvTranspose"];
    let is_layer = |node: &&Node| LAYERS.contains(&node.standard_op());
    let (nodes, varying) = varying(index.graph, Node::is_random);
    let is_left_out = |node: &&Node| {
        let has_weights = !node.is_in_limiter() && !varying.contains(node.input_at(1));
        has_weights && Layer::unquantised(index, node).is_none()
    };
    let own = nodes.into_iter().filter(is_layer).filter(is_left_out);
    model.enclosed_nodes().filter(is_layer).chain(own).collect()
}

/// The nodes, in order, and the tensors that depend on an input or on a node that `is_source`.
pub(super) fn varying(graph: &Graph, is_source: fn(&Node) -> bool) -> (Vec<&Node>, HashSet<&str>) {
    let inputs = graph.fed_inputs().into_iter().map(ValueInfo::name);
    let (mut nodes, mut tensors) = (Vec::new(), HashSet::from_iter(inputs));
    for node in &graph.node {
        if is_source(node) || node.reads().iter().any(|name| tensors.contains(name)) {
            tensors.extend(node.outputs());
            nodes.push(node);
        }
    }
    (nodes, tensors)
}

impl QuantisedLayer {
    pub(super) fn find<'a>(&self, index: &Index<'a>) -> Result<Layer<'a>> {
        index
            .producer(&self.output)
            .and_then(|node| Layer::unquantised(index, node))
            .with_context(|| format!("the layer {:?} is not in the graph", self.name))
    }
}

/// The model with these layers' weights behind DequantizeLinear.
pub fn applied(model: &Model, layers: &[QuantisedLayer]) -> Result<Model> {
    let mut model = model.clone();
    if layers.iter().any(|layer| layer.weights.data_type.is_fp8()) {
        opset::raise(&mut model, opset::FP8)?;
    }
    let (index, mut patch) = (Index::new(&model.graph), Patch::new(&model, ""));
    let mut stored = HashMap::new();
    for quantised in layers {
        let layer = quantised.find(&index)?;
        patch.set_prefix(&format!("{}/", quantised.name));
        let weights = stored
            .entry(storage_key(&index, &layer))
            .or_insert_with(|| dequantised(&mut patch, &layer, &quantised.weights));
        let mut node = layer.node.clone();
        node.input[layer.position].clone_from(weights);
        patch.nodes.push(node);
    }
    patch.apply(&mut model)?;
    Ok(model)
}

fn dequantised(
    patch: &mut Patch,
    layer: &Layer,
    Quantised {
        data_type,
        codes,
        scales,
        packed,
    }: &Quantised,
) -> String {
    let empty = TensorProto::from_bytes(*data_type, layer.dims(), Vec::new());
    let codes = patch.constant(
        "codes",
        TensorProto {
            raw_data: Some(codes.clone()),
            ..empty
        },
    );
    let scale_dims: &[i64] = if packed.is_some() {
        &[]
    } else {
        &[scales.len() as i64]
    };
    let scales = patch.constant("scales", TensorProto::from_f32(scale_dims, scales));
    let weights = patch.op_with(
        "DequantizeLinear",
        &[&codes, &scales],
        [Attribute::int("axis", layer.output_axis as i64)],
    );
    match layer.weight.element_type() {
        DataType::F32 => weights,
        other => patch.cast(&weights, other),
    }
}
