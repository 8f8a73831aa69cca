//! `engine-build listen`.

use super::console;
use super::flags::Flags;
use super::limit::levels_table;
use crate::Listen;
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Arguments {
    /// WAV, AIFF, CAF, FLAC, MP3, M4A, Ogg Vorbis or Opus; `-` is standard input
    #[arg(value_name = "IN", required = true)]
    inputs: Vec<PathBuf>,
    /// The folder for index.html and each input's WAVs
    #[arg(short, long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    options: Flags<Listen>,
}

pub fn run(
    Arguments {
        inputs,
        out,
        options,
    }: &Arguments,
) -> Result<()> {
    let listening = options.0.run(inputs, out)?;
    let mut lines = vec![format!("Decoded {}", listening.execution)];
    for take in listening.clips {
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
        listening.page.display()
    ));
    console::print_lines(&lines)
}
