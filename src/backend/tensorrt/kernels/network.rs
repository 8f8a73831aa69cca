//! The ONNX graph, with the shapes that TensorRT gave its nodes.

use super::formula::Formula;
use super::layers::{Layer, Shape};
use crate::onnx::{Dim, Graph, Index, Node};
use std::collections::{BTreeMap, HashMap};

pub struct Network<'g> {
    pub index: Index<'g>,
    /// By TensorRT's name. One that several nodes share has them all.
    nodes: HashMap<String, Vec<&'g Node>>,
    layers: HashMap<String, Vec<Layer>>,
}

/// What TensorRT calls a node.
pub fn name_of(node: &Node) -> String {
    match node.name() {
        "" => format!("node_of_{}", node.output_at(0)),
        name => name.into(),
    }
}

pub fn elements(shape: &[Formula]) -> Formula {
    Formula::product(shape.iter().cloned())
}

/// Whether it multiplies matrices or convolves.
pub fn is_product(node: &Node) -> bool {
    const PRODUCTS: [&str; 10] = [
        "MatMul",
        "Gemm",
        "Conv",
        "ConvTranspose",
        "Einsum",
        "Attention",
        "LSTM",
        "GRU",
        "RNN",
        "STFT",
    ];
    PRODUCTS.contains(&node.standard_op())
}

impl<'g> Network<'g> {
    pub fn new(graph: &'g Graph, layers: HashMap<String, Vec<Layer>>) -> Self {
        let mut nodes: HashMap<String, Vec<&Node>> = HashMap::new();
        for node in graph.all_nodes() {
            nodes.entry(name_of(node)).or_default().push(node);
        }
        let index = Index::new(graph);
        Self {
            index,
            nodes,
            layers,
        }
    }

    pub fn nodes_named(&self, name: &str) -> &[&'g Node] {
        self.nodes.get(name).map_or(&[], Vec::as_slice)
    }

    /// None for a node that shares its name.
    fn layers_of(&self, node: &Node) -> Option<&[Layer]> {
        let name = name_of(node);
        let layers = self.layers.get(&name)?;
        (self.nodes_named(&name).len() == 1).then_some(layers)
    }

    pub fn shape_of(&self, tensor: &str) -> Option<Shape> {
        let Some(node) = self.index.producer(tensor) else {
            return self.input_shape(tensor);
        };
        let position = node.output.iter().position(|name| name == tensor)?;
        let layers = self.layers_of(node)?;
        // A Split becomes a layer for each output. Any other node ends in the layer that has them.
        let shape = match node.is("Split") {
            true => layers
                .get(position)
                .filter(|_| layers.len() == node.output.len())?
                .outputs
                .first(),
            false => layers.last()?.outputs.get(position),
        };
        shape?.clone()
    }

    /// What a Pad adds, as a tensor of its own.
    pub fn padding(&self, node: &Node) -> Option<Shape> {
        node.is("Pad").then_some(())?;
        let padded = self.shape_of(node.output_at(0))?.into_iter();
        let added = |(after, before): (Formula, Formula)| match after == before {
            true => after,
            false => Formula::Call("-".into(), vec![after, before]),
        };
        Some(
            padded
                .zip(self.shape_of(node.input_at(0))?)
                .map(added)
                .collect(),
        )
    }

    fn input_shape(&self, tensor: &str) -> Option<Shape> {
        let inputs = &self.index.graph.input;
        let dims = inputs.iter().find(|input| input.name() == tensor)?.dims()?;
        let size = |(axis, dim): (usize, &Dim)| match dim.fixed() {
            Some(size) => Formula::Number(size as i64),
            None => Formula::Axis {
                input: tensor.into(),
                axis,
            },
        };
        Some(dims.iter().enumerate().map(size).collect())
    }

    /// Of every tensor that goes into or comes out of a layer.
    pub fn all_shapes(&self) -> impl Iterator<Item = &Shape> {
        let layers = self.layers.values().flatten();
        layers.flat_map(|layer| layer.inputs.iter().chain(&layer.outputs).flatten())
    }

    /// There is one multiplication for each choice of all the letters.
    fn einsum_flop(&self, node: &Node) -> Option<Formula> {
        let equation = std::str::from_utf8(node.text("equation")?)
            .ok()?
            .replace(' ', "");
        let (left, right) = equation.split("->").next()?.split_once(',')?;
        let mut sizes = BTreeMap::new();
        for (letters, input) in [left, right].into_iter().zip(&node.input) {
            let shape = self.operand_shape(input)?;
            let is_plain = letters.len() == shape.len() && letters.chars().all(char::is_alphabetic);
            (is_plain && node.input.len() == 2).then_some(())?;
            sizes.extend(
                letters
                    .chars()
                    .zip(shape)
                    .filter(|(_, size)| size.fixed() != Some(1)),
            );
        }
        Some(Formula::product(
            sizes.into_values().chain([Formula::Number(2)]),
        ))
    }

    /// Of a tensor that may also be a constant.
    fn operand_shape(&self, tensor: &str) -> Option<Shape> {
        let stored = self.index.constant(tensor);
        let stored = stored.map(|it| it.dims().iter().copied().map(Formula::Number).collect());
        stored.or_else(|| self.shape_of(tensor))
    }

    /// Two for each multiplication and its addition. None for any product but the four plain ones
    /// and an Einsum of two tensors.
    pub fn flop(&self, node: &Node) -> Option<Formula> {
        let layer = |operator: &str| {
            let mut layers = self.layers_of(node)?.iter();
            layers.find(|layer| layer.operator == operator)
        };
        // The weights that meet one value of a convolution's output, or of its transpose's input.
        let filter = || Some(elements(self.operand_shape(node.input_at(1))?.get(1..)?));
        let (values, each) = match node.standard_op() {
            "MatMul" | "Gemm" => {
                let layer = layer("MATRIX_MULTIPLY")?;
                let inner = usize::from(node.int("transA") == Some(1));
                let depth = layer.inputs.first()?.as_ref()?.iter().nth_back(inner)?;
                (layer.outputs.first()?, depth.clone())
            }
            "Conv" => (layer("CONVOLUTION")?.outputs.first()?, filter()?),
            "ConvTranspose" => (layer("DECONVOLUTION")?.inputs.first()?, filter()?),
            "Einsum" => return self.einsum_flop(node),
            _ => return None,
        };
        let factors = values.clone()?.into_iter();
        Some(Formula::product(factors.chain([each, Formula::Number(2)])))
    }
}
