//! `engine-build build`.

use super::console::{self, size};
use super::flags::Flags;
use crate::Build;
use anyhow::{Context, Result};
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Arguments {
    #[arg(value_name = "MODEL.onnx")]
    model: PathBuf,
    /// The plan to write; its manifest goes beside it
    #[arg(short, long, value_name = "PLAN", aliases = ["output", "saveEngine"])]
    out: PathBuf,
    /// Print the manifest, which has each profile's scratch_bytes under profiles
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Flags<Build>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let plan = &arguments.out;
    let made = arguments.options.0.run(&arguments.model, plan)?;
    if arguments.json {
        return console::print(&(made.to_json() + "\n"));
    }
    let (manifest, built) = (made.manifest, made.was_built);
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
