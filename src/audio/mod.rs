//! Audio in and out. Samples are interleaved float32 with full scale at 1.

mod compressed;
mod convert;
pub mod meter;
pub mod quantise;
mod read;
pub mod spectrum;
#[cfg(test)]
mod tests;
mod wav;
mod write;

pub use convert::{Conversion, spool_for_codec};
pub use read::Reader;
pub use write::{SampleFormat, WavWriter};

use anyhow::{Result, ensure};
use std::ops::RangeInclusive;

const RATES: RangeInclusive<u32> = 1_000..=768_000;
const MAX_CHANNELS: usize = 64;
const MAX_HOURS: u64 = 24;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Format {
    pub rate: u32,
    pub channels: usize,
}

impl Format {
    pub fn new(rate: u32, channels: usize) -> Result<Self> {
        check_rate(rate)?;
        ensure!(
            (1..=MAX_CHANNELS).contains(&channels),
            "{channels} channels are outside the limit of 1 to {MAX_CHANNELS}"
        );
        Ok(Self { rate, channels })
    }

    fn check_length(self, frames: u64) -> Result<()> {
        ensure!(frames <= MAX_HOURS * 3600 * u64::from(self.rate), "it is longer than the limit of {MAX_HOURS} hours");
        Ok(())
    }
}

pub fn check_rate(rate: u32) -> Result<()> {
    let (lowest, highest) = (RATES.start(), RATES.end());
    ensure!(RATES.contains(&rate), "a sample rate of {rate} Hz is outside the limit of {lowest} to {highest} Hz");
    Ok(())
}

/// The amplitude ratio for a level.
pub fn from_decibels(level: f64) -> f64 {
    10f64.powf(level / 20.0)
}

/// The level of a power ratio.
pub fn power_to_decibels(ratio: f64) -> f64 {
    10.0 * ratio.log10()
}
