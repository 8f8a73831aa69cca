//! The limiter's parameters, validated.

use crate::audio;
use anyhow::{Context, Error, Result, ensure};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;

/// Samples per gain value.
pub const BLOCK: usize = 64;
pub const DEFAULT_RATE: u32 = 44_100;
const REACH_MS: u64 = 5;

/// The largest magnitude that the limiter lets through, with full scale at 1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f32")]
pub struct Ceiling(f32);

impl Ceiling {
    pub const DEFAULT: Self = Self(0.977);
    /// Any ceiling above this bypasses the limiter.
    pub const BYPASS_ABOVE: f32 = 1e6;
    pub const OFF: Self = Self(1e9);

    pub fn linear(self) -> f32 {
        self.0
    }

    pub fn is_off(self) -> bool {
        self.0 > Self::BYPASS_ABOVE
    }
}

impl TryFrom<f32> for Ceiling {
    type Error = Error;

    fn try_from(linear: f32) -> Result<Self> {
        ensure!(
            linear >= 0.0 || linear.is_nan(),
            "a linear ceiling is positive; for decibels write {linear}dB"
        );
        ensure!(
            linear.is_finite() && linear >= 1e-6,
            "a ceiling is finite and at least 1e-6 (-120dB), not {linear}"
        );
        Ok(Self(linear))
    }
}

impl FromStr for Ceiling {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // Text pasted from a document has a typographic minus.
        let text = text.trim().to_lowercase().replace('\u{2212}', "-");
        let number = |text: &str| {
            text.trim()
                .parse::<f64>()
                .ok()
                .context("expected a value like 0.977, -1dB or off")
        };
        match text.strip_suffix("db").or(text.strip_suffix("dbfs")) {
            _ if text == "off" => Ok(Self::OFF),
            Some(decibels) => Self::try_from(audio::from_decibels(number(decibels)?) as f32),
            None => Self::try_from(number(&text)? as f32),
        }
    }
}

impl fmt::Display for Ceiling {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if self.is_off() {
            write!(out, "off")
        } else {
            write!(out, "{}", self.0)
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LimiterParams {
    pub ceiling: Ceiling,
    sample_rate: u32,
}

impl LimiterParams {
    pub fn new(ceiling: Ceiling, sample_rate: u32) -> Result<Self> {
        audio::check_rate(sample_rate)?;
        Ok(Self {
            ceiling,
            sample_rate,
        })
    }

    pub fn sample_rate(&self) -> u32 {
        self.sample_rate
    }

    /// How many blocks on each side a peak holds the gain down.
    pub fn reach(&self) -> usize {
        (REACH_MS * u64::from(self.sample_rate))
            .div_ceil(1000 * BLOCK as u64)
            .max(1) as usize
    }

    /// How many frames on each side can influence an output sample.
    pub fn margin(&self) -> usize {
        2 * self.reach() * BLOCK
    }
}

impl Default for LimiterParams {
    fn default() -> Self {
        Self {
            ceiling: Ceiling::DEFAULT,
            sample_rate: DEFAULT_RATE,
        }
    }
}
