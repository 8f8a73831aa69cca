//! The limiter in float32 on the host, bit-identical to the graph.

use super::gaps::GapTaps;
use super::taps::{ramp, smoothing_taps};
use super::{BLOCK, LimiterParams, between};
use multiversion::multiversion;
use std::ops::Range;

/// Samples per tile: few enough to be still in the cache when they are read a second time.
const TILE_SAMPLES: usize = 1 << 15;

pub struct Limiter {
    params: LimiterParams,
    channels: usize,
    pair_taps: Vec<f32>,
    centre_tap: f32,
    /// In true-peak mode.
    gap_taps: Vec<GapTaps>,
    /// `ramp`, with each step repeated for every channel.
    ramp: Vec<f32>,
}

impl Limiter {
    pub fn new(params: &LimiterParams, channels: usize) -> Self {
        let (pair_taps, centre_tap) = smoothing_taps(params.reach());
        let ramp = ramp()
            .into_iter()
            .flat_map(|step| std::iter::repeat_n(step, channels))
            .collect();
        Self {
            params: *params,
            channels,
            pair_taps,
            centre_tap,
            gap_taps: params.grids().iter().map(|grid| grid.taps()).collect(),
            ramp,
        }
    }

    /// Limits a whole interleaved signal, and passes each sample through `convert`.
    pub fn limit<T: Copy + Default>(
        &self,
        audio: &[f32],
        convert: impl Fn(f32) -> T + Copy,
    ) -> Vec<T> {
        let mut out = vec![T::default(); audio.len()];
        self.limit_part(audio, 0..audio.len() / self.channels, &mut out, convert);
        out
    }

    /// Writes the given frames of the limited `audio` to `out`. They must start on a block.
    pub fn limit_part<T>(
        &self,
        audio: &[f32],
        frames: Range<usize>,
        out: &mut [T],
        convert: impl Fn(f32) -> T + Copy,
    ) {
        let (channels, margin) = (self.channels, self.params.margin());
        let tile_frames = (TILE_SAMPLES / channels)
            .next_multiple_of(BLOCK)
            .max(8 * margin);
        for (start, out) in frames
            .step_by(tile_frames)
            .zip(out.chunks_mut(tile_frames * channels))
        {
            let first = start.saturating_sub(margin);
            let context = &audio
                [first * channels..audio.len().min((start + tile_frames + margin) * channels)];
            let gains = self.block_gains(context);
            let tile = &audio[start * channels..][..out.len()];
            apply(
                tile,
                &gains[(start - first) / BLOCK..],
                &self.ramp,
                out,
                convert,
            );
        }
    }

    /// The gain at each block's centre, with the first and the last repeated once.
    pub fn block_gains(&self, audio: &[f32]) -> Vec<f32> {
        let blocks = audio.len().div_ceil(BLOCK * self.channels);
        if self.params.ceiling.is_off() || blocks == 0 {
            return vec![1.0; blocks + 2];
        }
        let reach = self.params.reach();
        let mut needed = vec![1.0; blocks + 2 * reach];
        let peaks = &mut needed[reach..reach + blocks];
        sample_peaks(audio, BLOCK * self.channels, peaks);
        for taps in &self.gap_taps {
            between::raise_peaks(audio, self.channels, taps, peaks);
        }
        let ceiling = self.params.ceiling.linear();
        peaks
            .iter_mut()
            .for_each(|peak| *peak = ceiling / peak.max(ceiling));
        smooth(&needed, reach, &self.pair_taps, self.centre_tap)
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
fn sample_peaks(audio: &[f32], block_samples: usize, peaks: &mut [f32]) {
    for (block, peak) in audio.chunks(block_samples).zip(peaks) {
        // Magnitudes order as their bit patterns do, and an integer maximum vectorises.
        *peak = f32::from_bits(
            block
                .iter()
                .fold(0, |peak, sample| peak.max(sample.abs().to_bits())),
        );
    }
}

/// Floors and smooths `needed`, which has `reach` ones on each side.
#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
fn smooth(needed: &[f32], reach: usize, pair_taps: &[f32], centre_tap: f32) -> Vec<f32> {
    let blocks = needed.len() - 2 * reach;
    let mut floors = vec![1.0f32; needed.len()];
    for shift in 0..=2 * reach {
        floors[reach..reach + blocks]
            .iter_mut()
            .zip(&needed[shift..])
            .for_each(|(floor, gain)| *floor = floor.min(*gain));
    }
    repeat_edges(&mut floors, reach);

    let mut gains = vec![0.0f32; blocks + 2];
    let sums = &mut gains[1..=blocks];
    for (step, tap) in (1..).zip(pair_taps) {
        for ((sum, left), right) in sums
            .iter_mut()
            .zip(&floors[step..])
            .zip(&floors[2 * reach - step..])
        {
            *sum += (left + right) * tap;
        }
    }
    sums.iter_mut()
        .zip(&floors[reach..])
        .for_each(|(sum, floor)| *sum = (*sum + floor * centre_tap).min(1.0));
    repeat_edges(&mut gains, 1);
    gains
}

fn repeat_edges(values: &mut [f32], width: usize) {
    let end = values.len() - width;
    let (first, last) = (values[width], values[end - 1]);
    values[..width].fill(first);
    values[end..].fill(last);
}

/// `gains` starts with the block before `audio`. Each block ends one ramp and begins the next.
#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
fn apply<T, F: Fn(f32) -> T + Copy>(
    audio: &[f32],
    gains: &[f32],
    ramp: &[f32],
    out: &mut [T],
    convert: F,
) {
    #[inline(always)]
    fn segment<T>(
        audio: &[f32],
        ends: &[f32],
        ramp: &[f32],
        out: &mut [T],
        convert: impl Fn(f32) -> T,
    ) {
        let (from, rise) = (ends[0], ends[1] - ends[0]);
        for ((out, sample), step) in out.iter_mut().zip(audio).zip(ramp) {
            *out = convert(sample * (from + rise * step));
        }
    }
    let half = ramp.len() / 2;
    let (head, audio) = audio.split_at(half.min(audio.len()));
    let (head_out, out) = out.split_at_mut(head.len());
    segment(head, gains, &ramp[half..], head_out, convert);
    for ((audio, out), ends) in audio
        .chunks(ramp.len())
        .zip(out.chunks_mut(ramp.len()))
        .zip(gains[1..].windows(2))
    {
        segment(audio, ends, ramp, out, convert);
    }
}
