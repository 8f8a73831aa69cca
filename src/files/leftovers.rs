//! Temporary files and folders that a killed run could not remove.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub const PREFIX: &str = ".engine-build-";
pub const SUFFIX: &str = ".partial";
/// Far longer than it takes to create something and then lock it.
const TIME_TO_LOCK: Duration = Duration::from_secs(10);

static SWEPT: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn swept() -> MutexGuard<'static, Vec<PathBuf>> {
    SWEPT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A folder that many files are about to be written to. While this lives, those writes do not each
/// list the folder again.
pub struct Swept(PathBuf);

impl Swept {
    pub fn once(folder: &Path) -> Self {
        remove_from(folder);
        swept().push(folder.into());
        Self(folder.into())
    }
}

impl Drop for Swept {
    fn drop(&mut self) {
        swept().retain(|folder| *folder != self.0);
    }
}

/// A live run holds a lock on each of its own, and takes it before it writes a file's first byte.
pub fn remove_from(folder: &Path) {
    if swept().iter().any(|swept| swept == folder) {
        return;
    }
    for path in super::entries(folder) {
        let name = super::name_of(&path);
        if name.starts_with(PREFIX)
            && name.ends_with(SUFFIX)
            && fs::symlink_metadata(&path).is_ok_and(|kind| would_be_locked(&kind))
            && let Ok(file) = fs::File::open(&path)
            && file.try_lock().is_ok()
        {
            remove(&path);
        }
    }
}

pub fn remove(path: &Path) {
    // Best effort: the path is already gone once it has been renamed into place.
    let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
}

fn would_be_locked(kind: &fs::Metadata) -> bool {
    let age = kind.modified().ok().and_then(|time| time.elapsed().ok());
    let is_old = age.is_some_and(|age| age > TIME_TO_LOCK);
    kind.is_file() && kind.len() > 0 || (kind.is_file() || kind.is_dir()) && is_old
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_of_writes_lists_its_folder_once() {
        let folder = tempfile::tempdir().unwrap();
        let dead = folder.path().join(format!("{PREFIX}dead{SUFFIX}"));
        fs::write(&dead, "dead").unwrap();
        let batch = Swept::once(folder.path());
        assert!(!dead.exists());
        fs::write(&dead, "dead").unwrap();
        remove_from(folder.path());
        assert!(dead.exists());
        drop(batch);
        remove_from(folder.path());
        assert!(!dead.exists());
    }
}
