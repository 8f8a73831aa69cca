//! `engine-build listen`.

use super::console;
use super::limit::levels_table;
use super::options::{Delivery, Encoding, Limiter, Models, Running, Windowing};
use crate::audio::{Format, SampleFormat};
use crate::backend::native::Native;
use crate::listen::{MEMBERS, PAGE, Takes};
use crate::pipeline::{self, Origin};
use anyhow::{Result, ensure};
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
#[group(id = "listen")]
pub struct Arguments {
    /// WAV, AIFF, CAF, FLAC, MP3, M4A, Ogg Vorbis or Opus; `-` is standard input
    #[arg(value_name = "IN", required = true)]
    inputs: Vec<PathBuf>,
    /// The folder for index.html and each input's WAVs
    #[arg(short, long, value_name = "DIR")]
    out: PathBuf,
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
    #[command(flatten)]
    windowing: Windowing,
}

pub fn run(arguments: &Arguments, native: &Native) -> Result<()> {
    let Arguments {
        inputs,
        out,
        engines,
        encoding,
        models,
        limiter,
        running,
        windowing,
    } = arguments;
    // The tracks compare 16-bit tails, whatever the recipe ships.
    let mut choices = models.choices(Some(limiter), Delivery::default())?;
    (choices.format, choices.streaming) = (Some(SampleFormat::S16), Some(false));
    let variant = Box::new(models.one_variant(&choices)?);
    ensure!(
        variant.graft.user_limiter.is_none(),
        "listen cannot take --limiter: its gain curves and differences are the reference limiter's"
    );
    let format = Format::new(variant.recipe.sample_rate, variant.recipe.codec.channels)?;
    let takes = Takes::read(inputs, format, encoding.conversion(), out)?;
    let origin = Origin::Recipe {
        variant,
        sources: models.sources(native),
        out: engines.clone(),
        spare: engines.clone(),
    };
    let models = pipeline::Models::find(&origin, &MEMBERS, &running.runtime(native))?;

    let mut lines = vec![format!("Decoded {}", models.execution())];
    for take in takes.render(&models, windowing.chunking())? {
        lines.push(format!(
            "\n{} -> {}",
            take.name,
            out.join(&take.folder).display()
        ));
        lines.extend(take.notes.iter().map(|note| format!("Note: {note}")));
        lines.extend(levels_table(
            ["raw", "clipped", "limited"].into_iter().zip(take.levels),
        ));
        lines.push(take.reduction.to_string());
    }
    lines.push(format!(
        "\nQuantiser errors are amplified by 60 dB. Open {}",
        out.join(PAGE).display()
    ));
    console::print_lines(&lines)
}
