//! What a limited decoder must emit, and how far float32 may take it from that.

use crate::audio::SampleFormat;
use crate::audio::quantise::OutputForm;
use crate::limiter::gaps::Grid;
use crate::limiter::host::Limiter;
use crate::limiter::{BLOCK, LimiterParams, reference};
use crate::verify::cases::signals::working_level;
use std::borrow::Cow;

/// Float32 rounding in the gain and the product, relative to the ceiling.
const CEILING_SLACK: f64 = 1e-6;
/// The most that one float32 operation is off, relative to its result.
const ROUNDING: f64 = f32::EPSILON as f64 / 2.0;
/// The division, a tap, its pair's sum and its product, three in the ramp, the gain and the scale.
const FIXED_ROUNDINGS: usize = 9;
/// Each term of an interpolated point has three more than there are pairs, and the terms'
/// magnitudes sum to under 2 times the peak, or under 2.1 times for the eighths.
fn roundings_between_samples(params: &LimiterParams) -> usize {
    let of_grid = |grid: &Grid| match grid {
        Grid::Quarters => 18,
        Grid::Eighths => 24,
    };
    params.grids().iter().map(of_grid).max().unwrap_or(0)
}

#[derive(Clone, Copy)]
pub struct Expectation {
    pub params: LimiterParams,
    pub output: OutputForm,
    /// Our own limiter graph on the CPU, where no sample may differ from the host version.
    pub bit_exact: bool,
}

/// What one signal should become.
pub struct Expected {
    /// The float32 host version, as it is emitted.
    pub host: Vec<f32>,
    /// The float64 reference, with full scale at 1.
    pub exact: Vec<f64>,
    /// For each block, whether no overshoot lies within the limiter's reach of it.
    pub quiet: Vec<bool>,
}

impl Expectation {
    pub fn pcm_ceiling(&self) -> f32 {
        let ceiling = self.params.ceiling;
        match ceiling.is_off() {
            true => self.output.emit(f32::MAX),
            false => self
                .output
                .emit_f64(f64::from(ceiling.linear()) * (1.0 + CEILING_SLACK)),
        }
    }

    /// One LSB in emitted values. For float output it is one rounding at the ceiling.
    pub fn lsb(&self) -> f64 {
        match self.output.format {
            SampleFormat::F32 => ROUNDING * self.loudest(),
            _ => 1.0,
        }
    }

    /// The LSBs that float32 may be from the float64 reference, if every rounding goes one way.
    /// It is 1 for 16 bits at any rate.
    pub fn reference_tolerance(&self) -> f64 {
        let true_peak = roundings_between_samples(&self.params);
        // Each step of the reach rounds one sum, and one share that the centre tap makes up for.
        let roundings = (FIXED_ROUNDINGS + 2 * self.params.reach() + true_peak) as f64;
        (roundings * ROUNDING * self.output.unrounded(self.loudest()) / self.lsb()).floor() + 1.0
    }

    /// The LSBs from the host version that do not count as a difference. A GPU that fuses a
    /// multiply and an add rarely changes a 16-bit sample, but often a wider one.
    pub fn host_tolerance(&self) -> f64 {
        match self.bit_exact || self.output.format == SampleFormat::S16 {
            true => 0.0,
            false => self.reference_tolerance(),
        }
    }

    /// The same where the gain is 1. A GPU may flush a subnormal float to zero.
    pub fn quiet_tolerance(&self) -> f64 {
        f64::from(u8::from(!self.bit_exact)) * f64::from(f32::MIN_POSITIVE) / self.lsb()
    }

    fn loudest(&self) -> f64 {
        working_level(&self.params).into()
    }

    /// A stream is limited with silence before and after it.
    fn between_silences<'r>(&self, raw: &'r [f32], channels: usize) -> Cow<'r, [f32]> {
        let silence = vec![0.0; self.params.latency() * channels];
        match self.params.streaming {
            true => Cow::Owned([&silence, raw, &silence].concat()),
            false => Cow::Borrowed(raw),
        }
    }

    /// What the float32 limiter hands to the quantiser.
    pub fn before_the_quantiser(&self, raw: &[f32], channels: usize) -> Vec<f32> {
        let signal = self.between_silences(raw, channels);
        let limited = Limiter::new(&self.params, channels).limit(&signal, |sample| sample);
        trimmed(limited, self.params.latency() * channels)
    }

    pub fn of(&self, raw: &[f32], channels: usize) -> Expected {
        let (params, output, latency) = (&self.params, self.output, self.params.latency());
        let signal = self.between_silences(raw, channels);
        let host = Limiter::new(params, channels).limit(&signal, |sample| output.emit(sample));
        Expected {
            host: trimmed(host, latency * channels),
            exact: trimmed(
                reference::limit(params, &signal, channels),
                latency * channels,
            ),
            quiet: trimmed(quiet_blocks(params, &signal, channels), latency / BLOCK),
        }
    }
}

fn trimmed<T>(mut values: Vec<T>, each_end: usize) -> Vec<T> {
    values.truncate(values.len() - each_end);
    values.drain(..each_end);
    values
}

fn quiet_blocks(params: &LimiterParams, signal: &[f32], channels: usize) -> Vec<bool> {
    // In float32 an interpolated point just under the ceiling may come out just over it.
    let unsure = roundings_between_samples(params);
    let threshold = f64::from(params.ceiling.linear()) * (1.0 - unsure as f64 * ROUNDING);
    let (peaks, reach) = (
        reference::block_peaks(params, signal, channels),
        2 * params.reach(),
    );
    let is_quiet = |block: usize| {
        let near = &peaks[block.saturating_sub(reach)..peaks.len().min(block + reach + 1)];
        near.iter().all(|&peak| peak <= threshold)
    };
    (0..peaks.len()).map(is_quiet).collect()
}
