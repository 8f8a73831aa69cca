//! What a plan's first bytes say, which can be read with no GPU.
//!
//! The layout is undocumented. It was read off TensorRT-RTX 1.7 plans, so for standard plans it
//! only words a message, and TensorRT has the last word.

use super::{Flavour, Version};
use crate::files;
use crate::remedy::Remedy;
use anyhow::{Context, Result, ensure};
use std::io::Read;
use std::path::{Path, PathBuf};

const HEADER: usize = 28;

fn flavour(start: &[u8]) -> Option<Flavour> {
    match start.get(..4)? {
        b"vtrt" => Some(Flavour::Rtx),
        [_, b't', b'r', b't'] => Some(Flavour::Standard),
        _ => None,
    }
}

pub fn is_plan(path: &Path) -> Result<bool> {
    Ok(flavour(&start_of(path)?).is_some())
}

/// The TensorRT that built a file, if it is a plan.
pub fn origin_of(path: &Path) -> Option<Version> {
    origin(&start_of(path).ok()?).ok()
}

/// The file that keeps what TensorRT-RTX has compiled for a plan.
pub fn compiled_kernels(plan: &Path) -> PathBuf {
    files::with_suffix(plan, ".kernels")
}

fn start_of(path: &Path) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    files::open(path)?
        .take(HEADER as u64)
        .read_to_end(&mut start)?;
    Ok(start)
}

fn origin(plan: &[u8]) -> Result<Version> {
    let flavour = flavour(plan).context("it is not a TensorRT plan")?;
    let header: &[u8; HEADER] = plan
        .first_chunk()
        .with_context(|| format!("it is cut short: it has only {} bytes", plan.len()))?;
    let version = std::array::from_fn(|part| header[24 + part].into());
    Ok(Version { flavour, version })
}

/// Refuses what `loaded` certainly cannot load, and returns the plan's own version.
pub fn check(plan: &[u8], loaded: Version) -> Result<Version> {
    let origin = origin(plan)?;
    let declared = u64::from_le_bytes(std::array::from_fn(|byte| plan[16 + byte]));
    ensure!(
        origin.flavour == Flavour::Standard || plan.len() as u64 >= declared,
        "it is cut short: it has {} of {declared} bytes (a plan from {origin}; this is {loaded})",
        plan.len()
    );
    ensure!(
        loaded.may_load(origin),
        Remedy::NameTensorRt.cures(format!("it was built by {origin}, and this is {loaded}"))
    );
    Ok(origin)
}
