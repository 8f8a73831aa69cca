//! What a model's graph shows of how its signals may be split and joined. A manifest keeps it.

use super::{Codec, Context, Kind, MOST_LATENTS};
use crate::inspect::timing;
use crate::onnx::Model;
use crate::passes::plain;
use crate::time::{self, Hop, Inputs, Noise, Reach, Timing};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    /// None for a model with state, which needs no context.
    pub context: Option<Context>,
    pub hop: Option<Hop>,
    /// Where the context is unbounded, that of the layers before the cause.
    pub period: usize,
    /// As in `Timing`.
    pub interpolated_rate: f64,
    pub why_unbounded: Option<String>,
    /// Why signals cannot share a call.
    pub why_no_batch: Option<String>,
}

impl Reading {
    /// `output` is the audio or the latents.
    pub fn of(model: &Model, inputs: &Inputs, output: &str, noise: Noise) -> Self {
        let (plain, state) = (
            plain::form(model),
            Vec::from_iter(timing::state_outputs(&model.graph)),
        );
        let timing = Timing::of(&plain, inputs, output, noise);
        let reach = timing
            .reach
            .clone()
            .and_then(|reach| match reach.past.max(reach.future) {
                most if most > MOST_LATENTS / 2 => {
                    let widest = timing.reach_set_by.first().map_or("it", |(node, _)| node);
                    Err(format!(
                        "{widest} and the other layers reach {most} latents, which no window holds"
                    ))
                }
                _ => Ok(reach),
            });
        let why_no_batch = match inputs.batched().next() {
            Some(_) => time::batch_mixed_by(&plain, inputs, &[&[output], &state[..]].concat()),
            None => Some("its inputs have no axis for a batch".into()),
        };
        let reach = state.is_empty().then_some(reach);
        Self {
            context: reach
                .clone()
                .map(|it| it.map_or(Context::Unbounded, Context::Bounded)),
            hop: timing.hop(),
            period: timing.period,
            interpolated_rate: timing.interpolated_rate,
            why_unbounded: reach.and_then(Result::err),
            why_no_batch,
        }
    }

    pub fn without_a_graph() -> Self {
        let why = Some("the plan has come without its graph".into());
        Self {
            context: Some(Context::Unbounded),
            hop: None,
            period: 1,
            interpolated_rate: 0.0,
            why_unbounded: why.clone(),
            why_no_batch: why,
        }
    }
}

impl Codec {
    /// Keeps a stated context only as far as the graph bears it out, unless approximate windows were
    /// asked for.
    pub fn bear_out(&mut self, kind: Kind, reading: &Reading) {
        let is_asked_for = self.approximate && kind == Kind::Dec;
        let (stated, overlap) = match kind {
            Kind::Dec => {
                self.hop = reading.hop;
                (&mut self.decoder_context, &mut self.decoder_overlap)
            }
            Kind::Enc => (&mut self.encoder_context, &mut self.encoder_overlap),
        };
        match (*stated, reading.context) {
            (Some(Context::Unbounded), _) | (_, None) => {}
            (Some(Context::Bounded(own)), Some(Context::Bounded(found))) if own.covers(found) => {}
            (Some(Context::Bounded(_)), _) if is_asked_for => {}
            (Some(Context::Bounded(own)), Some(Context::Bounded(found))) => {
                let (past, future) = (own.past.max(found.past), own.future.max(found.future));
                (*stated, *overlap) = (
                    Some(Context::Bounded(Reach {
                        past,
                        future,
                        ..found
                    })),
                    None,
                );
            }
            (_, found) => *stated = found,
        }
    }
}
