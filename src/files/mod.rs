//! Files that appear whole or not at all, their digests, and scratch space.

mod atomic;
mod digest;
mod scratch;
mod spool;

pub use atomic::{AtomicFile, write, write_json};
pub use digest::{Stamp, finish_digest, sha256_hex};
pub use scratch::{ScratchDir, remove_unfinished};
pub use spool::Spool;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use std::fs::{self, File, TryLockError};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Opens a regular file. A pipe or a device would block or never end.
pub fn open(path: &Path) -> Result<File> {
    let cannot_read = || format!("cannot read {}", path.display());
    let kind = fs::metadata(path).with_context(cannot_read)?;
    ensure!(!kind.is_dir(), "{} is a folder, not a file", path.display());
    ensure!(kind.is_file(), "{} is not a regular file", path.display());
    File::open(path).with_context(cannot_read)
}

/// Maps a file read-only.
pub fn map(file: &File) -> Result<Bytes> {
    // SAFETY: the mapping is only read, and this program replaces files by renaming, which leaves
    // mapped pages as they are.
    Ok(Bytes::from_owner(unsafe { memmap2::Mmap::map(file) }.context("cannot map the file into memory")?))
}

/// Reads a text file as editors save it: UTF-8 or UTF-16, with or without a byte-order mark.
pub fn read_text(path: &Path) -> Result<String> {
    const MAX_BYTES: u64 = 64 << 20;
    let mut bytes = Vec::new();
    open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "{} is larger than the 64 MiB allowed for text", path.display());
    let utf16 = |body: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&body.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match bytes.as_slice() {
        [0xFF, 0xFE, body @ ..] => utf16(body, u16::from_le_bytes),
        [0xFE, 0xFF, body @ ..] => utf16(body, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, body @ ..] | body => String::from_utf8(body.to_vec()).ok(),
    };
    text.with_context(|| format!("{} is not UTF-8 or UTF-16 text; save it as UTF-8", path.display()))
}

pub fn refuse_folder(path: &Path) -> Result<()> {
    let names_folder = path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
    ensure!(!names_folder, "{} is a folder; give a file name", path.display());
    Ok(())
}

pub fn is_stdout(path: &Path) -> bool {
    ["-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"].iter().any(|name| path == Path::new(name))
}

pub fn create_dir(path: &Path) -> Result<()> {
    fs::create_dir_all(path).with_context(|| format!("cannot create the folder {}", path.display()))
}

/// The folder that holds `path`, which is `.` for a bare file name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    identity(a).is_some_and(|a| Some(a) == identity(b))
}

/// The way from `folder` to `file`. A link to the file itself is not followed.
pub fn relative(file: &Path, folder: &Path) -> Result<PathBuf> {
    let (to, from) = (folder_of(file).canonicalize()?, folder.canonicalize()?);
    let shared = to.iter().zip(&from).take_while(|(a, b)| a == b).count();
    let up = from.iter().skip(shared).map(|_| "..".as_ref());
    Ok(up.chain(to.iter().skip(shared)).chain(file.file_name()).collect())
}

/// Whether `path`, joined to a folder, stays inside it.
pub fn stays_inside(path: &str) -> bool {
    !path.is_empty() && !path.starts_with(['/', '\\']) && path.split(['/', '\\']).all(|part| part != "..")
}

/// A name as part of a URL. `keep` lists further bytes to leave as they are.
pub fn percent_encoded(name: &str, keep: &[u8]) -> String {
    let encode = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) || keep.contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    name.bytes().map(encode).collect()
}

/// Takes an exclusive lock, which lasts until the returned file is dropped or the process dies.
pub fn lock(path: &Path) -> Result<File> {
    create_dir(folder_of(path))?;
    let cannot_lock = || format!("cannot lock {}", path.display());
    let file = File::options().append(true).create(true).open(path).with_context(cannot_lock)?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            log::info!("waiting for another run that holds {}", path.display());
            file.lock().with_context(cannot_lock)?;
        }
        Err(TryLockError::Error(error)) => bail!("{}: {error}", cannot_lock()),
    }
    Ok(file)
}

/// A path from the environment; an empty variable counts as unset.
pub fn env_path(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The user's cache folder, shared by all programs.
pub fn user_cache() -> Option<PathBuf> {
    env_path("XDG_CACHE_HOME").or_else(|| std::env::home_dir().map(|home| home.join(".cache")))
}

/// The entries of a folder in name order; none if it cannot be read.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_reads_the_same_in_every_encoding() {
        let folder = tempfile::tempdir().unwrap();
        let units = || "\u{FEFF}zoë = 1".encode_utf16();
        let forms: [Vec<u8>; 4] = [
            "zoë = 1".into(),
            "\u{FEFF}zoë = 1".into(),
            units().flat_map(u16::to_le_bytes).collect(),
            units().flat_map(u16::to_be_bytes).collect(),
        ];
        for bytes in forms {
            fs::write(folder.path().join("a"), bytes).unwrap();
            assert_eq!(read_text(&folder.path().join("a")).unwrap(), "zoë = 1");
        }
    }

    #[test]
    fn paths_that_leave_their_folder_are_recognised() {
        assert!(["a.data", "sub/a..b", "./a"].into_iter().all(stays_inside));
        assert!(!["", "/a", "../a", "sub/../../a", "..\\a"].into_iter().any(stays_inside));
    }
}
