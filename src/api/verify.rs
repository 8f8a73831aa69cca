//! Proving a limiter exact.

use super::error::{Classify, Error};
use super::options::define::{job, options};
use super::options::rules;
use super::publish::published;
use super::report::Report;
use crate::artifacts::{FAILURES, Member, Outputs, Overrides, USUAL_FOLDER};
use crate::audio::quantise::Rounding;
use crate::backend::Runtime;
use crate::files::{self, ScratchDir};
use crate::given::Given;
use crate::report::{self, Destinations};
use crate::verify::{Selection, Subjects};
use std::collections::BTreeMap;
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
    pub(super) runtime: Runtime,
    pub(super) overrides: Overrides,
    pub(super) selection: Selection,
    /// Empty for a folder.
    loose: BTreeMap<Member, PathBuf>,
    excerpts: Option<PathBuf>,
    /// Whether excerpts are kept in their usual place, where no other is named.
    keeps_excerpts: bool,
    pub(super) baseline: Option<report::Report>,
    pub(crate) reports: Destinations,
    pub(super) outputs: Outputs,
    given: Given,
}

job!(
    Verify,
    Self {
        keeps_excerpts: true,
        ..Self::default()
    }
);

options! { it:
OWN {
    /// The limited decoder: an ONNX graph or a plan.
    "--limited A" (path()) for [Verify]
    fn limited(file: impl Into<PathBuf>) { it.loose.insert(Member::Limited, file.into()); }

    /// The limited decoder's noclip twin.
    "--noclip B" (path()) for [Verify]
    fn noclip(file: impl Into<PathBuf>) { it.loose.insert(Member::Noclip, file.into()); }

    /// A pair's encoder; without one or a latent, seeded random latents are decoded.
    "--encoder E" (path()) for [Verify]
    fn encoder(file: impl Into<PathBuf>) { it.loose.insert(Member::Encoder, file.into()); }

    /// The latents in a window [default: the folder's, or 256].
    "--window N" (number()) for [Verify]
    fn window(latents: usize) { it.overrides.window = Some(latents) }

    /// The latents that the decoder's windows share [default: the folder's, or what is measured].
    "--decoder-overlap N" (number()) for [Verify]
    fn decoder_overlap(latents: usize) { it.overrides.decoder_overlap = Some(latents) }

    /// The latents that the encoder's windows share [default: the folder's, or what is measured].
    "--encoder-overlap N" (number()) for [Verify]
    fn encoder_overlap(latents: usize) { it.overrides.encoder_overlap = Some(latents) }

    /// The codes in each codebook, where latents are integer codes [default: the folder's].
    "--codebook-size N" (number()) for [Verify]
    fn codebook_size(codes: u32) { it.overrides.codebook_size = Some(codes) }

    /// Where WAV excerpts of failures go [the command's default: `failures` in the folder, or
    /// beside the report].
    "--excerpts DIR" (path()) for [Verify]
    fn excerpts(folder: impl Into<PathBuf>) { it.excerpts = Some(folder.into()) }
}

LIMITER {
    /// Expect truncation, not rounding.
    "--no-round" (switch()) for [Verify]
    fn no_round(on: bool) { it.overrides.rounding = on.then_some(Rounding::Truncate) }
}
}

impl Verify {
    /// The quick suite. A folder is held to what it was built with, and a pair to 0.977 at 44100
    /// Hz.
    pub fn new() -> Self {
        Self::default()
    }

    /// The ceiling of a decoder in true-peak mode.
    #[must_use]
    pub fn true_peak_ceiling(self, ceiling: f32) -> Self {
        self.true_peak(true).ceiling(ceiling)
    }

    /// Verifies two graphs, or on a GPU two plans.
    pub fn pair(
        &self,
        limited: impl AsRef<Path>,
        noclip: impl AsRef<Path>,
    ) -> Result<Report, Error> {
        let pair = self.clone().limited(limited.as_ref());
        pair.noclip(noclip.as_ref()).run(None)
    }

    /// Verifies everything in an output folder of the pipeline, and records the verdicts there.
    pub fn folder(&self, folder: impl AsRef<Path>) -> Result<Report, Error> {
        self.run(Some(folder.as_ref()))
    }

    /// Verifies the folder, or else the pair of the options, or else `engines/out`.
    pub fn run(&self, folder: Option<&Path>) -> Result<Report, Error> {
        let names_folder = folder.is_some();
        let folder = folder.unwrap_or(Path::new(USUAL_FOLDER));
        let outputs = self.outputs.clone().reading(self.selection.files());
        let (outputs, offered) = (outputs.or_else_is(Error::Input)?, &self.given.offered);
        published(&self.reports, offered, outputs, |outputs, baseline| {
            self.check(names_folder).or_else_is(Error::Input)?;
            let mut report = self.checked(folder, outputs)?;
            if let Some(old) = baseline.as_ref().or(self.baseline.as_ref()) {
                report.compare_with(old);
            }
            Ok(Report(report))
        })
    }

    fn check(&self, names_folder: bool) -> anyhow::Result<()> {
        let given = &self.given;
        rules::check(given, &self.overrides)?;
        rules::check_signals(given)?;
        rules::check_backend(given, &self.runtime, &[])?;
        if names_folder {
            let loose = ["--limited", "--noclip", "--encoder"];
            given.refuse(&loose, "a folder is verified with its own models")?;
        }
        given.require(&["--limited"], &["--noclip"])?;
        given.require(&["--noclip", "--encoder"], &["--limited"])
    }

    fn excerpts_folder(&self, folder: &Path) -> Option<PathBuf> {
        let mut reports = self.reports.paths().into_iter().flatten();
        let home = match reports.find(|path| !files::is_stdout(path)) {
            _ if self.loose.is_empty() => folder,
            report => report.map_or(Path::new("."), files::folder_of),
        };
        let usual = self.keeps_excerpts.then(|| home.join(FAILURES));
        self.excerpts.clone().or(usual)
    }

    fn checked(&self, folder: &Path, outputs: Outputs) -> Result<report::Report, Error> {
        self.overrides.check().or_else_is(Error::Input)?;
        let loose = BTreeMap::from_iter(self.loose.iter().map(|(&member, path)| (member, &**path)));
        let found = match loose.is_empty() {
            true => Subjects::in_folder(folder, &self.overrides, &self.runtime),
            false => Subjects::loose(&loose, &self.overrides, &self.runtime),
        };
        let found = found.or_else_is(Error::Model)?;
        let scratch = ScratchDir::new().or_else_is(Error::Run)?;
        let read = found.inputs.iter().chain(self.selection.files());
        outputs.reading(read).or_else_is(Error::Input)?;
        let kept = self.excerpts_folder(folder);
        let excerpts = kept.as_deref().unwrap_or(scratch.path());
        let mut report = found
            .verify(&self.selection, excerpts)
            .or_else_is(Error::Run)?;
        if kept.is_none() {
            let checks = report.runs.iter_mut().flat_map(|run| &mut run.checks);
            let mismatches = checks.filter_map(|check| check.mismatch.as_mut());
            mismatches.for_each(|mismatch| mismatch.excerpts.clear());
        }
        Ok(report)
    }
}
