//! Sets a graph's precision in the graph itself, since a strongly typed engine has no other say.
//!
//! Layers with weights run in 16 bits, and so do the simple operators that only their results reach.
//! Everything else stays float32, which covers every Softmax and what follows it, the rotary chain,
//! the input scaling and the PCM tail. Tanh norms, squares and the limiter are held there by rule.

use super::opset;
use super::tail::{self, Ending, PcmTail};
use crate::audio::quantise::FULL_SCALE;
use crate::onnx::{
    Attribute, DataType, Graph, Index, Model, Node, Patch, TensorProto, Types, ValueInfo,
};
use anyhow::{Result, bail, ensure};
use half::f16;
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet};
use std::fmt;

/// Operators that take float16 and bfloat16 at every supported opset.
const FOLLOWERS: [&str; 17] = [
    "Add",
    "Sub",
    "Mul",
    "Div",
    "Sigmoid",
    "Relu",
    "MatMul",
    "Reshape",
    "Transpose",
    "Slice",
    "Split",
    "Concat",
    "Squeeze",
    "Unsqueeze",
    "Flatten",
    "Gather",
    "Identity",
];
/// Convolutions take bfloat16 from this opset on.
const BF16_CONV_OPSET: i64 = 22;

/// The type that a graph's layers compute in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Precision {
    /// Float32.
    Fp32,
    /// Float16, with the delicate parts in float32.
    Fp16,
    /// Bfloat16, with the delicate parts in float32.
    Bf16,
    /// A published graph with 8-bit layers. No graph is converted to it.
    Fp8,
}

impl Precision {
    pub(crate) const ALL: [Self; 4] = [Self::Fp32, Self::Fp16, Self::Bf16, Self::Fp8];
}

impl fmt::Display for Precision {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&format!("{self:?}").to_lowercase())
    }
}

pub fn apply(model: &mut Model, precision: Precision) -> Result<()> {
    opset::require_supported(model)?;
    let narrow_type = match precision {
        Precision::Fp32 => return widen(model),
        Precision::Fp16 => DataType::F16,
        Precision::Bf16 => DataType::BF16,
        Precision::Fp8 => {
            bail!(
                "fp8 needs calibrated activation scales, so it takes a published Q/DQ graph and is not converted to"
            )
        }
    };
    widen(model)?;
    ensure!(
        narrow_layers(model, narrow_type, &|_| true)?,
        "the graph has no MatMul, Gemm or Conv with constant weights that can be {narrow_type}"
    );
    Ok(())
}

/// Whether any stored tensor is 16-bit.
pub fn has_narrow_weights(graph: &Graph) -> bool {
    graph
        .initializer
        .iter()
        .any(|tensor| is_narrow(tensor.element_type()))
}

/// Makes every 16-bit tensor, Cast and binding float32.
fn widen(model: &mut Model) -> Result<()> {
    let mut patch = Patch::new(model, "precision/");
    restore_full_scale(&model.graph, &mut patch);
    for tensor in model
        .tensors_mut()
        .into_iter()
        .filter(|tensor| is_narrow(tensor.element_type()))
    {
        *tensor = TensorProto {
            name: tensor.name.clone(),
            ..TensorProto::from_floats(DataType::F32, &tensor.dims, &tensor.values()?)?
        };
    }
    widen_graph(&mut model.graph);
    for function in &mut model.header.functions {
        widen_types(&mut function.value_info, &mut function.node);
    }
    patch.outputs.clone_from(&model.graph.output);
    patch.apply(model).map(drop)
}

fn is_narrow(data_type: DataType) -> bool {
    matches!(data_type, DataType::F16 | DataType::BF16)
}

fn widen_graph(graph: &mut Graph) {
    widen_types(
        graph
            .input
            .iter_mut()
            .chain(&mut graph.output)
            .chain(&mut graph.value_info),
        &mut graph.node,
    );
}

fn widen_types<'a>(declared: impl IntoIterator<Item = &'a mut ValueInfo>, nodes: &mut [Node]) {
    for info in declared
        .into_iter()
        .filter(|info| info.element_type().is_some_and(is_narrow))
    {
        info.set_element_type(DataType::F32);
    }
    for node in nodes {
        let names_narrow_type = |attribute: &&mut Attribute| {
            matches!(attribute.name(), "to" | "dtype" | "output_dtype")
                && is_narrow(DataType(attribute.i() as i32))
        };
        for attribute in node.attribute.iter_mut().filter(names_narrow_type) {
            attribute.i = Some(DataType::F32.0.into());
        }
        node.subgraphs_mut().for_each(widen_graph);
    }
}

/// In a float16 tail 32767 has become 32768, and widening alone would leave it so.
fn restore_full_scale(graph: &Graph, patch: &mut Patch) {
    let index = Index::new(graph);
    for output in &graph.output {
        let Ok(Ending::Pcm(
            tail @ PcmTail {
                is_float32: false, ..
            },
        )) = tail::find(&index, output)
        else {
            continue;
        };
        for node in std::iter::once(tail.scale).chain(tail.bound) {
            let exact =
                |input: &String| match index.constant(input).and_then(|constant| constant.scalar())
                {
                    Some(value) => patch.scalar("full_scale", FULL_SCALE.copysign(value as f32)),
                    None => input.clone(),
                };
            let input = node.input.iter().map(exact).collect();
            patch.nodes.push(Node {
                input,
                ..node.clone()
            });
        }
    }
}

struct Narrowing<'a> {
    index: Index<'a>,
    types: Types,
    patch: Patch,
    narrow_type: DataType,
    is_chosen: &'a dyn Fn(&Node) -> bool,
    /// The tensors that are now 16-bit.
    narrowed: HashSet<&'a str>,
    /// The limiter, and everything after it.
    protected: HashSet<&'a str>,
    /// Each tensor's twin in the other precision, once one is needed.
    twins: HashMap<&'a str, String>,
}

/// Narrows the chosen float32 layers and what follows from them. False if there is none.
pub fn narrow_layers(
    model: &mut Model,
    narrow_type: DataType,
    is_chosen: &dyn Fn(&Node) -> bool,
) -> Result<bool> {
    if narrow_type == DataType::BF16 {
        allow_bfloat16_convolutions(model);
    }
    let mut pass = Narrowing {
        index: Index::new(&model.graph),
        types: Types::infer(&model.graph),
        patch: Patch::new(model, "precision/"),
        narrow_type,
        is_chosen,
        narrowed: HashSet::new(),
        protected: HashSet::new(),
        twins: HashMap::new(),
    };
    model
        .graph
        .node
        .iter()
        .try_for_each(|node| pass.visit(node))?;
    let Narrowing { patch, .. } = pass;
    let any = !patch.nodes.is_empty();
    patch.apply(model).map(|_| any)
}

fn allow_bfloat16_convolutions(model: &mut Model) {
    if model
        .graph
        .node
        .iter()
        .any(|node| node.is("Conv") && !node.is_in_limiter())
    {
        let mut raised = model.clone();
        match opset::raise(&mut raised, BF16_CONV_OPSET) {
            Ok(()) => *model = raised,
            Err(reason) => {
                log::warn!(
                    "convolutions stay float32, since bfloat16 ones need opset {BF16_CONV_OPSET}: {reason:#}"
                )
            }
        }
    }
}

impl<'a> Narrowing<'a> {
    fn visit(&mut self, node: &'a Node) -> Result<()> {
        let narrow = self.runs_narrow(node);
        if narrow && self.is_quantised_layer(node) {
            return self.narrow_result(node);
        }
        let mut edited = node.clone();
        for (input, new_input) in node.input.iter().zip(&mut edited.input) {
            let is_float = self.types.of(input) == Some(DataType::F32);
            if is_float
                && narrow != self.narrowed.contains(input.as_str())
                && !node.is("Shape")
                && !node.is("Cast")
            {
                *new_input = self.twin(input, narrow)?;
            }
        }
        // What is read by name, as an output or from inside a body, keeps its type.
        let mut widened = Vec::new();
        for (output, new_output) in node
            .output
            .iter()
            .zip(&mut edited.output)
            .filter(|_| narrow)
        {
            if self.is_read_by_name(output) {
                *new_output = self.patch.fresh("narrow");
                widened.push((new_output.clone(), output));
            } else {
                self.narrowed.insert(output);
            }
        }
        if edited != *node {
            self.patch.nodes.push(edited);
        }
        for (narrow_name, name) in widened {
            let wide = self.patch.cast(&narrow_name, DataType::F32);
            self.patch.bind(&wide, name);
        }
        Ok(())
    }

    fn is_read_by_name(&self, tensor: &str) -> bool {
        let has_body = |reader: &&Node| reader.subgraphs().next().is_some();
        self.index.is_output(tensor) || self.index.consumers(tensor).iter().any(has_body)
    }

    /// A layer whose activations come through a Q/DQ pair, as its weights do.
    fn is_quantised_layer(&self, node: &Node) -> bool {
        let is_dequantised = |input: &String| {
            let source = self.index.producer(
                self.index
                    .source_through(input, &["Transpose", "Reshape", "Identity"]),
            );
            source.is_some_and(|source| source.is("DequantizeLinear"))
        };
        self.has_weights(node) && node.input.iter().take(2).all(is_dequantised)
    }

    /// TensorRT runs such a layer in 8 bits only while no Cast stands between it and its
    /// DequantizeLinear nodes. So the layer and its scales stay, and its result is narrowed.
    fn narrow_result(&mut self, node: &'a Node) -> Result<()> {
        let output = node.output_at(0);
        if !self.is_read_by_name(output) {
            let wide = self.patch.fresh("wide");
            self.patch.nodes.push(Node {
                output: vec![wide.clone()],
                ..node.clone()
            });
            let narrow = self.patch.cast(&wide, self.narrow_type);
            self.patch.bind(&narrow, output);
            self.narrowed.insert(output);
        }
        Ok(())
    }

    fn has_weights(&self, node: &Node) -> bool {
        let can_be_narrow = match node.standard_op() {
            "MatMul" | "Gemm" => true,
            "Conv" => self.narrow_type == DataType::F16 || self.patch.opset >= BF16_CONV_OPSET,
            // TensorRT-RTX has no bfloat16 kernel for it.
            "ConvTranspose" => self.narrow_type == DataType::F16,
            _ => false,
        };
        can_be_narrow
            && node
                .input
                .iter()
                .take(2)
                .any(|name| self.index.constant(name).is_some())
    }

    fn runs_narrow(&mut self, node: &'a Node) -> bool {
        if node.is_in_limiter()
            || node
                .input
                .iter()
                .any(|input| self.protected.contains(input.as_str()))
        {
            self.protected.extend(node.outputs());
            return false;
        }
        // An input of unknown type cannot be given the Cast that it may need.
        if node
            .input
            .iter()
            .any(|input| !input.is_empty() && self.types.of(input).is_none())
        {
            return false;
        }
        let floats = node
            .input
            .iter()
            .filter(|input| self.types.of(input) == Some(DataType::F32));
        let (constants, computed): (Vec<&String>, Vec<&String>) =
            floats.partition(|input| self.index.constant(input).is_some());
        let has_weights = self.has_weights(node) && (self.is_chosen)(node);
        // A square, as in an RMS norm, leaves float16's range from 256 on.
        let is_square = node.input_at(0) == node.input_at(1);
        let feeds_tanh = || {
            self.index
                .consumers(node.output_at(0))
                .iter()
                .any(|reader| reader.is("Tanh"))
        };
        let starts_norm = node.is("Mul") && (is_square || feeds_tanh());
        let follows = FOLLOWERS.contains(&node.standard_op())
            && !starts_norm
            && computed
                .iter()
                .all(|name| self.narrowed.contains(name.as_str()));
        !computed.is_empty()
            && (has_weights || follows)
            && constants.iter().all(|name| self.fits(name))
    }

    /// Whether a constant keeps its range in 16 bits. A lone small value is an epsilon or a scale,
    /// and must not underflow either.
    fn fits(&self, name: &str) -> bool {
        let in_range = |values: Vec<f64>| {
            let underflows = matches!(values[..], [value] if value != 0.0 && value.abs() < f16::MIN_POSITIVE.into());
            !underflows
                && values
                    .iter()
                    .all(|value| !value.is_finite() || value.abs() <= f16::MAX.into())
        };
        self.narrow_type == DataType::BF16
            || self
                .index
                .constant(name)
                .and_then(|constant| constant.values().ok())
                .is_some_and(in_range)
    }

    fn twin(&mut self, name: &'a str, narrow: bool) -> Result<String> {
        if let Some(twin) = self.twins.get(name) {
            return Ok(twin.clone());
        }
        let widening = self
            .index
            .producer(name)
            .filter(|node| narrow && node.is("Cast"));
        let was_narrow = widening
            .map(|cast| cast.input_at(0))
            .filter(|&input| self.types.of(input) == Some(self.narrow_type));
        let twin = match (
            self.index
                .constant(name)
                .filter(|constant| !constant.is_quantised()),
            was_narrow,
        ) {
            (_, Some(source)) => source.into(),
            (Some(constant), None) => {
                let tensor = TensorProto::from_floats(
                    self.narrow_type,
                    constant.dims(),
                    &constant.values()?,
                )?;
                self.patch.constant(name, tensor)
            }
            (None, None) => self.patch.cast(
                name,
                if narrow {
                    self.narrow_type
                } else {
                    DataType::F32
                },
            ),
        };
        self.twins.insert(name, twin.clone());
        Ok(twin)
    }
}
