//! The tones of the quantiser study.

use crate::audio::from_decibels;
use crate::limiter::LimiterParams;
use std::f64::consts::TAU;

/// A prime number of cycles in a power of two of frames: no leakage, and no phase comes twice.
pub const FRAMES: usize = 1 << 15;
pub const CYCLES: usize = 743;
const LEVELS_DB: [f64; 10] = [
    -1.0, -10.0, -20.0, -30.0, -40.0, -50.0, -60.0, -70.0, -80.0, -90.0,
];
/// A tone that starts and stops abruptly rings between its samples.
const TRUE_PEAK_HEADROOM_DB: f64 = 3.0;

/// Each level that stays under the ceiling, in dBFS, with its tone.
pub fn under_the_ceiling(params: &LimiterParams) -> impl Iterator<Item = (f64, Vec<f32>)> {
    let headroom = f64::from(u8::from(params.ceiling.is_true_peak())) * TRUE_PEAK_HEADROOM_DB;
    let fits =
        move |level_db: &f64| from_decibels(level_db + headroom) < params.ceiling.linear().into();
    LEVELS_DB.into_iter().filter(fits).map(|level_db| {
        let phase = |frame: usize| TAU * (frame * CYCLES) as f64 / FRAMES as f64;
        let sample = |frame| (from_decibels(level_db) * phase(frame).sin()) as f32;
        (level_db, (0..FRAMES).map(sample).collect())
    })
}
