//! `engine-build listen`.

use super::console;
use super::limit::levels_table;
use super::options::{Encoding, Limiter, Models, Running};
use super::run::recipes;
use crate::limiter::DEFAULT_RATE;
use crate::listen::{self, PAGE};
use crate::passes::precision::Precision;
use crate::pipeline::Pipeline;
use crate::pipeline::engines::Builder;
use crate::runtime::native::Native;
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
#[group(id = "listen")]
pub struct Arguments {
    /// WAV, FLAC, AIFF, MP3 or Ogg Vorbis; `-` is standard input
    #[arg(value_name = "IN", required = true)]
    inputs: Vec<PathBuf>,
    /// The folder for index.html and each input's WAVs
    #[arg(short, long, value_name = "DIR")]
    out: PathBuf,
    /// demo, same-s or same-l [default: demo]
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    /// A recipe of your own, with an encoder
    #[arg(long, value_name = "FILE.toml", conflicts_with = "variant")]
    recipe: Option<PathBuf>,
    /// The precision to decode in [default: the variant's]
    #[arg(long, value_enum)]
    precision: Option<Precision>,
    /// On a GPU, the folder whose engines are reused, or rebuilt if their options differ
    #[arg(long, value_name = "DIR", default_value = "engines/out/listen")]
    engines: PathBuf,
    #[command(flatten)]
    encoding: Encoding,
    #[command(flatten)]
    models: Models,
    #[command(flatten)]
    limiter: Limiter,
    #[command(flatten)]
    running: Running,
}

pub fn run(arguments: &Arguments, native: &Native) -> Result<()> {
    let Arguments { inputs, out, variant, recipe, precision, engines, encoding, models, limiter, running } = arguments;
    let pipeline = Pipeline {
        recipes: recipes(variant.as_deref(), recipe.as_ref(), models)?,
        out: engines.clone(),
        sources: models.sources(native),
        precision: *precision,
        graft: limiter.options(DEFAULT_RATE)?,
        builder: Builder { native: native.clone(), ..Builder::default() },
        chunking: encoding.chunking(),
        ..Pipeline::default()
    };
    let executor = running.executor(native)?;
    let mut lines = vec![listen::execution(&executor)];
    for take in listen::run(&pipeline, &executor, inputs, encoding.conversion(), out)? {
        lines.push(format!("\n{} -> {}", take.name, out.join(&take.folder).display()));
        lines.extend(take.notes.iter().map(|note| format!("Note: {note}")));
        lines.extend(levels_table(["raw", "clipped", "limited"].into_iter().zip(take.levels)));
        lines.push(take.reduction.to_string());
    }
    lines.push(format!("\nQuantiser errors are amplified by 60 dB. Open {}", out.join(PAGE).display()));
    console::print_lines(&lines)
}
