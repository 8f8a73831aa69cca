//! A codec's hop, reach and period, as its graph shows them.

use super::contract::Contract;
use crate::onnx::{Graph, Model};
use crate::passes::record::Record;
use crate::passes::{limiter, plain, tail};
use crate::time::{Hop, Inputs, Noise, Reach, Size, Timing};
use anyhow::Result;
use serde::Serialize;

/// Of the layers that reach furthest, so many are named.
const NAMED_LAYERS: usize = 3;

/// What `inspect` reports.
#[derive(Serialize)]
pub struct TimeSummary {
    /// An encoder's frames are those that it takes.
    pub hop: Option<Hop>,
    pub is_encoder: bool,
    pub reach: Option<Reach>,
    /// The frames that a decoder's future makes a stream wait for, without the limiter's.
    pub latency: Option<usize>,
    pub unbounded_because: Option<String>,
    pub hop_set_by: Vec<String>,
    pub period_set_by: Vec<String>,
    pub reach_set_by: Vec<WideLayer>,
}

#[derive(Serialize)]
pub struct WideLayer {
    pub node: String,
    pub latents: f64,
}

/// As the contract gives them, and otherwise as they are declared, with `steps` to a latent.
pub fn inputs(graph: &Graph, contract: &Contract, steps: u64) -> Inputs {
    let promised = contract.inputs.iter().map(|(name, binding)| {
        let mut sizes = binding.shape.clone();
        if let [batch @ Size::Any, _, ..] = &mut sizes[..] {
            *batch = Size::Batch;
        }
        (name.clone(), sizes)
    });
    let promised = Inputs {
        shapes: promised.collect(),
        step: 1,
    };
    let says_which = promised.timed().next().is_some();
    let mut inputs = Inputs::declared(graph, steps, |name| {
        !says_which && !limiter::is_binding(name)
    });
    inputs
        .shapes
        .extend(promised.shapes.into_iter().filter(|_| says_which));
    inputs
}

/// As a bare graph declares them. Where its output is the slower, as an encoder's is, one place of
/// that is a latent.
pub fn declared_inputs(model: &Model) -> Inputs {
    let summary = TimeSummary::of(model, None, None).filter(|it| it.is_encoder);
    let steps = summary
        .and_then(|it| it.hop)
        .map_or(1, |hop| hop.frames as u64);
    inputs(&model.graph, &Contract::default(), steps)
}

/// A decoder's audio before any limiter of ours, or an encoder's latents.
pub fn signal_out(graph: &Graph, output: Option<&str>) -> Result<String> {
    match Record::find(graph) {
        Some(record) => Ok(record.splice),
        None => Ok(tail::choose_output(graph, output)?.name().into()),
    }
}

/// Each output that feeds an input of the model itself on the next call.
pub fn state_outputs(graph: &Graph) -> impl Iterator<Item = &str> {
    let names = graph.output.iter().map(|output| output.name());
    names.filter(|name| graph.is_state_output(name) && !limiter::is_binding(name))
}

impl TimeSummary {
    /// None for a model with state, or with no signal for an input or an output.
    pub fn of(model: &Model, contract: Option<&Contract>, output: Option<&str>) -> Option<Self> {
        let (graph, blank) = (&model.graph, Contract::default());
        let output = signal_out(graph, output)
            .ok()
            .filter(|_| state_outputs(graph).next().is_none())?;
        let plain = plain::form(model);
        let read = |steps| {
            let inputs = inputs(graph, contract.unwrap_or(&blank), steps);
            let steps = inputs.timed().map(|(.., rate)| rate).min()?;
            Some((steps, Timing::of(&plain, &inputs, &output, Noise::Placed)))
        };
        let (mut steps, mut timing) = read(1)?;
        if let Some(rate) = timing.rate.filter(|&rate| rate < 1.0) {
            (steps, timing) = read(rate.recip().round() as u64)?;
        }
        let (is_encoder, reach) = (steps > 1, timing.reach.clone().ok());
        let hop = if is_encoder {
            Some(Hop::whole(steps as usize))
        } else {
            timing.hop()
        };
        let widest = timing.reach_set_by.into_iter().take(NAMED_LAYERS);
        let widest = widest.filter(|(_, latents)| reach.is_some() && *latents >= 1.0);
        Some(Self {
            hop,
            is_encoder,
            reach,
            latency: hop
                .zip(reach)
                .map(|(hop, reach)| hop.frames_to_cover(reach.future)),
            unbounded_because: timing.reach.err(),
            hop_set_by: timing.hop_set_by,
            period_set_by: timing.period_set_by,
            reach_set_by: widest
                .map(|(node, latents)| WideLayer { node, latents })
                .collect(),
        })
    }
}
