//! Which of the shared options cannot take effect together. A job's own rules are in its file.

use super::define::AUDIO;
use crate::artifacts::Overrides;
use crate::audio::SampleFormat;
use crate::backend::profile::Profile;
use crate::backend::{BackendChoice, Runtime};
use crate::given::Given;
use anyhow::{Result, ensure};
use std::fmt::Display;
use std::ops::RangeInclusive;

/// Each flag, with those that cannot stand beside it.
const CONFLICTS: [(&str, &[&str]); 8] = [
    ("--istft-center", &["--no-istft-center", "--istft-same"]),
    ("--no-istft-center", &["--istft-same"]),
    ("--stepped", &["--no-stepped", "--limiter", "--context"]),
    (
        "--model",
        &["--variant", "--recipe", "--model-dir", "--revision"],
    ),
    ("--recipe", &["--variant"]),
    ("--model-dir", &["--revision"]),
    ("--streaming", &["--limiter", "--no-streaming"]),
    ("--chunk", &["--no-chunking"]),
];

/// What holds for every job that makes or runs a codec.
pub fn check(given: &Given, overrides: &Overrides) -> Result<()> {
    given.check_values()?;
    for (flag, others) in CONFLICTS {
        given.refuse_beside(flag, others)?;
    }
    let of_the_istft = [
        "--istft-window",
        "--istft-win-length",
        "--istft-center",
        "--no-istft-center",
        "--istft-same",
        "--istft-normalized",
        "--istft-form",
    ];
    given.require(&of_the_istft, &["--istft"])?;
    given.require(&["--model-dir"], &["--variant", "--recipe"])?;
    if overrides.format == Some(SampleFormat::F32) {
        given.refuse(
            &["--no-round", "--quantiser"],
            "the format f32 is not rounded",
        )?;
    }
    Ok(())
}

/// `for_a_gpu` has the job's own options that only a GPU can follow.
pub fn check_backend(given: &Given, runtime: &Runtime, for_a_gpu: &[&str]) -> Result<()> {
    if runtime.choice == BackendChoice::Cpu {
        let options = [&["--no-cuda-graph"], for_a_gpu].concat();
        given.refuse(&options, "the models run on the CPU")?;
    }
    Ok(())
}

/// For a job that needs TensorRT only to run engines.
pub fn check_running(given: &Given, runtime: &Runtime) -> Result<()> {
    check_backend(given, runtime, &["--plugin", "--device"])
}

pub fn check_signals(given: &Given) -> Result<()> {
    given.require(&[AUDIO], &["--wav", "--suite-file"])
}

pub fn within<T: PartialOrd + Display>(value: T, range: RangeInclusive<T>) -> Result<T> {
    let (least, most) = (range.start(), range.end());
    ensure!(
        range.contains(&value),
        "{value} is not from {least} to {most}"
    );
    Ok(value)
}

/// As in trtexec, an optimum alone fixes the shapes.
pub fn completed(profiles: &[Profile]) -> Result<Vec<Profile>> {
    let mut profiles = profiles.to_vec();
    if profiles
        .iter()
        .all(|it| it.min.0.is_empty() && it.max.0.is_empty())
    {
        for profile in &mut profiles {
            (profile.min, profile.max) = (profile.opt.clone(), profile.opt.clone());
        }
    }
    ensure!(
        profiles
            .iter()
            .flat_map(Profile::bounds)
            .all(|it| !it.0.is_empty()),
        "give --min-shapes, --opt-shapes and --max-shapes once each for every profile"
    );
    Ok(profiles)
}
