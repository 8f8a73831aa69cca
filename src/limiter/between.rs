//! The waveform between samples, in float32 on the host: step 1 in true-peak mode.

use super::BLOCK;
use super::taps::{GAP_PAIRS, GapTaps};
use multiversion::multiversion;

/// Raises each block's peak to the highest point in the gaps on both sides of its samples.
pub fn raise_peaks(audio: &[f32], channels: usize, taps: &GapTaps, peaks: &mut [f32]) {
    let silence = vec![0.0; GAP_PAIRS * channels];
    let padded = [&silence, audio, &silence].concat();
    raise_from_padded(&padded, channels, taps, peaks);
}

#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
fn raise_from_padded(padded: &[f32], channels: usize, taps: &GapTaps, peaks: &mut [f32]) {
    let mut levels = vec![0.0f32; padded.len() - (2 * GAP_PAIRS - 1) * channels];
    let count = levels.len();
    let shifted = |frames: usize| &padded[frames * channels..][..count];
    let before: [&[f32]; GAP_PAIRS] = std::array::from_fn(shifted);
    let after: [&[f32]; GAP_PAIRS] = std::array::from_fn(|pair| shifted(2 * GAP_PAIRS - 1 - pair));
    for (at, level) in levels.iter_mut().enumerate() {
        let (mut half, mut even, mut odd) = (0.0f32, 0.0f32, 0.0f32);
        for pair in 0..GAP_PAIRS {
            let (before, after) = (before[pair][at], after[pair][at]);
            half += (before + after) * taps.half[pair];
            even += (before + after) * taps.even[pair];
            odd += (before - after) * taps.odd[pair];
        }
        // On bit patterns, as for the samples. A sum that overflows counts as the largest float.
        let quarter = even.abs() + odd.abs();
        let highest = half.abs().to_bits().max(quarter.abs().to_bits());
        *level = f32::from_bits(highest.min(f32::MAX.to_bits()));
    }
    for (block, peak) in peaks.iter_mut().enumerate() {
        let first = block * BLOCK * channels;
        let gaps = &levels[first..count.min(first + (BLOCK + 1) * channels)];
        let highest = |peak: u32, level: &f32| peak.max(level.to_bits());
        *peak = f32::from_bits(gaps.iter().fold(peak.to_bits(), highest));
    }
}
