//! What a run found, and its JSON, JUnit and HTML forms.

pub mod baseline;
mod check;
pub mod html;
pub mod junit;
pub mod plot;
#[cfg(test)]
mod tests;

pub use check::{Bound, Check, Mismatch, Sample, Status};

use crate::audio::quantise::Rounding;
use crate::files;
use crate::limiter::LimiterParams;
use crate::runtime::codec::Codec;
use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub format: u32,
    pub created: String,
    /// Pass or fail, never skip.
    pub verdict: Status,
    /// This program, the libraries that it used, and the GPU.
    pub versions: BTreeMap<String, String>,
    /// Wall time, by stage and inside each native library.
    pub seconds: BTreeMap<String, f64>,
    pub runs: Vec<Run>,
    pub baseline: Option<baseline::Comparison>,
}

/// One pair of decoders, verified.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    pub name: String,
    pub backend: String,
    /// False when graphs ran on the CPU, whether or not engines were built from them.
    pub engines_executed: bool,
    pub notes: Vec<String>,
    pub limiter: LimiterParams,
    pub rounding: Rounding,
    pub codec: Codec,
    pub suite: String,
    pub files: Vec<FileRecord>,
    /// The decoder's inputs that the recipe names, which `verify` uses again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recipe_inputs: Vec<PathBuf>,
    pub checks: Vec<Check>,
    pub cases: Vec<CaseSummary>,
    pub quantiser: Option<Quantisers>,
    pub study: Vec<Study>,
    pub precision_error: Option<PrecisionError>,
    pub trace: Option<Trace>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    DecoderSource,
    EncoderSource,
    LimitedGraph,
    NoclipGraph,
    EncoderGraph,
    LimitedPlan,
    NoclipPlan,
    EncoderPlan,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileRecord {
    pub role: Role,
    /// What the pipeline wrote is relative to its output folder; anything else is as given.
    pub path: String,
    pub sha256: String,
    pub bytes: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CaseSummary {
    pub name: String,
    pub route: String,
    pub calls: u64,
    pub samples: u64,
    pub raw_peak: f32,
    pub pcm_peak: u32,
    /// The samples whose PCM the limiter should change.
    pub limited_samples: u64,
    /// The samples that differ from the float32 host version.
    pub differing_samples: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct QuantiserError {
    /// None where there is no error or no signal.
    pub error_to_signal_db: Option<f64>,
    /// The mean error, in PCM steps.
    pub dc_lsb: f64,
}

/// From what the two forms of the tail emit for the decoder's own audio.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Quantisers {
    pub samples: u64,
    pub truncate: QuantiserError,
    pub nearest: QuantiserError,
}

/// One quantiser on a tone, over its level.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Study {
    pub quantiser: String,
    /// `tail` or `host`.
    pub measured_on: String,
    pub levels: Vec<StudyLevel>,
    /// Hertz and dBFS: the error's strongest bin in each band, for a tone at -60 dBFS.
    pub error_spectrum: Vec<[f64; 2]>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StudyLevel {
    pub level_db: f64,
    #[serde(flatten)]
    pub error: QuantiserError,
    pub theory_error_to_signal_db: f64,
    pub thd_n_db: Option<f64>,
    pub theory_thd_n_db: f64,
}

/// The raw audio of a converted decoder against that of its float32 form.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PrecisionError {
    pub error_to_signal_db: Option<f64>,
    pub simulated: bool,
}

/// One call in a few hundred steps: the first that failed, or else the one limited most.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trace {
    pub case: String,
    pub start_seconds: f64,
    pub step_seconds: f64,
    /// The lowest gain in each step.
    pub gain_db: Vec<f32>,
    /// The largest distance of the PCM from the unrounded float64 reference in each step.
    pub error_lsb: Vec<f32>,
}

impl Run {
    /// Something was checked, and nothing failed.
    pub fn passed(&self) -> bool {
        let has = |status| self.checks.iter().any(|check| check.status == status);
        has(Status::Pass) && !has(Status::Fail)
    }

    pub fn file(&self, role: Role) -> Option<&FileRecord> {
        self.files.iter().find(|file| file.role == role)
    }

    /// What ran, in a sentence.
    pub fn execution(&self) -> String {
        let has_plans = self.file(Role::LimitedPlan).or(self.file(Role::EncoderPlan)).is_some();
        match (self.engines_executed, has_plans) {
            (true, _) => format!("The engines were executed: {}.", self.backend),
            (false, true) => {
                format!("The engines were built but not executed. The checks ran their graphs in {}.", self.backend)
            }
            (false, false) => format!("No engine was executed. The checks ran the graphs in {}.", self.backend),
        }
    }
}

impl Report {
    pub fn new(runs: Vec<Run>, versions: BTreeMap<String, String>) -> Self {
        let passed = !runs.is_empty() && runs.iter().all(Run::passed);
        let created = format!("{:.0}", jiff::Timestamp::now());
        Self {
            format: FORMAT,
            created,
            verdict: Status::of(passed),
            versions,
            seconds: BTreeMap::new(),
            runs,
            baseline: None,
        }
    }

    pub fn load(path: &Path) -> Result<Self> {
        load_json(path, "report", FORMAT)
    }
}

/// Reads a JSON file whose `format` is at most `newest`.
pub fn load_json<T: DeserializeOwned>(path: &Path, kind: &str, newest: u32) -> Result<T> {
    let text = files::read_text(path)?;
    let load = || {
        let value: serde_json::Value = serde_json::from_str(&text)?;
        check_format(value["format"].as_i64(), newest)?;
        anyhow::Ok(serde_json::from_value(value)?)
    };
    load().with_context(|| format!("cannot read {} as a {kind}", path.display()))
}

/// Reads TOML whose `format` is at most `newest`.
pub fn parse_toml<T: DeserializeOwned>(text: &str, newest: u32) -> Result<T> {
    check_format(text.parse::<toml::Table>()?.get("format").and_then(toml::Value::as_integer), newest)?;
    Ok(toml::from_str(text)?)
}

fn check_format(found: Option<i64>, newest: u32) -> Result<()> {
    let found =
        found.with_context(|| format!("it has no format version; expected `format` to be the number {newest}"))?;
    ensure!(
        (1..=newest.into()).contains(&found),
        "it has format {found}, and this version reads up to {newest}; update engine-build"
    );
    Ok(())
}

/// JSON has no infinity.
pub fn finite(value: f64) -> Option<f64> {
    value.is_finite().then_some(value)
}

pub fn decibels(value: Option<f64>) -> String {
    value.map_or("none".into(), |value| format!("{value:.2} dB"))
}
