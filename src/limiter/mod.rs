//! The reference limiter of `limiter/SPEC.md`, three times over.
//!
//! `host` and `graph` do the same float32 operations in the same order. `reference` shares only the
//! parameters with them, so that agreeing with it means something.

pub mod graph;
pub mod host;
mod params;
pub mod reference;
pub mod stream;
#[cfg(test)]
mod tests;

pub use params::{BLOCK, Ceiling, DEFAULT_RATE, LimiterParams};

/// The Hann taps in float32, from the outermost non-zero pair inwards, and then the centre tap.
///
/// The centre takes what the pairs leave, so a window of ones sums to exactly 1 and quiet audio
/// passes bit for bit.
fn smoothing_taps(reach: usize) -> (Vec<f32>, f32) {
    let tap = |step: usize| (1.0 - (std::f64::consts::PI * step as f64 / reach as f64).cos()) / (2 * reach) as f64;
    let pairs: Vec<f32> = (1..reach).map(|step| tap(step) as f32).collect();
    let centre = 1.0 - pairs.iter().fold(0.0, |sum, tap| sum + 2.0 * tap);
    (pairs, centre)
}

/// How far each sample between two block centres lies from the first, from 0 to 1.
fn ramp() -> [f32; BLOCK] {
    std::array::from_fn(|step| (step as f32 + 0.5) / BLOCK as f32)
}
