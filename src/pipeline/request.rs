//! What a run of the pipeline is asked for.

use super::engines::Builder;
use super::kept_recipe;
use super::sources::{Origin, Sources};
use crate::artifacts::recipe::Recipe;
use crate::artifacts::{CodecSpec, Kind, Outputs, Overrides};
use crate::backend::Runtime;
use crate::given::Given;
use crate::onnx::{Model, Node};
use crate::passes::dither;
use crate::passes::precision::shares::Shares;
use crate::refusal::Refusal;
use crate::remedy::Remedy;
use crate::report::{Destinations, Report};
use crate::verify::Selection;
use anyhow::{Result, ensure};
use std::path::{Path, PathBuf};

#[derive(Clone, Debug)]
pub enum Codecs {
    /// The name of a built-in recipe, or `all`.
    Variant(String),
    Recipe(PathBuf),
    /// A decoder's file.
    Model(PathBuf),
}

/// Takes a codec from its source files to verified engines in an output folder.
///
/// A check that fails is no error: it is in the [`Report`](crate::Report).
///
/// ```no_run
/// let report = engine_build::Pipeline::variant("same-l").audio("music.flac").run()?;
/// assert!(report.passed(), "{:?}", report.failures());
/// let decoder = engine_build::Decoder::open("engines/out")?;
/// # Ok::<(), engine_build::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Pipeline {
    pub(crate) codecs: Codecs,
    pub(crate) overrides: Overrides,
    pub(crate) origin: Origin,
    pub(crate) out: PathBuf,
    /// None for both.
    pub(crate) kind: Option<Kind>,
    pub(crate) builder: Builder,
    pub(crate) selection: Selection,
    pub(crate) runtime: Runtime,
    pub(crate) baseline: Option<Report>,
    /// With the files that the caller will write.
    pub(crate) outputs: Outputs,
    /// Whether `decoder` and `encoder` may run files that have failed.
    pub(crate) unverified: bool,
    pub(crate) reports: Destinations,
    pub(crate) given: Given,
}

/// For the demo.
impl Default for Pipeline {
    fn default() -> Self {
        Self {
            codecs: Codecs::Variant("demo".into()),
            overrides: Overrides::default(),
            origin: Origin::default(),
            out: crate::artifacts::USUAL_FOLDER.into(),
            kind: None,
            builder: Builder::default(),
            selection: Selection::default(),
            runtime: Runtime::default(),
            baseline: None,
            outputs: Outputs::default(),
            unverified: false,
            reports: Destinations::default(),
            given: Given::default(),
        }
    }
}

impl Pipeline {
    pub(crate) fn specs(&self) -> Result<Vec<CodecSpec>> {
        let recipes = match &self.codecs {
            Codecs::Variant(name) => Recipe::named(name)?,
            Codecs::Recipe(path) => vec![kept_recipe::load(path)?],
            Codecs::Model(path) => vec![self.recipe_for(path)?],
        };
        if recipes.iter().all(|it| it.source.repository.is_none()) {
            ensure!(
                self.origin.revision.is_none(),
                Refusal("a revision would have no effect: this codec is not downloaded".into())
            );
        }
        if recipes.iter().all(|it| it.source.demo) {
            ensure!(
                self.origin.model_dir.is_none(),
                Refusal("a folder of models would have no effect: the demo is generated".into())
            );
        }
        recipes
            .into_iter()
            .map(|recipe| self.resolved(recipe))
            .collect()
    }

    pub(crate) fn resolved(&self, recipe: Recipe) -> Result<CodecSpec> {
        CodecSpec::resolve(Some(recipe), None, &self.overrides)
    }

    fn recipe_for(&self, path: &Path) -> Result<Recipe> {
        let model = Model::load(path)?;
        ensure!(
            self.overrides.sample_rate.is_some(),
            Remedy::NameSampleRate.cures(format!(
                "{} does not say what rate its audio has; what is it?",
                path.display()
            ))
        );
        let mut recipe = Recipe::of_model(path, Shares::of(&model.graph).precision())?;
        let inputs = self.selection.inputs.iter().map(std::path::absolute);
        recipe.decoder.inputs = inputs.collect::<Result<_, _>>()?;
        recipe.deterministic =
            model.all_nodes().any(Node::is_random) && dither::remove(&mut model.clone()).is_ok();
        if recipe.deterministic {
            log::info!("found: dither, which is removed so that two decodes agree");
        }
        Ok(recipe)
    }

    /// For work that runs one codec.
    pub(crate) fn spec(&self) -> Result<CodecSpec> {
        let mut specs = self.specs()?;
        ensure!(specs.len() == 1, "this command takes one variant");
        Ok(specs.remove(0))
    }

    pub(super) fn sources(&self) -> Sources {
        Sources::new(self.origin.clone(), self.runtime.native.offline)
    }

    pub(crate) fn recipe_file(&self) -> Option<&PathBuf> {
        match &self.codecs {
            Codecs::Recipe(path) => Some(path),
            Codecs::Variant(_) | Codecs::Model(_) => None,
        }
    }
}
