//! Turns a failed comparison into something to act on.

use super::calls::Call;
use super::codec_route::RawAudio;
use super::exactness::{Differences, Excerpt, Observed, Tally};
use super::suite::{Level, Route};
use super::{Pair, Verifier};
use crate::audio::quantise::{FULL_SCALE, Rounding};
use crate::audio::{Format, SampleFormat, WavWriter};
use crate::onnx::Model;
use crate::passes::cut::{self, PROBE_OUTPUT, Splice};
use crate::report::{Check, Mismatch};
use crate::runtime::codec::{Chunking, Codec};
use anyhow::{Context, Result};
use std::path::PathBuf;

impl Verifier<'_> {
    /// A tally's checks, with the samples behind each failure. `cause` is said of inexact ones.
    pub(super) fn explained(&self, pair: &Pair, tally: &Tally, cause: Option<&str>) -> Vec<Check> {
        let explain = |(mut check, differences): (Check, Option<&Differences>)| {
            if let Some(Differences { count, largest, first: Some(first), worst: Some((worst, excerpt)) }) =
                differences.filter(|_| check.failed())
            {
                let excerpts = self
                    .write_excerpts(&check.id, excerpt)
                    .inspect_err(|error| log::warn!("{error:#}"))
                    .unwrap_or_default();
                let repeat = self.repeat_command(pair, &worst.case);
                check.detail = cause.filter(|_| check.id.contains(".exact-")).map(String::from);
                check.mismatch = Some(Mismatch {
                    count: *count,
                    first: first.clone(),
                    worst: worst.clone(),
                    tolerance_that_would_pass_lsb: *largest,
                    repeat,
                    excerpts,
                });
            }
            check
        };
        tally.checks().into_iter().map(explain).collect()
    }

    /// Runs a failed call on a probe, whose PCM and raw audio come from one trunk.
    pub(super) fn probe(&self, limited: &Model, splice: &Splice, call: &Call, raw: &RawAudio) -> Result<&'static str> {
        log::info!("running a probe to find the cause");
        let mut model = limited.clone();
        cut::probe(&mut model, splice)?;
        let mut probe = self.open_like(raw, |sizing| self.executor.open_model(model, sizing))?;
        let call =
            Call { profile: call.profile.map(|profile| profile.min(probe.profiles().len() - 1)), ..call.clone() };
        let mut outputs = call.run(&mut *probe, self.subject.params.ceiling)?;
        let raw = outputs.remove(
            probe
                .outputs()
                .iter()
                .position(|output| output.name == PROBE_OUTPUT)
                .context("the probe has no raw output")?,
        );
        let (frames, channels) = (raw.shape()[1], raw.shape()[2]);
        let (raw, pcm) = (raw.into_f32()?, outputs.remove(0).into_pcm()?);
        let mut tally = Tally::new(Route::Codec, None, self.expectation);
        for (raw, pcm) in raw.chunks(frames * channels).zip(pcm.chunks(frames * channels)) {
            let observed = Observed { case: &call.case.name, first_frame: 0, channels, raw, pcm };
            tally.add(&observed).context("its raw audio holds NaN or infinity")?;
        }
        Ok(match tally.is_exact() {
            true => {
                "the two trunks differ: in a probe that emits PCM and raw audio from one trunk, the limiter is exact"
            }
            false => {
                "the limiter or quantiser is wrong: it differs even in a probe that emits PCM and raw audio from one trunk"
            }
        })
    }

    fn write_excerpts(&self, check: &str, excerpt: &Excerpt) -> Result<Vec<String>> {
        let format = Format { rate: self.subject.params.sample_rate(), channels: excerpt.channels };
        let scaled = |pcm: &[i32]| pcm.iter().map(|&sample| sample as f32 / FULL_SCALE).collect();
        let run: String = self
            .subject
            .name
            .chars()
            .map(|letter| if letter.is_alphanumeric() { letter } else { '-' })
            .take(80)
            .collect();
        let write = |(name, samples): (&str, Vec<f32>)| {
            let path = self.excerpts.join(format!("{run}.{check}.{name}.wav"));
            let mut writer = WavWriter::create(&path, format, SampleFormat::F32, None)?;
            writer.write(&samples).and_then(|()| writer.finish()).map(|()| path.display().to_string())
        };
        [("raw", excerpt.raw.clone()), ("expected", scaled(&excerpt.expected)), ("actual", scaled(&excerpt.actual))]
            .into_iter()
            .map(write)
            .collect()
    }

    fn repeat_command(&self, pair: &Pair, case: &str) -> String {
        let (subject, selection) = (self.subject, &self.material.selection);
        let mut options: Vec<(&str, String)> = Vec::new();
        let paths: [(&str, &[PathBuf]); 9] = [
            ("limited", std::slice::from_ref(&pair.limited)),
            ("noclip", std::slice::from_ref(&pair.noclip)),
            ("encoder", subject.encoder.as_slice()),
            ("wav", &selection.wavs),
            ("latent", &selection.latents),
            ("inputs", &selection.inputs),
            ("suite-file", &selection.suite_files),
            ("tensorrt", self.executor.native.tensorrt.as_slice()),
            ("plugin", &self.executor.native.plugins),
        ];
        options.extend(
            paths.iter().flat_map(|&(flag, paths)| paths.iter().map(move |path| (flag, path.display().to_string()))),
        );
        options.push(("backend", if self.executor.gpu.is_some() { "tensorrt" } else { "cpu" }.into()));
        options.extend([
            ("ceiling", subject.params.ceiling.to_string()),
            ("sample-rate", subject.params.sample_rate().to_string()),
        ]);
        let step = subject.codec.samples_per_latent;
        options.extend((step != Codec::default().samples_per_latent).then(|| ("samples-per-latent", step.to_string())));
        let channels = subject.codec.channels;
        options.extend((channels != Codec::default().channels).then(|| ("channels", channels.to_string())));
        options.extend(selection.profile.map(|profile| ("profile", profile.to_string())));
        options.extend(
            (selection.conversion.gain_db != 0.0).then(|| ("gain-db", selection.conversion.gain_db.to_string())),
        );
        options.extend((selection.level == Level::Nightly).then(|| ("suite", "nightly".into())));
        options.push(("case", case.into()));
        let switches = [
            ("--no-round", subject.rounding == Rounding::Truncate),
            ("--no-chunking", self.chunking == Chunking::OneCall),
            ("--downmix", selection.conversion.downmix),
        ];
        let quoted =
            |(flag, value): &(&str, String)| format!("--{flag}={}", shlex::try_quote(value).unwrap_or_default());
        let words =
            options.iter().map(quoted).chain(switches.into_iter().filter(|(_, on)| *on).map(|(flag, _)| flag.into()));
        format!("engine-build verify {}", words.collect::<Vec<_>>().join(" "))
    }
}
