//! `engine-build limit`.

use super::codec::check_wav_output;
use super::console::{self, table};
use super::values::gain;
use crate::audio::meter::Levels;
use crate::audio::{Reader, SampleFormat};
use crate::files;
use crate::limiter::Ceiling;
use crate::transcode::limit::{self, Options, Quantiser};
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
#[group(id = "limit")]
pub struct Arguments {
    /// WAV, AIFF, CAF, FLAC, MP3, M4A, Ogg Vorbis or Opus; `-` is standard input
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The WAV to write, which may be IN; `-` is standard output
    #[arg(value_name = "OUT")]
    out: PathBuf,
    /// A gain before the limiter
    #[arg(long, value_name = "X", allow_hyphen_values = true, default_value_t = 0.0, value_parser = gain)]
    gain_db: f64,
    /// Linear, such as 0.977; in decibels, such as -1dB; on true peaks, such as -1dBTP; or off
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
    let Arguments {
        input,
        out,
        gain_db,
        ceiling,
        format,
        quantiser,
        json,
    } = arguments;
    check_wav_output(out, *json)?;
    let options = Options {
        gain_db: *gain_db,
        ceiling: *ceiling,
        format: *format,
        quantiser: quantiser.unwrap_or_default(),
        metered: *json || !quiet,
    };
    let Some(metering) = limit::run(Reader::open(input)?, out, options)? else {
        return Ok(());
    };
    if *json {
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
