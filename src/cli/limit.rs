//! `engine-build limit`.

use super::console::{self, table};
use super::flags::Flags;
use crate::audio::meter::Levels;
use crate::{Limit, files};
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Arguments {
    /// WAV, AIFF, CAF, FLAC, MP3, M4A, Ogg Vorbis or Opus; `-` is standard input
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The WAV to write; `-` is standard output
    #[arg(value_name = "OUT")]
    out: PathBuf,
    /// Print the metering as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Flags<Limit>,
}

pub fn run(arguments: Arguments, quiet: bool) -> Result<()> {
    let (out, json) = (&arguments.out, arguments.json);
    console::check_data_output(out, json)?;
    let limit = arguments.options.0.metered(json || !quiet);
    let Some(metering) = limit.file(&arguments.input, out)? else {
        return Ok(());
    };
    if json {
        return console::print_json(&metering);
    }
    let mut lines = levels_table([("before", metering.before), ("after", metering.after)]);
    lines.push(metering.reduction.to_string());
    console::print_beside_data(&lines, files::is_stdout(out))
}

pub fn levels_table<'a>(rows: impl IntoIterator<Item = (&'a str, Levels)>) -> Vec<String> {
    let head = ["", "peak", "true peak", "loudness"].map(String::from);
    table(
        [head]
            .into_iter()
            .chain(rows.into_iter().map(|(name, levels)| levels.row(name))),
    )
}
