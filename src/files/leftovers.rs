//! Temporary files and folders that a killed run could not remove.

use std::fs;
use std::path::Path;
use std::time::Duration;

pub const PREFIX: &str = ".engine-build-";
pub const SUFFIX: &str = ".partial";
/// Far longer than it takes to create something and then lock it.
const TIME_TO_LOCK: Duration = Duration::from_secs(10);

/// A live run holds a lock on each of its own, and takes it before it writes a file's first byte.
pub fn remove_from(folder: &Path) {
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
