//! What a verification found.

use super::error::{Classify, Error};
use crate::report::{self, Status, html, junit};
use std::path::Path;

/// What a verification found.
#[derive(Clone, Debug)]
pub struct Report(pub(crate) report::Report);

impl Report {
    /// Reads a `report.json`.
    pub fn load(file: impl AsRef<Path>) -> Result<Self, Error> {
        let report = report::Report::load(file.as_ref()).or_else_is(Error::Input)?;
        let empty = format!("{} has no run that finished", file.as_ref().display());
        match report.runs.is_empty() {
            true => Err(Error::Input(empty.into())),
            false => Ok(Self(report)),
        }
    }

    /// Whether something was checked and nothing failed.
    pub fn passed(&self) -> bool {
        self.0.verdict == Status::Pass
    }

    /// False if the checks ran graphs on the CPU.
    pub fn engines_executed(&self) -> bool {
        self.0.runs.iter().all(|run| run.engines_executed)
    }

    /// The names of the checks that failed, such as `codec.exact-host`.
    pub fn failures(&self) -> Vec<&str> {
        let checks = self.0.runs.iter().flat_map(|run| &run.checks);
        checks
            .filter(|check| check.failed())
            .map(|check| &*check.id)
            .collect()
    }

    /// Everything, in the format of `report.json`.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(&self.0).unwrap_or_default()
    }

    /// As JUnit XML.
    pub fn to_junit(&self) -> String {
        junit::render(&self.0).unwrap_or_default()
    }

    /// As one page, which starts with these warnings.
    pub fn to_html(&self, warnings: &[String]) -> String {
        html::render(&self.0, warnings)
    }
}
