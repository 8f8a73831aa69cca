//! Long float signals kept on disk, so that memory does not grow with their length.

use anyhow::{Context, Result};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// Rows of equal width (audio frames or latent steps) in a nameless temporary file.
pub struct Spool {
    file: File,
    width: usize,
    values: usize,
}

impl Spool {
    pub fn new(width: usize) -> Result<Self> {
        let file = tempfile::tempfile().context("cannot create a temporary file (see TMPDIR)")?;
        Ok(Self {
            file,
            width: width.max(1),
            values: 0,
        })
    }

    pub fn holding(width: usize, values: &[f32]) -> Result<Self> {
        let mut spool = Self::new(width)?;
        spool.append(values)?;
        Ok(spool)
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn rows(&self) -> usize {
        self.values / self.width
    }

    pub fn append(&mut self, values: &[f32]) -> Result<()> {
        let written = self
            .file
            .write_all_at(bytemuck::cast_slice(values), 4 * self.values as u64);
        self.values += values.len();
        written.context("cannot write a temporary file (see TMPDIR)")
    }

    /// The given rows, one after another. Rows past the end are zero.
    pub fn read(&self, rows: Range<usize>) -> Result<Vec<f32>> {
        let mut values = vec![0.0f32; rows.len() * self.width];
        let start = rows.start * self.width;
        let present = self.values.saturating_sub(start).min(values.len());
        self.file.read_exact_at(
            bytemuck::cast_slice_mut(&mut values[..present]),
            4 * start as u64,
        )?;
        Ok(values)
    }
}
