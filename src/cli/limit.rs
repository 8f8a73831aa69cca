//! `engine-build limit`.

use super::console::{self, table};
use super::options::gain;
use crate::audio::meter::Levels;
use crate::audio::{Reader, SampleFormat};
use crate::files;
use crate::limiter::Ceiling;
use crate::listen::limit::{self, Options, Quantiser};
use anyhow::{Result, ensure};
use clap::Args;
use std::io::IsTerminal;
use std::path::PathBuf;

#[derive(Args)]
#[group(id = "limit")]
pub struct Arguments {
    /// WAV, FLAC, AIFF, MP3 or Ogg Vorbis; `-` is standard input
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The WAV to write, which may be IN; `-` is standard output
    #[arg(value_name = "OUT")]
    out: PathBuf,
    /// A gain before the limiter
    #[arg(long, value_name = "X", allow_hyphen_values = true, default_value_t = 0.0, value_parser = gain)]
    gain_db: f64,
    /// Linear, such as 0.977; in decibels, such as -1dB; or off
    #[arg(long, value_name = "X|off", allow_hyphen_values = true, default_value_t = Ceiling::DEFAULT)]
    ceiling: Ceiling,
    /// The output's sample format
    #[arg(long, value_enum, default_value_t)]
    format: SampleFormat,
    /// How to reach an integer format [default: nearest]
    #[arg(long, value_enum, alias = "quantizer")]
    quantiser: Option<Quantiser>,
    /// Print the metering as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments, quiet: bool) -> Result<()> {
    let Arguments { input, out, gain_db, ceiling, format, quantiser, json } = arguments;
    let to_stdout = files::is_stdout(out);
    ensure!(
        !to_stdout || !std::io::stdout().is_terminal(),
        "standard output is a terminal; redirect it, or name a file"
    );
    ensure!(!to_stdout || !json, "--json and the audio cannot both go to standard output");
    let extension = out.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    ensure!(
        !["flac", "mp3", "ogg", "aif", "aiff", "w64"].contains(&extension.as_str()),
        "the output is always WAV, so it cannot be named .{extension}"
    );
    let options = Options {
        gain_db: *gain_db,
        ceiling: *ceiling,
        format: *format,
        quantiser: quantiser.unwrap_or_default(),
        metered: *json || !quiet,
    };
    let Some(metering) = limit::run(Reader::open(input)?, out, options)? else { return Ok(()) };
    if *json {
        return console::print_json(&metering);
    }
    let mut lines = levels_table([("before", metering.before), ("after", metering.after)]);
    lines.push(metering.reduction.to_string());
    if to_stdout {
        log::info!("{}", lines.join("\n"));
        return Ok(());
    }
    console::print_lines(&lines)
}

pub fn levels_table<'a>(rows: impl IntoIterator<Item = (&'a str, Levels)>) -> Vec<String> {
    let head = ["", "peak", "true peak", "loudness"].map(String::from);
    table([head].into_iter().chain(rows.into_iter().map(|(name, levels)| levels.row(name))))
}
