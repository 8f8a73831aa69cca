//! The whole pipeline.

use super::error::{Classify, Error};
use super::options::define::{LIMITER, REPORT, job, options};
use super::options::rules;
use super::publish::published;
use super::{Decoder, Encoder, Engine, Report};
use crate::artifacts::recipe::Recipe;
use crate::artifacts::{Kind, Member};
use crate::backend::tensorrt::Targets;
use crate::pipeline::{Codecs, Pipeline, SPARE_FOLDER};
use anyhow::Context;
use std::path::PathBuf;

job!(Pipeline);

options! { it:
OWN {
    /// Any ONNX decoder, in place of a variant. It needs --sample-rate. It is probed, and its
    /// recipe is written to --out.
    "--model FILE.onnx" (path()) for [Pipeline]
    fn for_model(file: impl Into<PathBuf>) { it.codecs = Codecs::Model(file.into()) }

    /// Take the part of the model after these tensors, which `inspect` suggests.
    "--from TENSOR" (text().listed()) for [Pipeline]
    fn start_at(tensor: impl Into<String>) { it.overrides.from.push(tensor.into()) }

    /// Feed the input IN from the output OUT on the next call, where the graph does not show that.
    /// With no OUT, IN is no state.
    "--state IN=OUT" (text().several()) for [Pipeline]
    fn state(pair: impl AsRef<str>) {
        let (input, output) = pair.as_ref().split_once('=').context("expected IN=OUT, such as cache=new_cache")?;
        it.overrides.state.insert(input.into(), output.into());
    }

    /// Let one call take up to N signals, so that streams can share it.
    "--max-batch N" (number()) for [Pipeline]
    fn max_batch(signals: u64) { it.overrides.max_batch = Some(signals) }

    /// Split a long signal into windows with so many latents before and after, though the decoder
    /// reaches further. The audio is then approximate, and its error is held to --max-error.
    "--context PAST,FUTURE" (number().together()) for [Pipeline]
    fn context(latents: impl IntoIterator<Item = usize>) {
        let both = <[usize; 2]>::try_from(Vec::from_iter(latents)).ok();
        it.overrides.context = Some(both.context("expected two numbers, such as 200,50")?);
    }

    /// Build the step engine that streams run on, or fail [default: wherever the decoder can be
    /// stepped, except for SAME].
    "--stepped" (switch()) for [Pipeline]
    fn stepped(on: bool) { it.overrides.stepped = Some(on) }

    /// Build no step engine. A stream then recomputes its context for each chunk.
    "--no-stepped" (switch()) for [Pipeline]
    fn no_stepped(on: bool) { if on { it.overrides.stepped = Some(false) } }

    /// Where the graphs, plans and report go [default: engines/out].
    "--out DIR" (path()) for [Pipeline]
    fn out(folder: impl Into<PathBuf>) { it.out = folder.into() }

    /// Build only the encoder or only the decoders.
    "--kind KIND"
    (one_of(&[
        ("enc", Kind::Enc, "The encoder"),
        ("dec", Kind::Dec, "The limited decoder and its noclip twin"),
    ]))
    for [Pipeline]
    fn only(kind: Kind) { it.kind = Some(kind) }

    /// Rebuild even what is up to date, and replace a file of another kind.
    "--force" (switch()) for [Pipeline]
    fn force(on: bool) { (it.builder.force, it.outputs.force) = (on, on) }

    /// Rebuild even what is up to date.
    "--force" () for [; Pipeline]
    fn rebuild(on: bool) { it.builder.force = on }
}
}

impl Pipeline {
    /// For a built-in codec, such as `same-l`, or for `all`, which is both SAME codecs.
    pub fn variant(name: impl Into<String>) -> Self {
        Self::default().for_variant(name)
    }

    /// For any ONNX decoder, which is probed. It needs [`sample_rate`](Self::sample_rate).
    pub fn model(file: impl Into<PathBuf>) -> Self {
        Self::default().for_model(file)
    }

    /// For the codec that a recipe describes.
    pub fn recipe(file: impl Into<PathBuf>) -> Self {
        Self::default().for_recipe(file)
    }

    /// Builds what is not current, verifies it, and records the verdict in the folder.
    pub fn run(&self) -> Result<Report, Error> {
        let source = match &self.codecs {
            Codecs::Recipe(file) | Codecs::Model(file) => Some(file),
            Codecs::Variant(_) => None,
        };
        let outputs = self
            .outputs
            .clone()
            .reading(self.selection.files().chain(source));
        let (outputs, offered) = (outputs.or_else_is(Error::Input)?, &self.given.offered);
        published(&self.reports, offered, outputs, |outputs, baseline| {
            let mut run = self.checked().or_else_is(Error::Input)?;
            (run.outputs, run.baseline) = (outputs, baseline.or(run.baseline.take()));
            run.execute().map(Report).or_else_is(Error::Build)
        })
    }

    /// The plans that it would build, or with no codec named those of every variant. A row has the
    /// variant, the kind, the precision, the plan and its source.
    pub fn list(&self) -> Result<Vec<[String; 5]>, Error> {
        let rows = || {
            self.given.refuse(&[REPORT], "a list verifies nothing")?;
            self.checked()?.rows()
        };
        rows().or_else_is(Error::Input)
    }

    /// The limited decoder, from the folder if that is current. Otherwise it is made now, and is
    /// not verified.
    pub fn decoder(&self) -> Result<Decoder, Error> {
        self.engine(Member::Limited)?.decoder()
    }

    /// The same for the encoder.
    pub fn encoder(&self) -> Result<Encoder, Error> {
        self.engine(Member::Encoder)?.encoder()
    }

    pub(super) fn engine(&self, member: Member) -> Result<Engine, Error> {
        let checked = self.checked().or_else_is(Error::Input)?;
        let members = Vec::from_iter([member].into_iter().chain(member.stepped()));
        let models = checked.models(&members, &self.out.join(SPARE_FOLDER));
        let models = models.or_else_is(Error::Model)?;
        Engine::load(
            &models,
            member,
            (self.selection.chunking, true),
            &self.outputs,
        )
    }

    /// A copy whose profiles are whole, unless an option cannot take effect.
    fn checked(&self) -> anyhow::Result<Self> {
        let given = &self.given;
        rules::check(given, &self.overrides)?;
        rules::check_signals(given)?;
        rules::check_backend(given, &self.runtime, &[])?;
        if self.kind == Some(Kind::Enc) {
            let for_decoders = [
                LIMITER,
                "--from",
                "--output",
                "--max-batch",
                "--context",
                "--stepped",
                "--latent",
                "--inputs",
            ];
            given.refuse(&for_decoders, "only the encoder is built")?;
        }
        let mut checked = self.clone();
        checked.overrides.profiles = rules::completed(&self.overrides.profiles)?;
        Ok(checked)
    }

    fn rows(&self) -> anyhow::Result<Vec<[String; 5]>> {
        let specs = match self.given.has(&["--variant", "--recipe", "--model"]) {
            true => self.specs(),
            false => Recipe::built_in()?
                .into_iter()
                .map(|it| self.resolved(it))
                .collect(),
        };
        let folder = match &self.builder.sm[..] {
            [] => "sm_<cc>".into(),
            given => Targets::sorted(given).folder(),
        };
        let mut rows = Vec::new();
        for (spec, member) in specs?
            .iter()
            .flat_map(|spec| Member::BUILT.map(|it| (spec, it)))
            .filter(|(spec, it)| {
                !it.is_steps() || *it == Member::Steps && spec.recipe.stepped == Some(true)
            })
        {
            let (kind, names) = (member.kind(), &spec.names);
            let part = spec.recipe.part(kind).ok();
            let Some(part) = part.filter(|_| self.kind.is_none_or(|only| only == kind)) else {
                continue;
            };
            let source = match part.files_for(names.precision) {
                _ if spec.recipe.source.demo => "generated".into(),
                Ok((held, files)) if held == names.precision => files[0].clone(),
                Ok((held, files)) => format!("{} (converted from {held})", files[0]),
                Err(_) => "none".into(),
            };
            let (variant, plan) = (names.variant.clone(), names.plan(member, &folder));
            rows.push([
                variant,
                kind.prefix().into(),
                names.precision.to_string(),
                plan,
                source,
            ]);
        }
        Ok(rows)
    }
}
