//! Bursts of noise on which the least change to a true-peak tap shows.
//!
//! An outer tap is a hundredth of the peak that it adds to, so rounding hides its last bits in all
//! but one burst of several hundred. These are such bursts, found by trying seeded ones.

use crate::audio::gaussian;
use crate::limiter::between::raise_peaks;
use crate::limiter::taps::{GAP_PAIRS, GapTaps, gap_taps};

const FRAMES: usize = 4 * GAP_PAIRS;
const TRIED: usize = 1 << 14;
/// For each tap and each direction.
const KEPT: usize = 4;

/// They overshoot `ceiling`, and have silence around them as far as the taps reach.
pub fn telling(ceiling: f32) -> Vec<Vec<f32>> {
    let noise: Vec<f32> = gaussian(TRIED * FRAMES, 3)
        .iter()
        .map(|sample| sample * ceiling)
        .collect();
    let gain = |burst: &[f32], taps: &GapTaps| {
        let mut peak = [burst.iter().fold(0f32, |peak, next| peak.max(next.abs()))];
        raise_peaks(burst, 1, taps, &mut peak);
        (ceiling / peak[0]).min(1.0)
    };
    let (right, silence) = (gap_taps(), [0.0; 2 * GAP_PAIRS]);
    let showing = |wrong: GapTaps| {
        let shows = |burst: &&[f32]| gain(burst, &wrong) != gain(burst, &right);
        let bursts = noise.chunks(FRAMES).filter(shows).take(KEPT);
        bursts
            .map(|burst| [&silence, burst, &silence].concat())
            .collect::<Vec<_>>()
    };
    nudged_taps().flat_map(showing).collect()
}

/// The taps, with each in turn one float higher and one float lower.
fn nudged_taps() -> impl Iterator<Item = GapTaps> {
    let nudged = |at: usize, nudge: fn(f32) -> f32| {
        let mut taps = gap_taps();
        let GapTaps { half, even, odd } = &mut taps;
        let tap = &mut [half, even, odd][at / GAP_PAIRS][at % GAP_PAIRS];
        *tap = nudge(*tap);
        taps
    };
    (0..3 * GAP_PAIRS).flat_map(move |at| [nudged(at, f32::next_up), nudged(at, f32::next_down)])
}
