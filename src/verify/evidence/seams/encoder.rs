//! An encoder's latents in windows.

use super::trial::{NoSeam, Trial, Windowed};
use crate::audio::quantise::FULL_SCALE;
use crate::backend::{Runnable, Tensor};
use crate::codec::{Chunking, Latent, Scheduler, Sequence};
use crate::files::Spool;
use crate::time::Hop;
use crate::verify::cases::material::Material;
use crate::verify::evidence::graphs::may_attend;
use anyhow::Result;
use ndarray::s;
use std::ops::Range;

pub struct EncoderSeams {
    pub may_attend: bool,
    pub on_noise: Result<Windowed, NoSeam>,
    pub on_own_audio: Option<Result<Windowed, NoSeam>>,
}

/// `encoder` runs `model`, in float32.
pub fn of_encoder(
    material: &Material,
    mut encoder: Scheduler,
    model: &Runnable,
    own: Option<(&str, &Spool)>,
) -> Result<EncoderSeams> {
    let mut run = |audio| in_windows(material, &mut encoder, audio);
    Ok(EncoderSeams {
        may_attend: may_attend(model)?,
        on_noise: run(None)?,
        on_own_audio: own.map(|_| run(own)).transpose()?,
    })
}

/// `audio` starts the signal, and noise makes up the rest.
fn in_windows(
    material: &Material,
    encoder: &mut Scheduler,
    audio: Option<(&str, &Spool)>,
) -> Result<Result<Windowed, NoSeam>> {
    let hop = encoder.spec.codec.samples_per_latent;
    encoder.chunking = Chunking::Windows;
    let own_length = audio.map_or(0, |(_, audio)| encoder.length_for(audio.rows()));
    let trial = Trial::plan(material, encoder, own_length, false)?;
    let windows = encoder.windows(trial.length, None);
    let takes_windows = windows.is_ok_and(|windows| windows.len() > 1);
    if !takes_windows {
        return Ok(Err(NoSeam::NotWindowed));
    }
    let has_state = encoder.session.has_own_state();
    if !trial.holds_a_seam(has_state) {
        return Ok(Err(NoSeam::TooShort { has_state }));
    }
    let shape = (encoder.channels(), trial.length * hop);
    let noise = Tensor::noise(&[shape.0 * shape.1], 0)?.into_values();
    let mut signal = Latent::of(ndarray::Array2::from_shape_vec(shape, noise)? * 0.2);
    if let Some((_, audio)) = audio {
        let own = audio.stretch(0..audio.rows().min(shape.1))?;
        signal.values.slice_mut(s![.., ..own.ncols()]).assign(&own);
    }
    let mut encoded = |latents: Range<usize>, chunking| {
        encoder.chunking = chunking;
        let latent = encoder.encode(
            &Latent::copy_of(&signal, latents.start * hop..latents.end * hop)?,
            trial.profile,
        )?;
        anyhow::Ok((latent.read(0..latent.rows())?, latent.width()))
    };
    let (mut one_call, width) = encoded(trial.one_call.clone(), Chunking::OneCall)?;
    let (mut delivered, _) = encoded(0..trial.length, Chunking::Windows)?;
    if !encoder.emits_codes() {
        // A latent has no full scale, so its peak stands for that.
        let peak = one_call
            .iter()
            .fold(f32::MIN_POSITIVE, |peak, value| peak.max(value.abs()));
        let values = delivered.iter_mut().chain(&mut one_call);
        values.for_each(|value| *value = *value / peak * FULL_SCALE);
    }
    let cuts = trial.cuts(encoder, trial.profile)?;
    let gap = trial.gap([&delivered, &one_call], (Hop::whole(1), width), &cuts);
    let name = audio.map_or("noise".into(), |(name, _)| format!("{name:?}"));
    Ok(Ok(trial.windowed(name, gap)))
}
