//! How a model's output relates to its latents.

use serde::{Deserialize, Serialize};
use std::fmt;

/// Resampling between two usual rates takes up to 441.
pub const MOST_PERIOD: usize = 512;
/// Times are sums of fractions of a latent, of which none is nearly so small.
pub(super) const SLACK: f64 = 1e-9;

/// In latents.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reach {
    pub past: usize,
    pub future: usize,
    /// The model treats alike only the signals that start a multiple of this apart.
    pub period: usize,
}

/// So many frames of the output for so many latents, in lowest terms.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hop {
    pub frames: usize,
    pub latents: usize,
}

pub(super) fn is_whole(value: f64) -> bool {
    (value - value.round()).abs() <= SLACK * value.abs().clamp(1.0, 1e3)
}

/// The least multiple of `period` in which something grows by a whole number, at `rate` a latent.
pub(super) fn period_with(period: usize, rate: f64) -> Option<usize> {
    let mut multiples = (period..=MOST_PERIOD).step_by(period);
    multiples.find(|&latents| is_whole(latents as f64 * rate))
}

impl Reach {
    pub fn covers(self, other: Self) -> bool {
        self.past >= other.past
            && self.future >= other.future
            && self.period.is_multiple_of(other.period)
    }
}

impl Hop {
    pub fn whole(frames: usize) -> Self {
        Self { frames, latents: 1 }
    }

    pub(super) fn of_rate(rate: f64) -> Option<Self> {
        let latents = period_with(1, rate)?;
        let frames = (rate * latents as f64).round() as usize;
        (frames > 0).then_some(Self { frames, latents })
    }

    pub fn is_whole(self) -> bool {
        self.latents == 1
    }

    /// Rounded down.
    pub fn frames_in(self, latents: usize) -> usize {
        latents * self.frames / self.latents
    }

    pub fn frames_to_cover(self, latents: usize) -> usize {
        (latents * self.frames).div_ceil(self.latents)
    }

    /// Rounded down.
    pub fn latents_in(self, frames: usize) -> usize {
        frames * self.latents / self.frames
    }

    pub fn latents_to_cover(self, frames: usize) -> usize {
        (frames * self.latents).div_ceil(self.frames)
    }
}

/// What one latent gives.
impl fmt::Display for Hop {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { frames, latents } = *self;
        match latents {
            1 => write!(out, "{frames} frames"),
            _ => {
                let each = frames as f64 / latents as f64;
                write!(out, "{frames}/{latents} = {each:.2} frames")
            }
        }
    }
}
