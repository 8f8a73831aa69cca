//! The float32 constants that the host limiter and the graph share.

use super::BLOCK;

/// The Hann taps in float32, from the outermost non-zero pair inwards, and then the centre tap.
///
/// The centre takes what the pairs leave, so a window of ones sums to exactly 1 and quiet audio
/// passes bit for bit.
pub fn smoothing_taps(reach: usize) -> (Vec<f32>, f32) {
    let tap = |step: usize| {
        (1.0 - (std::f64::consts::PI * step as f64 / reach as f64).cos()) / (2 * reach) as f64
    };
    let pairs: Vec<f32> = (1..reach).map(|step| tap(step) as f32).collect();
    let centre = 1.0 - pairs.iter().fold(0.0, |sum, tap| sum + 2.0 * tap);
    (pairs, centre)
}

/// How far each sample between two block centres lies from the first, from 0 to 1.
pub fn ramp() -> [f32; BLOCK] {
    std::array::from_fn(|step| (step as f32 + 0.5) / BLOCK as f32)
}

/// The samples on each side of a gap that its points are interpolated from.
pub const GAP_PAIRS: usize = 6;
const KAISER_BETA: f64 = 4.0;

/// The weights of the pairs of samples around a gap, from the outermost pair inwards.
///
/// The points at 1/4 and 3/4 mirror each other, so they are `even ± odd`, and the larger of their
/// magnitudes is `|even| + |odd|`.
pub struct GapTaps {
    /// On a pair's sum, for the point at 1/2.
    pub half: [f32; GAP_PAIRS],
    /// On a pair's sum.
    pub even: [f32; GAP_PAIRS],
    /// On a pair's difference.
    pub odd: [f32; GAP_PAIRS],
}

pub fn gap_taps() -> GapTaps {
    let [quarter, half] = [0.25, 0.5].map(interpolator);
    let mirrored = |pair: usize| quarter[2 * GAP_PAIRS - 1 - pair];
    GapTaps {
        half: std::array::from_fn(|pair| half[pair] as f32),
        even: std::array::from_fn(|pair| ((quarter[pair] + mirrored(pair)) / 2.0) as f32),
        odd: std::array::from_fn(|pair| ((quarter[pair] - mirrored(pair)) / 2.0) as f32),
    }
}

/// The weights of the twelve samples around a gap, for the point `fraction` of the way across it.
pub fn interpolator(fraction: f64) -> [f64; 2 * GAP_PAIRS] {
    let taps: [f64; 2 * GAP_PAIRS] = std::array::from_fn(|at| {
        let distance = at as f64 - (GAP_PAIRS - 1) as f64 - fraction;
        let angle = std::f64::consts::PI * distance;
        let taper = (1.0 - (distance / GAP_PAIRS as f64).powi(2)).sqrt();
        angle.sin() / angle * bessel_i0(KAISER_BETA * taper)
    });
    let sum: f64 = taps.iter().sum();
    taps.map(|tap| tap / sum)
}

/// Twenty terms of its series reach float64's precision for arguments up to `KAISER_BETA`.
fn bessel_i0(x: f64) -> f64 {
    (1..=20).rev().fold(1.0, |sum, term| {
        1.0 + sum * (x / (2.0 * f64::from(term))).powi(2)
    })
}
