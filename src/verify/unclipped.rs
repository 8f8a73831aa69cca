//! With a hard clip left in both decoders, the limiter would be exact on audio that is already spoilt.
//!
//! A clip has many spellings, so the audio is asked as well as the graph. However hard a clipped
//! decoder is driven its audio stops at one level, where many samples sit and few come close. A
//! tanh stops too, but approaches its limit gradually.

use super::raw::RawAudio;
use crate::backend::{Tensor, Tensors};
use crate::codec::Decoder;
use crate::onnx::Model;
use crate::passes::cut::{self, HardClip};
use crate::report::Check;
use anyhow::Result;
use std::collections::HashMap;

const CHECK: &str = "noclip.unclipped";
/// The deviations of the noise that overdrives a decoder.
const DRIVES: [f32; 4] = [1.0, 4.0, 16.0, 64.0];
/// Below the peak, as shares of it: the samples that are looked at, and those that are close.
const BAND: f32 = 0.8;
const CLOSE: f32 = 0.99;
const LEAST_IN_BAND: usize = 32;
/// A clip leaves 5% of the band close to the peak, and a tanh over 30%.
const MOST_CLOSE_SHARE: f64 = 0.15;
/// How much commoner the peak must be than any other value, which a periodic signal repeats too.
const LEAST_EXCESS: usize = 8;

/// One polarity of one call.
struct Extreme {
    level: f32,
    is_plateau: bool,
}

impl Extreme {
    fn of(audio: &[f32], sign: f32) -> Self {
        let level = audio
            .iter()
            .fold(0.0, |peak, sample| (sign * sample).max(peak));
        let (mut at_peak, mut close, mut band) = (0, 0, Vec::new());
        for sample in audio
            .iter()
            .map(|sample| sign * sample)
            .filter(|&sample| sample > BAND * level)
        {
            if sample == level {
                at_peak += 1;
            } else {
                close += usize::from(sample > CLOSE * level);
                band.push(sample.to_bits());
            }
        }
        let is_abrupt =
            band.len() >= LEAST_IN_BAND && (close as f64) < MOST_CLOSE_SHARE * band.len() as f64;
        Self {
            level,
            is_plateau: is_abrupt
                && at_peak >= LEAST_EXCESS
                && at_peak >= LEAST_EXCESS * most_repeats(band),
        }
    }
}

fn most_repeats(values: Vec<u32>) -> usize {
    let mut counts = HashMap::new();
    values
        .into_iter()
        .for_each(|value| *counts.entry(value).or_insert(0) += 1);
    counts.into_values().max().unwrap_or(0)
}

/// The calls that reached the highest level so far, for each polarity.
#[derive(Default)]
pub struct Extremes([Vec<Extreme>; 2]);

impl Extremes {
    pub fn add(&mut self, audio: &[f32]) {
        for (highest, sign) in self.0.iter_mut().zip([1.0, -1.0]) {
            let extreme = Extreme::of(audio, sign);
            highest.retain(|known| known.level >= extreme.level);
            if highest
                .first()
                .is_none_or(|known| known.level == extreme.level)
            {
                highest.push(extreme);
            }
        }
    }

    pub fn clip_level(&self) -> Option<f32> {
        let is_clip = |(highest, _): &(&Vec<Extreme>, f32)| {
            highest.len() >= 2 && highest.iter().any(|extreme| extreme.is_plateau)
        };
        self.0
            .iter()
            .zip([1.0, -1.0])
            .find(is_clip)
            .map(|(highest, sign)| sign * highest[0].level)
    }
}

/// `example` holds values for the decoder's inputs.
pub fn check(
    graph: Option<&Model>,
    noclip: &mut Decoder,
    raw: &RawAudio,
    example: Option<&Tensors>,
) -> Result<Option<Check>> {
    let mut extremes = Extremes::default();
    for recorded in raw.calls.iter().filter(|recorded| recorded.is_heard) {
        extremes.add(&raw.audio(recorded)?);
    }
    for inputs in example.map(overdriven).transpose()?.unwrap_or_default() {
        // A decoder need not survive this.
        let audio = noclip
            .call(inputs, None)
            .and_then(Tensor::into_f32)
            .unwrap_or_default();
        if audio.iter().all(|sample| sample.is_finite()) {
            extremes.add(&audio);
        }
    }
    let clipped = |why: String| Check::none(CHECK, 1, "hard clips").on_failure(|| why);
    Ok(
        match (graph.and_then(cut::hard_clip), extremes.clip_level()) {
            (Some(HardClip::LeftIn(node)), _) => {
                Some(clipped(format!("the raw audio still comes from {node}")))
            }
            (Some(HardClip::Own(node)), Some(_)) => Some(Check::skipped(
                CHECK,
                format!(
                    "the decoder clips its own audio in {node}, which the graft leaves in place"
                ),
            )),
            (None, Some(level)) => Some(clipped(format!(
                "however loud the input, the raw audio is cut off flat at {level}; export the decoder without that clamp"
            ))),
            _ if graph.is_none() && raw.calls.is_empty() => None,
            _ => Some(Check::none(CHECK, 0, "hard clips")),
        },
    )
}

/// The inputs with ever louder noise in place of the largest that holds floats.
fn overdriven(example: &Tensors) -> Result<Vec<Tensors>> {
    let floats = example
        .iter()
        .filter(|(_, value)| value.data_type().is_float());
    let Some((name, value)) = floats.max_by_key(|(_, value)| value.bytes().len()) else {
        return Ok(Vec::new());
    };
    let driven = |(seed, drive): (u64, f32)| {
        let noise = Tensor::noise(value.shape(), seed)?.into_f32()?;
        let mut inputs = example.clone();
        inputs.insert(
            name.clone(),
            Tensor::from_f32(
                value.shape(),
                noise.into_iter().map(|value| value * drive).collect(),
            )?,
        );
        Ok(inputs)
    };
    (0..).zip(DRIVES).map(driven).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audio::gaussian;
    use half::bf16;

    fn clip_level(shape: impl Fn(f32) -> f32) -> Option<f32> {
        let mut extremes = Extremes::default();
        for (seed, drive) in (0..).zip(DRIVES) {
            let audio: Vec<f32> = gaussian(4096, seed)
                .into_iter()
                .map(|sample| shape(sample * drive))
                .collect();
            extremes.add(&audio);
        }
        extremes.clip_level()
    }

    fn coarse(sample: f32) -> f32 {
        bf16::from_f32(sample).to_f32()
    }

    #[test]
    fn a_clip_is_found_at_any_level_on_either_side_and_in_16_bits() {
        assert_eq!(clip_level(|sample| sample.clamp(-1.0, 1.0)), Some(1.0));
        assert_eq!(
            clip_level(|sample| sample.clamp(-3.0, 3.0) * 0.25),
            Some(0.75)
        );
        assert_eq!(clip_level(|sample| sample.max(-0.99)), Some(-0.99));
        assert_eq!(
            clip_level(|sample| coarse(sample).clamp(-1.0, 1.0)),
            Some(1.0)
        );
    }

    #[test]
    fn soft_limits_and_few_distinct_values_are_no_clip() {
        let shapes: [fn(f32) -> f32; 6] = [
            |sample| sample,
            f32::tanh,
            |sample| coarse(sample.tanh()),
            |sample| coarse(sample.sin()),
            |sample| sample.max(0.0),
            |sample| (sample.to_bits() % 100) as f32,
        ];
        assert_eq!(shapes.map(clip_level), [None; 6]);
    }
}
