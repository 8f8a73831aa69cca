//! With a hard clip left in both decoders, the limiter would be exact on audio that is already
//! spoilt.
//!
//! A clip has many spellings, so the audio is asked as well as the graph. However hard a clipped
//! decoder is driven its audio stops at one level, where many samples sit and few come close. A
//! tanh stops too, but approaches its limit gradually.

use crate::report::{Check, Test};
use crate::verify::evidence::clipping::Clipping;
use crate::verify::evidence::raw::RawAudio;
use anyhow::Result;
use std::collections::HashMap;

const SIGNS: [f32; 2] = [1.0, -1.0];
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

/// One polarity of one channel.
#[derive(Default)]
struct Side {
    /// The calls that reached the highest level so far.
    highest: Vec<Extreme>,
    /// The levels of the plateaus that noise gave. An offset after the clip makes them differ.
    under_noise: Vec<f32>,
}

impl Side {
    fn add(&mut self, extreme: Extreme, is_noise: bool) {
        self.under_noise
            .extend((is_noise && extreme.is_plateau).then_some(extreme.level));
        self.highest.retain(|known| known.level >= extreme.level);
        if self
            .highest
            .first()
            .is_none_or(|known| known.level == extreme.level)
        {
            self.highest.push(extreme);
        }
    }

    fn clip_level(&self) -> Option<f32> {
        let plateau = self
            .highest
            .iter()
            .find(|extreme| extreme.is_plateau)
            .filter(|_| self.highest.len() >= 2);
        plateau
            .map(|extreme| extreme.level)
            .or(self.under_noise.get(1).copied())
    }
}

/// Both sides of each channel.
#[derive(Default)]
struct Extremes(Vec<[Side; 2]>);

impl Extremes {
    fn add(&mut self, audio: &[f32], channels: usize, is_noise: bool) {
        self.0
            .resize_with(channels.max(self.0.len()), Default::default);
        for (channel, sides) in self.0[..channels].iter_mut().enumerate() {
            let samples: Vec<f32> = audio
                .iter()
                .skip(channel)
                .step_by(channels)
                .copied()
                .collect();
            sides
                .iter_mut()
                .zip(SIGNS)
                .for_each(|(side, sign)| side.add(Extreme::of(&samples, sign), is_noise));
        }
    }

    fn clip_level(&self) -> Option<f32> {
        let mut sides = self.0.iter().flat_map(|sides| sides.iter().zip(SIGNS));
        sides.find_map(|(side, sign)| Some(sign * side.clip_level()?))
    }
}

pub fn check(raw: &RawAudio, found: &Clipping) -> Result<Check> {
    let mut extremes = Extremes::default();
    for recorded in raw.calls.iter().filter(|recorded| recorded.is_heard) {
        extremes.add(&recorded.audio.read()?, recorded.shape[2], false);
    }
    for (audio, channels) in &found.overdriven {
        extremes.add(&audio.read()?, *channels, true);
    }
    let left_in = found
        .final_clamp
        .as_ref()
        .map(|node| format!("the raw audio still comes from {node}"));
    let reached = found.reached_clamp.as_ref().map(|(node, level)| {
        format!("{node} cuts the audio off at {level:.4}; export the decoder without that clamp")
    });
    let flat = extremes.clip_level().map(|level| {
        format!("however loud the input, the raw audio is cut off flat at {level}; export the decoder without that clamp")
    });
    let why = left_in.or(reached).or(flat);
    Ok(Test::Unclipped
        .id()
        .count(usize::from(why.is_some()))
        .on_failure(|| why.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audio::gaussian;
    use crate::verify::cases::variations::DRIVES;
    use half::bf16;

    fn clip_level(shape: impl Fn(f32) -> f32) -> Option<f32> {
        let mut extremes = Extremes::default();
        for (seed, drive) in (0..).zip(DRIVES) {
            let audio: Vec<f32> = gaussian(4096, seed)
                .into_iter()
                .map(|sample| shape(sample * drive))
                .collect();
            extremes.add(&audio, 1, true);
        }
        extremes.clip_level()
    }

    #[test]
    fn a_clip_is_found_behind_a_gain_for_each_channel_and_an_offset_for_each_call() {
        let mut extremes = Extremes::default();
        for (seed, drive) in (0..).zip(DRIVES) {
            let clipped = gaussian(8192, seed)
                .into_iter()
                .map(|sample| (sample * drive).clamp(-1.0, 1.0));
            let audio: Vec<f32> = clipped
                .zip([1.0, 0.9].into_iter().cycle())
                .map(|(sample, gain)| sample * gain + drive / 1000.0)
                .collect();
            extremes.add(&audio, 2, true);
        }
        assert_eq!(extremes.clip_level(), Some(1.0 + 0.004));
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
