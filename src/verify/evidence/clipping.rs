//! Drives the noclip decoder hard, and watches the clamps in its graph.

use super::loader::Loader;
use super::raw::RawAudio;
use super::store::{Store, Stored};
use crate::artifacts::Kind;
use crate::backend::{Runnable, Tensors};
use crate::codec::Scheduler;
use crate::onnx::Model;
use crate::passes::cut::{self, Clamps};
use crate::verify::cases::variations::overdriven;
use anyhow::Result;
use std::collections::HashMap;

/// A clamp on more channels than this is a hidden layer's activation.
const MOST_CHANNELS: usize = 8;

pub struct Clipping {
    /// The audio for ever louder noise, with its channels.
    pub overdriven: Vec<(Stored, usize)>,
    /// A clamp that the audio visibly comes from.
    pub final_clamp: Option<String>,
    /// A clamp that has cut the audio off, and at what level.
    pub reached_clamp: Option<(String, f64)>,
}

/// `example` holds values for the decoder's inputs. The decoder is closed before its graph opens.
pub(super) fn gather(
    loader: &Loader,
    mut noclip: Scheduler,
    graph: Option<&Model>,
    raw: &RawAudio,
    example: Option<&Tensors>,
) -> Result<Clipping> {
    let driven = example.map(overdriven).transpose()?.unwrap_or_default();
    let (store, mut overdriven) = (Store::new()?, Vec::new());
    // A decoder need not survive this.
    for audio in driven
        .iter()
        .flat_map(|inputs| noclip.call(inputs.clone(), None))
    {
        let (channels, audio) = (audio.shape()[2], audio.into_f32()?);
        if audio.iter().all(|sample| sample.is_finite()) {
            overdriven.push((store.keep(&audio)?, channels));
        }
    }
    drop(noclip);
    let heard = raw.calls.iter().filter(|it| it.is_heard);
    let inputs = driven
        .into_iter()
        .map(Ok)
        .chain(heard.map(|it| it.call.inputs()));
    let reached = graph.map(|graph| reached_clamp(loader, graph, inputs));
    Ok(Clipping {
        overdriven,
        final_clamp: graph.and_then(cut::hard_clip),
        reached_clamp: reached.transpose()?.flatten(),
    })
}

/// Whether a clamp's input holds the audio: a few channels at its rate or above, or, between two
/// bounds, about as many values in any layout, such as bands or frames.
fn holds_audio(value: &[usize], bounds: [f64; 2], audio: &[usize]) -> bool {
    let [values, samples] = [value, audio].map(|shape| shape.iter().product::<usize>());
    let steps = value.iter().copied().max().unwrap_or(1);
    let [batch, frames] = [0, 1].map(|axis| audio.get(axis).copied().unwrap_or(1));
    2 * steps > frames && values <= steps * batch * MOST_CHANNELS
        || bounds.iter().all(|bound| bound.is_finite())
            && (samples / 2 + 1..2 * samples).contains(&values)
}

/// The last clamp that holds the audio in every call, and that cuts any of it off.
fn reached_clamp(
    loader: &Loader,
    graph: &Model,
    inputs: impl Iterator<Item = Result<Tensors>>,
) -> Result<Option<(String, f64)>> {
    let Some(Clamps { model, mut found }) = Clamps::of(graph)? else {
        return Ok(None);
    };
    let mut session = loader.on_cpu(&Runnable::of_model(model), Kind::Dec)?;
    let mut reached = HashMap::new();
    for inputs in inputs {
        // A decoder need not survive being overdriven.
        let Ok(outputs) = session.run(inputs?, None) else {
            continue;
        };
        found.retain(|(_, name, bounds @ [low, high])| {
            let entering = session.place_of_output(name).map(|at| &outputs[at]);
            let Some(value) =
                entering.filter(|value| holds_audio(value.shape(), *bounds, outputs[0].shape()))
            else {
                return false;
            };
            let mut values = value.to_f64().into_iter();
            let beyond = values.find(|value| value < low || value > high);
            reached.extend(beyond.map(|value| (name.clone(), value.max(*low).min(*high))));
            true
        });
        if found.is_empty() {
            break;
        }
    }
    let mut last_first = found.into_iter().rev();
    Ok(last_first.find_map(|(node, name, _)| Some((node, *reached.get(&name)?))))
}
