//! Finding a codec's files.

use super::Engine;
use super::error::{Classify, Error};
use super::options::define::{CHOICE, job, options};
use super::options::rules;
use crate::artifacts::folder::Built;
use crate::artifacts::index::Index;
use crate::artifacts::{CodecSpec, Member, Names, Outputs, Overrides, folder};
use crate::audio::SampleFormat;
use crate::backend::Runtime;
use crate::codec::{Chunking, Models};
use crate::given::Given;
use crate::passes::precision::Precision;
use crate::serving;
use anyhow::{Context, ensure};
use std::path::{Path, PathBuf};

/// Opens an [`Engine`], or a decoder or an encoder on an engine of its own, from an output folder of
/// the pipeline, a plan or a graph.
///
/// A precision, a format and streaming choose among what a folder holds. A form is refused if it
/// has not passed its verification, or is from an older source than the folder's newest build.
///
/// A codec's rate and geometry come from the file's manifest. Without one they are those of the
/// built-in recipe that the graph fits, and otherwise SAME's.
///
/// ```no_run
/// let raw = engine_build::Open::new().variant("same-l").noclip(true).decoder("engines/out")?;
/// # Ok::<(), engine_build::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Open {
    pub(crate) runtime: Runtime,
    pub(crate) overrides: Overrides,
    pub(crate) variant: Option<String>,
    pub(crate) noclip: bool,
    pub(crate) chunking: Chunking,
    /// For a job that decodes one file, and makes no stream of its own.
    pub(crate) is_for_a_file: bool,
    pub(crate) unverified: bool,
    pub(crate) outputs: Outputs,
    pub(super) given: Given,
}

/// Puts an output folder's decoder in a model repository of Triton Inference Server.
#[derive(Clone, Debug, Default)]
pub struct Export {
    pub(super) open: Open,
    given: Given,
}

job!(Open);
job!(Export);

options! { it:
CHOICE {
    /// The one of this codec.
    "--variant NAME" (text()) for [Open, Export.open]
    fn variant(name: impl Into<String>) { it.variant = Some(name.into()) }

    /// The one of this precision.
    "--precision PRECISION" (precisions()) for [Open, Export.open]
    fn precision(precision: Precision) { it.overrides.precision = Some(precision) }

    /// The one that emits this format.
    "--format FORMAT" (formats()) for [Open, Export.open]
    fn format(format: SampleFormat) { it.overrides.format = Some(format) }

    /// One whose limiter has state.
    "--streaming" (switch()) for [Open, Export.open]
    fn streaming(on: bool) { it.overrides.streaming = Some(on) }
}
}

impl Export {
    /// The limited decoder of the only codec that is there.
    pub fn new() -> Self {
        Self::default()
    }

    /// Does what [`Open::export_to_triton`] does, and returns what was written, a line each.
    pub fn run(
        &self,
        folder: impl AsRef<Path>,
        repository: impl AsRef<Path>,
    ) -> Result<Vec<String>, Error> {
        let models = self.open.export_to_triton(folder, repository)?;
        Ok(Vec::from_iter(
            models
                .iter()
                .map(|model| format!("wrote {}", model.display())),
        ))
    }
}

impl Open {
    /// The limited decoder, or the encoder, of the only codec that is there.
    pub fn new() -> Self {
        Self::default()
    }

    /// Loads a grafted decoder, for any number of [`Decoder`](crate::Decoder)s to share.
    pub fn engine(&self, path: impl AsRef<Path>) -> Result<Engine, Error> {
        let member = if self.noclip {
            Member::Noclip
        } else {
            Member::Limited
        };
        self.load(path.as_ref(), member)
    }

    /// Loads an encoder, for any number of [`Encoder`](crate::Encoder)s to share.
    pub fn encoder_engine(&self, path: impl AsRef<Path>) -> Result<Engine, Error> {
        self.load(path.as_ref(), Member::Encoder)
    }

    /// Puts an output folder's limited decoder in a model repository of Triton Inference Server, and
    /// returns the folders of its models: one for whole requests, and one for streams if it can
    /// stream. They run on the Python package.
    pub fn export_to_triton(
        &self,
        folder: impl AsRef<Path>,
        repository: impl AsRef<Path>,
    ) -> Result<Vec<PathBuf>, Error> {
        let (folder, reason) = (
            folder.as_ref(),
            "only a limited decoder that has passed is exported",
        );
        self.given
            .refuse(&["--noclip", "--unverified"], reason)
            .or_else_is(Error::Input)?;
        let _lock = folder::lock_to_read(folder);
        let index = Index::load(folder).or_else_is(Error::Model)?;
        let built = self
            .chosen(&index, Member::Limited)
            .or_else_is(Error::Model)?;
        let decoder = self.decoder(folder)?;
        serving::export(
            (&built, index),
            &decoder.inner,
            repository.as_ref(),
            self.outputs.force,
        )
        .or_else_is(Error::Input)
    }

    pub(super) fn load(&self, path: &Path, member: Member) -> Result<Engine, Error> {
        let given = Overrides {
            sample_rate: self.overrides.sample_rate,
            samples_per_latent: self.overrides.samples_per_latent,
            seed: self.overrides.seed,
            ..Overrides::default()
        };
        self.check(path, member)
            .and_then(|()| given.check())
            .or_else_is(Error::Input)?;
        let models = match path.is_dir() {
            true => self.in_folder(path, member, &given),
            false => Models::of_file(path, member, &given, &self.runtime),
        };
        let models = models.or_else_is(Error::Model)?;
        self.check_built(path, &models.spec)
            .or_else_is(Error::Input)?;
        Engine::load(
            &models,
            member,
            (self.chunking, !self.is_for_a_file),
            &self.outputs,
        )
    }

    fn check(&self, path: &Path, member: Member) -> anyhow::Result<()> {
        let given = &self.given;
        rules::check(given, &self.overrides)?;
        rules::check_running(given, &self.runtime)?;
        if path.is_file() {
            given.refuse(
                &[CHOICE],
                "it chooses among a folder's codecs, and this is one file",
            )?;
        }
        if member == Member::Encoder {
            given.refuse(&["--noclip", "--chunk"], "it is for a decoder")?;
        }
        given.refuse_beside("--noclip", &["--format", "--streaming"])
    }

    /// These two choose no other form, so the one that was found must have them.
    fn check_built(&self, path: &Path, spec: &CodecSpec) -> anyhow::Result<()> {
        let truncates = self.overrides.rounding == Some(spec.tail.rounding);
        for (flag, holds, how) in [
            ("--no-round", truncates, "to round"),
            (
                "--no-streaming",
                !spec.params().streaming,
                "with a streaming limiter",
            ),
        ] {
            ensure!(
                holds || !self.given.has(&[flag]),
                "{flag} would have no effect: {} runs as it was built, which is {how}",
                path.display()
            );
        }
        Ok(())
    }

    fn in_folder(&self, path: &Path, member: Member, given: &Overrides) -> anyhow::Result<Models> {
        let _lock = folder::lock_to_read(path);
        let index = match self.unverified {
            true => Index::to_update(path),
            false => Index::load(path),
        }?;
        let verdicts = (!self.unverified).then_some(&index);
        Models::of_folder(
            &self.chosen(&index, member)?,
            member,
            given,
            verdicts,
            &self.runtime,
        )
    }

    fn chosen(&self, index: &Index, member: Member) -> anyhow::Result<Built> {
        let wanted = &self.overrides;
        let must_stream = wanted.streaming == Some(true);
        let is_wanted = |names: &Names| {
            self.variant
                .as_ref()
                .is_none_or(|own| *own == names.variant)
                && wanted.precision.is_none_or(|own| own == names.precision)
                && wanted.format.is_none_or(|own| own == names.form.format)
                && (names.form.streaming || !must_stream)
        };
        let usual = match index.choose(&[member], is_wanted) {
            none if must_stream => none.context("a streaming decoder is built with `--streaming`"),
            built => built,
        }?;
        // A decoder with state needs a streaming limiter for its chunks, and none is worse for one.
        let is_chunked = matches!(self.chunking, Chunking::Chunks(_));
        let can_stand_in = |names: &Names| {
            is_wanted(names)
                && names.form.streaming
                && !self.given.has(&["--no-streaming"])
                && names.is_same_codec(&usual.names)
                && (is_chunked || names.form.format == usual.names.form.format)
        };
        let Ok(streaming) = index.choose(&[member], can_stand_in) else {
            return Ok(usual);
        };
        Ok(std::cmp::min_by_key(usual, streaming, |built| {
            let manifest = built.manifest(member).unwrap_or_default();
            let is_outdated = index.is_outdated(&built.names, member, &manifest);
            (is_outdated, built.names.form.streaming != is_chunked)
        }))
    }
}
