//! Making and reading nodes and their attributes.

use super::{Attribute, DataType, Graph, Node};
use std::collections::{HashMap, HashSet};

/// The note on a node that `is_placed_noise`.
pub const PLACED_NOISE: &str = "engine-build noise";

impl Attribute {
    fn new(name: &str, kind: i32) -> Self {
        Self {
            name: Some(name.into()),
            kind: Some(kind),
            ..Self::default()
        }
    }

    #[cfg(test)]
    pub fn float(name: &str, value: f32) -> Self {
        Self {
            f: Some(value),
            ..Self::new(name, 1)
        }
    }

    pub fn int(name: &str, value: i64) -> Self {
        Self {
            i: Some(value),
            ..Self::new(name, 2)
        }
    }

    pub fn text(name: &str, value: &str) -> Self {
        Self {
            s: Some(value.to_owned().into()),
            ..Self::new(name, 3)
        }
    }

    #[cfg(test)]
    pub fn tensor(name: &str, value: super::TensorProto) -> Self {
        Self {
            t: Some(Box::new(value)),
            ..Self::new(name, 4)
        }
    }

    pub fn graph(name: &str, value: Graph) -> Self {
        Self {
            g: Some(Box::new(value)),
            ..Self::new(name, 5)
        }
    }

    pub fn ints(name: &str, values: &[i64]) -> Self {
        Self {
            ints: values.into(),
            ..Self::new(name, 7)
        }
    }
}

fn present(names: &[String]) -> impl Iterator<Item = (usize, &str)> {
    let names = names.iter().map(String::as_str).enumerate();
    names.filter(|(_, name)| !name.is_empty())
}

/// For each tensor, the place among `nodes` of the one that writes it.
pub(super) fn writer_places(nodes: &[Node]) -> HashMap<&str, usize> {
    nodes
        .iter()
        .enumerate()
        .flat_map(|(at, node)| node.outputs().map(move |name| (name, at)))
        .collect()
}

impl Node {
    pub fn new(op_type: &str, name: &str, inputs: &[&str], outputs: &[&str]) -> Self {
        Self {
            op_type: Some(op_type.into()),
            name: Some(name.into()),
            input: inputs.iter().map(|&input| input.into()).collect(),
            output: outputs.iter().map(|&output| output.into()).collect(),
            ..Self::default()
        }
    }

    pub fn is_standard(&self) -> bool {
        matches!(self.domain(), "" | "ai.onnx")
    }

    /// The operator, if it is a standard one; otherwise the empty string.
    pub fn standard_op(&self) -> &str {
        if self.is_standard() {
            self.op_type()
        } else {
            ""
        }
    }

    pub fn is(&self, op_type: &str) -> bool {
        self.standard_op() == op_type
    }

    /// Whether it is under the prefix that this tool and upstream's both give a grafted limiter.
    pub fn is_in_limiter(&self) -> bool {
        self.name().trim_start_matches('/').starts_with("lim/")
    }

    pub fn is_random(&self) -> bool {
        self.standard_op().starts_with("Random") || self.is("Bernoulli") || self.is("Multinomial")
    }

    /// Whether it gives the values that have replaced a random operator's.
    pub fn is_placed_noise(&self) -> bool {
        self.doc_string() == PLACED_NOISE.as_bytes()
    }

    /// A convolution or a matrix product.
    pub fn sums_products(&self) -> bool {
        ["Conv", "ConvTranspose", "Gemm", "MatMul"].contains(&self.standard_op())
    }

    pub fn is_recurrent(&self) -> bool {
        matches!(self.standard_op(), "LSTM" | "GRU" | "RNN")
    }

    /// The operator, with its domain unless that is the standard one.
    pub fn operator(&self) -> String {
        if self.is_standard() {
            self.op_type().into()
        } else {
            format!("{}::{}", self.domain(), self.op_type())
        }
    }

    /// The node's name, or that of its first output if it has none.
    pub fn display_name(&self) -> &str {
        if self.name().is_empty() {
            self.output_at(0)
        } else {
            self.name()
        }
    }

    /// The node as messages name it.
    pub fn label(&self) -> String {
        format!(
            "{} node {:?}",
            self.operator().escape_debug(),
            self.display_name()
        )
    }

    /// An input's name; the empty string where it is omitted.
    pub fn input_at(&self, position: usize) -> &str {
        self.input.get(position).map_or("", String::as_str)
    }

    pub fn output_at(&self, position: usize) -> &str {
        self.output.get(position).map_or("", String::as_str)
    }

    /// The inputs that are not omitted.
    pub fn inputs(&self) -> impl Iterator<Item = &str> {
        present(&self.input).map(|(_, name)| name)
    }

    pub fn outputs(&self) -> impl Iterator<Item = &str> {
        present(&self.output).map(|(_, name)| name)
    }

    pub fn outputs_by_position(&self) -> impl Iterator<Item = (usize, &str)> {
        present(&self.output)
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attribute
            .iter()
            .find(|attribute| attribute.name() == name)
    }

    pub fn int(&self, name: &str) -> Option<i64> {
        self.attribute(name).map(Attribute::i)
    }

    pub fn float(&self, name: &str) -> Option<f32> {
        self.attribute(name).map(Attribute::f)
    }

    pub fn ints(&self, name: &str) -> Option<&[i64]> {
        self.attribute(name)
            .map(|attribute| attribute.ints.as_slice())
    }

    pub fn text(&self, name: &str) -> Option<&[u8]> {
        self.attribute(name).map(Attribute::s)
    }

    /// Replaces the attribute of that name, if there is one.
    pub fn set(&mut self, attribute: Attribute) {
        self.attribute.retain(|old| old.name != attribute.name);
        self.attribute.push(attribute);
    }

    /// Zero stands for a type that is not set.
    pub fn type_attribute(&self, name: &str) -> Option<DataType> {
        self.int(name)
            .and_then(|number| i32::try_from(number).ok())
            .filter(|&number| number != 0)
            .map(DataType)
    }

    /// The type that a Cast node converts to.
    pub fn cast_target(&self) -> Option<DataType> {
        self.type_attribute("to").filter(|_| self.is("Cast"))
    }

    /// Whether it passes its input on, as it is or in another float type.
    pub fn is_retyping(&self) -> bool {
        self.is("Identity") || self.cast_target().is_some_and(DataType::is_float)
    }

    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attribute
            .iter()
            .flat_map(|attribute| attribute.g.as_deref().into_iter().chain(&attribute.graphs))
    }

    pub fn subgraphs_mut(&mut self) -> impl Iterator<Item = &mut Graph> {
        let attributes = self.attribute.iter_mut();
        attributes.flat_map(|attribute| {
            attribute
                .g
                .as_deref_mut()
                .into_iter()
                .chain(&mut attribute.graphs)
        })
    }

    /// Every tensor that the node reads, including those that its If and Loop bodies capture.
    pub fn reads(&self) -> Vec<&str> {
        let mut names: Vec<&str> = self.inputs().collect();
        for body in self.subgraphs() {
            let local: HashSet<&str> = body.defined().collect();
            let used = body
                .node
                .iter()
                .flat_map(Node::reads)
                .chain(body.output.iter().map(|output| output.name()));
            names.extend(used.filter(|name| !local.contains(name)));
        }
        names
    }
}
