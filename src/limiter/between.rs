//! The waveform between samples, in float32 on the host: step 1 in true-peak mode.

use super::BLOCK;
use super::gaps::{GapTaps, Grid};
use multiversion::multiversion;

/// Raises each block's peak to the highest point in the gaps on both sides of its samples.
pub fn raise_peaks(audio: &[f32], channels: usize, taps: &GapTaps, peaks: &mut [f32]) {
    let silence = vec![0.0; taps.grid.pairs() * channels];
    let padded = [&silence, audio, &silence].concat();
    // The loops vectorise only with their lengths known.
    let raise = match taps.grid {
        Grid::Quarters => raise_from_padded::<{ Grid::Quarters.pairs() }, true>,
        Grid::Eighths => raise_from_padded::<{ Grid::Eighths.pairs() }, false>,
    };
    raise(&padded, channels, taps, peaks);
}

#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
fn raise_from_padded<const PAIRS: usize, const FIRST_IS_HALF: bool>(
    padded: &[f32],
    channels: usize,
    taps: &GapTaps,
    peaks: &mut [f32],
) {
    let mut levels = vec![0.0f32; padded.len() - (2 * PAIRS - 1) * channels];
    let count = levels.len();
    let shifted = |frames: usize| &padded[frames * channels..][..count];
    let before: [&[f32]; PAIRS] = std::array::from_fn(shifted);
    let after: [&[f32]; PAIRS] = std::array::from_fn(|pair| shifted(2 * PAIRS - 1 - pair));
    let fixed = |taps: &[f32]| taps.try_into().unwrap_or([0.0; PAIRS]);
    let even_taps = taps.points.each_ref().map(|point| fixed(&point.even));
    let odd_taps = taps.points.each_ref().map(|point| fixed(&point.odd));
    for (at, level) in levels.iter_mut().enumerate() {
        let (mut even, mut odd) = ([0.0f32; 2], [0.0f32; 2]);
        for pair in 0..PAIRS {
            let (before, after) = (before[pair][at], after[pair][at]);
            even[0] += (before + after) * even_taps[0][pair];
            even[1] += (before + after) * even_taps[1][pair];
            if !FIRST_IS_HALF {
                odd[0] += (before - after) * odd_taps[0][pair];
            }
            odd[1] += (before - after) * odd_taps[1][pair];
        }
        // On bit patterns, as for the samples. A sum that overflows counts as the largest float.
        let bits = |point: usize| (even[point].abs() + odd[point].abs()).abs().to_bits();
        *level = f32::from_bits(bits(0).max(bits(1)).min(f32::MAX.to_bits()));
    }
    for (block, peak) in peaks.iter_mut().enumerate() {
        let first = block * BLOCK * channels;
        let gaps = &levels[first..count.min(first + (BLOCK + 1) * channels)];
        let highest = |peak: u32, level: &f32| peak.max(level.to_bits());
        *peak = f32::from_bits(gaps.iter().fold(peak.to_bits(), highest));
    }
}
