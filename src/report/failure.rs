//! A failed check on the page: what it compares, the likely cause, and the fault to see and hear.

use super::plot::{Line, figure};
use super::{Check, Excerpt, Mismatch, Run};
use crate::audio::{power_to_decibels, quantise};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use maud::{Markup, html};
use std::io::Cursor;

/// On each side of the worst sample.
const CLOSE_UP_FRAMES: usize = 24;
/// A player shows anything shorter as lasting 0:00.
const LEAST_SECONDS: f64 = 1.05;
const DIFFERENCE_STEPS: usize = 400;
/// Of the amplified difference, with full scale at 1.
const DIFFERENCE_PEAK: f32 = 0.25;

/// Causes come before what follows from them, and then the one that is furthest off.
pub fn in_order(run: &Run) -> Vec<&Check> {
    let mut failed: Vec<&Check> = run.checks.iter().filter(|check| check.failed()).collect();
    failed.sort_by_key(|check| {
        let off = check
            .mismatch
            .as_ref()
            .map(|mismatch| mismatch.tolerance_that_would_pass_lsb);
        (check.follows_from.is_some(), std::cmp::Reverse(off))
    });
    failed
}

/// `number` is the run's place in its report.
pub fn anchor(number: usize, check: &Check) -> String {
    format!("run-{number}-{}", check.id)
}

pub fn sections(number: usize, run: &Run) -> Markup {
    let failed = in_order(run);
    // Several checks often stumble on one sample, which is shown once.
    let shown_under = |at: usize, own: &Mismatch| {
        let is_same = |other: &Mismatch| other.worst.is_same_place(&own.worst);
        let route = |check: &Check| check.id.part;
        let earlier = failed[..at]
            .iter()
            .filter(|check| route(check) == route(failed[at]));
        earlier
            .into_iter()
            .find(|check| check.mismatch.as_ref().is_some_and(is_same))
    };
    html! {
        @for (at, check) in failed.iter().enumerate() {
            section.failure.follows[check.follows_from.is_some()] id=(anchor(number, check)) {
                h3 { span.FAIL { "FAIL" } " " (check.id) }
                @if let Some(cause) = &check.follows_from { p { "This only follows from " (cause) "." } }
                p { strong { "What should hold: " } (check.meaning()) }
                p { strong { "Measured: " } (check.measured_text()) ", where the limit is " (check.limit_with_unit()) "." }
                @match check.mismatch.as_ref().and_then(|own| shown_under(at, own)) {
                    Some(earlier) => p { "The worst sample, and the command that repeats it, are under " a href={ "#" (anchor(number, earlier)) } { (earlier.id) } "." }
                    None => {
                        @if let Some(cause) = &check.detail { p { strong { "Diagnosis: " } (cause) "." } }
                        @if let Some(mismatch) = &check.mismatch { (evidence(run, check, mismatch)) }
                        @if let Some(repeat) = &check.repeat { (commands(run, repeat)) }
                    }
                }
            }
        }
    }
}

fn evidence(run: &Run, check: &Check, mismatch: &Mismatch) -> Markup {
    html! {
        p { (mismatch.extent(check.id.test)) "." }
        p { strong { "It starts in " } (mismatch.first) "." }
        p { strong { "It is worst in " } (mismatch.worst) "." }
        @if let Some(excerpt) = &mismatch.excerpt {
            @let around = Around::new(run, mismatch, excerpt);
            .plots { (around.close_up()) (around.difference()) }
            (around.players())
        }
        (commands(run, &mismatch.repeat))
        @if !mismatch.excerpts.is_empty() { p.soft { "The excerpts, with all channels: " (mismatch.excerpts.join(", ")) } }
    }
}

fn commands(run: &Run, repeat: &str) -> Markup {
    // A line breaks between options, and inside one only if that is wider than the page.
    let command = |text: &str| {
        html! {
            .command {
                pre { @for (at, option) in text.split(" --").enumerate() { @if at > 0 { " " } span { @if at > 0 { "--" } (option) } } }
                button.copy type="button" { "Copy" }
            }
        }
    };
    html! {
        p { "This fails the check again, from any folder:" }
        (command(repeat))
        @if let Some(folder) = &run.folder {
            p { "The same, inside a copy of the output folder:" }
            (command(&repeat.replacen(&format!("verify {folder}"), "verify .", 1)))
        }
    }
}

/// The channel of the worst sample, for a moment around it.
struct Around {
    expected: Vec<f32>,
    actual: Vec<f32>,
    /// The worst sample's place among them, and its time in its case.
    worst: (usize, f64),
    rate: u32,
    full_scale: f32,
}

impl Around {
    fn new(run: &Run, Mismatch { worst, .. }: &Mismatch, excerpt: &Excerpt) -> Self {
        let full_scale = run.sample_format.full_scale();
        let channel = |samples: &[f32]| {
            let own = samples.iter().skip(worst.channel).step_by(excerpt.channels);
            own.copied().collect()
        };
        Self {
            expected: channel(&excerpt.expected),
            actual: channel(&excerpt.actual),
            worst: (excerpt.worst_frame, worst.seconds),
            rate: run.limiter.sample_rate(),
            full_scale,
        }
    }

    fn differences(&self) -> Vec<f32> {
        self.actual
            .iter()
            .zip(&self.expected)
            .map(|(actual, expected)| actual - expected)
            .collect()
    }

    fn unit(&self) -> &'static str {
        if self.full_scale == 1.0 {
            "full scale"
        } else {
            "PCM steps"
        }
    }

    fn close_up(&self) -> Markup {
        let (worst, _) = self.worst;
        let frames = worst.saturating_sub(CLOSE_UP_FRAMES)
            ..self.actual.len().min(worst + CLOSE_UP_FRAMES + 1);
        let differences = self.differences();
        let point = |at: usize| [at as f64 - worst as f64, differences[at].into()];
        // What is not finite leaves a gap, where the mark stands at zero.
        let mark = match differences[worst].is_finite() {
            true => Line::new("the worst sample", 1, [point(worst)].into_iter()),
            false => Line::new(
                "the worst sample, which is not finite",
                1,
                [[0.0; 2]].into_iter(),
            ),
        };
        let lines = [Line::new("", 2, frames.map(point)), mark];
        figure(
            "Actual less expected, around the worst sample",
            "frames from it",
            self.unit(),
            &lines,
        )
    }

    /// Each step shows its largest difference, so that a single sample is not lost.
    fn difference(&self) -> Markup {
        let (differences, (worst, seconds)) = (self.differences(), self.worst);
        let step = differences.len().div_ceil(DIFFERENCE_STEPS).max(1);
        let point = |(number, values): (usize, &[f32])| {
            let largest = values
                .iter()
                .copied()
                .filter(|value| value.is_finite())
                .max_by(|a, b| a.abs().total_cmp(&b.abs()));
            let from_worst = (number * step) as f64 - worst as f64;
            [
                seconds + from_worst / f64::from(self.rate),
                largest.unwrap_or(0.0).into(),
            ]
        };
        let line = Line::new("", 2, differences.chunks(step).enumerate().map(point));
        figure("Actual less expected", "seconds", self.unit(), &[line])
    }

    fn players(&self) -> Markup {
        let differences = self.differences();
        let peak = differences
            .iter()
            .filter(|value| value.is_finite())
            .fold(f32::MIN_POSITIVE, |peak, value| peak.max(value.abs()));
        let scale = self.full_scale.min(peak / DIFFERENCE_PEAK);
        let gain_db = power_to_decibels(f64::from(self.full_scale / scale).powi(2));
        let tracks = [
            ("Expected".into(), &self.expected, self.full_scale),
            ("Actual".into(), &self.actual, self.full_scale),
            (
                format!("Their difference, {gain_db:+.0} dB"),
                &differences,
                scale,
            ),
        ];
        html! {
            .players {
                @for (title, samples, scale) in tracks {
                    @if let Ok(wav) = self.wav(samples, scale) {
                        figure {
                            figcaption { (title) }
                            audio controls aria-label=(title) src={ "data:audio/wav;base64," (BASE64_STANDARD.encode(wav)) } {}
                        }
                    }
                }
            }
        }
    }

    fn wav(&self, samples: &[f32], scale: f32) -> hound::Result<Vec<u8>> {
        let spec = hound::WavSpec {
            channels: 1,
            sample_rate: self.rate,
            bits_per_sample: 16,
            sample_format: hound::SampleFormat::Int,
        };
        let mut bytes = Cursor::new(Vec::new());
        let mut writer = hound::WavWriter::new(&mut bytes, spec)?;
        let heard = samples
            .iter()
            .map(|&sample| if sample.is_finite() { sample } else { 0.0 });
        let length = samples
            .len()
            .max((LEAST_SECONDS * f64::from(self.rate)) as usize);
        let mut padded = heard.chain(std::iter::repeat(0.0)).take(length);
        padded.try_for_each(|sample| writer.write_sample(quantise::nearest(sample / scale)))?;
        writer.finalize().map(|()| bytes.into_inner())
    }
}
