//! Optimization profiles: the range of shapes that an engine takes.

use super::{Tensor, Tensors};
use crate::onnx::{Dim, Graph, ValueInfo};
use crate::passes::limiter::STATE_INPUT;
use anyhow::{Context, Error, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::iter::zip;
use std::str::FromStr;

/// A shape for each input, written `latent:1x256x64,other:3`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shapes(pub BTreeMap<String, Vec<u64>>);

impl FromStr for Shapes {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let shape = |item: &str| {
            let (name, dims) = item.rsplit_once(':')?;
            let size = |size: &str| size.trim().parse::<u32>().ok().map(u64::from);
            let dims = dims
                .split(['x', 'X', '×'])
                .filter(|_| !dims.trim().is_empty())
                .map(size)
                .collect::<Option<_>>()?;
            Some((name.trim().trim_matches('\'').to_owned(), dims))
        };
        let shapes = text.split(',').map(|item| {
            shape(item).with_context(|| format!("expected NAME:1x256x64, found {item:?}"))
        });
        shapes.collect::<Result<_>>().map(Self)
    }
}

impl fmt::Display for Shapes {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let shape = |(name, sizes): (&String, &Vec<u64>)| {
            let sizes: Vec<String> = sizes.iter().map(u64::to_string).collect();
            format!("{name}:{}", sizes.join("x"))
        };
        out.pad(&self.0.iter().map(shape).collect::<Vec<_>>().join(","))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub min: Shapes,
    pub opt: Shapes,
    pub max: Shapes,
}

impl fmt::Display for Profile {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.max.0.is_empty() {
            write!(out, "fixed shapes")
        } else {
            write!(out, "{} to {}", self.min, self.max)
        }
    }
}

fn is_dynamic(input: &ValueInfo) -> bool {
    input
        .dims()
        .is_none_or(|dims| dims.iter().any(|dim| dim.fixed().is_none()))
}

/// Whether a shape is one that `dims` allows.
pub(super) fn fits(dims: &[Dim], sizes: impl ExactSizeIterator<Item = u64>) -> bool {
    let allows = |(dim, size): (&Dim, u64)| dim.fixed().is_none_or(|fixed| fixed == size);
    dims.len() == sizes.len() && dims.iter().zip(sizes).all(allows)
}

/// The inputs that a profile gives shapes for. The limiter's state follows their batch.
pub fn dynamic_inputs(graph: &Graph) -> Vec<&ValueInfo> {
    graph
        .fed_inputs()
        .into_iter()
        .filter(|input| is_dynamic(input) && input.name() != STATE_INPUT)
        .collect()
}

impl Shapes {
    /// Scalars are left out.
    pub fn of(tensors: &Tensors) -> Self {
        let shapes = tensors
            .iter()
            .map(|(name, value)| (name.clone(), value.sizes()));
        Self(shapes.filter(|(_, sizes)| !sizes.is_empty()).collect())
    }

    pub fn merged(parts: &[Self]) -> Self {
        Self(parts.iter().flat_map(|shapes| shapes.0.clone()).collect())
    }

    /// The shape of a graph's one dynamic input at a given length. An open batch axis is 1.
    pub fn at_length(graph: &Graph, length: u64) -> Result<Self> {
        let inputs = dynamic_inputs(graph);
        let &[input] = &inputs[..] else {
            bail!(
                "expected one input of open length, found {:?}",
                inputs.iter().map(|input| input.name()).collect::<Vec<_>>()
            );
        };
        let mut dims = input.dims().unwrap_or_default();
        let declared = Dim::list(&dims);
        if let [batch @ Dim::Open(_), _, _, ..] = &mut dims[..] {
            *batch = Dim::Fixed(1);
        }
        let open = dims.iter().filter(|dim| dim.fixed().is_none()).count();
        ensure!(
            open == 1,
            "input {:?}: expected one axis of open length, found {declared}",
            input.name()
        );
        let shape = dims.iter().map(|dim| dim.fixed().unwrap_or(length));
        Ok(Self([(input.name().into(), shape.collect())].into()))
    }

    /// With a shape for the limiter's state, if the graph leaves its batch open.
    fn with_limiter_state(mut self, graph: &Graph) -> Self {
        let inputs = graph.fed_inputs();
        let Some(state) = inputs
            .iter()
            .find(|input| input.name() == STATE_INPUT && is_dynamic(input))
        else {
            return self;
        };
        let open_batch = |input: &&ValueInfo| {
            let is_open = input.dims()?.first()?.fixed().is_none();
            self.0
                .get(input.name())
                .filter(|shape| is_open && shape.len() > 1)?
                .first()
                .copied()
        };
        let batch = inputs.iter().find_map(open_batch).unwrap_or(1);
        let shape = state
            .dims()
            .into_iter()
            .flatten()
            .map(|dim| dim.fixed().unwrap_or(batch));
        self.0.entry(STATE_INPUT.into()).or_insert(shape.collect());
        self
    }

    /// Checks that each shape belongs to one of `inputs` and agrees with what that declares.
    pub fn check(&self, inputs: &[&ValueInfo]) -> Result<()> {
        for (name, shape) in &self.0 {
            let names = || inputs.iter().map(|input| input.name()).collect::<Vec<_>>();
            let input = inputs.iter().find(|input| input.name() == name);
            let input = input.with_context(|| {
                format!(
                    "a shape is given for {name:?}, but the model has {:?}",
                    names()
                )
            })?;
            if let Some(dims) = input.dims() {
                ensure!(
                    fits(&dims, shape.iter().copied()),
                    "{name:?}: expected the shape {}, found {shape:?}",
                    Dim::list(&dims)
                );
            }
        }
        Ok(())
    }
}

impl Profile {
    pub fn bounds(&self) -> [&Shapes; 3] {
        [&self.min, &self.opt, &self.max]
    }

    /// The smallest profile that takes each of `sets`.
    pub fn spanning(graph: &Graph, sets: &[&Tensors]) -> Self {
        let bound = |pick: fn(u64, u64) -> u64| {
            let widen = |a: Vec<u64>, b| zip(a, b).map(|(a, b)| pick(a, b)).collect();
            let shape = |input: &ValueInfo| {
                let values = sets.iter().filter_map(|set| set.get(input.name()));
                let shape = values.map(Tensor::sizes).reduce(widen)?;
                Some((input.name().into(), shape))
            };
            let inputs = dynamic_inputs(graph).into_iter();
            Shapes(inputs.filter_map(shape).collect())
        };
        Self {
            min: bound(u64::min),
            opt: bound(u64::max),
            max: bound(u64::max),
        }
    }

    /// As the builder needs them. A graph with no profile gets one if only its state is open.
    pub fn for_builder(profiles: &[Self], graph: &Graph) -> Vec<Self> {
        let complete = |profile: &Self| {
            let [min, opt, max] = profile
                .bounds()
                .map(|shapes| shapes.clone().with_limiter_state(graph));
            Self { min, opt, max }
        };
        match profiles {
            [] => Vec::from_iter(
                Some(complete(&Self::default())).filter(|only| *only != Self::default()),
            ),
            given => given.iter().map(complete).collect(),
        }
    }

    pub fn check(&self, graph: &Graph) -> Result<()> {
        self.bounds()
            .into_iter()
            .try_for_each(|shapes| shapes.check(&graph.fed_inputs()))?;
        for name in dynamic_inputs(graph).into_iter().map(ValueInfo::name) {
            let [Some(min), Some(opt), Some(max)] = self.bounds().map(|shapes| shapes.0.get(name))
            else {
                bail!(
                    "input {name:?} has an open shape, so it needs a minimum, an optimum and a maximum"
                );
            };
            ensure!(
                within(min, opt) && within(opt, max),
                "input {name:?}: expected min ≤ opt ≤ max, found {min:?}, {opt:?}, {max:?}"
            );
        }
        Ok(())
    }

    /// The least and the largest size of an input's axis.
    pub fn sizes(&self, name: &str, axis: usize) -> Option<[usize; 2]> {
        let size = |shapes: &Shapes| Some(*shapes.0.get(name)?.get(axis)? as usize);
        Some([size(&self.min)?, size(&self.max)?])
    }

    pub fn admits_all(&self, inputs: &Tensors) -> bool {
        let mut inputs = inputs.iter();
        inputs.all(|(name, value)| self.admits(name, value.shape()))
    }

    pub fn admits(&self, name: &str, shape: &[usize]) -> bool {
        let keeps = |bounds: &Shapes, is_ordered: fn(&u64, &u64) -> bool| {
            bounds.0.get(name).is_none_or(|bound| {
                let mut pairs = bound.iter().zip(shape);
                bound.len() == shape.len()
                    && pairs.all(|(bound, &size)| is_ordered(bound, &(size as u64)))
            })
        };
        keeps(&self.min, u64::le) && keeps(&self.max, u64::ge)
    }
}

fn within(small: &[u64], large: &[u64]) -> bool {
    small.len() == large.len() && small.iter().zip(large).all(|(small, large)| small <= large)
}
