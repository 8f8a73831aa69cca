//! Walks over a graph and its nested bodies, and its bindings.

use super::proto::{Dimension, Shape, TensorType, ValueType};
use super::{DataType, Graph, Node, TensorProto, ValueInfo};
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet};
use std::fmt;

/// One axis of a declared shape.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Dim {
    Fixed(u64),
    /// Known only at run time. The name may be empty.
    Open(String),
}

impl Dim {
    pub const UNNAMED: Self = Self::Open(String::new());

    pub fn fixed(&self) -> Option<u64> {
        match self {
            Self::Fixed(size) => Some(*size),
            Self::Open(_) => None,
        }
    }

    /// PyTorch's dynamo exporter names an axis as a multiple of another, such as `4*s97`.
    pub fn factor(&self) -> Option<u64> {
        let Self::Open(name) = self else { return None };
        let factor = name.split_once('*')?.0.trim().parse().ok();
        factor.filter(|factor| (1..=1 << 16).contains(factor))
    }

    pub fn list(dims: &[Self]) -> String {
        format!(
            "[{}]",
            dims.iter()
                .map(Self::to_string)
                .collect::<Vec<_>>()
                .join(", ")
        )
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Fixed(size) => write!(out, "{size}"),
            Self::Open(name) if name.is_empty() => write!(out, "?"),
            Self::Open(name) => write!(out, "{}", name.escape_debug()),
        }
    }
}

impl ValueInfo {
    pub fn tensor(name: &str, data_type: DataType, dims: Option<&[Dim]>) -> Self {
        let dimension = |dim: &Dim| match dim {
            Dim::Fixed(size) => Dimension {
                value: Some(*size as i64),
                ..Dimension::default()
            },
            Dim::Open(name) => Dimension {
                param: Some(name.clone()).filter(|name| !name.is_empty()),
                ..Dimension::default()
            },
        };
        let shape = dims.map(|dims| Shape {
            dim: dims.iter().map(dimension).collect(),
        });
        let tensor = Some(TensorType {
            elem_type: Some(data_type.0),
            shape,
        });
        Self {
            name: Some(name.into()),
            value_type: Some(ValueType {
                tensor,
                ..ValueType::default()
            }),
            ..Self::default()
        }
    }

    fn tensor_type(&self) -> Option<&TensorType> {
        self.value_type.as_ref()?.tensor.as_ref()
    }

    pub fn element_type(&self) -> Option<DataType> {
        self.tensor_type()?
            .elem_type
            .filter(|&number| number != 0)
            .map(DataType)
    }

    pub fn set_element_type(&mut self, data_type: DataType) {
        self.value_type
            .get_or_insert_default()
            .tensor
            .get_or_insert_default()
            .elem_type = Some(data_type.0);
    }

    /// None if not even the rank is declared.
    pub fn dims(&self) -> Option<Vec<Dim>> {
        let dim =
            |dimension: &Dimension| match dimension.value.and_then(|size| u64::try_from(size).ok())
            {
                Some(size) => Dim::Fixed(size),
                None => Dim::Open(dimension.param().into()),
            };
        Some(
            self.tensor_type()?
                .shape
                .as_ref()?
                .dim
                .iter()
                .map(dim)
                .collect(),
        )
    }
}

/// The name of the output that feeds an input on the next call, which makes both of them state.
pub fn state_output_for(input: &str) -> String {
    format!("next_{input}")
}

impl Graph {
    pub fn is_state_input(&self, input: &str) -> bool {
        let name = state_output_for(input);
        self.output.iter().any(|output| output.name() == name)
    }

    /// Whether a decoder remembers earlier calls.
    pub fn has_state(&self) -> bool {
        self.input
            .iter()
            .any(|input| self.is_state_input(input.name()))
    }

    pub fn is_state_output(&self, output: &str) -> bool {
        self.input
            .iter()
            .any(|input| state_output_for(input.name()) == output)
    }

    /// The nodes of this graph itself that are the standard operator `op_type`.
    pub fn nodes_of(&self, op_type: &str) -> impl Iterator<Item = &Node> {
        self.node.iter().filter(move |node| node.is(op_type))
    }

    /// Every declaration of a type or shape. A later one overrides an earlier one.
    pub(super) fn declared(&self) -> impl Iterator<Item = &ValueInfo> {
        self.input
            .iter()
            .chain(&self.value_info)
            .chain(&self.output)
    }

    /// The names of dense and sparse initializers.
    pub fn stored(&self) -> impl Iterator<Item = &str> {
        let sparse = self
            .sparse_initializer
            .iter()
            .filter_map(|tensor| tensor.values.as_ref());
        self.initializer.iter().chain(sparse).map(TensorProto::name)
    }

    /// The tensors that this graph itself defines.
    pub fn defined(&self) -> impl Iterator<Item = &str> {
        self.input
            .iter()
            .map(ValueInfo::name)
            .chain(self.stored())
            .chain(self.node.iter().flat_map(Node::outputs))
    }

    /// The inputs that a caller must supply. Old exporters list initializers as inputs too.
    pub fn fed_inputs(&self) -> Vec<&ValueInfo> {
        let stored: HashSet<&str> = self.stored().collect();
        self.input
            .iter()
            .filter(|input| !stored.contains(input.name()))
            .collect()
    }

    /// This graph and every body nested in it.
    pub fn nested(&self) -> Vec<&Graph> {
        let bodies = self
            .node
            .iter()
            .flat_map(Node::subgraphs)
            .flat_map(Graph::nested);
        std::iter::once(self).chain(bodies).collect()
    }

    pub fn all_nodes(&self) -> impl Iterator<Item = &Node> {
        self.nested().into_iter().flat_map(|graph| &graph.node)
    }

    /// Every tensor and node name in use, at any depth.
    pub fn all_names(&self) -> HashSet<String> {
        let names = self.nested().into_iter().flat_map(|graph| {
            graph
                .defined()
                .chain(graph.node.iter().map(Node::name))
                .chain(graph.value_info.iter().map(ValueInfo::name))
        });
        names.map(String::from).collect()
    }

    /// Renames tensors wherever they are defined or read, at any depth.
    pub fn rename(&mut self, new_names: &HashMap<String, String>) {
        let rename = |name: &mut String| {
            if let Some(new) = new_names.get(name.as_str()) {
                new.clone_into(name);
            }
        };
        let infos = self
            .input
            .iter_mut()
            .chain(&mut self.output)
            .chain(&mut self.value_info);
        infos.filter_map(|info| info.name.as_mut()).for_each(rename);
        let sparse = self
            .sparse_initializer
            .iter_mut()
            .filter_map(|tensor| tensor.values.as_mut());
        self.initializer
            .iter_mut()
            .chain(sparse)
            .filter_map(|tensor| tensor.name.as_mut())
            .for_each(rename);
        for node in &mut self.node {
            node.input
                .iter_mut()
                .chain(&mut node.output)
                .for_each(rename);
            node.subgraphs_mut().for_each(|body| body.rename(new_names));
        }
    }

    /// Every stored tensor, in initializers and attributes, at any depth.
    pub fn tensors_mut(&mut self) -> Vec<&mut TensorProto> {
        let sparse = self
            .sparse_initializer
            .iter_mut()
            .flat_map(|tensor| [&mut tensor.values, &mut tensor.indices]);
        let mut tensors: Vec<_> = self
            .initializer
            .iter_mut()
            .chain(sparse.flatten())
            .collect();
        tensors.extend(attribute_tensors(&mut self.node));
        tensors
    }
}

pub(super) fn attribute_tensors(nodes: &mut [Node]) -> Vec<&mut TensorProto> {
    let mut tensors = Vec::new();
    for attribute in nodes.iter_mut().flat_map(|node| &mut node.attribute) {
        tensors.extend(
            attribute
                .t
                .as_deref_mut()
                .into_iter()
                .chain(&mut attribute.tensors),
        );
        let sparse = attribute
            .sparse_tensor
            .as_deref_mut()
            .into_iter()
            .chain(&mut attribute.sparse_tensors);
        tensors.extend(
            sparse
                .flat_map(|tensor| [&mut tensor.values, &mut tensor.indices])
                .flatten(),
        );
        tensors.extend(
            attribute
                .g
                .as_deref_mut()
                .into_iter()
                .chain(&mut attribute.graphs)
                .flat_map(Graph::tensors_mut),
        );
    }
    tensors
}
