//! Temporary paths, tracked so that an interrupt can remove them.

use anyhow::{Context, Result};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

static UNFINISHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn unfinished() -> MutexGuard<'static, Vec<PathBuf>> {
    UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner)
}

fn remove(path: &Path) {
    // Best effort: the path is already gone once it has been renamed into place.
    let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
}

/// Removes every temporary path. No new one can be registered while the guard lives.
pub fn remove_unfinished() -> impl Sized {
    let paths = unfinished();
    paths.iter().for_each(|path| remove(path));
    paths
}

/// A file or folder that is removed when dropped.
pub(super) struct Unfinished(pub PathBuf);

impl Unfinished {
    pub fn track(path: PathBuf) -> Self {
        unfinished().push(path.clone());
        Self(path)
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        remove(&self.0);
        unfinished().retain(|path| *path != self.0);
    }
}

pub struct ScratchDir(Unfinished);

impl ScratchDir {
    pub fn new() -> Result<Self> {
        Self::inside(&std::env::temp_dir())
    }

    pub fn inside(parent: &Path) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix(".engine-build-")
            .tempdir_in(parent);
        let folder = folder
            .with_context(|| format!("cannot create a temporary folder in {}", parent.display()))?;
        Ok(Self(Unfinished::track(folder.keep())))
    }

    pub fn path(&self) -> &Path {
        &self.0.0
    }
}
