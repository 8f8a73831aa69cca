//! The specification's six steps in plain float64.

use super::{BLOCK, LimiterParams};
use std::f64::consts::TAU;

/// Limits interleaved audio.
pub fn limit(params: &LimiterParams, audio: &[f32], channels: usize) -> Vec<f64> {
    if params.ceiling.is_off() {
        return audio.iter().map(|&sample| sample.into()).collect();
    }
    let (ceiling, reach) = (f64::from(params.ceiling.linear()), params.reach());

    let peaks = audio
        .chunks(BLOCK * channels)
        .map(|block| block.iter().fold(0f32, |peak, x| peak.max(x.abs())));
    let needed: Vec<f64> = peaks
        .map(|peak| (ceiling / f64::from(peak)).min(1.0))
        .collect();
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
