//! Proving a limiter exact.

use super::Runtime;
use super::error::{Classify, Error};
use crate::audio::SampleFormat;
use crate::files::ScratchDir;
use crate::limiter::Ceiling;
use crate::pipeline::{Found, Held};
use crate::report::{self, Status};
use crate::verify::{Level, Selection};
use std::path::{Path, PathBuf};

/// Checks that a limited decoder's PCM is the reference limiter applied to its noclip twin's audio.
///
/// A check that fails is no error: it is in the [`Report`].
///
/// ```no_run
/// let report = engine_build::Verify::new().audio("music.flac").folder("engines/out")?;
/// assert!(report.passed(), "{:?}", report.failures());
/// # Ok::<(), engine_build::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Verify {
    runtime: Runtime,
    /// With whether it is on true peaks.
    ceiling: Option<(f32, bool)>,
    held: Held,
    selection: Selection,
}

/// What a verification found.
#[derive(Clone, Debug)]
pub struct Report(report::Report);

impl Verify {
    /// The quick suite. A folder is held to what it was built with, and a pair to 0.977 at 44100
    /// Hz.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses what runs the decoders.
    #[must_use]
    pub fn runtime(self, runtime: Runtime) -> Self {
        Self { runtime, ..self }
    }

    /// The ceiling to hold the decoder to.
    #[must_use]
    pub fn ceiling(self, ceiling: f32) -> Self {
        Self {
            ceiling: Some((ceiling, false)),
            ..self
        }
    }

    /// The same for a decoder in true-peak mode.
    #[must_use]
    pub fn true_peak_ceiling(self, ceiling: f32) -> Self {
        Self {
            ceiling: Some((ceiling, true)),
            ..self
        }
    }

    /// The format to hold the decoder to.
    #[must_use]
    pub fn format(mut self, format: SampleFormat) -> Self {
        self.held.format = Some(format);
        self
    }

    /// The decoder's rate.
    #[must_use]
    pub fn sample_rate(mut self, sample_rate: u32) -> Self {
        self.held.sample_rate = Some(sample_rate);
        self
    }

    /// The most error, in decibels under the signal, that a 16-bit or 8-bit decoder may add to its
    /// float32 form's audio. The default is the recipe's, or -30.
    #[must_use]
    pub fn max_error_db(mut self, level: f64) -> Self {
        self.held.max_error_db = Some(level);
        self
    }

    /// Runs the long signals too.
    #[must_use]
    pub fn nightly(mut self, nightly: bool) -> Self {
        self.selection.level = if nightly {
            Level::Nightly
        } else {
            Level::Quick
        };
        self
    }

    /// Adds an audio file, which goes through a folder's encoder.
    #[must_use]
    pub fn audio(mut self, file: impl Into<PathBuf>) -> Self {
        self.selection.wavs.push(file.into());
        self
    }

    /// Adds a file of latents: `.npy`, `.npz` or `.safetensors`.
    #[must_use]
    pub fn latents(mut self, file: impl Into<PathBuf>) -> Self {
        self.selection.latents.push(file.into());
        self
    }

    /// Verifies two graphs, or on a GPU two plans.
    pub fn pair(
        &self,
        limited: impl AsRef<Path>,
        noclip: impl AsRef<Path>,
    ) -> Result<Report, Error> {
        self.run(Found::loose(
            limited.as_ref(),
            noclip.as_ref(),
            None,
            &self.runtime.0,
        ))
    }

    /// Verifies everything in an output folder of the pipeline.
    pub fn folder(&self, folder: impl AsRef<Path>) -> Result<Report, Error> {
        self.run(Found::in_folder(folder.as_ref(), &self.runtime.0))
    }

    fn run(&self, found: anyhow::Result<Found>) -> Result<Report, Error> {
        let ceiling = self
            .ceiling
            .map(|(linear, true_peak)| Ceiling::new(linear, true_peak))
            .transpose()
            .or_else_is(Error::Input)?;
        let (found, excerpts) = (
            found.or_else_is(Error::Model)?,
            ScratchDir::new().or_else_is(Error::Run)?,
        );
        let mut report = found
            .verify(
                &Held {
                    ceiling,
                    ..self.held.clone()
                },
                &self.selection,
                excerpts.path(),
                &[],
            )
            .or_else_is(Error::Run)?;
        // A library leaves no files behind, so the report names none.
        let checks = report.runs.iter_mut().flat_map(|run| &mut run.checks);
        checks
            .filter_map(|check| check.mismatch.as_mut())
            .for_each(|mismatch| mismatch.excerpts.clear());
        Ok(Report(report))
    }
}

impl Report {
    /// Whether something was checked and nothing failed.
    pub fn passed(&self) -> bool {
        self.0.verdict == Status::Pass
    }

    /// False if the checks ran graphs on the CPU.
    pub fn engines_executed(&self) -> bool {
        self.0.runs.iter().all(|run| run.engines_executed)
    }

    /// The names of the checks that failed, such as `codec.exact-host`.
    pub fn failures(&self) -> Vec<&str> {
        let checks = self.0.runs.iter().flat_map(|run| &run.checks);
        checks
            .filter(|check| check.failed())
            .map(|check| check.id.as_str())
            .collect()
    }

    /// Everything, in the format of `report.json`.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(&self.0).unwrap_or_default()
    }
}
