//! `engine-build` with no command: the whole pipeline.

use super::Outcome;
use super::console::{self, table};
use super::options::{Building, Limiter, Models, Running, Signals};
use super::reporting::Reporting;
use crate::files;
use crate::limiter::DEFAULT_RATE;
use crate::passes::precision::Precision;
use crate::passes::tuning::Tuning;
use crate::pipeline::recipe::{Kind, Recipe};
use crate::pipeline::{Names, Pipeline, REPORT};
use crate::runtime::native::Native;
use crate::runtime::tensorrt::Targets;
use anyhow::{Result, ensure};
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
#[group(id = "pipeline")]
pub struct Arguments {
    /// demo, same-s, same-l, or all for both SAME codecs [default: demo]
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    /// A recipe of your own, in place of a variant
    #[arg(long, value_name = "FILE.toml", conflicts_with = "variant")]
    recipe: Option<PathBuf>,
    /// Where the graphs, plans and report go
    #[arg(long, value_name = "DIR", default_value = "engines/out")]
    out: PathBuf,
    /// Build only the encoder or only the decoders
    #[arg(long, value_enum)]
    kind: Option<Kind>,
    /// The precision to build in [default: fp16 for same-l, bf16 for same-s]
    #[arg(long, value_enum)]
    precision: Option<Precision>,
    /// How SAME-L's attention is written [default: fast, and exact for fp32]
    #[arg(long, value_enum)]
    tuning: Option<Tuning>,
    /// List the plans that would be built, and stop
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    models: Models,
    #[command(flatten)]
    limiter: Limiter,
    #[command(flatten)]
    building: Building,
    #[command(flatten)]
    running: Running,
    #[command(flatten)]
    signals: Signals,
    #[command(flatten)]
    reporting: Reporting,
}

/// The recipe in a file, or else those of a variant.
pub fn recipes(variant: Option<&str>, file: Option<&PathBuf>, models: &Models) -> Result<Vec<Recipe>> {
    let recipes =
        file.map_or_else(|| Recipe::named(variant.unwrap_or("demo")), |path| Ok(vec![Recipe::load(path)?]))?;
    ensure!(
        models.model_dir.is_none() || variant.is_some() || file.is_some(),
        "--model-dir needs --variant same-l, same-s or all; without one, the demo codec would run in place of your models"
    );
    Ok(recipes)
}

pub fn run(arguments: Arguments, native: Native) -> Result<Outcome> {
    let Arguments {
        variant,
        recipe,
        out,
        kind,
        precision,
        tuning,
        list,
        models,
        limiter,
        building,
        running,
        signals,
        reporting,
    } = arguments;
    let lists_all = list && variant.is_none() && recipe.is_none();
    let pipeline = Pipeline {
        recipes: if lists_all { Recipe::built_in()? } else { recipes(variant.as_deref(), recipe.as_ref(), &models)? },
        out,
        sources: models.sources(&native),
        kind,
        precision,
        tuning,
        graft: limiter.options(DEFAULT_RATE)?,
        shapes: building.shapes()?,
        builder: building.builder(native),
        selection: signals.selection(),
        backend: running.backend,
        chunking: signals.encoding.chunking(),
        cuda_graphs: !running.no_cuda_graph,
    };
    if list {
        return console::print_lines(&listing(&pipeline)).map(|()| Outcome::Passed);
    }
    reporting.check(
        &pipeline.selection.files().chain(&recipe).cloned().chain(pipeline.recipe_inputs()?).collect::<Vec<_>>(),
    )?;
    let (baseline, report_path) = (reporting.baseline()?, pipeline.out.join(REPORT));
    let report = pipeline.run(|report| {
        baseline.iter().for_each(|baseline| report.compare_with(baseline));
        files::write_json(&report_path, report)
    })?;
    log::info!("wrote {}", report_path.display());
    reporting.publish(&report)
}

fn listing(pipeline: &Pipeline) -> Vec<String> {
    let folder =
        if pipeline.builder.sm.is_empty() { "sm_<cc>".into() } else { Targets::sorted(&pipeline.builder.sm).folder() };
    let mut rows = vec![["variant", "kind", "precision", "plan", "source"].map(String::from)];
    for recipe in &pipeline.recipes {
        let names = Names { variant: &recipe.name, precision: pipeline.precision.unwrap_or(recipe.precision) };
        for (kind, part) in recipe.parts().filter(|(kind, _)| pipeline.kind.is_none_or(|only| only == *kind)) {
            let source = match part.files_for(names.precision) {
                _ if recipe.source.demo => "generated".into(),
                Ok((held, files)) if held == names.precision => files[0].clone(),
                Ok((held, files)) => format!("{} (converted from {held})", files[0]),
                Err(_) => "none".into(),
            };
            let row = |&role| {
                [
                    recipe.name.clone(),
                    kind.prefix().into(),
                    names.precision.to_string(),
                    names.plan(role, &folder),
                    source.clone(),
                ]
            };
            rows.extend(Names::roles(kind).iter().map(row));
        }
    }
    table(rows)
}
