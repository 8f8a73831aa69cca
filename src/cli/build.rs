//! `engine-build build`.

use super::console::{self, size};
use super::options::Building;
use crate::backend::native::Native;
use crate::pipeline::{self, Pin};
use anyhow::{Context, Result};
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
#[group(id = "build")]
pub struct Arguments {
    #[arg(value_name = "MODEL.onnx")]
    model: PathBuf,
    /// The plan to write; its manifest goes beside it
    #[arg(short, long, value_name = "PLAN", aliases = ["output", "saveEngine"])]
    out: PathBuf,
    /// Print the manifest, which has each profile's scratch_bytes under profiles
    #[arg(long)]
    json: bool,
    /// Refuse a model with another hash
    #[arg(long, value_name = "HEX")]
    sha256: Option<Pin>,
    #[command(flatten)]
    building: Building,
}

pub fn run(arguments: &Arguments, native: Native) -> Result<()> {
    let Arguments {
        model,
        out: plan,
        sha256,
        building,
        ..
    } = arguments;
    let (manifest, built) = pipeline::build_file(
        &building.builder(native),
        model,
        plan,
        &building.profiles()?,
        sha256.as_ref(),
    )?;
    if arguments.json {
        return console::print_json(&manifest);
    }
    let engine = manifest
        .engine
        .context("the manifest describes no engine")?;
    let state = if built { "built" } else { "up to date:" };
    let mut lines = vec![format!(
        "{state} {} ({}, {}, SM {:?}); it was not executed",
        plan.display(),
        size(Some(manifest.file.bytes)),
        engine.tensorrt,
        engine.targets.0
    )];
    lines.extend(engine.profiles.iter().enumerate().map(|(number, profile)| {
        format!(
            "profile {number}: {}, scratch {}",
            profile.shapes,
            size(profile.scratch_bytes)
        )
    }));
    console::print_lines(&lines)
}
