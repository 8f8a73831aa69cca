//! One walk over a graph, from its inputs' shapes to those of every tensor.

use super::extent::Extent;
use super::table::{Inferred, LONGEST, Sizes, Values, known};
use crate::onnx::{Dim, Graph, TensorProto, ValueInfo, constant_value};
use std::collections::HashMap;

impl Sizes {
    /// What follows from the inputs' shapes, and so holds whenever the graph runs. The sizes that
    /// it declares for other tensors may be those of the exporter's example, and are not used.
    pub fn proven(graph: &Graph) -> Self {
        Self::of_inputs(graph).infer(graph, |_| None)
    }

    /// The same for inputs of these shapes. A Resize may scale by a fraction, if float32 gives that
    /// fraction's lengths.
    pub fn given<'n>(graph: &Graph, inputs: impl Iterator<Item = (&'n str, Vec<Extent>)>) -> Self {
        let sizes = Self {
            shapes: inputs.map(|(name, shape)| (name.into(), shape)).collect(),
            rounds_scales: true,
            ..Self::default()
        };
        sizes.infer(graph, |_| None)
    }

    /// A declaration comes first, and the inference fills its gaps.
    pub(in crate::onnx) fn as_declared(graph: &Graph) -> Self {
        Self::of_inputs(graph).infer(graph, fixed)
    }

    /// `graph` must be sorted.
    fn infer(self, graph: &Graph, believed: fn(&Dim) -> Inferred) -> Self {
        let mut sizes = self;
        for tensor in &graph.initializer {
            sizes.settle(tensor.name(), known(&tensor.dims));
            sizes.note_floats(tensor.name(), tensor);
            let values = Values::stored(tensor);
            sizes
                .values
                .extend(values.map(|it| (tensor.name().into(), it)));
        }
        let declared: HashMap<_, _> = graph.declared().map(|it| (it.name(), it)).collect();
        for node in &graph.node {
            if let Some(tensor) = constant_value(node) {
                sizes.note_floats(node.output_at(0), &tensor);
            } else if let Some(floats) = sizes.floats.get(node.input_at(0))
                && node.is_retyping()
            {
                sizes
                    .floats
                    .insert(node.output_at(0).into(), floats.clone());
            }
            for (position, name) in node.outputs_by_position() {
                let dims = declared.get(name).and_then(|info| info.dims());
                let dims = dims.map(|dims| Vec::from_iter(dims.iter().map(believed)));
                let shape = match (dims, sizes.rules(node).shape(position)) {
                    (Some(dims), Some(found)) if dims.len() == found.len() => {
                        dims.into_iter().zip(found).map(|(a, b)| a.or(b)).collect()
                    }
                    (Some(dims), _) => dims,
                    (None, Some(found)) if found.len() <= LONGEST => found,
                    _ => continue,
                };
                sizes.settle(name, shape);
                let values = sizes.rules(node).values().filter(|_| position == 0);
                sizes.values.extend(values.map(|it| (name.into(), it)));
            }
        }
        sizes
    }

    fn note_floats(&mut self, name: &str, tensor: &TensorProto) {
        if tensor.element_type().is_float() && matches!(tensor.dims[..], [1..=8]) {
            self.floats
                .extend(tensor.values().map(|values| (name.into(), values)));
        }
    }

    /// Axes that share a name need not agree. A signal is never empty, but one of several inputs
    /// with a length may be, as a cache is at first.
    fn of_inputs(graph: &Graph) -> Self {
        let mut sizes = Self::default();
        let has_length = |input: &&ValueInfo| {
            let mut dims = input.dims().into_iter().flatten().skip(1);
            dims.any(|dim| dim.fixed().is_none())
        };
        let signals = Vec::from_iter(graph.input.iter().filter(has_length));
        for input in &graph.input {
            let Some(dims) = input.dims() else { continue };
            let is_signal = signals == [input] && !graph.is_state_input(input.name());
            let size = |dim| fixed(dim).or_else(|| Some(sizes.open(is_signal.into())));
            let shape = dims.iter().map(size).collect();
            sizes.settle(input.name(), shape);
        }
        sizes
    }

    fn open(&mut self, least: i64) -> Extent {
        self.open_sizes += 1;
        Extent::open(self.open_sizes, least)
    }

    /// A size that cannot be told gets a name of its own, so that its copies are still known alike.
    fn settle(&mut self, name: &str, shape: Vec<Inferred>) {
        let is_valid = |size: &Extent| size.fixed().is_none_or(|size| size >= 0);
        let named = |size: Inferred| size.filter(is_valid).unwrap_or_else(|| self.open(0));
        let shape = shape.into_iter().map(named).collect();
        // The empty name stands for an input that is left out.
        self.shapes
            .extend((!name.is_empty()).then(|| (name.into(), shape)));
    }
}

fn fixed(dim: &Dim) -> Inferred {
    Some(i64::try_from(dim.fixed()?).ok()?.into())
}
