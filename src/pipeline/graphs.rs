//! From a recipe's source files to the graphs that engines are built from.

use super::demo;
use super::manifest::{self, Manifest, Source};
use super::recipe::{Kind, Part, Recipe};
use super::sources::Sources;
use crate::files::{self, Stamp};
use crate::onnx::Model;
use crate::passes::precision::{self, Precision};
use crate::passes::record::Record;
use crate::passes::tuning::{self, Tuning};
use crate::passes::{dither, graft};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};

/// A model that has been loaded and checked, and has had every pass but the graft.
pub struct Prepared<'r> {
    pub recipe: &'r Recipe,
    pub part: &'r Part,
    pub model: Model,
    /// The same model before it was narrowed to 16 bits, if it was.
    pub unconverted: Option<Model>,
    /// The same model before the fast tuning, if that changed it.
    pub exact: Option<Model>,
    tuning: Tuning,
    /// Hashes that need not be computed again.
    pub known: Vec<Stamp>,
}

/// A graph on disk.
pub struct Saved {
    pub path: PathBuf,
    pub model: Model,
    pub manifest: Manifest,
}

impl<'r> Prepared<'r> {
    pub fn new(
        recipe: &'r Recipe,
        (kind, part): (Kind, &'r Part),
        (precision, tuning): (Precision, Tuning),
        sources: &Sources,
        mut known: Vec<Stamp>,
    ) -> Result<Self> {
        let (held, mut model) = if recipe.source.demo {
            (Precision::Fp32, demo::model(kind, &recipe.codec)?)
        } else {
            let (held, names) = part.files_for(precision)?;
            let (path, pinned) = sources.locate(recipe, kind, names, &known)?;
            known.extend(pinned);
            log::info!("reading {}", path.display());
            (held, Model::load(&path)?)
        };
        let mut passes = || {
            if recipe.deterministic {
                dither::remove(&mut model)?;
            }
            let mut unconverted = None;
            if held != precision {
                precision::apply(&mut model, Precision::Fp32)?;
                unconverted = (precision != Precision::Fp32).then(|| model.clone());
                precision::apply(&mut model, precision)?;
            }
            if precision == Precision::Fp8 && !precision::has_narrow_weights(&model.graph) {
                unconverted = Some(model.clone());
                precision::narrow_layers(&mut model, crate::onnx::DataType::BF16, &|_| true)?;
            }
            let exact = (tuning == Tuning::Fast && tuning::matters(&model)).then(|| model.clone());
            tuning::apply(&mut model, tuning, 4096)?;
            anyhow::Ok((unconverted, exact))
        };
        let (unconverted, exact) =
            passes().with_context(|| format!("cannot prepare the {} {}oder", recipe.name, kind.prefix()))?;
        Ok(Self { recipe, part, model, unconverted, exact, tuning, known })
    }

    /// A decoder with the limiter and the PCM tail, or with neither.
    pub fn grafted(&self, model: &Model, options: &graft::Options, noclip: bool) -> Result<Model> {
        let (mut model, Part { output, time_axis, contract, .. }) = (model.clone(), self.part);
        let options =
            graft::Options { noclip, pcm: true, output: output.clone(), time_axis: *time_axis, ..options.clone() };
        let grafted = graft::apply(&mut model, &options)
            .with_context(|| format!("cannot graft the {} decoder", self.recipe.name))?;
        log::info!(
            "grafted {} at {:?} (tail: {})",
            if noclip { "noclip" } else { "the limiter" },
            grafted.record.splice,
            grafted.tail_form
        );
        // Runners take the first output as the audio, and the upstream runtime knows it by name.
        model.graph.output.sort_by_key(|output| output.name != grafted.output.name);
        if let ([wanted], [_]) = (&contract.outputs.keys().collect::<Vec<_>>()[..], &model.graph.output[..])
            && !model.graph.all_names().contains(*wanted)
        {
            model.graph.rename(&[(grafted.output.name().to_owned(), (*wanted).clone())].into());
        }
        Ok(model)
    }

    pub fn check_contract(&self, model: &Model) -> Result<()> {
        let what = self.model.source_paths().next().map_or("the model".into(), |path| path.display().to_string());
        let remedy = "if the model is right, relax that in a copy of the recipe and pass --recipe";
        let broken = || format!("{what} breaks the contract of the recipe {} ({remedy})", self.recipe.name);
        self.part.contract.check(&model.graph).with_context(broken)
    }

    /// Writes a graph unless the one on disk is the same.
    pub fn save(&mut self, model: Model, path: &Path, force: bool) -> Result<Saved> {
        ensure!(
            !model.source_paths().any(|source| files::is_same_file(source, path)),
            "{} would overwrite its own source; choose another --out",
            path.display()
        );
        let sources: Vec<Source> =
            model.source_paths().map(|source| Source::of(source, &self.known)).collect::<Result<_>>()?;
        self.known.extend(sources.iter().map(|source| source.stamp.clone()));
        let key =
            files::sha256_hex(sources.iter().fold(model.fingerprint(), |text, source| text + &source.stamp.sha256));
        // A graph that has lost its side file is not the same either.
        let file = match Manifest::of_intact(path).filter(|old| !force && old.key == key && Model::load(path).is_ok()) {
            Some(old) => old.file,
            None => {
                log::info!("writing {}", path.display());
                model.stage(path)?.commit_stamped()?
            }
        };
        let manifest = Manifest {
            format: manifest::FORMAT,
            key,
            file,
            sources,
            recipe: Some(self.recipe.clone()),
            graft: Record::find(&model.graph),
            tuning: Some(self.tuning),
            derivation: None,
            engine: None,
        };
        manifest.save(path)?;
        Ok(Saved { path: path.into(), model, manifest })
    }
}
