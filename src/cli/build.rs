//! `engine-build build`.

use super::console::{self, mebibytes};
use super::options::Building;
use crate::files::{self, Stamp};
use crate::onnx::Model;
use crate::passes::record::Record;
use crate::passes::tuning;
use crate::pipeline::engines::Job;
use crate::pipeline::graphs::Saved;
use crate::pipeline::manifest::{self, Manifest, Source};
use crate::pipeline::recipe::{Kind, Recipe};
use crate::pipeline::sources::Pin;
use crate::runtime::native::Native;
use crate::runtime::profile::{Profile, Shapes, dynamic_inputs};
use anyhow::{Context, Result, ensure};
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
#[group(id = "build")]
pub struct Arguments {
    #[arg(value_name = "MODEL.onnx")]
    model: PathBuf,
    /// The plan to write; its manifest goes beside it
    #[arg(short, long, value_name = "PLAN", aliases = ["output", "saveEngine"])]
    out: PathBuf,
    /// Print the manifest, which has each profile's scratch_bytes under profiles
    #[arg(long)]
    json: bool,
    /// Refuse a model with another hash
    #[arg(long, value_name = "HEX")]
    sha256: Option<Pin>,
    #[command(flatten)]
    building: Building,
}

pub fn run(arguments: &Arguments, native: Native) -> Result<()> {
    let (Arguments { model: path, out: plan, .. }, builder) = (arguments, arguments.building.builder(native));
    let known = [Manifest::known_stamps(plan), Manifest::known_stamps(path)].concat();
    let file = Stamp::of(path, &known)?;
    arguments.sha256.iter().try_for_each(|pin| pin.check(path, &file))?;
    let model = Model::load(path)?;
    let overwrites = model.source_paths().any(|source| files::is_same_file(source, plan));
    ensure!(!overwrites, "the plan would overwrite its own model, {}; choose another name", plan.display());

    let recipes = Recipe::built_in()?;
    let fitting = Recipe::describing(&recipes, &model.graph);
    let profiles = match arguments.building.shapes()? {
        given if !given.is_empty() => given.into_iter().map(|[min, opt, max]| Profile { min, opt, max }).collect(),
        _ if dynamic_inputs(&model.graph).is_empty() => Vec::new(),
        _ => usual_profiles(&recipes, &model)
            .context("the model has open shapes; give --min-shapes, --opt-shapes and --max-shapes")?,
    };
    let targets = builder.check(&model, &profiles)?;

    let known = [known, vec![file.clone()]].concat();
    let sources: Vec<Source> = model.source_paths().map(|source| Source::of(source, &known)).collect::<Result<_>>()?;
    let key = sources.iter().map(|source| source.stamp.sha256.as_str()).collect();
    let manifest = Manifest {
        format: manifest::FORMAT,
        key,
        file,
        sources,
        recipe: None,
        tuning: tuning::found_in(&model.graph),
        derivation: None,
        graft: Record::find(&model.graph),
        engine: None,
    };
    let graph = &Saved { path: path.clone(), model, manifest };
    let contract = fitting.map(|(_, _, part)| &part.contract);
    let (manifest, built) = builder.build(&Job { graph, plan, profiles: &profiles, targets: &targets, contract })?;
    if arguments.json {
        return console::print_json(&manifest);
    }
    let engine = manifest.engine.context("the manifest describes no engine")?;
    let state = if built { "built" } else { "up to date:" };
    let mut lines = vec![format!(
        "{state} {} ({}, {}, SM {:?}); it was not executed",
        plan.display(),
        mebibytes(Some(manifest.file.bytes)),
        engine.tensorrt,
        engine.targets.0
    )];
    lines.extend(engine.profiles.iter().enumerate().map(|(number, profile)| {
        let Profile { min, max, .. } = &profile.shapes;
        let range = if *max == Shapes::default() { "fixed shapes".into() } else { format!("{min} to {max}") };
        format!("profile {number}: {range}, scratch {}", mebibytes(profile.scratch_bytes))
    }));
    console::print_lines(&lines)
}

/// Those of the recipe that the model fits. Any other codec is known by its input's name.
fn usual_profiles(recipes: &[Recipe], model: &Model) -> Result<Vec<Profile>> {
    let graph = &model.graph;
    let by_name = || {
        let inputs = dynamic_inputs(graph);
        let recipe = recipes.first()?;
        recipe
            .parts()
            .find(|(_, part)| inputs.iter().all(|input| part.contract.inputs.contains_key(input.name())))
            .map(|(kind, part)| (recipe, kind, part))
    };
    let (recipe, kind, part): (_, Kind, _) =
        Recipe::describing(recipes, graph).or_else(by_name).context("its input is not named `latent` or `audio`")?;
    recipe.profiles(kind, part, graph)
}
