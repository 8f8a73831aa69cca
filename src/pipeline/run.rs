//! The whole pipeline, from recipes to a report.

use super::products::Products;
use super::sources::Sources;
use super::{Codecs, Pipeline, auto, fallback, kept_recipe};
use crate::artifacts::index::Index;
use crate::artifacts::{CodecSpec, FAILURES, FileKind, Kind, Member, REPORT, folder};
use crate::backend::stage;
use crate::backend::tensorrt::TensorRt;
use crate::backend::tensorrt::TooOld;
use crate::codec::{Chunking, Geometry, Lengths, Memory, Planner, Tracks, why_not_windowed};
use crate::files;
use crate::passes::precision::Precision;
use crate::report::{Report, Run};
use crate::verify::{Material, Route, Source, Subject, Verifier, verdict};
use anyhow::{Context, Result, ensure};
use std::time::{Duration, Instant};

/// Wall time by stage. A fallback goes through each of them again.
#[derive(Default)]
struct Spent {
    graphs: Duration,
    engines: Duration,
    verification: Duration,
}

fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let started = Instant::now();
    let result = work();
    *total += started.elapsed();
    result
}

/// A run that holds its folder's lock.
struct Work<'a> {
    pipeline: &'a Pipeline,
    verifier: Verifier<'a>,
    material: &'a Material,
    index: Index,
    spent: Spent,
}

impl Pipeline {
    /// Saves the report in the folder too.
    pub(crate) fn execute(&self) -> Result<Report> {
        self.withdraw_report(None)?;
        self.make_report().inspect_err(|error| {
            // It says that the run did not finish already, and this would only add why.
            _ = self.withdraw_report(Some(&format!("{error:#}")));
        })
    }

    /// Makes the folder's report, if it has one, say that the latest run did not finish.
    fn withdraw_report(&self, error: Option<&str>) -> Result<()> {
        let file = self.out.join(REPORT);
        if Report::load(&file).is_err() {
            return Ok(());
        }
        let _lock = folder::lock(&self.out)?;
        // An earlier release's verdicts are only in that report.
        Index::to_update(&self.out)?.save()?;
        files::write_json(&file, &Report::unfinished(&file, error, None))
    }

    fn make_report(&self) -> Result<Report> {
        // Whatever can be refused is refused before the first graph is written.
        let (started, specs, sources) = (Instant::now(), self.specs()?, self.sources());
        let first = specs.first().context("there is no recipe to run")?;
        let read = self
            .selection
            .files()
            .chain(&first.inputs)
            .chain(self.recipe_file());
        let mut outputs = self.outputs.clone().reading(read)?;
        if let Some(cache) = &self.builder.timing_cache {
            outputs.claim(cache, FileKind::TIMING_CACHE)?;
        }
        let backend = self.runtime.backend()?;
        // A file that is not there is refused before a model is downloaded or probed.
        let mut named = self
            .selection
            .files()
            .filter(|file| !files::is_stdout(file));
        named.try_for_each(|file| {
            file.metadata()
                .map(drop)
                .or_else(|_| files::open(file).map(drop))
        })?;
        let probed = specs
            .iter()
            .map(|spec| self.probed(spec, &self.members(spec), &sources));
        let specs: Vec<CodecSpec> = probed.collect::<Result<_>>()?;
        // Recipes that run together share their audio format, so each file is read once.
        let material = &Material::load(&self.selection, &specs[0])?;
        let prepared = specs
            .iter()
            .map(|spec| self.prepare(&self.settled(spec, material, &sources)?, &sources));
        let mut prepared: Vec<Products> = prepared.collect::<Result<_>>()?;
        sources.require_pins_used()?;
        let native = &self.runtime.native;
        for products in &mut prepared {
            outputs = outputs.reading(products.source_paths())?;
            check_material(products, material)?;
            self.choose_targets(products, &sources)?;
        }
        let drafts = prepared.iter().flat_map(Products::iter);
        let targets = drafts.filter_map(|draft| draft.targets.as_ref());
        let backend = self.runtime.running(backend, targets)?;
        let mut versions = backend.versions()?;
        versions.insert(
            "tensorrt".into(),
            TensorRt::load(native)?.version.to_string(),
        );

        let (_lock, report_file) = (folder::lock(&self.out)?, self.out.join(REPORT));
        if !matches!(self.codecs, Codecs::Variant(_)) {
            let (recipe, models) = (&specs[0].recipe, self.origin.model_dir.as_ref());
            kept_recipe::write(recipe, models.unwrap_or(&recipe.folder), &self.out)?;
        }
        let mut work = Work {
            pipeline: self,
            verifier: Verifier {
                backend: &*backend,
                native,
                excerpts: &self.out.join(FAILURES),
            },
            material,
            index: Index::to_update(&self.out)?,
            spent: Spent {
                graphs: started.elapsed(),
                ..Spent::default()
            },
        };
        let runs = prepared
            .into_iter()
            .map(|products| work.complete(products, &sources));
        let mut report = Report::new(runs.collect::<Result<_>>()?, versions);

        let in_onnx_runtime =
            stage::ONNX_RUNTIME_OPEN.seconds() + stage::ONNX_RUNTIME_RUN.seconds();
        for (stage, seconds) in [
            ("graphs", work.spent.graphs.as_secs_f64()),
            ("engines", work.spent.engines.as_secs_f64()),
            ("verification", work.spent.verification.as_secs_f64()),
            ("total", started.elapsed().as_secs_f64()),
            ("in_tensorrt_builder", stage::TENSORRT_BUILD.seconds()),
            ("in_onnx_runtime", in_onnx_runtime),
        ] {
            report.note_seconds(stage, seconds);
        }
        self.baseline
            .iter()
            .for_each(|old| report.compare_with(old));
        files::write_json(&report_file, &report)?;
        log::info!("wrote {}", report_file.display());
        Ok(report)
    }

    fn prepare(&self, spec: &CodecSpec, sources: &Sources) -> Result<Products<'_>> {
        Products::prepare(
            spec,
            &self.members(spec),
            sources,
            &self.out,
            self.builder.force,
        )
    }

    /// The default tuning gives way where it needs an operator that a target lacks.
    fn choose_targets<'a>(&'a self, products: &mut Products<'a>, sources: &Sources) -> Result<()> {
        let choose =
            |it: &mut Products| it.choose_targets(&self.builder, &self.runtime.native, self.kind);
        match choose(products) {
            Err(error) if error.is::<TooOld>() && fallback::is_possible(&products.spec) => {
                *products = self.prepare(&products.spec.untuned(None), sources)?;
                choose(products).inspect(|()| log::info!("using the exact tuning: {error}"))
            }
            outcome => outcome,
        }
    }

    /// With what an earlier run or a search has found about its tuning and its precision.
    fn settled(
        &self,
        spec: &CodecSpec,
        material: &Material,
        sources: &Sources,
    ) -> Result<CodecSpec> {
        let spec = match self.builder.force {
            true => spec.clone(),
            false => fallback::recalled(spec, &self.members(spec), sources, &self.out)?,
        };
        if spec.names.precision != Precision::Auto || self.kind == Some(Kind::Enc) {
            return Ok(spec);
        }
        let widening = auto::settle(&spec, material, sources, &self.out, &self.runtime.native)?;
        Ok(spec.widened(widening))
    }

    /// With only the decoders asked for, the encoder is still needed for audio files.
    fn members(&self, spec: &CodecSpec) -> Vec<Member> {
        let has_encoder = spec.recipe.encoder.is_some();
        let is_needed = |member: &Member| match (member.kind(), self.kind) {
            (Kind::Enc, None) => has_encoder,
            (Kind::Enc, Some(Kind::Dec)) => has_encoder && !self.selection.wavs.is_empty(),
            (kind, only) => only.is_none_or(|only| only == kind),
        };
        Member::ALL.into_iter().filter(is_needed).collect()
    }
}

impl Work<'_> {
    /// Saves the graphs, builds their engines and verifies them, and all that again if the default
    /// tuning misses its bound.
    fn complete(&mut self, mut products: Products, sources: &Sources) -> Result<Run> {
        let (pipeline, spec, native) = (self.pipeline, products.spec.clone(), self.verifier.native);
        let (builder, spent) = (&pipeline.builder, &mut self.spent);
        timed(&mut spent.graphs, || {
            products.save(&mut self.index, builder.force)
        })?;
        let made = timed(&mut spent.engines, || products.build(builder, native))?;
        let subject = Subject::new(spec.names.to_string(), &spec, made.runnables)
            .built_in(&pipeline.out, spec.clone());
        verdict::note_files(&mut self.index, &spec.names, &made.files);
        self.index.save()?;
        let (material, is_whole) =
            verdict::with_failed_inputs(self.material, &subject, &self.index)?;
        let mut run = timed(&mut spent.verification, || {
            self.verifier.run(&subject, &material)
        })?;
        run.files = made.files;
        verdict::record(&mut self.index, (&spec, &material), &run, is_whole)?;

        let Some(reason) = fallback::after(&spec, &run) else {
            return Ok(run);
        };
        log::warn!("{}: {reason}; rebuilding", spec.names);
        let mut exact = timed(&mut spent.graphs, || {
            pipeline.prepare(&spec.untuned(Some(reason)), sources)
        })?;
        exact.choose_targets(builder, native, pipeline.kind)?;
        self.complete(exact, sources)
    }
}

/// Refuses inputs of the user's that these graphs, or their engines, could not take.
fn check_material(products: &Products, material: &Material) -> Result<()> {
    let (spec, has_encoder) = (&products.spec, products.draft(Member::Encoder).is_some());
    material.check_usable(has_encoder)?;
    let Some(decoder) = products.draft(Member::Noclip) else {
        return Ok(());
    };
    let (codec, graph) = (spec.codec, &decoder.model.graph);
    let tracks = Tracks::promised(&spec.recipe.decoder.contract, &codec);
    let check_length = |length| {
        let Some(track) = tracks.as_ref().map(|tracks| &tracks.timed[0]) else {
            return Ok(());
        };
        let input = graph.input.iter().find(|input| input.name() == track.name);
        let dims = input.and_then(|input| input.dims()).unwrap_or_default();
        let lengths = Lengths::of(&decoder.profiles, (track, &dims), 1, codec.length_step);
        let mut geometry = Geometry::stated(&codec, &spec.params(), Kind::Dec, lengths);
        match codec.context(Kind::Dec) {
            _ if material.selection.chunking == Chunking::OneCall => {
                geometry.memory = Memory::Whole
            }
            // Only running it shows the calls of a decoder that has state.
            None if length > codec.window.min(geometry.lengths.most()) => return Ok(()),
            _ => {}
        }
        let is_unbounded = codec
            .context(Kind::Dec)
            .is_some_and(|it| it.reach().is_none());
        let mut planner = Planner::new(geometry, codec.window, codec.decoder_overlap);
        planner.why_one_call = is_unbounded.then(|| why_not_windowed(spec, Kind::Dec).into());
        Ok(planner.check(Default::default(), length)?)
    };
    let check = |source: &Source| match source {
        Source::Latent(latent) => check_length(latent.length()),
        Source::Audio(audio) if has_encoder => {
            check_length(audio.rows().div_ceil(codec.samples_per_latent))
        }
        Source::Inputs(values) => {
            let profiles = &decoder.profiles;
            ensure!(
                profiles.is_empty() || profiles.iter().any(|profile| profile.admits_all(values)),
                "no profile takes its shapes"
            );
            Ok(())
        }
        _ => Ok(()),
    };
    material.on(Route::Codec).try_for_each(|signal| {
        check(&signal.source).with_context(|| format!("cannot use {:?}", signal.name))
    })
}
