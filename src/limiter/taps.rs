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
