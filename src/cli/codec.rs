//! `engine-build decode` and `engine-build encode`.

use super::console;
use super::flags::Flags;
use crate::backend::execution;
use crate::{Engine, files};
use anyhow::Result;
use clap::Args;
use serde::Serialize;
use std::path::{Path, PathBuf};
use std::time::Instant;

#[derive(Args)]
pub struct Decode {
    /// .npy, .npz or .safetensors, with the axes of the decoder's inputs, such as [1, channels, L];
    /// `-` is standard input
    #[arg(value_name = "LATENTS")]
    latents: PathBuf,
    /// `-` is standard output. A batch gives OUT-0.wav, OUT-1.wav and so on
    #[arg(value_name = "OUT.wav")]
    wav: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Flags<crate::Decode>,
}

#[derive(Args)]
pub struct Encode {
    /// An audio file; `-` is standard input
    #[arg(value_name = "AUDIO")]
    audio: PathBuf,
    /// The latents, of shape [1, channels, L]; `-` is standard output
    #[arg(value_name = "OUT.npy")]
    npy: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Flags<crate::Encode>,
}

pub fn decode(arguments: &Decode) -> Result<()> {
    let (wav, started) = (&arguments.wav, Instant::now());
    console::check_data_output(wav, arguments.json)?;
    let done = arguments.options.0.run(&arguments.latents, wav)?;
    let (engine, decoded) = (done.engine, done.result);
    let tail = done
        .ceiling
        .map_or("noclip".into(), |it| format!("ceiling {it}"));
    let (rate, how) = (
        engine.sample_rate(),
        execution(engine.backend(), engine.runs_engine()),
    );
    let mut lines = vec![format!("{}, {tail}: decoded {how}", engine.name())];
    lines.extend(decoded.files.iter().map(|file| {
        let (path, seconds) = (file.path.display(), file.frames as f64 / f64::from(rate));
        format!(
            "wrote {path}: {} latents became {seconds:.2} s at {rate} Hz",
            file.latents
        )
    }));
    lines.extend(decoded.latency_frames.map(|frames| {
        let milliseconds = 1000.0 * frames as f64 / f64::from(rate);
        format!("the stream has a latency of {frames} frames ({milliseconds:.1} ms)")
    }));
    match arguments.json {
        true => print_json(&engine, &decoded, started),
        false => print_lines(&engine, lines, wav),
    }
}

pub fn encode(arguments: &Encode) -> Result<()> {
    let (npy, started) = (&arguments.npy, Instant::now());
    console::check_data_output(npy, arguments.json)?;
    let done = arguments.options.0.run(&arguments.audio, npy)?;
    let (engine, encoded) = (done.engine, done.result);
    if arguments.json {
        return print_json(&engine, &encoded, started);
    }
    let how = execution(engine.backend(), engine.runs_engine());
    let lines = vec![
        format!("{}: encoded {how}", engine.name()),
        format!(
            "wrote {}: {} {:?}",
            npy.display(),
            encoded.data_type,
            encoded.shape
        ),
    ];
    print_lines(&engine, lines, npy)
}

fn print_json(engine: &Engine, result: &impl Serialize, started: Instant) -> Result<()> {
    console::print_json(&serde_json::json!({
        "format": 1,
        "codec": engine.name(),
        "sample_rate": engine.sample_rate(),
        "backend": engine.backend(),
        "engines_executed": engine.runs_engine(),
        "notes": engine.notes(),
        "seconds": started.elapsed().as_secs_f64(),
        "result": result,
    }))
}

fn print_lines(engine: &Engine, mut lines: Vec<String>, output: &Path) -> Result<()> {
    lines.extend(engine.notes().iter().map(|note| format!("Note: {note}")));
    console::print_beside_data(&lines, files::is_stdout(output))
}
