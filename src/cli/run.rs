//! `engine-build` with no command: the whole pipeline.

use super::console::{self, table};
use super::options::{Building, Delivery, Limiter, Models, Running, Signals};
use super::reporting::Reporting;
use crate::artifacts::recipe::Recipe;
use crate::artifacts::{Kind, Member};
use crate::backend::native::Native;
use crate::backend::tensorrt::Targets;
use crate::files;
use crate::pipeline::{Pipeline, Variant};
use crate::report::Status;
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
#[group(id = "pipeline")]
pub struct Arguments {
    /// Where the graphs, plans and report go
    #[arg(long, value_name = "DIR", default_value = "engines/out")]
    out: PathBuf,
    /// Build only the encoder or only the decoders
    #[arg(long, value_enum)]
    kind: Option<Kind>,
    /// List the plans that would be built, and stop
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    models: Models,
    #[command(flatten)]
    limiter: Limiter,
    #[command(flatten)]
    delivery: Delivery,
    #[command(flatten)]
    building: Building,
    #[command(flatten)]
    running: Running,
    #[command(flatten)]
    signals: Signals,
    #[command(flatten)]
    reporting: Reporting,
}

pub fn run(arguments: Arguments, native: Native) -> Result<Status> {
    let Arguments {
        out,
        kind,
        list,
        models,
        limiter,
        delivery,
        building,
        running,
        signals,
        reporting,
    } = arguments;
    let lists_all = list && models.variant.is_none() && models.recipe.is_none();
    let recipes = if lists_all {
        Recipe::built_in()?
    } else {
        models.recipes()?
    };
    let mut choices = models.choices(Some(&limiter), delivery)?;
    choices.profiles = building.profiles()?;
    choices.max_error_db = signals.max_error;
    let pipeline = Pipeline {
        variants: recipes
            .into_iter()
            .map(|recipe| Variant::new(recipe, &choices))
            .collect::<Result<_>>()?,
        out,
        sources: models.sources(&native),
        kind,
        selection: signals.selection(),
        runtime: running.runtime(&native),
        builder: building.builder(native),
    };
    if list {
        return console::print_lines(&listing(&pipeline)).map(|()| Status::Pass);
    }
    let outputs = reporting.checked_files()?;
    files::refuse_overwriting(&outputs, pipeline.selection.files().chain(&models.recipe))?;
    files::refuse_overwriting(pipeline.builder.timing_cache.as_slice(), &models.recipe)?;
    reporting.publish(&pipeline.run(reporting.baseline()?.as_ref(), &outputs)?)
}

fn listing(pipeline: &Pipeline) -> Vec<String> {
    let sm = &pipeline.builder.sm;
    let folder = if sm.is_empty() {
        "sm_<cc>".into()
    } else {
        Targets::sorted(sm).folder()
    };
    let mut rows = vec![["variant", "kind", "precision", "plan", "source"].map(String::from)];
    for variant @ Variant { names, recipe, .. } in &pipeline.variants {
        for member in Member::BUILT {
            let kind = member.kind();
            if recipe.part(kind).is_ok() && pipeline.kind.is_none_or(|only| only == kind) {
                let plan = names.plan(member, &folder);
                rows.push([
                    names.variant.clone(),
                    kind.prefix().into(),
                    names.precision.to_string(),
                    plan,
                    variant.source_of(kind),
                ]);
            }
        }
    }
    table(rows)
}
