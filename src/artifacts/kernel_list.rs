//! The JSON file beside a plan that lists its kernels. It is large and seldom read, so it is not a
//! part of the manifest.

use super::manifest::Manifest;
use crate::backend::tensorrt::kernels::ProfileKernels;
use crate::files::{self, Stamp};
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct KernelList {
    format: u32,
    plan_sha256: String,
    /// Empty if the builder gave no list.
    profiles: Vec<ProfileKernels>,
}

fn path_for(plan: &Path) -> PathBuf {
    files::with_suffix(plan, ".kernel-list.json")
}

pub fn save(plan: &Path, stamp: &Stamp, profiles: Vec<ProfileKernels>) -> Result<()> {
    let list = KernelList {
        format: FORMAT,
        plan_sha256: stamp.sha256.clone(),
        profiles,
    };
    files::write(&path_for(plan), serde_json::to_vec(&list)?)
}

/// The kernels of each profile, or why there are none. `manifest` is the plan's.
pub fn load(plan: &Path, manifest: &Manifest) -> Result<Vec<ProfileKernels>> {
    let (path, remedy) = (
        path_for(plan),
        "`engine-build --force` or `engine-build build --force` builds it again",
    );
    ensure!(
        path.exists(),
        "it has no kernel list: an older release built it, or {} is gone; {remedy}",
        files::name_of(&path)
    );
    let list: KernelList = files::load_json(&path, "kernel list", FORMAT)?;
    ensure!(
        list.plan_sha256 == manifest.file.sha256,
        "{} lists the kernels of another plan; {remedy}",
        files::name_of(&path)
    );
    let builder = manifest.engine.as_ref().map(|engine| engine.tensorrt);
    ensure!(
        !list.profiles.is_empty(),
        "{} gave no kernel list when it built this plan",
        builder.map_or("TensorRT".into(), |version| version.to_string())
    );
    Ok(list.profiles)
}
