//! The JSON file beside each graph and plan: what it is, and what it was made from.
//!
//! It is written after its file and holds that file's hash, so a run that is killed between the two
//! leaves a pair that disagrees, and is rebuilt.

use super::recipe::Recipe;
use crate::files::{self, Stamp};
use crate::inspect::spec::ModelSpec;
use crate::passes::record::Record;
use crate::passes::tuning::Tuning;
use crate::report;
use crate::runtime::profile::Profile;
use crate::runtime::tensorrt::{BuildOptions, Targets, Version};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    /// A digest of everything that the file's content depends on.
    pub key: String,
    pub file: Stamp,
    /// The original model, and then its side files.
    pub sources: Vec<Source>,
    pub recipe: Option<Recipe>,
    /// The limiter's parameters and the form of the tail.
    pub graft: Option<Record>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tuning: Option<Tuning>,
    /// For a pipeline's graph: a digest of the program, the sources and the options that made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub derivation: Option<String>,
    /// Present for a plan.
    #[serde(flatten)]
    pub engine: Option<Engine>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub path: String,
    #[serde(flatten)]
    pub stamp: Stamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Engine {
    /// The graph that the builder read, relative to the plan's folder.
    pub graph: Source,
    pub tensorrt: Version,
    pub targets: Targets,
    pub options: BuildOptions,
    pub loads_in_upstream_runtime: bool,
    /// Says so if a target is outside NVIDIA's support matrix.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caveat: Option<String>,
    pub profiles: Vec<BuiltProfile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BuiltProfile {
    #[serde(flatten)]
    pub shapes: Profile,
    pub scratch_bytes: Option<u64>,
    /// The bindings and their buffers at the profile's largest shapes.
    pub spec: ModelSpec,
}

impl Source {
    pub fn of(path: &Path, known: &[Stamp]) -> Result<Self> {
        Ok(Self { path: path.display().to_string(), stamp: Stamp::of(path, known)? })
    }
}

impl Manifest {
    pub fn path_for(file: &Path) -> PathBuf {
        files::with_suffix(file, ".json")
    }

    pub fn load(file: &Path) -> Result<Self> {
        report::load_json(&Self::path_for(file), "manifest", FORMAT)
    }

    /// The manifest of `file`, if the file is still the one that it describes.
    pub fn of_intact(file: &Path) -> Option<Self> {
        let manifest = Self::load(file).ok()?;
        let now = Stamp::of(file, [&manifest.file]).ok()?;
        if now.sha256 != manifest.file.sha256 {
            log::warn!("{} does not match its manifest: it is damaged or was replaced", file.display());
            return None;
        }
        Some(Self { file: now, ..manifest })
    }

    /// Every stamp that the manifest of `file` holds, to spare hashing those files again.
    pub fn known_stamps(file: &Path) -> Vec<Stamp> {
        let Ok(manifest) = Self::load(file) else { return Vec::new() };
        let sources = manifest.sources.into_iter().chain(manifest.engine.map(|engine| engine.graph));
        sources.map(|source| source.stamp).chain([manifest.file]).collect()
    }

    /// Leaves an equal manifest untouched.
    pub fn save(&self, file: &Path) -> Result<()> {
        let same = Self::load(file).is_ok_and(|old| serde_json::to_value(old).ok() == serde_json::to_value(self).ok());
        if same { Ok(()) } else { files::write_json(&Self::path_for(file), self) }
    }

    /// The graph that a plan was built from, if both are unchanged.
    pub fn graph_of(plan: &Path) -> Option<PathBuf> {
        let graph = Self::of_intact(plan)?.engine?.graph;
        let path = files::folder_of(plan).join(&graph.path);
        (Stamp::of(&path, [&graph.stamp]).ok()?.sha256 == graph.stamp.sha256).then_some(path)
    }
}
