//! Which tensors two graphs compute alike: by their nodes, attributes and weights.
//!
//! Each distinct computation gets a number, so two tensors are alike if their numbers are equal.
//! Names do not count, and nor does a node that passes its input on unchanged.

use crate::onnx::{Attribute, DataType, Index, Model, Node, TensorProto, Types, constant_value};
use crate::passes::limiter;
use crate::passes::tail::choose_output;
use prost::Message;
use prost::bytes::Bytes;
use std::collections::{HashMap, HashSet};
use std::hash::{Hash, Hasher};

/// The operators to which a later opset gives another meaning under the same spelling.
const REDEFINED: [&str; 7] = [
    "DFT",
    "GroupNormalization",
    "Hardmax",
    "LogSoftmax",
    "Resize",
    "RoiAlign",
    "Softmax",
];

pub struct Twins<'m> {
    limited: Twin<'m>,
    noclip: Twin<'m>,
}

struct Twin<'m> {
    model: &'m Model,
    index: Index<'m>,
    /// Each tensor's number, and the tensor that it is an unchanged copy of, or else itself.
    tensors: HashMap<&'m str, (usize, &'m str)>,
}

#[derive(PartialEq, Eq, Hash)]
enum Computation {
    /// Of this type. A decoder's only input needs no name.
    Input(String, Option<i32>),
    Stored(Weights),
    /// As the file has it.
    Sparse(Vec<u8>),
    /// An operation on the tensors of these numbers, and which of its outputs.
    Output(Operation, Vec<Option<usize>>, usize),
    /// The nth random operator with the same number, since each draws its own noise.
    Noise(usize, usize),
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Operation {
    operator: String,
    attributes: Vec<Vec<u8>>,
    /// What defines the operator, where that may differ between graphs.
    definition: Vec<u8>,
}

#[derive(PartialEq, Eq)]
struct Weights {
    data_type: i32,
    dims: Vec<i64>,
    bytes: Bytes,
}

impl<'m> Twins<'m> {
    pub fn new(limited: &'m Model, noclip: &'m Model) -> Self {
        let mut numbers = HashMap::new();
        let mut number = |computation| {
            let next = numbers.len();
            *numbers.entry(computation).or_insert(next)
        };
        Self {
            limited: Twin::new(limited, &mut number),
            noclip: Twin::new(noclip, &mut number),
        }
    }

    /// The tensor behind the limited graph's audio that is computed as this one of its twin's.
    pub fn in_limited(&self, tensor: &str) -> Option<String> {
        let (wanted, limited) = (self.noclip.number(tensor)?, &self.limited);
        let is_alike = |name: &str| limited.number(name) == Some(wanted);
        let own = limited
            .audio_back_to(is_alike)
            .into_iter()
            .filter(|name| is_alike(name))
            .min()?;
        Some(limited.source(own).into())
    }

    /// An input of the decoder's that reaches the limited audio on a way round this tensor.
    pub fn input_past(&self, raw: &str) -> Option<&str> {
        let limited = &self.limited;
        let ends = [raw, limited.before_widening(raw)].map(|name| limited.number(name));
        let tail = limited.audio_back_to(|name| ends.contains(&limited.number(name)));
        let inputs = own_inputs(limited.model).into_iter();
        inputs
            .filter(|input| !ends.contains(&limited.number(input)))
            .find(|input| tail.contains(input))
    }

    /// Where a tensor of the limited graph and one of its twin's start to differ, in words. A Cast
    /// to float32 at the very end does not count.
    pub fn difference(&self, [own, other]: [&str; 2]) -> Option<String> {
        let (limited, noclip) = (&self.limited, &self.noclip);
        let (mut own, mut other) = (limited.before_widening(own), noclip.before_widening(other));
        if limited.number(own).is_some() && limited.number(own) == noclip.number(other) {
            return None;
        }
        while let (Some(first), Some(second)) = (limited.operation(own), noclip.operation(other))
            && first.operator() == second.operator()
            && let Some(reads) = reads(first)
                .into_iter()
                .zip(reads(second))
                .find(|(own, other)| limited.number(own) != noclip.number(other))
        {
            (own, other) = (limited.source(reads.0), noclip.source(reads.1));
        }
        let [own, other] = [limited.describe(own), noclip.describe(other)];
        Some(match own == other {
            true => format!("{own} is not the same in both"),
            false => format!("the limited graph has {own} where its twin has {other}"),
        })
    }
}

impl<'m> Twin<'m> {
    fn new(model: &'m Model, number: &mut impl FnMut(Computation) -> usize) -> Self {
        let (graph, inputs) = (&model.graph, own_inputs(model));
        let (types, mut draws) = (Types::infer(graph), HashMap::new());
        let mut twin = Self {
            model,
            index: Index::new(graph),
            tensors: HashMap::new(),
        };
        for name in graph.input.iter().map(|input| input.name()) {
            let known_as = if inputs == [name] { "" } else { name };
            let input = Computation::Input(known_as.into(), types.of(name).map(|it| it.0));
            twin.tensors.insert(name, (number(input), name));
        }
        for tensor in &graph.initializer {
            let stored = number(Computation::Stored(Weights::of(tensor)));
            twin.tensors.insert(tensor.name(), (stored, tensor.name()));
        }
        for tensor in &graph.sparse_initializer {
            let name = tensor.values.as_ref().map_or("", TensorProto::name);
            let stored = number(Computation::Sparse(tensor.encode_to_vec()));
            twin.tensors.insert(name, (stored, name));
        }
        for node in &graph.node {
            let mut operands =
                Vec::from_iter(reads(node).into_iter().map(|name| twin.number(name)));
            if node.is("Add") || node.is("Mul") {
                operands.sort();
            }
            let copied = unchanged_input(node, &twin.index, &types)
                .and_then(|name| twin.tensors.get(name).copied());
            let operation = Operation::of(node, model);
            for (position, name) in node.outputs_by_position() {
                let mut own = number(match constant_value(node) {
                    Some(value) => Computation::Stored(Weights::of(&value)),
                    None => Computation::Output(operation.clone(), operands.clone(), position),
                });
                if node.is_random() {
                    let draw = draws.entry(own).and_modify(|draw| *draw += 1).or_insert(0);
                    own = number(Computation::Noise(own, *draw));
                }
                twin.tensors.insert(
                    name,
                    copied.filter(|_| position == 0).unwrap_or((own, name)),
                );
            }
        }
        twin
    }

    fn number(&self, tensor: &str) -> Option<usize> {
        self.tensors.get(tensor).map(|(number, _)| *number)
    }

    fn source<'n>(&'n self, tensor: &'n str) -> &'n str {
        self.tensors
            .get(tensor)
            .map_or(tensor, |(_, source)| source)
    }

    /// The tensors that the audio is computed from, going no further than `stop`.
    fn audio_back_to(&self, stop: impl Fn(&str) -> bool) -> HashSet<&'m str> {
        let audio = choose_output(&self.model.graph, None).map(|output| output.name());
        self.index.upstream(audio, stop)
    }

    fn operation(&self, tensor: &str) -> Option<&'m Node> {
        self.index
            .producer(tensor)
            .filter(|node| !node.is("Constant"))
    }

    fn before_widening<'n>(&'n self, tensor: &'n str) -> &'n str {
        let source = self.source(tensor);
        let cast = self
            .operation(source)
            .filter(|node| node.cast_target() == Some(DataType::F32));
        cast.map_or(source, |cast| self.source(cast.input_at(0)))
    }

    fn describe(&self, tensor: &str) -> String {
        match self.operation(tensor) {
            Some(node) => node.label(),
            None if self.index.initializer(tensor).is_some() => {
                format!("the initializer {tensor:?}")
            }
            None if self.tensors.contains_key(tensor) => format!("{tensor:?}"),
            None => "nothing".into(),
        }
    }
}

impl Operation {
    fn of(node: &Node, model: &Model) -> Self {
        let stated = node.attribute.iter().filter(|it| !is_default(node, it));
        let encoded = |attribute: &Attribute| {
            Attribute {
                doc_string: None,
                kind: None,
                ..attribute.clone()
            }
            .encode_to_vec()
        };
        let mut attributes = Vec::from_iter(stated.map(encoded));
        attributes.sort();
        let definition = if REDEFINED.contains(&node.standard_op()) {
            format!("{:?}", model.opset()).into()
        } else if !node.is_standard() {
            model
                .header
                .functions
                .iter()
                .flat_map(Message::encode_to_vec)
                .collect()
        } else if node.is("Split") {
            // Without sizes, the number of outputs decides them.
            node.output.len().to_le_bytes().into()
        } else {
            Vec::new()
        };
        Self {
            operator: node.operator(),
            attributes,
            definition,
        }
    }
}

impl Weights {
    /// The same values give the same bytes, in whichever field the file holds them.
    fn of(tensor: &TensorProto) -> Self {
        let (data_type, dims) = (tensor.element_type(), tensor.dims.clone());
        let as_raw = || match data_type {
            DataType::I64 => TensorProto::from_i64(&dims, &tensor.int64_data).raw_data,
            DataType::I32 => Some(Bytes::copy_from_slice(bytemuck::cast_slice(
                &tensor.int32_data,
            ))),
            _ => {
                TensorProto::from_floats(data_type, &dims, &tensor.values().ok()?)
                    .ok()?
                    .raw_data
            }
        };
        let unnamed = || {
            TensorProto {
                name: None,
                ..tensor.clone()
            }
            .encode_to_vec()
            .into()
        };
        let bytes = tensor
            .raw_data
            .clone()
            .or_else(as_raw)
            .unwrap_or_else(unnamed);
        Self {
            data_type: data_type.0,
            dims,
            bytes,
        }
    }
}

/// Only of their start, so that gigabytes are read once, to compare them.
impl Hash for Weights {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.dims, &self.bytes[..self.bytes.len().min(256)]).hash(state);
    }
}

/// The decoder's inputs, without the limiter's.
fn own_inputs(model: &Model) -> Vec<&str> {
    let names = model
        .graph
        .fed_inputs()
        .into_iter()
        .map(|input| input.name());
    names.filter(|name| !limiter::is_binding(name)).collect()
}

/// An input that is omitted keeps its place unless it is the last, and what a body captures follows.
fn reads(node: &Node) -> Vec<&str> {
    let given = node
        .input
        .iter()
        .rposition(|name| !name.is_empty())
        .map_or(0, |last| last + 1);
    let captured = node.reads().into_iter().skip(node.inputs().count());
    node.input[..given]
        .iter()
        .map(String::as_str)
        .chain(captured)
        .collect()
}

/// The input that a node's first output equals, bit for bit.
fn unchanged_input<'n>(node: &'n Node, index: &Index, types: &Types) -> Option<&'n str> {
    let (first, second) = (node.input_at(0), node.input_at(1));
    let keeps_type = |target: Option<DataType>| target.is_some() && target == types.of(first);
    let is_one = |name| {
        index
            .constant(name)
            .is_some_and(|it| it.dims().is_empty() && it.scalar() == Some(1.0))
    };
    let is_unchanged = match node.standard_op() {
        "Identity" => true,
        "Cast" => keeps_type(node.cast_target()),
        "CastLike" => keeps_type(types.of(second)),
        // It drops nothing unless its third input asks for training.
        "Dropout" => node.input_at(2).is_empty(),
        "Concat" | "Max" | "Mean" | "Min" | "Sum" => node.input.len() == 1,
        "Transpose" => node
            .ints("perm")
            .is_some_and(|order| order.iter().copied().eq(0..order.len() as i64)),
        "Mul" if is_one(first) => return Some(second),
        "Mul" | "Div" => is_one(second),
        _ => false,
    };
    is_unchanged.then_some(first)
}

/// Whether a convolution would do the same without this attribute.
fn is_default(node: &Node, attribute: &Attribute) -> bool {
    let are_all = |value| attribute.ints.iter().all(|&own| own == value);
    (node.is("Conv") || node.is("ConvTranspose"))
        && match attribute.name() {
            "dilations" | "strides" => are_all(1),
            "pads" | "output_padding" => are_all(0),
            "group" => attribute.i() == 1,
            "auto_pad" => attribute.s() == b"NOTSET",
            // The weights have that shape.
            "kernel_shape" => true,
            _ => false,
        }
}
