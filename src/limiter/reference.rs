//! The specification's six steps in plain float64.

use super::gaps::Grid;
use super::{BLOCK, LimiterParams};
use std::f64::consts::TAU;

/// Step 1.
pub fn block_peaks(params: &LimiterParams, audio: &[f32], channels: usize) -> Vec<f64> {
    let largest = |block: &[f32]| block.iter().fold(0f32, |peak, x| peak.max(x.abs())).into();
    let mut peaks: Vec<f64> = audio.chunks(BLOCK * channels).map(largest).collect();
    for channel in 0..channels.min(audio.len()) {
        let samples = audio[channel..].iter().step_by(channels);
        for &grid in params.grids() {
            raise_peaks(grid, samples.clone().map(|&x| f64::from(x)), &mut peaks);
        }
    }
    peaks
}

/// By the points between one channel's samples.
fn raise_peaks(grid: Grid, samples: impl Iterator<Item = f64>, peaks: &mut [f64]) {
    let silence = || std::iter::repeat_n(0.0, grid.pairs());
    let signal: Vec<f64> = silence().chain(samples).chain(silence()).collect();
    let frames = signal.len() - 2 * grid.pairs();
    let mut fractions: Vec<f64> = grid
        .fractions()
        .iter()
        .flat_map(|&at| [at, 1.0 - at])
        .collect();
    fractions.dedup();
    let filters: Vec<Vec<f64>> = fractions.iter().map(|&at| grid.interpolator(at)).collect();
    // Gap `n` lies between the frames `n - 1` and `n`.
    for (gap, around) in signal.windows(2 * grid.pairs()).enumerate() {
        let point = |taps: &Vec<f64>| taps.iter().zip(around).map(|(tap, x)| tap * x).sum();
        let highest = filters.iter().map(point).map(f64::abs).fold(0.0, f64::max);
        for frame in [gap.saturating_sub(1), gap.min(frames - 1)] {
            peaks[frame / BLOCK] = peaks[frame / BLOCK].max(highest);
        }
    }
}

/// Limits interleaved audio.
pub fn limit(params: &LimiterParams, audio: &[f32], channels: usize) -> Vec<f64> {
    if params.ceiling.is_off() {
        return audio.iter().map(|&sample| sample.into()).collect();
    }
    let (ceiling, reach) = (f64::from(params.ceiling.linear()), params.reach());

    let peaks = block_peaks(params, audio, channels);
    let needed: Vec<f64> = peaks.iter().map(|peak| (ceiling / peak).min(1.0)).collect();
    let last = needed.len().saturating_sub(1);

    let neighbours =
        |block: usize| &needed[block.saturating_sub(reach)..=(block + reach).min(last)];
    let floors: Vec<f64> = (0..needed.len())
        .map(|block| neighbours(block).iter().copied().fold(1.0, f64::min))
        .collect();

    let hann: Vec<f64> = (0..=2 * reach)
        .map(|tap| 0.5 - 0.5 * (TAU * tap as f64 / (2 * reach) as f64).cos())
        .collect();
    let hann_sum: f64 = hann.iter().sum();
    let smooth_at = |block: usize| {
        let weighted = hann
            .iter()
            .enumerate()
            .map(|(tap, weight)| weight * floors[(block + tap).saturating_sub(reach).min(last)]);
        weighted.sum::<f64>() / hann_sum
    };
    let smooth: Vec<f64> = (0..floors.len()).map(smooth_at).collect();

    let mut limited = Vec::with_capacity(audio.len());
    for (frame, samples) in audio.chunks(channels).enumerate() {
        let position =
            ((frame as f64 - (BLOCK - 1) as f64 / 2.0) / BLOCK as f64).clamp(0.0, last as f64);
        let before = position as usize;
        let gain = smooth[before]
            + (smooth[(before + 1).min(last)] - smooth[before]) * (position - before as f64);
        limited.extend(
            samples
                .iter()
                .map(|&sample| f64::from(sample) * gain.min(1.0)),
        );
    }
    limited
}
