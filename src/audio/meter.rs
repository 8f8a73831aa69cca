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
        let mode = Mode::I | Mode::SAMPLE_PEAK | Mode::TRUE_PEAK;
        let mut meter = EbuR128::new(format.channels as u32, format.rate, mode)?;
        meter.set_channel_map(&format.layout.weighed(format.channels))?;
        Ok(Self(meter))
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
    #[cfg(feature = "listen")]
    pub fn row(&self, name: &str) -> [String; 4] {
        let figure = |value: Option<f64>, unit: &str| {
            value.map_or("-".into(), |value| {
                format!("{:.2} {unit}", super::rounded(value, 2))
            })
        };
        [
            name.into(),
            figure(self.peak_dbfs, "dBFS"),
            figure(self.true_peak_dbtp, "dBTP"),
            figure(self.loudness_lufs, "LUFS"),
        ]
    }
}

/// The true peak alone, in the scale of the samples. Audio that it cannot take reads as infinity.
pub struct TruePeakMeter(Option<EbuR128>);

impl TruePeakMeter {
    /// From 96 kHz on the crate would look between the samples less closely.
    const RATE_FOR_FOUR_POINTS: u32 = 48_000;
    const FILTER_FRAMES: usize = 12;

    pub fn new(channels: usize) -> Self {
        Self(EbuR128::new(channels as u32, Self::RATE_FOR_FOUR_POINTS, Mode::TRUE_PEAK).ok())
    }

    pub fn add(&mut self, audio: &[f32]) {
        self.0.take_if(|meter| meter.add_frames_f32(audio).is_err());
    }

    pub fn so_far(&self) -> f64 {
        let Some(meter) = &self.0 else {
            return f64::INFINITY;
        };
        let peaks = (0..meter.channels()).map(|channel| meter.true_peak(channel));
        peaks.fold(0.0, |highest, peak| {
            highest.max(peak.unwrap_or(f64::INFINITY))
        })
    }

    /// With the silence that takes the last samples through the filter.
    pub fn finish(mut self) -> f64 {
        let channels = self.0.as_ref().map_or(0, EbuR128::channels) as usize;
        self.add(&vec![0.0; Self::FILTER_FRAMES * channels]);
        self.so_far()
    }
}
