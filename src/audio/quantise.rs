//! From float samples to 16-bit PCM, as the graph's tail does it.

use rand::rngs::ChaCha8Rng;
use rand::{Rng, SeedableRng};
use serde::{Deserialize, Serialize};

/// Full scale in PCM steps. The range is symmetric, so -32768 never occurs.
pub const FULL_SCALE: f32 = 32767.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rounding {
    /// Ties go to the even step.
    #[default]
    Nearest,
    /// Toward zero, as a bare Cast does.
    Truncate,
}

impl Rounding {
    pub fn quantise(self, sample: f32) -> i16 {
        match self {
            Self::Nearest => nearest(sample),
            Self::Truncate => truncate(sample),
        }
    }

    /// The same, with the product in float64.
    pub fn quantise_f64(self, sample: f64) -> i16 {
        let full_scale = f64::from(FULL_SCALE);
        let steps = (sample * full_scale).clamp(-full_scale, full_scale);
        (if self == Self::Nearest {
            steps.round_ties_even()
        } else {
            steps
        }) as i16
    }
}

#[inline(always)]
pub fn nearest(sample: f32) -> i16 {
    // Adding 1.5 × 2^23 rounds to even and leaves the integer in the low bits. Unlike a saturating
    // `as`, this vectorises.
    const SHIFT: f32 = 12_582_912.0;
    (bounded_steps(sample) + SHIFT).to_bits() as i16
}

#[inline(always)]
pub fn truncate(sample: f32) -> i16 {
    bounded_steps(sample) as i16
}

#[inline(always)]
fn bounded_steps(sample: f32) -> f32 {
    (sample * FULL_SCALE).clamp(-FULL_SCALE, FULL_SCALE)
}

/// Triangular dither of ±1 step. It is seeded, so that a run can be repeated.
pub struct Tpdf(ChaCha8Rng);

impl Default for Tpdf {
    fn default() -> Self {
        Self(ChaCha8Rng::seed_from_u64(0))
    }
}

impl Tpdf {
    /// Dithers and rounds a value in steps.
    pub fn round(&mut self, steps: f64) -> f64 {
        let bits = self.0.next_u32();
        (steps + (f64::from(bits >> 16) - f64::from(bits & 0xFFFF)) / 65536.0).round_ties_even()
    }
}
