//! Describing a graph, or a plan's kernels.

use super::error::{Classify, Error};
use super::findings::findings;
use super::options::define::{KERNELS, job, options};
use super::options::rules::within;
use crate::artifacts::kernel_list;
use crate::artifacts::manifest::Manifest;
use crate::artifacts::recipe::Recipe;
use crate::backend::profile::Shapes;
use crate::backend::tensorrt::plan;
use crate::files::Stamp;
use crate::given::Given;
use crate::inspect::kernels::{Costs, Rates};
use crate::inspect::spec::ModelSpec;
use crate::inspect::summary::Summary;
use crate::onnx::Model;
use anyhow::{Context, ensure};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

const RATES: RangeInclusive<f64> = 1e-6..=1e6;

/// Describes a graph or a plan without running it.
#[derive(Clone, Debug, Default)]
pub struct Inspect {
    hash: bool,
    shapes: Shapes,
    latents: Option<u32>,
    profile: Option<usize>,
    rates: Rates,
    recipe: Option<PathBuf>,
    pub(super) output: Option<String>,
    given: Given,
}

job!(Inspect);

options! { it:
OWN {
    /// Read the whole file, for its SHA-256.
    "--hash" (switch()) for [Inspect]
    fn hash(on: bool) { it.hash = on }

    /// Give sizes for these shapes, such as latent:1x256x1292.
    "--shape NAME:SHAPE" (text().several().or(&["shapes"])) for [Inspect]
    fn shape(shapes: impl AsRef<str>) { it.shapes.0.extend(shapes.as_ref().parse::<Shapes>()?.0) }

    /// Take sizes from this recipe's contract, in place of the built-in ones.
    "--recipe FILE.toml" (path()) for [Inspect]
    fn recipe(file: impl Into<PathBuf>) { it.recipe = Some(file.into()) }
}
KERNELS {
    /// The length to give them for [default: the profile's optimum].
    "--latents L" (number()) for [Inspect]
    fn latents(length: u32) { it.latents = Some(within(length, 1..=u32::MAX)?) }

    /// The optimization profile [default: the first that takes the length].
    "--profile N" (number()) for [Inspect]
    fn profile(number: usize) { it.profile = Some(number) }

    /// The FLOP rate that the floor assumes, in TFLOP/s [default: 700].
    "--tflops RATE" (number()) for [Inspect]
    fn tflops(rate: f64) { it.rates.tflop_per_second = within(rate, RATES)? }

    /// The memory bandwidth that the floor assumes, in TB/s [default: 2.8].
    "--bandwidth RATE" (number()) for [Inspect]
    fn bandwidth(rate: f64) { it.rates.terabytes_per_second = within(rate, RATES)? }
}
}

findings! {
    /// What an [`Inspect`] found.
    Inspection(Summary)
}

findings! {
    /// A plan's kernels, with their FLOP, their bytes and a floor for their time.
    Kernels(Costs)
}

impl Inspect {
    /// With the sizes that the graph or a built-in recipe settles.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads an ONNX model.
    pub fn run(&self, model: impl AsRef<Path>) -> Result<Inspection, Error> {
        let checked = self
            .given
            .check_values()
            .and_then(|()| self.given.refuse(&[KERNELS], "it needs --kernels"));
        checked.or_else_is(Error::Input)?;
        self.summary(model.as_ref())
            .map(Inspection)
            .or_else_is(Error::Model)
    }

    /// Reads the list of kernels that was stored when a plan was built.
    pub fn kernels(&self, plan: impl AsRef<Path>) -> Result<Kernels, Error> {
        let (plan, given) = (plan.as_ref(), &self.given);
        let checked = given
            .check_values()
            .and_then(|()| given.refuse(&["--hash", "--recipe", "--output"], "it is for a graph"))
            .and_then(|()| given.refuse_beside("--latents", &["--shape"]));
        checked.or_else_is(Error::Input)?;
        self.costs(plan)
            .with_context(|| format!("cannot list the kernels of {}", plan.display()))
            .map(Kernels)
            .or_else_is(Error::Model)
    }

    fn costs(&self, path: &Path) -> anyhow::Result<Costs> {
        ensure!(
            plan::is_plan(path)?,
            "it is not a plan; `engine-build build` makes one from a graph"
        );
        let manifest = Manifest::of_intact(path).context(
            "it has no manifest that matches it, and so no kernel list; build it with this program",
        )?;
        let profiles = kernel_list::load(path, &manifest)?;
        let shapes = match self.latents {
            Some(latents) => manifest.shapes_for(latents.into())?,
            None => self.shapes.clone(),
        };
        Costs::new(&profiles, self.profile, &shapes, self.rates)
    }

    fn summary(&self, path: &Path) -> anyhow::Result<Summary> {
        ensure!(
            !(path.is_file() && plan::is_plan(path)?),
            "{} is a plan, not an ONNX model; --kernels lists its kernels",
            path.display()
        );
        let model = Model::load(path)?;
        let file = self.hash.then(|| Stamp::of(path, [])).transpose()?;
        let recipes = self
            .recipe
            .as_ref()
            .map_or_else(Recipe::built_in, |path| Ok(vec![Recipe::load(path)?]))?;
        let fitting = Recipe::describing(&recipes, &model.graph);
        let contract = fitting.map(|(_, _, part)| &part.contract);
        let spec = ModelSpec::new(&model, &self.shapes, contract, file.as_ref())?;
        let recipe =
            fitting.map(|(recipe, kind, _)| format!("{} {}oder", recipe.name, kind.prefix()));
        Ok(Summary::new(
            &model,
            spec,
            (recipe, contract),
            self.output.as_deref(),
        ))
    }
}
