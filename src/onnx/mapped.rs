//! A model file or side file, mapped into memory.

use crate::files;
use anyhow::Result;
use bytes::Bytes;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(super) struct MappedFile {
    pub path: PathBuf,
    pub file: File,
    pub bytes: Bytes,
}

impl MappedFile {
    pub fn open(path: &Path) -> Result<Arc<Self>> {
        let file = files::open(path)?;
        Ok(Arc::new(Self {
            path: path.into(),
            bytes: files::map(&file)?,
            file,
        }))
    }

    /// Where `part` starts in this file, if it is a part of its mapping.
    pub fn offset_of(&self, part: &[u8]) -> Option<u64> {
        let offset = part
            .as_ptr()
            .addr()
            .checked_sub(self.bytes.as_ptr().addr())?;
        (offset < self.bytes.len()).then_some(offset as u64)
    }
}
