//! `engine-build verify`.

use super::options::{Running, Signals};
use super::reporting::Reporting;
use crate::artifacts::folder::FAILURES;
use crate::audio::SampleFormat;
use crate::audio::quantise::Rounding;
use crate::backend::native::Native;
use crate::files;
use crate::limiter::Ceiling;
use crate::pipeline::{Found, Held};
use crate::report::Status;
use anyhow::Result;
use clap::Args;
use std::path::{Path, PathBuf};

#[derive(Args)]
#[group(id = "verify")]
pub struct Arguments {
    /// A pipeline's output folder [default: engines/out]
    #[arg(value_name = "DIR", conflicts_with_all = ["limited", "noclip", "encoder", "out"])]
    folder: Option<PathBuf>,
    /// The same, as the pipeline spells it
    #[arg(long, value_name = "DIR", hide = true, conflicts_with = "limited")]
    out: Option<PathBuf>,
    /// The limited decoder: an ONNX graph or a plan
    #[arg(long, value_name = "A", requires = "noclip")]
    limited: Option<PathBuf>,
    /// Its noclip twin
    #[arg(long, value_name = "B", requires = "limited")]
    noclip: Option<PathBuf>,
    /// The encoder; without one or a latent, seeded random latents are decoded
    #[arg(long, value_name = "E", requires = "limited")]
    encoder: Option<PathBuf>,
    /// The ceiling to hold the decoder to [default: the folder's, or 0.977]
    #[arg(long, value_name = "X", allow_hyphen_values = true)]
    ceiling: Option<Ceiling>,
    /// Expect truncation, not rounding
    #[arg(long)]
    no_round: bool,
    /// The format to hold the decoder to [default: the folder's, or s16]
    #[arg(long, value_enum)]
    format: Option<SampleFormat>,
    /// Expect a streaming limiter [default: as the folder or the limited graph's inputs show]
    #[arg(long)]
    streaming: bool,
    /// The decoder's rate [default: the folder's, or 44100]
    #[arg(long, value_name = "HZ")]
    sample_rate: Option<u32>,
    /// The frames that one latent stands for [default: the folder's, or 4096]
    #[arg(long, value_name = "N")]
    samples_per_latent: Option<usize>,
    /// The channels that the encoder takes [default: the folder's, or 2]
    #[arg(long, value_name = "N")]
    channels: Option<usize>,
    /// The latents in a window [default: the folder's, or 256]
    #[arg(long, value_name = "N")]
    window: Option<usize>,
    /// The latents of context around the decoder's windows [default: the folder's, or 16]
    #[arg(long, value_name = "N")]
    decoder_overlap: Option<usize>,
    /// The same for the encoder [default: the folder's, or 8]
    #[arg(long, value_name = "N")]
    encoder_overlap: Option<usize>,
    /// The codes in each codebook, where latents are integer codes [default: the folder's]
    #[arg(long, value_name = "N")]
    codebook_size: Option<u32>,
    /// Where WAV excerpts of failures go [default: `failures` in the folder, or beside the report]
    #[arg(long, value_name = "DIR")]
    excerpts: Option<PathBuf>,
    #[command(flatten)]
    signals: Signals,
    #[command(flatten)]
    running: Running,
    #[command(flatten)]
    reporting: Reporting,
}

pub fn run(arguments: &Arguments, native: &Native) -> Result<Status> {
    let &Arguments {
        ceiling,
        no_round,
        format,
        streaming,
        sample_rate,
        samples_per_latent,
        channels,
        window,
        decoder_overlap,
        encoder_overlap,
        codebook_size,
        ref reporting,
        ..
    } = arguments;
    let (baseline, outputs, runtime) = (
        reporting.baseline()?,
        reporting.checked_files()?,
        arguments.running.runtime(native),
    );
    let folder = arguments
        .folder
        .as_deref()
        .or(arguments.out.as_deref())
        .unwrap_or(Path::new("engines/out"));
    let (found, home) = match arguments
        .limited
        .as_deref()
        .zip(arguments.noclip.as_deref())
    {
        Some((limited, noclip)) => {
            let beside_report = outputs
                .first()
                .map_or(Path::new("."), |report| files::folder_of(report));
            (
                Found::loose(limited, noclip, arguments.encoder.as_deref(), &runtime)?,
                beside_report,
            )
        }
        None => (Found::in_folder(folder, &runtime)?, folder),
    };
    let held = Held {
        ceiling,
        rounding: no_round.then_some(Rounding::Truncate),
        format,
        streaming,
        sample_rate,
        samples_per_latent,
        channels,
        window,
        decoder_overlap,
        encoder_overlap,
        codebook_size,
        max_error_db: arguments.signals.max_error,
    };
    let excerpts = arguments.excerpts.clone().unwrap_or(home.join(FAILURES));
    let mut report = found.verify(&held, &arguments.signals.selection(), &excerpts, &outputs)?;
    baseline
        .iter()
        .for_each(|baseline| report.compare_with(baseline));
    reporting.publish(&report)
}
