//! The main job: recipe, sources, graphs, engines, checks.

pub mod demo;
pub mod engines;
pub mod graphs;
mod hub;
pub mod manifest;
pub mod recipe;
pub mod sources;
pub mod subjects;
#[cfg(test)]
mod tests;
mod variant;

pub use variant::Names;

use crate::audio::Format;
use crate::executor::{Backend, Executor, Loadable};
use crate::files;
use crate::passes::graft;
use crate::passes::precision::Precision;
use crate::report::{Report, Run};
use crate::runtime::codec::Chunking;
use crate::runtime::profile::Shapes;
use crate::runtime::tensorrt::TensorRt;
use crate::runtime::{cpu, stage};
use crate::verify::{self, Material, Selection};
use anyhow::{Context, Result, ensure};
use engines::Builder;
use recipe::{Kind, Recipe};
use sources::Sources;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;
use variant::Variant;

pub const REPORT: &str = "report.json";
/// The folder, inside the output folder, for WAV excerpts of failed checks.
pub const FAILURES: &str = "failures";

#[derive(Default)]
pub struct Pipeline {
    pub recipes: Vec<Recipe>,
    pub out: PathBuf,
    pub sources: Sources,
    /// None for both.
    pub kind: Option<Kind>,
    /// None for each recipe's default.
    pub precision: Option<Precision>,
    /// None for each recipe's default.
    pub tuning: Option<crate::passes::tuning::Tuning>,
    /// Its sample rate is replaced by each recipe's.
    pub graft: graft::Options,
    /// The minimum, optimum and maximum of profiles that replace the recipe's.
    pub shapes: Vec<[Shapes; 3]>,
    pub builder: Builder,
    pub selection: Selection,
    pub backend: Backend,
    pub chunking: Chunking,
    pub cuda_graphs: bool,
}

/// Keeps other runs out of an output folder for as long as the result lives.
pub fn lock_folder(out: &Path) -> Result<std::fs::File> {
    files::lock(&out.join(".lock"))
}

impl Pipeline {
    /// `finish` completes and saves the report while the folder is still locked.
    pub fn run(&self, finish: impl FnOnce(&mut Report) -> Result<()>) -> Result<Report> {
        let (started, mut seconds) = (Instant::now(), BTreeMap::new());
        let mut end_stage = |stage: &str| {
            seconds.insert(stage.to_owned(), started.elapsed().as_secs_f64() - seconds.values().sum::<f64>())
        };

        // Whatever can be refused is refused before the first file is written.
        let native = &self.builder.native;
        let mut executor = Executor::new(native, self.backend)?;
        let material = self.material()?;
        let mut variants: Vec<Variant> =
            self.recipes.iter().map(|recipe| Variant::prepare(self, recipe)).collect::<Result<_>>()?;
        self.sources.require_pins_used()?;
        variants.iter().try_for_each(|variant| variant.check_material(&material, self.chunking))?;
        variants.iter_mut().try_for_each(|variant| variant.choose_targets(&self.builder))?;
        if let Some(gpu) = executor.gpu.filter(|gpu| !variants.iter().all(|variant| variant.runs_on(gpu.sm))) {
            ensure!(
                self.backend == Backend::Auto,
                "--sm leaves out {} (SM {}), so the engines cannot run on it",
                gpu.name,
                gpu.sm
            );
            executor = Executor::cpu(native);
        }
        executor.cuda_graphs = self.cuda_graphs;
        executor.options = self.builder.options.clone();
        let mut versions = versions(&executor)?;
        versions.insert("tensorrt".into(), TensorRt::load(native)?.version.to_string());

        let _lock = lock_folder(&self.out)?;
        let saved: Vec<_> = variants.into_iter().map(|variant| variant.save(self)).collect::<Result<_>>()?;
        end_stage("graphs");
        let built: Vec<_> = saved.into_iter().map(|variant| variant.build(self, &executor)).collect::<Result<_>>()?;
        end_stage("engines");
        let check = |(subject, files): (verify::Subject, _)| {
            log::info!("verifying {} with {}", subject.name, executor.name());
            let run = verify::run(&subject, &material, &executor, self.chunking, &self.out.join(FAILURES))?;
            Ok(Run { files, recipe_inputs: self.recipe_inputs()?, ..run })
        };
        let mut report = Report::new(built.into_iter().map(check).collect::<Result<_>>()?, versions);
        end_stage("verification");

        let totals = [
            ("total", started.elapsed().as_secs_f64()),
            ("in_tensorrt_builder", stage::TENSORRT_BUILD.seconds()),
            ("in_onnx_runtime", stage::ONNX_RUNTIME_OPEN.seconds() + stage::ONNX_RUNTIME_RUN.seconds()),
        ];
        seconds.extend(totals.map(|(name, seconds)| (name.to_owned(), seconds)));
        report.seconds =
            seconds.into_iter().map(|(name, seconds)| (name, (seconds * 1000.0).round() / 1000.0)).collect();
        finish(&mut report)?;
        Ok(report)
    }

    /// The first recipe's encoder, noclip decoder and limited decoder. On a GPU they are the engines
    /// in the output folder, built if need be; on the CPU nothing is written.
    pub fn models(&self, executor: &Executor) -> Result<[Loadable; 3]> {
        let recipe = self.recipes.first().context("there is no recipe to run")?;
        let mut variant = Variant::prepare(self, recipe)?;
        self.sources.require_pins_used()?;
        let models = if executor.gpu.is_some() {
            variant.choose_targets(&self.builder)?;
            let _lock = lock_folder(&self.out)?;
            let (subject, _) = variant.save(self)?.build(self, executor)?;
            subject
                .encoder
                .zip(subject.decoders)
                .map(|(encoder, pair)| [encoder, pair.noclip, pair.limited].map(Loadable::File))
        } else {
            variant.into_models().map(|models| models.map(|model| Loadable::Model(Box::new(model))))
        };
        models.with_context(|| format!("the recipe {} has no encoder", recipe.name))
    }

    pub fn recipe_inputs(&self) -> Result<Vec<PathBuf>> {
        let paths =
            self.recipes.iter().flat_map(|recipe| recipe.decoder.inputs.iter().map(|path| recipe.folder.join(path)));
        Ok(paths.map(std::path::absolute).collect::<Result<_, _>>()?)
    }

    /// Recipes that run together share their audio format, so each file is read once.
    fn material(&self) -> Result<Material> {
        let recipe = self.recipes.first().context("there is no recipe to run")?;
        let selection = self.selection.clone().or_inputs(self.recipe_inputs()?);
        Material::load(&selection, Format { rate: recipe.sample_rate, channels: recipe.codec.channels })
    }
}

/// This program and what runs the checks, which this sets up if need be.
pub fn versions(executor: &Executor) -> Result<BTreeMap<String, String>> {
    let mut versions = BTreeMap::from([("engine-build".to_owned(), env!("CARGO_PKG_VERSION").to_owned())]);
    if let Some(gpu) = executor.gpu {
        versions.insert("gpu".into(), format!("{} (SM {}, CUDA {})", gpu.name, gpu.sm, gpu.cuda_major));
        versions.insert("tensorrt".into(), TensorRt::load(&executor.native)?.version.to_string());
    } else {
        versions.insert("onnxruntime".into(), cpu::version(&executor.native)?);
    }
    Ok(versions)
}
