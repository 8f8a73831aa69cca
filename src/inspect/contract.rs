//! What a recipe expects of a graph, asserted before a long build.

use super::structure::{self, Attention};
use crate::audio::SampleFormat;
use crate::backend::profile::{Shapes, dynamic_inputs};
use crate::onnx::{Dim, Graph, Index, ValueInfo};
use crate::passes::adapt::lengths::Lengths;
use crate::passes::limiter;
use crate::passes::record::Record;
pub use crate::time::Size;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Contract {
    pub inputs: BTreeMap<String, Binding>,
    pub outputs: BTreeMap<String, Binding>,
    /// Inputs of the source that are filled in, each with the input whose length it holds.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub lengths: Lengths,
    /// The kind that every attention block has.
    pub attention: Option<Attention>,
    /// The fewest and the most blocks.
    pub blocks: Option<[usize; 2]>,
    /// The model's width over its number of heads.
    pub head_width: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Binding {
    #[serde(rename = "type")]
    pub data_type: Option<String>,
    pub shape: Vec<Size>,
    /// For a mask: the value that hides nothing, which it has where the caller gives none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fill: Option<f32>,
    /// For a held input: what the checks give it where they have no example.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sample: Option<f32>,
}

impl Contract {
    pub fn check(&self, graph: &Graph) -> Result<()> {
        self.check_bindings(graph, true)?;
        self.check_structure(graph)
    }

    /// Whether the contract's sizes apply. A noclip graph differs only in its output's type.
    pub fn describes(&self, graph: &Graph) -> bool {
        !self.inputs.is_empty()
            && self.check_bindings(graph, false).is_ok()
            && self.check_structure(graph).is_ok()
    }

    /// How much of a graph the contract pins down, where it describes it: the sizes that both fix,
    /// and the kind of attention.
    pub fn evidence(&self, graph: &Graph) -> usize {
        let fixed_in_both = |binding: &ValueInfo| {
            let sizes = self.shape(binding.name()).iter();
            let pairs = sizes.zip(binding.dims().unwrap_or_default());
            pairs
                .filter(|pair| matches!(pair, (Size::Fixed(_), Dim::Fixed(_))))
                .count()
        };
        graph
            .input
            .iter()
            .chain(&graph.output)
            .map(fixed_in_both)
            .sum::<usize>()
            + usize::from(self.attention.is_some())
    }

    fn check_bindings(&self, graph: &Graph, with_types: bool) -> Result<()> {
        // A contract is written for the usual graft, whatever else the user asks for.
        let is_float =
            Record::find(graph).is_some_and(|record| record.sample_format == SampleFormat::F32);
        for (side, wanted, mut found, with_types) in [
            ("input", &self.inputs, graph.fed_inputs(), with_types),
            (
                "output",
                &self.outputs,
                graph.output.iter().collect(),
                with_types && !is_float,
            ),
        ] {
            // State need not be named.
            let is_state = |name: &str| graph.is_state_output(name) || graph.is_state_input(name);
            found.retain(|binding| {
                let name = binding.name();
                !limiter::is_binding(name) && (wanted.contains_key(name) || !is_state(name))
            });
            let mut names: Vec<&str> = found.iter().map(|binding| binding.name()).collect();
            names.sort_unstable();
            ensure!(
                wanted.is_empty() || wanted.keys().eq(&names),
                "expected the {side}s {:?}, found {names:?}",
                wanted.keys()
            );
            for (binding, wanted) in found
                .into_iter()
                .filter_map(|binding| Some((binding, wanted.get(binding.name())?)))
            {
                let node = graph.node.iter().find(|node| {
                    node.reads()
                        .into_iter()
                        .chain(node.outputs())
                        .any(|name| name == binding.name())
                });
                let place = || {
                    format!(
                        "{side} {:?}{}",
                        binding.name(),
                        node.map_or(String::new(), |node| format!(", at {}", node.label()))
                    )
                };
                wanted
                    .check(binding, with_types, side == "input")
                    .with_context(place)?;
            }
        }
        Ok(())
    }

    fn check_structure(&self, graph: &Graph) -> Result<()> {
        let blocks = structure::blocks(&Index::new(graph));
        if let Some([fewest, most]) = self.blocks {
            let last = blocks.last().map_or(String::new(), |block| {
                format!(", the last at {}", block.node)
            });
            ensure!(
                (fewest..=most).contains(&blocks.len()),
                "expected {fewest} to {most} attention blocks, found {}{last}",
                blocks.len()
            );
        }
        for block in &blocks {
            if let Some(wanted) = self.attention {
                ensure!(
                    block.attention == wanted,
                    "{}: expected {wanted} attention, found {}",
                    block.node,
                    block.attention
                );
            }
            // What the wiring does not show is not held against the graph.
            if let (Some(wanted), Some(width), Some(heads)) =
                (self.head_width, block.width, block.heads)
            {
                ensure!(
                    heads.checked_mul(wanted) == Some(width),
                    "{}: expected heads of width {wanted}, found {heads} heads in a width of {width}",
                    block.node
                );
            }
        }
        Ok(())
    }

    fn binding(&self, name: &str) -> Option<&Binding> {
        self.inputs.get(name).or(self.outputs.get(name))
    }

    /// Empty for a binding that the contract does not name.
    fn shape(&self, name: &str) -> &[Size] {
        self.binding(name).map_or(&[], |binding| &binding.shape)
    }

    /// The shapes of a graph's open inputs, if the contract settles them all. State is open only
    /// on its first axis, which is the batch.
    pub fn shapes(&self, graph: &Graph, length: u64, batch: u64) -> Option<Shapes> {
        let size = |size: &Size| match *size {
            Size::Fixed(size) => Some(size),
            Size::PerLatent(factor) => length.checked_mul(factor),
            Size::Batch => Some(batch),
            Size::Any => None,
        };
        let shape = |input: &ValueInfo| {
            let of_state =
                |(axis, dim): (usize, &Dim)| dim.fixed().or((axis == 0).then_some(batch));
            let sizes: Option<_> = match self.inputs.get(input.name()) {
                Some(binding) => binding.shape.iter().map(size).collect(),
                None if graph.is_state_input(input.name()) => {
                    input.dims()?.iter().enumerate().map(of_state).collect()
                }
                None => None,
            };
            Some((input.name().into(), sizes?))
        };
        dynamic_inputs(graph)
            .into_iter()
            .map(shape)
            .collect::<Option<_>>()
            .map(Shapes)
    }

    /// The length in latents that the given shapes imply.
    pub fn length_from(&self, given: &Shapes) -> Result<Option<u64>> {
        for (name, sizes) in &given.0 {
            for (size, &found) in self.shape(name).iter().zip(sizes) {
                if let &Size::PerLatent(factor) = size {
                    ensure!(
                        found.is_multiple_of(factor),
                        "{name:?}: expected a length that is a multiple of {factor}, found {found}"
                    );
                    return Ok(Some(found / factor));
                }
            }
        }
        Ok(None)
    }

    /// Open axes fit any contract, so only a call shows whether it holds for them.
    pub fn check_call(&self, inputs: &Shapes, output: &str, found: &[usize]) -> Result<()> {
        let wanted = self
            .sizes(output, self.length_from(inputs)?)
            .unwrap_or_default();
        for (axis, (wanted, &actual)) in wanted.into_iter().zip(found).enumerate() {
            if let Some(size) = wanted {
                ensure!(
                    size == actual as u64,
                    "output {output:?} for {inputs}: expected {size} on axis {axis}, found {found:?}"
                );
            }
        }
        Ok(())
    }

    pub fn sizes(&self, name: &str, length: Option<u64>) -> Option<Vec<Option<u64>>> {
        let size = |size: &Size| match *size {
            Size::Fixed(size) => Some(size),
            Size::PerLatent(factor) => length?.checked_mul(factor),
            Size::Batch | Size::Any => None,
        };
        Some(self.binding(name)?.shape.iter().map(size).collect())
    }
}

impl Binding {
    /// Exporters leave axes open that are in fact fixed, so an open axis fits any size.
    fn check(&self, binding: &ValueInfo, with_type: bool, is_input: bool) -> Result<()> {
        let found = binding
            .element_type()
            .map_or("no tensor".into(), |data_type| data_type.to_string());
        if let Some(wanted) = self.data_type.as_ref().filter(|_| with_type) {
            // A signal is converted to whichever float its precision has given the input.
            let are_floats = is_input && [wanted, &found].iter().all(|it| it.contains("float"));
            ensure!(
                *wanted == found || are_floats,
                "expected {wanted}, found {found}"
            );
        }
        let Some(dims) = binding.dims() else {
            return Ok(());
        };
        let fits = |(size, dim): (&Size, &Dim)| match (size, dim.fixed()) {
            (&Size::Fixed(size), Some(fixed)) => fixed == size,
            (&Size::PerLatent(factor), Some(fixed)) => fixed.is_multiple_of(factor),
            _ => true,
        };
        let wanted: Vec<Dim> = self.shape.iter().cloned().map(Dim::from).collect();
        ensure!(
            dims.len() == wanted.len() && self.shape.iter().zip(&dims).all(fits),
            "expected the shape {}, found {}",
            Dim::list(&wanted),
            Dim::list(&dims)
        );
        Ok(())
    }
}
