//! Which axes of a model's inputs are time, and which are the batch.

use crate::onnx::{Dim, Graph, ValueInfo};
use anyhow::{Error, Result, bail};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A number, `"L"` or `"4096*L"` for a multiple of the length in latents, `"B"` for the batch, or
/// `"?"` for any.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Dim", into = "Dim")]
pub enum Size {
    Fixed(u64),
    PerLatent(u64),
    Batch,
    Any,
}

impl TryFrom<Dim> for Size {
    type Error = Error;

    fn try_from(dim: Dim) -> Result<Self> {
        let text = match dim {
            Dim::Fixed(size) => return Ok(Self::Fixed(size)),
            Dim::Open(text) => text.replace(' ', ""),
        };
        match (text.as_str(), text.strip_suffix("*L").map(str::parse)) {
            ("?", _) => Ok(Self::Any),
            ("B", _) => Ok(Self::Batch),
            ("L", _) => Ok(Self::PerLatent(1)),
            (_, Some(Ok(factor @ 1..))) => Ok(Self::PerLatent(factor)),
            _ => bail!("expected a number, \"L\", \"4096*L\", \"B\" or \"?\", found {text:?}"),
        }
    }
}

impl From<Size> for Dim {
    fn from(size: Size) -> Self {
        match size {
            Size::Fixed(size) => Self::Fixed(size),
            Size::PerLatent(1) => Self::Open("L".into()),
            Size::PerLatent(factor) => Self::Open(format!("{factor}*L")),
            Size::Batch => Self::Open("B".into()),
            Size::Any => Self::Open("?".into()),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Inputs {
    pub shapes: BTreeMap<String, Vec<Size>>,
    /// The model takes only multiples of so many latents.
    pub step: usize,
}

/// Where nothing else tells, time is a signal's last open axis that is not its batch.
pub fn time_axis_of(dims: &[Dim]) -> usize {
    let open = dims.iter().rposition(|dim| dim.fixed().is_none());
    open.filter(|&axis| axis > 0 || dims.len() < 3)
        .unwrap_or(dims.len().saturating_sub(1))
}

impl Inputs {
    /// As a graph declares them, where `steps` of a signal make one latent. `is_given` is false for
    /// the inputs that the caller of a codec never sees.
    pub fn declared(graph: &Graph, steps: u64, is_given: impl Fn(&str) -> bool) -> Self {
        let is_given =
            |input: &ValueInfo| is_given(input.name()) && !graph.is_state_input(input.name());
        let inputs = graph.fed_inputs();
        let is_lone = inputs.iter().filter(|input| is_given(input)).count() == 1;
        let shape = |input: &&ValueInfo| {
            let unranked = [Dim::Fixed(1), Dim::UNNAMED, Dim::UNNAMED];
            let dims = input.dims().or(is_lone.then(|| unranked.into()))?;
            let time = Some(time_axis_of(&dims)).filter(|&axis| {
                is_given(input) && (is_lone || axis > 0 && dims[axis].fixed().is_none())
            });
            let size = |(axis, dim): (usize, &Dim)| match dim.fixed() {
                _ if time == Some(axis) => {
                    Size::PerLatent(dim.factor().filter(|_| !is_lone).unwrap_or(steps))
                }
                Some(size) => Size::Fixed(size),
                None if axis == 0 => Size::Batch,
                None => Size::Any,
            };
            Some((
                input.name().into(),
                dims.iter().enumerate().map(size).collect(),
            ))
        };
        Self {
            shapes: inputs.iter().filter_map(shape).collect(),
            step: 1,
        }
    }

    /// Each input that runs along time, with that axis and its steps in a latent.
    pub fn timed(&self) -> impl Iterator<Item = (&str, usize, u64)> {
        self.shapes.iter().filter_map(|(name, sizes)| {
            sizes
                .iter()
                .enumerate()
                .find_map(|(axis, size)| match *size {
                    Size::PerLatent(rate) => Some((&**name, axis, rate)),
                    _ => None,
                })
        })
    }

    /// Each input that has a batch, with that axis.
    pub fn batched(&self) -> impl Iterator<Item = (&str, usize)> {
        self.shapes.iter().filter_map(|(name, sizes)| {
            Some((&**name, sizes.iter().position(|size| *size == Size::Batch)?))
        })
    }

    /// The latents of a graph that takes only one length.
    pub(super) fn fixed_length(&self, graph: &Graph) -> Option<i64> {
        self.timed().find_map(|(name, axis, rate)| {
            let input = graph.input.iter().find(|input| input.name() == name)?;
            i64::try_from(input.dims()?.get(axis)?.fixed()? / rate).ok()
        })
    }
}
