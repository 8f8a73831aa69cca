//! Measures truncation, rounding and dither, from what the tail's two forms emit where they can
//! run.

use super::differences::Observed;
use super::expectation::Expectation;
use crate::audio::distance::Distance;
use crate::audio::quantise::{OutputForm, Rounding, Tpdf};
use crate::audio::{SampleFormat, finite};
use crate::audio::{power_to_decibels, spectrum};
use crate::report::{Check, QuantiserError, Quantisers, Study, StudyLevel, Test};
use crate::verify::cases::tones;
use crate::verify::evidence::store::Stored;
use crate::verify::evidence::tail::Quantised;
use anyhow::Result;
use std::f64::consts::PI;

const FORMS: [Rounding; 2] = [Rounding::Truncate, Rounding::Nearest];

const SPECTRUM_LEVEL_DB: f64 = -60.0;
const SPECTRUM_BANDS: usize = 128;

/// The PCM's distance from the float64 reference, on the decoder's own audio.
pub struct Errors {
    /// In what the tail emits without its Round, and with it.
    forms: [Distance; 2],
    /// In what the limited decoder itself emits.
    emitted: Distance,
    expectation: Expectation,
}

impl Errors {
    pub fn new(expectation: Expectation) -> Self {
        Self {
            forms: Default::default(),
            expectation,
            emitted: Distance::default(),
        }
    }

    /// `exact` is what the reference makes of the call's raw audio, and `forms` what the tail's do.
    pub fn add<'f>(
        &mut self,
        call: &Observed,
        mut exact: Vec<f64>,
        forms: impl Iterator<Item = &'f Stored>,
    ) -> Result<()> {
        let output = self.expectation.output;
        let steps = |sample: &f64| output.unrounded(*sample);
        self.emitted
            .add(exact.iter().map(steps), call.pcm.iter().copied());

        // At 24 bits the float32 gain is off by as much as a step, which is no quantiser's doing.
        if output.format == SampleFormat::S24 {
            let limited = self
                .expectation
                .before_the_quantiser(call.raw, call.channels);
            exact = limited.into_iter().map(f64::from).collect();
        }
        for (emitted, error) in forms.zip(&mut self.forms) {
            error.add(exact.iter().map(steps), emitted.read()?);
        }
        Ok(())
    }

    pub fn emitted(&self) -> Option<QuantiserError> {
        (self.emitted.count > 0).then(|| quantiser_error(self.emitted))
    }

    pub fn figures(&self) -> Option<Quantisers> {
        let [truncate, nearest] = self.forms.map(quantiser_error);
        Some(Quantisers {
            samples: self.forms[0].count,
            truncate,
            nearest,
        })
        .filter(|figures| figures.samples > 0)
    }
}

fn quantiser_error(distance: Distance) -> QuantiserError {
    QuantiserError {
        error_to_signal_db: finite(distance.error_to_signal_db()),
        dc_lsb: distance.mean_error(),
    }
}

/// Theory gives 6.02 dB on busy material and less on steady, but rounding is never the worse.
pub fn check(figures: Option<&Quantisers>, why_missing: &str) -> Check {
    let id = Test::RoundingGain.id();
    let Some(Quantisers {
        truncate, nearest, ..
    }) = figures
    else {
        return id.skipped(why_missing);
    };
    match truncate.error_to_signal_db.zip(nearest.error_to_signal_db) {
        Some((truncate, nearest)) => id.measured(truncate - nearest),
        None => id.skipped("the audio is silent, or lies exactly on the PCM steps"),
    }
}

/// The three quantisers on a tone under the ceiling. No tail dithers, so that one runs on the host.
pub fn study(forms: Option<&[Quantised; 2]>, expectation: &Expectation) -> Vec<Study> {
    let output = expectation.output;
    let mut studies = Vec::new();
    // Error power in squared steps. Truncation's holds a square wave, whose fundamental is no
    // distortion.
    for (form, (name, error_power, in_phase)) in [
        ("truncate", 1.0 / 3.0, 2.0 / (PI * PI)),
        ("nearest", 1.0 / 12.0, 0.0),
    ]
    .into_iter()
    .enumerate()
    {
        let tail = forms.map(|forms| &forms[form]);
        let measured_on = if tail.is_some() { "tail" } else { "host" };
        let rounding = FORMS[form];
        let on_host = |&sample: &f32| OutputForm { rounding, ..output }.emit(sample);
        let quantise = |number: usize, tone: &[f32]| {
            let pcm = tail.map_or_else(
                || tone.iter().map(on_host).collect(),
                |tail| tail.tones[number].clone(),
            );
            pcm.into_iter().map(f64::from).collect()
        };
        studies.push(sweep(
            name,
            measured_on,
            expectation,
            [error_power, error_power - in_phase],
            quantise,
        ));
    }
    let mut dither = Tpdf::default();
    let dithered = |_, tone: &[f32]| {
        tone.iter()
            .map(|&sample| dither.round(output.unrounded(sample.into())))
            .collect()
    };
    studies.push(sweep("tpdf", "host", expectation, [0.25; 2], dithered));
    studies
}

fn sweep(
    name: &str,
    measured_on: &str,

    Expectation { params, output, .. }: &Expectation,
    [error_power, distortion_power]: [f64; 2],
    mut quantise: impl FnMut(usize, &[f32]) -> Vec<f64>,
) -> Study {
    let mut study = Study {
        quantiser: name.into(),
        measured_on: measured_on.into(),
        levels: Vec::new(),
        error_spectrum: Vec::new(),
    };
    let (rate, full_scale_power) = (
        f64::from(params.sample_rate()),
        output.unrounded(1.0).powi(2) / 2.0,
    );
    for (number, (level_db, tone)) in tones::under_the_ceiling(params).enumerate() {
        let steps: Vec<f64> = tone
            .iter()
            .map(|&sample| output.unrounded(sample.into()))
            .collect();
        let quantised = quantise(number, &tone);
        let mut bins = spectrum::power(&quantised);
        let fundamental = std::mem::take(&mut bins[tones::CYCLES]);
        let relative = |power: f64| power_to_decibels(power / full_scale_power) - level_db;
        study.levels.push(StudyLevel {
            level_db,
            error: quantiser_error(Distance::between(&steps, &quantised)),
            theory_error_to_signal_db: relative(error_power),
            thd_n_db: finite(power_to_decibels(
                bins[1..].iter().sum::<f64>() / fundamental,
            )),
            theory_thd_n_db: relative(distortion_power),
        });
        if level_db == SPECTRUM_LEVEL_DB {
            let error: Vec<f64> = quantised
                .iter()
                .zip(&steps)
                .map(|(quantised, steps)| quantised - steps)
                .collect();
            let width = tones::FRAMES / 2 / SPECTRUM_BANDS;
            let band = |(band, bins): (usize, &[f64])| {
                let level = power_to_decibels(
                    bins.iter().copied().fold(1e-20, f64::max) / full_scale_power,
                );
                [
                    ((band as f64 + 0.5) * width as f64 * rate / tones::FRAMES as f64).round(),
                    (level * 10.0).round() / 10.0,
                ]
            };
            study.error_spectrum = spectrum::power(&error)[1..]
                .chunks(width)
                .enumerate()
                .map(band)
                .collect();
        }
    }
    study
}
