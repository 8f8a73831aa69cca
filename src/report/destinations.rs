//! Where a caller wants a report.

use std::path::{Path, PathBuf};

/// `-` is standard output.
#[derive(Clone, Debug, Default)]
pub struct Destinations {
    pub json: Option<PathBuf>,
    pub junit: Option<PathBuf>,
    pub html: Option<PathBuf>,
    /// The file of an earlier report to compare with.
    pub baseline: Option<PathBuf>,
    /// Gives the warnings that the page starts with. Only the owner of the log knows them.
    pub warnings: Option<fn() -> Vec<String>>,
    /// The shell command that started the run, for the report of one that does not finish.
    pub command: Option<String>,
}

impl Destinations {
    pub fn paths(&self) -> [Option<&Path>; 3] {
        [&self.json, &self.junit, &self.html].map(Option::as_deref)
    }
}
