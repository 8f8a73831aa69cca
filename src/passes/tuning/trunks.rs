//! Runs a trunk of 1-D convolutions on `[N, C, 1, T]`.
//!
//! TensorRT has only 2-D convolutions, and reshapes around each 1-D one. It fuses nothing across
//! that, so the residual Add needs a kernel of its own.

use crate::onnx::{
    Attribute, BROADCASTING, Index, Model, Node, Patch, Sizes, TensorProto, axis_in,
};
use std::collections::{HashMap, HashSet};

/// The operators, beside those that broadcast, that treat each value by itself.
#[rustfmt::skip]
const POINTWISE: [&str; 27] = [
    "Abs", "Cast", "Celu", "Clip", "Cos", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish",
    "Identity", "LeakyRelu", "Log", "Mish", "Neg", "PRelu", "Reciprocal", "Relu", "Selu", "Sigmoid",
    "Sign", "Sin", "Softplus", "Softsign", "Sqrt", "Tanh",
];

/// How a node is written for tensors with the added axis.
enum Form {
    Convolution,
    /// Any of its inputs may be a signal.
    Pointwise,
    /// A Reshape that changes nothing, as there is on each side of a Snake.
    Unchanged,
    /// A Concat or Split, with its new axis.
    Along(i64),
    /// A Pad or Slice, with the list that takes the place of one input.
    Listed(usize, Vec<i64>),
}

fn planar_axis(axis: i64) -> Option<i64> {
    Some([0, 1, 3][axis_in(3, axis)?])
}

impl Form {
    fn of(index: &Index, sizes: &Sizes, node: &Node) -> Option<Self> {
        let shape = sizes.shape(node.output_at(0));
        (shape?.len() == 3 && !node.is_in_limiter()).then_some(())?;
        let planar_axes = |position| {
            let axes = sizes.integers(node.input_at(position))?.into_iter();
            let axes = axes.map(planar_axis).collect::<Option<_>>()?;
            Some(Self::Listed(position, axes))
        };
        let form = match node.standard_op() {
            "Conv" | "ConvTranspose" => {
                let [_, _, kernel] = sizes.dims(node.input_at(1))?[..] else {
                    return None;
                };
                let weights = node
                    .taps(0, 1, kernel)
                    .and(index.constant(node.input_at(1)))?;
                // TensorRT looks for a DequantizeLinear right before its layer.
                (!weights.is_quantised()).then_some(Self::Convolution)?
            }
            op if POINTWISE.contains(&op) || BROADCASTING.contains(&op) => Self::Pointwise,
            "Reshape" if sizes.shape(node.input_at(0)) == shape => Self::Unchanged,
            "Concat" | "Split" => Self::Along(planar_axis(node.int("axis").unwrap_or(0))?),
            "Slice" => planar_axes(3)?,
            "Pad" if !node.input_at(3).is_empty() => planar_axes(3)?,
            "Pad" => match sizes.integers(node.input_at(1))?[..] {
                [a, b, c, d, e, f] => Self::Listed(1, vec![a, b, 0, c, d, e, 0, f]),
                _ => return None,
            },
            _ => return None,
        };
        let has_rank = |name: &String| name.is_empty() || sizes.shape(name).is_some();
        form.signals(node).iter().all(has_rank).then_some(form)
    }

    /// The inputs that get the added axis.
    fn signals<'n>(&self, node: &'n Node) -> &'n [String] {
        match matches!(self, Self::Pointwise) || node.is("Concat") {
            true => &node.input,
            false => node.input.get(..1).unwrap_or_default(),
        }
    }
}

type Member<'a> = (&'a Node, Form);

/// The convolutions and what lies between them, in the graph's order. Whatever follows the last
/// keeps its form, for the graft to find.
fn between_convolutions<'a>(index: &Index<'a>, sizes: &Sizes) -> Vec<Member<'a>> {
    let (mut reached, mut members) = (HashSet::new(), Vec::new());
    for node in &index.graph.node {
        let Some(form) = Form::of(index, sizes, node) else {
            continue;
        };
        let mut signals = form.signals(node).iter();
        if matches!(form, Form::Convolution) || signals.any(|it| reached.contains(it.as_str())) {
            reached.extend(node.outputs());
            members.push((node, form));
        }
    }
    let mut needed = HashSet::new();
    members.reverse();
    members.retain(|(node, form)| {
        let is_kept = matches!(form, Form::Convolution)
            || is_residual(index, sizes, node)
            || node.outputs().any(|name| needed.contains(name));
        if is_kept {
            needed.extend(form.signals(node).iter().map(String::as_str));
        }
        is_kept
    });
    members.reverse();
    members
}

/// Whether it adds a convolution's result to another signal.
fn is_residual(index: &Index, sizes: &Sizes, node: &Node) -> bool {
    let is_signal = |name: &str| {
        let length = sizes.shape(name).and_then(<[_]>::last);
        length.is_some_and(|length| !length.is(1)) && index.constant(name).is_none()
    };
    let is_convolved = |name| {
        let source = index.source_through(name, &["Cast", "Identity"]);
        index.written_by(source, "Conv").is_some()
    };
    node.is("Add") && node.inputs().all(is_signal) && node.inputs().any(is_convolved)
}

/// Keeps the members of each connected set in which one convolution leads to another, and which has
/// a residual Add. Any other set would only get more reshapes.
fn trunks<'a>(index: &Index<'a>, sizes: &Sizes) -> Vec<Member<'a>> {
    let mut members = between_convolutions(index, sizes);
    let nodes = members.iter().map(|&(node, _)| node);
    let all: HashSet<&str> = nodes.clone().flat_map(Node::outputs).collect();
    let (mut seen, mut kept) = (HashSet::new(), HashSet::new());
    for residual in nodes.filter(|node| is_residual(index, sizes, node)) {
        let (mut pending, mut connected) = (vec![residual], Vec::new());
        while let Some(node) = pending.pop() {
            if all.contains(node.output_at(0)) && seen.insert(node.output_at(0)) {
                connected.push(node);
                pending.extend(node.inputs().filter_map(|name| index.producer(name)));
                pending.extend(node.outputs().flat_map(|name| index.consumers(name)));
            }
        }
        let is_chained = |node: &&Node| node.is("Conv") && all.contains(node.input_at(0));
        if connected.iter().any(is_chained) {
            kept.extend(connected.iter().map(|node| node.output_at(0)));
        }
    }
    members.retain(|(node, _)| kept.contains(node.output_at(0)));
    members
}

struct Lifting<'a> {
    index: &'a Index<'a>,
    sizes: &'a Sizes,
    patch: Patch,
    /// Each tensor's twin with the added axis.
    twins: HashMap<&'a str, String>,
}

impl<'a> Lifting<'a> {
    fn twin(&mut self, name: &'a str) -> String {
        if let Some(twin) = self.twins.get(name) {
            return twin.clone();
        }
        // A scalar or a list runs along the last axis either way.
        let Some(rank @ 2..) = self.sizes.shape(name).map(<[_]>::len) else {
            return name.into();
        };
        let dims = self.index.constant(name).map(|constant| {
            let (leading, last) = constant.dims().split_at(constant.dims().len().max(1) - 1);
            [leading, &[1], last].concat()
        });
        let stored = (self.index).initializer(self.index.source_through(name, &["Identity"]));
        let twin = match (dims, stored.cloned()) {
            (Some(dims), Some(stored)) => self
                .patch
                .constant("weight", TensorProto { dims, ..stored }),
            (Some(dims), None) => self.patch.op_ints("Reshape", name, &[&dims]),
            (None, _) => self.patch.op_ints("Unsqueeze", name, &[&[rank as i64 - 1]]),
        };
        self.twins.insert(name, twin.clone());
        twin
    }

    /// Each result is also given in its old shape, which the patch drops unless it is read.
    fn lift(&mut self, node: &'a Node, form: &Form) {
        let prefix = format!("{}/planar/", node.display_name());
        self.patch.set_prefix(&prefix);
        let mut lifted = node.clone();
        for (input, name) in lifted.input.iter_mut().zip(form.signals(node)) {
            *input = self.twin(name);
        }
        match form {
            Form::Convolution => {
                lifted.input[1] = self.twin(node.input_at(1));
                lifted.attribute.iter_mut().for_each(add_axis);
            }
            Form::Pointwise => {}
            Form::Unchanged => {
                lifted = Node::new("Identity", node.name(), &[&lifted.input[0]], &[""])
            }
            Form::Along(axis) => lifted.set(Attribute::int("axis", *axis)),
            Form::Listed(position, list) => lifted.input[*position] = self.patch.ints(list),
        }
        for (output, name) in lifted.output.iter_mut().zip(&node.output) {
            *output = self.patch.fresh("output");
            self.twins.insert(name, output.clone());
        }
        self.patch.nodes.push(lifted);
        for name in node.outputs() {
            let flat = self.patch.op_ints("Squeeze", &self.twins[name], &[&[2]]);
            self.patch.bind(&flat, name);
        }
        self.twins.remove("");
    }
}

fn add_axis(attribute: &mut Attribute) {
    attribute.ints = match (attribute.name(), &attribute.ints[..]) {
        ("kernel_shape" | "strides" | "dilations", &[along]) => vec![1, along],
        ("output_padding", &[along]) => vec![0, along],
        ("pads", &[before, after]) => vec![0, before, 0, after],
        _ => return,
    };
}

pub fn patch(model: &Model) -> Patch {
    let (index, sizes) = (&Index::new(&model.graph), &Sizes::proven(&model.graph));
    let mut lifting = Lifting {
        index,
        sizes,
        patch: Patch::new(model, ""),
        twins: HashMap::new(),
    };
    for (node, form) in trunks(index, sizes) {
        lifting.lift(node, &form);
    }
    lifting.patch
}
