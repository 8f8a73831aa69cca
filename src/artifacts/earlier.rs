//! The report of a folder from an earlier release, which holds what its other files lack.

use super::{Codec, Kind, REPORT};
use crate::limiter::LimiterParams;
use serde::Deserialize;
use serde::de::IgnoredAny;
use std::path::{Path, PathBuf};

#[derive(Deserialize)]
struct Report {
    runs: Vec<Run>,
}

#[derive(Deserialize)]
pub struct Run {
    pub name: String,
    pub limiter: LimiterParams,
    #[serde(default)]
    pub recipe_inputs: Vec<PathBuf>,
    codec: Codec,
    files: Vec<File>,
    checks: Vec<Check>,
    /// Reports have had these since verdicts have had a file of their own.
    claims: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct File {
    sha256: String,
}

#[derive(Deserialize)]
struct Check {
    status: String,
}

impl Run {
    /// Whether a file passed, if this report is what holds its verdict.
    pub fn verdict_on(&self, sha256: &str) -> Option<bool> {
        let has = |status: &str| self.checks.iter().any(|check| check.status == status);
        (self.claims.is_none() && self.lists(sha256)).then(|| has("pass") && !has("fail"))
    }

    pub fn has_other_decoder_windows(&self, codec: &Codec) -> bool {
        let windows = |it: &Codec| (it.window, it.decoder_overlap, it.context(Kind::Dec));
        self.claims.is_some() && windows(&self.codec) != windows(codec)
    }

    pub fn lists(&self, sha256: &str) -> bool {
        self.files.iter().any(|file| file.sha256 == sha256)
    }
}

/// Empty if there is no report that can be read.
pub fn runs(folder: &Path) -> Vec<Run> {
    let report = crate::files::load_json::<Report>(&folder.join(REPORT), "report", 1);
    report.map_or(Vec::new(), |report| report.runs)
}
