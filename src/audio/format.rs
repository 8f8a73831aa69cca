//! A signal's rate and channels, and their limits.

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

    pub(super) fn check_length(self, frames: u64) -> Result<()> {
        ensure!(
            frames <= MAX_HOURS * 3600 * u64::from(self.rate),
            "it is longer than the limit of {MAX_HOURS} hours"
        );
        Ok(())
    }
}

pub fn check_rate(rate: u32) -> Result<()> {
    let (lowest, highest) = (RATES.start(), RATES.end());
    ensure!(
        RATES.contains(&rate),
        "a sample rate of {rate} Hz is outside the limit of {lowest} to {highest} Hz"
    );
    Ok(())
}
