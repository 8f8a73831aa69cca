//! The stretches of audio that the page embeds: a browser will not let it read the files beside it.

use super::tracks::{
    CLIPPED, ERROR_GAIN, LIMITED, OUTLINE_FRAMES, RAW, ROUNDING_ERROR, Rendered, as_float,
};
use crate::audio::meter::{Levels, Meter};
use crate::audio::quantise::FULL_SCALE;
use crate::audio::{Format, power_to_decibels, spectrum};
use crate::limiter::host::Limiter;
use crate::limiter::reduction::reduction_db;
use crate::limiter::{BLOCK, LimiterParams};
use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use std::f64::consts::PI;
use std::ops::Range;

pub const SPECTROGRAM_SIZE: [usize; 2] = [320, 128];
const SPECTROGRAM_FRAMES: usize = 1024;
pub const SPECTROGRAM_RANGE_DB: f64 = 110.0;
/// The rounding error is at most half a step, so a byte holds it in so many parts of one.
pub const ERROR_STEPS: f32 = 254.0;

/// Samples are little-endian and in base64.
#[derive(Serialize)]
pub struct Excerpt {
    pub start: f64,
    pub seconds: f64,
    /// When the gain is lowest.
    pub moment: f64,
    pub reduction_db: f64,
    /// Float32. The page derives the clipped track and the differences.
    raw: String,
    /// Int16.
    limited: String,
    /// Int8: the rounding error. The page derives those of truncation and of dither.
    error: String,
    /// Float32, one per block.
    gains: String,
    /// Of the raw, the clipped and the limited track.
    levels: [Levels; 3],
    /// A byte per cell, column by column: clipped, limited, and what each of them removed.
    spectrograms: [String; 4],
}

fn base64(values: &[impl bytemuck::NoUninit]) -> String {
    BASE64_STANDARD.encode(bytemuck::cast_slice(values))
}

/// Up to `count` excerpts around the deepest gain reduction, or one at the peak if there is none.
/// Each is around the deepest that those before it do not hold.
pub fn choose(
    take: &Rendered,
    count: usize,
    length: usize,
    format: Format,
    params: &LimiterParams,
) -> Result<Vec<Excerpt>> {
    let (outline, length) = (&take.outline, length.min(take.frames));
    let mut order: Vec<usize> = (0..outline.len()).collect();
    order.sort_by(|&a, &b| {
        outline[a]
            .gain
            .total_cmp(&outline[b].gain)
            .then(outline[b].peak.total_cmp(&outline[a].peak))
    });
    let mut chosen: Vec<usize> = Vec::new();
    for point in order {
        let frame = point * OUTLINE_FRAMES;
        let holds = |&other: &usize| frames_around(take, other, length).contains(&frame);
        let is_worth_it = outline[point].gain < 1.0 && !chosen.iter().any(holds);
        if chosen.len() < count && (chosen.is_empty() || is_worth_it) {
            chosen.push(point);
        }
    }
    let cut = |point| cut(take, point, length, format, params);
    chosen.into_iter().map(cut).collect()
}

/// They start on a block, so those that reach the input's end are up to a block more than `length`.
fn frames_around(take: &Rendered, point: usize, length: usize) -> Range<usize> {
    let start = (point * OUTLINE_FRAMES).saturating_sub(length / 2);
    let start = start.min(take.frames - length);
    match start + length == take.frames {
        true => start / BLOCK * BLOCK..take.frames,
        false => start / BLOCK * BLOCK..start / BLOCK * BLOCK + length,
    }
}

/// `length` frames around a point of the outline.
fn cut(
    take: &Rendered,
    point: usize,
    length: usize,
    format: Format,
    params: &LimiterParams,
) -> Result<Excerpt> {
    let (around, channels) = (point * OUTLINE_FRAMES, format.channels);
    let frames = frames_around(take, point, length);
    let (start, length) = (frames.start, frames.len());
    let samples = start * channels..(start + length) * channels;
    let raw: Vec<f32> = take.read(RAW, samples.clone())?;
    let limited_pcm: Vec<i16> = take.read(LIMITED, samples.clone())?;
    let clipped = as_float(&take.read(CLIPPED, samples.clone())?);
    let limited = as_float(&limited_pcm);
    let levels = |audio: &[f32]| {
        Meter::new(format).and_then(|mut meter| meter.add(audio).map(|()| meter.levels()))
    };
    let removed = |kept: &[f32]| {
        raw.iter()
            .zip(kept)
            .map(|(raw, kept)| raw - kept)
            .collect::<Vec<f32>>()
    };
    let error: Vec<f32> = take.read(ROUNDING_ERROR, samples.clone())?;
    let in_parts = |error: &f32| (error / ERROR_GAIN * FULL_SCALE * ERROR_STEPS).round() as i8;
    let gains = block_gains(take, start..start + length, channels, params)?;
    let seconds = |frames: usize| frames as f64 / f64::from(format.rate);
    Ok(Excerpt {
        start: seconds(start),
        seconds: seconds(length),
        moment: seconds(start + moment(&raw, &gains, around - start, channels)),
        reduction_db: reduction_db(take.outline[point].gain),
        raw: base64(&raw),
        limited: base64(&limited_pcm),
        error: base64(&Vec::from_iter(error.iter().map(in_parts))),
        gains: base64(&gains),
        levels: [levels(&raw)?, levels(&clipped)?, levels(&limited)?],
        spectrograms: [&clipped, &limited, &removed(&clipped), &removed(&limited)]
            .map(|audio| base64(&spectrogram(audio, channels))),
    })
}

/// Peaks just outside the frames pull the gain down inside them, so those are read too.
fn block_gains(
    take: &Rendered,
    frames: Range<usize>,
    channels: usize,
    params: &LimiterParams,
) -> Result<Vec<f32>> {
    let first = frames.start.saturating_sub(params.margin());
    let end = take.frames.min(frames.end + params.margin());
    let audio = take.read(RAW, first * channels..end * channels)?;
    let gains = Limiter::new(params, channels).block_gains(&audio);
    Ok(gains[1 + (frames.start - first) / BLOCK..][..frames.len().div_ceil(BLOCK)].to_vec())
}

/// The frame with the lowest gain, and then the highest peak, in the outline's point at `around`.
fn moment(raw: &[f32], gains: &[f32], around: usize, channels: usize) -> usize {
    let samples = around * channels..raw.len().min((around + OUTLINE_FRAMES) * channels);
    let gain = |sample: usize| gains[sample / channels / BLOCK];
    let deepest = samples
        .min_by(|&a, &b| (gain(a).total_cmp(&gain(b))).then(raw[b].abs().total_cmp(&raw[a].abs())));
    deepest.unwrap_or(raw.len()) / channels
}

/// Hann-windowed, linear in frequency, with the channels' power averaged.
fn spectrogram(audio: &[f32], channels: usize) -> Vec<u8> {
    let ([columns, rows], frames) = (SPECTROGRAM_SIZE, audio.len() / channels);
    let window: Vec<f64> = (0..SPECTROGRAM_FRAMES)
        .map(|at| 2.0 * (PI * at as f64 / SPECTROGRAM_FRAMES as f64).sin().powi(2))
        .collect();
    let column = |column: usize| {
        // Centred on the column's own time, so that the picture agrees with the time axis.
        let start = (frames * (2 * column + 1) / (2 * columns))
            .saturating_sub(SPECTROGRAM_FRAMES / 2)
            .min(frames.saturating_sub(SPECTROGRAM_FRAMES));
        let mut bands = vec![0.0; rows];
        for channel in 0..channels {
            let sample = |at: usize| {
                audio
                    .get((start + at) * channels + channel)
                    .map_or(0.0, |&sample| f64::from(sample) * window[at])
            };
            let power = spectrum::power(&(0..SPECTROGRAM_FRAMES).map(sample).collect::<Vec<_>>());
            bands
                .iter_mut()
                .zip(power[1..].chunks(SPECTROGRAM_FRAMES / 2 / rows))
                .for_each(|(band, bins)| *band += bins.iter().sum::<f64>() / channels as f64);
        }
        bands
            .into_iter()
            .map(|power| (255.0 * (1.0 + power_to_decibels(power) / SPECTROGRAM_RANGE_DB)) as u8)
    };
    (0..columns).flat_map(column).collect()
}
