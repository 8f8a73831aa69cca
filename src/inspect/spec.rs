//! A model's interface at given sizes. `inspect` prints it, and manifests store it.

use super::contract::Contract;
use super::slices::{self, OutputSlice};
use crate::backend::profile::Shapes;
use crate::files::Stamp;
use crate::onnx::{DataType, Dim, Model, ValueInfo};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelSpec {
    /// Of the model file, where it has been hashed.
    pub sha256: Option<String>,
    pub bytes: Option<u64>,
    pub inputs: Vec<BindingSpec>,
    pub outputs: Vec<BindingSpec>,
    pub state_pairs: Vec<StatePair>,
    pub output_slices: Vec<OutputSlice>,
}

/// None stands for a size that nothing settles.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BindingSpec {
    pub name: String,
    #[serde(rename = "type")]
    pub data_type: String,
    pub declared: Option<Vec<Dim>>,
    pub shape: Option<Vec<Option<u64>>>,
    pub elements: Option<u64>,
    pub bytes: Option<u64>,
}

/// An output that feeds an input on the next call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StatePair {
    pub input: String,
    pub output: String,
}

impl ModelSpec {
    /// Sizes come from `given`, from the graph's own fixed and named axes, and from `contract`.
    pub fn new(
        model: &Model,
        given: &Shapes,
        contract: Option<&Contract>,
        file: Option<&Stamp>,
    ) -> Result<Self> {
        let graph = &model.graph;
        let (inputs, outputs): (_, Vec<&ValueInfo>) =
            (graph.fed_inputs(), graph.output.iter().collect());
        let bindings: Vec<&ValueInfo> = inputs.iter().chain(&outputs).copied().collect();
        given.check(&bindings)?;
        let mut named: HashMap<String, u64> = HashMap::new();
        for binding in &bindings {
            let sizes = given.0.get(binding.name()).into_iter().flatten();
            for (dim, &size) in binding.dims().into_iter().flatten().zip(sizes) {
                if let Dim::Open(name) = dim
                    && !name.is_empty()
                {
                    let earlier = *named.entry(name.clone()).or_insert(size);
                    ensure!(
                        earlier == size,
                        "the axis {name:?} is given as both {earlier} and {size}"
                    );
                }
            }
        }
        let length = contract
            .map(|contract| contract.length_from(given))
            .transpose()?
            .flatten();
        let describe = |binding: &&ValueInfo| {
            let (name, declared) = (binding.name(), binding.dims());
            let promised = contract.and_then(|contract| contract.sizes(name, length));
            let size = |(axis, dim): (usize, &Dim)| match dim {
                Dim::Fixed(size) => Some(*size),
                // Exporters reuse one name for axes that differ, so the contract comes first.
                Dim::Open(symbol) => promised
                    .as_ref()
                    .and_then(|sizes| *sizes.get(axis)?)
                    .or(named.get(symbol).copied()),
            };
            let shape = given
                .0
                .get(name)
                .map(|sizes| sizes.iter().copied().map(Some).collect());
            let shape = shape
                .or_else(|| Some(declared.as_ref()?.iter().enumerate().map(size).collect()))
                .or(promised.clone());
            BindingSpec::new(name, binding.element_type(), declared, shape)
        };
        let inputs: Vec<BindingSpec> = inputs.iter().map(describe).collect();
        let outputs: Vec<BindingSpec> = outputs.iter().map(describe).collect();
        let pair = |input: &BindingSpec| {
            let output = outputs
                .iter()
                .find(|output| output.name == crate::onnx::state_output_for(&input.name))?;
            Some(StatePair {
                input: input.name.clone(),
                output: output.name.clone(),
            })
        };
        let last_size = |output: &BindingSpec| *output.shape.as_ref()?.last()?;
        let last_sizes: Vec<_> = outputs
            .iter()
            .map(|output| (output.name.as_str(), last_size(output)))
            .collect();
        let output_slices =
            slices::read(model, &last_sizes).context("the metadata's output slices");
        Ok(Self {
            sha256: file.map(|file| file.sha256.clone()),
            bytes: file.map(|file| file.bytes),
            state_pairs: inputs.iter().filter_map(pair).collect(),
            output_slices: output_slices
                .inspect_err(|error| log::warn!("passing over {error:#}"))
                .unwrap_or_default(),
            inputs,
            outputs,
        })
    }
}

impl BindingSpec {
    fn new(
        name: &str,
        data_type: Option<DataType>,
        declared: Option<Vec<Dim>>,
        shape: Option<Vec<Option<u64>>>,
    ) -> Self {
        let elements = shape.as_ref().and_then(|shape| {
            shape
                .iter()
                .try_fold(1u64, |count, &size| count.checked_mul(size?))
        });
        let bytes = data_type
            .zip(elements)
            .and_then(|(data_type, elements)| data_type.bytes_for(elements));
        let data_type = data_type.map_or("unknown".into(), |data_type| data_type.to_string());
        Self {
            name: name.into(),
            data_type,
            declared,
            shape,
            elements,
            bytes,
        }
    }
}
