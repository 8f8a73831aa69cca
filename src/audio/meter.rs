//! Peak, true peak and integrated loudness, by ITU-R BS.1770.

use super::{Format, finite, power_to_decibels};
use anyhow::Result;
use ebur128::{EbuR128, Mode};
use serde::Serialize;

pub struct Meter(EbuR128);

/// None for silence; for loudness also under 400 ms.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Levels {
    pub peak_dbfs: Option<f64>,
    pub true_peak_dbtp: Option<f64>,
    pub loudness_lufs: Option<f64>,
}

impl Meter {
    pub fn new(format: Format) -> Result<Self> {
        Ok(Self(EbuR128::new(
            format.channels as u32,
            format.rate,
            Mode::I | Mode::SAMPLE_PEAK | Mode::TRUE_PEAK,
        )?))
    }

    pub fn add(&mut self, audio: &[f32]) -> Result<()> {
        Ok(self.0.add_frames_f32(audio)?)
    }

    pub fn levels(&self) -> Levels {
        let highest = |peak: fn(&EbuR128, u32) -> Result<f64, ebur128::Error>| {
            let peaks = (0..self.0.channels()).filter_map(|channel| peak(&self.0, channel).ok());
            finite(power_to_decibels(peaks.fold(0.0, f64::max).powi(2)))
        };
        Levels {
            peak_dbfs: highest(EbuR128::sample_peak),
            true_peak_dbtp: highest(EbuR128::true_peak),
            loudness_lufs: self.0.loudness_global().ok().and_then(finite),
        }
    }
}

impl Levels {
    /// A table row: the name, then peak, true peak and loudness.
    pub fn row(&self, name: &str) -> [String; 4] {
        let figure = |value: Option<f64>, unit: &str| {
            value.map_or("-".into(), |value| format!("{value:.2} {unit}"))
        };
        [
            name.into(),
            figure(self.peak_dbfs, "dBFS"),
            figure(self.true_peak_dbtp, "dBTP"),
            figure(self.loudness_lufs, "LUFS"),
        ]
    }
}
