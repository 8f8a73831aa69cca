//! Turns a failed comparison into something to act on.

use super::cases::Call;
use super::differences::{Differences, Excerpt, Observed};
use super::exactness::Tally;
use super::job::Job;
use super::raw::RawAudio;
use super::suite::{Level, Route};
use super::{Pair, Subject, variations};
use crate::artifacts::Codec;
use crate::audio::quantise::Rounding;
use crate::audio::{Format, SampleFormat, WavWriter};
use crate::backend::{GraphSource, Runnable};
use crate::onnx::Model;
use crate::passes::cut::{self, PROBE_OUTPUT, Splice};
use crate::passes::record::Record;
use crate::report::{Check, Mismatch};
use anyhow::{Context, Result};
use std::path::Path;

/// A tally's checks, with the samples behind each failure. `cause` is said of inexact ones.
pub fn explained(job: &Job, tally: &Tally, cause: Option<&str>) -> Vec<Check> {
    let explain = |(mut check, differences): (Check, Option<&Differences>)| {
        if let Some(differences) = differences.filter(|_| check.failed()) {
            check.detail = cause
                .filter(|_| check.id.contains(".exact-"))
                .map(String::from);
            check.mismatch = mismatch(job, &check.id, differences);
        }
        check
    };
    tally.checks().into_iter().map(explain).collect()
}

/// Writes the excerpts too.
pub fn mismatch(job: &Job, check: &str, differences: &Differences) -> Option<Mismatch> {
    let (worst, excerpt) = differences.worst.as_ref()?;
    let excerpts = write_excerpts(job, check, excerpt).inspect_err(|error| log::warn!("{error:#}"));
    Some(Mismatch {
        count: differences.count,
        first: differences.first.clone()?,
        worst: worst.clone(),
        tolerance_that_would_pass_lsb: differences.largest.ceil() as u32,
        repeat: repeat_command(job, job.subject.decoders.as_ref()?, &worst.case),
        excerpts: excerpts.unwrap_or_default(),
    })
}

/// Runs a failed call on a probe, whose PCM and raw audio come from one trunk, and says what that
/// shows.
pub fn probe(
    job: &Job,
    pair: &Pair,
    limited: &Model,
    splice: &Splice,
    call: &Call,
    raw: &RawAudio,
) -> String {
    log::info!("running a probe to find the cause");
    let mut model = limited.clone();
    let is_exact = cut::probe(&mut model, splice).and_then(|()| {
        is_exact_in_probe(
            job,
            &pair
                .limited
                .with_graph(GraphSource::Memory(Box::new(model))),
            call,
            raw,
        )
    });
    const PROBE: &str = "a probe that emits PCM and raw audio from one trunk";
    match is_exact {
        Ok(true) => format!("the two trunks differ: in {PROBE}, the limiter is exact"),
        Ok(false) => format!("the limiter or quantiser is wrong: it differs even in {PROBE}"),
        Err(error) => format!("a probe could not tell the cause: {error:#}"),
    }
}

fn is_exact_in_probe(job: &Job, probe: &Runnable, call: &Call, raw: &RawAudio) -> Result<bool> {
    let mut decoder = job.open_decoder(probe, &raw.cases)?;
    let session = &mut decoder.session;
    let lane = call
        .lane
        .map(|profile| profile.min(session.lanes().len() - 1));
    let outputs = session.run(call.decoder_inputs()?, lane)?;
    let place = session
        .outputs()
        .iter()
        .position(|output| output.name == PROBE_OUTPUT);
    let raw = outputs[place.context("the probe has no raw output")?].clone();
    let (frames, channels) = (raw.shape()[1], raw.shape()[2]);
    let pcm = decoder
        .lined_up(outputs)?
        .into_emitted(job.subject.output.format)?;
    let raw = raw.into_f32()?;
    let mut tally = Tally::new(Route::Codec, None, job.expectation);
    for (raw, pcm) in raw
        .chunks(frames * channels)
        .zip(pcm.chunks(frames * channels))
    {
        let observed = Observed {
            case: &call.case.name,
            first_frame: 0,
            channels,
            raw,
            pcm,
        };
        tally
            .add(&observed)
            .context("its raw audio holds NaN or infinity")?;
    }
    Ok(tally.is_exact())
}

/// A likely reason for a failure: the graph was grafted with other settings than are expected.
pub fn disagreement(record: &Record, subject: &Subject) -> Option<String> {
    let mut flags = Vec::new();
    if let Some(params) = record.limiter {
        let (own, held) = (params.ceiling, subject.params.ceiling);
        if own.is_true_peak() != held.is_true_peak() || own != held && !record.ceiling_input {
            flags.push(format!("--ceiling {}", params.ceiling));
        }
        if params.reach() != subject.params.reach() {
            flags.push(format!("--sample-rate {}", params.sample_rate()));
        }
    }
    if record.sample_format != subject.output.format {
        flags.push(format!("--format {}", record.sample_format));
    }
    if record.rounding == Some(Rounding::Truncate) && subject.output.rounding == Rounding::Nearest {
        flags.push("--no-round".into());
    }
    (!flags.is_empty()).then(|| {
        format!(
            "the graph was grafted with {}; if that is meant, verify it with the same",
            flags.join(" ")
        )
    })
}

fn write_excerpts(job: &Job, check: &str, excerpt: &Excerpt) -> Result<Vec<String>> {
    let format = Format {
        rate: job.subject.params.sample_rate(),
        channels: excerpt.channels,
    };
    let scaled = |pcm: &[f32]| {
        pcm.iter()
            .map(|&sample| sample / job.subject.output.format.full_scale())
            .collect()
    };
    let plain = |letter: char| {
        if letter.is_alphanumeric() {
            letter
        } else {
            '-'
        }
    };
    let run: String = job.subject.name.chars().map(plain).take(80).collect();
    let write = |(name, samples): (&str, Vec<f32>)| {
        let path = job.excerpts.join(format!("{run}.{check}.{name}.wav"));
        let mut writer = WavWriter::create(&path, format, SampleFormat::F32, None)?;
        writer
            .write(&samples)
            .and_then(|()| writer.finish())
            .map(|()| path.display().to_string())
    };
    let tracks = [
        ("raw", excerpt.raw.clone()),
        ("expected", scaled(&excerpt.expected)),
        ("actual", scaled(&excerpt.actual)),
    ];
    tracks.into_iter().map(write).collect()
}

struct CommandLine(Vec<String>);

impl CommandLine {
    fn option(&mut self, flag: &str, value: impl ToString) {
        self.0.push(format!(
            "--{flag}={}",
            shlex::try_quote(&value.to_string()).unwrap_or_default()
        ));
    }

    fn unless_usual<T: PartialEq + ToString>(&mut self, flag: &str, value: T, usual: T) {
        if value != usual {
            self.option(flag, value);
        }
    }

    fn paths(&mut self, flag: &str, paths: impl IntoIterator<Item: AsRef<Path>>) {
        paths
            .into_iter()
            .for_each(|path| self.option(flag, path.as_ref().display()));
    }

    fn switch(&mut self, flag: &str, is_on: bool) {
        self.0.extend(is_on.then(|| format!("--{flag}")));
    }
}

fn repeat_command(job: &Job, pair: &Pair, case: &str) -> String {
    let (subject, selection) = (job.subject, &job.material.selection);
    let mut line = CommandLine(vec!["engine-build verify".into()]);
    line.paths("limited", pair.limited.path_on(job.backend));
    line.paths("noclip", pair.noclip.path_on(job.backend));
    line.paths(
        "encoder",
        subject
            .encoder
            .as_ref()
            .and_then(|encoder| encoder.path_on(job.backend)),
    );
    line.paths("wav", &selection.wavs);
    line.paths("latent", &selection.latents);
    line.paths("inputs", &selection.inputs);
    line.paths("suite-file", &selection.suite_files);
    line.paths("tensorrt", &job.native.tensorrt);
    line.paths("plugin", &job.native.plugins);
    line.option(
        "backend",
        if job.backend.runs_engines() {
            "tensorrt"
        } else {
            "cpu"
        },
    );
    line.option("ceiling", subject.params.ceiling);
    line.option("sample-rate", subject.params.sample_rate());
    line.unless_usual(
        "samples-per-latent",
        subject.codec.samples_per_latent,
        Codec::default().samples_per_latent,
    );
    line.unless_usual(
        "channels",
        subject.codec.channels,
        Codec::default().channels,
    );
    selection
        .profile
        .into_iter()
        .for_each(|profile| line.option("profile", profile));
    line.unless_usual("gain-db", selection.conversion.gain_db, 0.0);
    line.unless_usual(
        "suite",
        if selection.level == Level::Nightly {
            "nightly"
        } else {
            "quick"
        },
        "quick",
    );
    // A derived case comes from the others, and so needs them.
    if !case.starts_with(variations::PREFIX) {
        line.option("case", case);
    }
    line.unless_usual("format", subject.output.format, SampleFormat::S16);
    line.switch("streaming", subject.params.streaming);
    line.switch("no-round", subject.output.rounding == Rounding::Truncate);
    line.switch("no-chunking", !job.setting().splits());
    line.switch("downmix", selection.conversion.downmix);
    line.0.join(" ")
}
