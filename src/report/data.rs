//! What a run found.

use super::check::{Check, Status};
use super::claim::Finding;
use super::table::{Part, Test};
use crate::artifacts::manifest::{Fallback, Manifest, Widening};
use crate::artifacts::{Codec, Kind, Member};
use crate::audio::SampleFormat;
use crate::audio::quantise::Rounding;
use crate::files::{self, Stamp};
use crate::limiter::LimiterParams;
use crate::passes::precision::shares::Shares;
use anyhow::Result;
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
    pub baseline: Option<Comparison>,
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
    #[serde(default, skip_serializing_if = "SampleFormat::is_default")]
    pub sample_format: SampleFormat,
    pub codec: Codec,
    pub suite: String,
    pub files: Vec<FileRecord>,
    /// The decoder's inputs that the recipe names, which `verify` uses again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recipe_inputs: Vec<PathBuf>,
    /// How the run was narrowed, and a limiter of the user's, a sentence each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scope: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub claims: Vec<Finding>,
    /// An output folder, as its repeat commands name it.
    #[serde(skip)]
    pub folder: Option<String>,
    pub checks: Vec<Check>,
    pub cases: Vec<CaseSummary>,
    pub quantiser: Option<Quantisers>,
    /// The error in the PCM that the limited decoder itself emits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub emitted_error: Option<QuantiserError>,
    /// For `decoder` and `encoder`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub weights: BTreeMap<String, Shares>,
    /// What `--precision auto` kept in float32.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub auto: Option<Widening>,
    /// Present where the default tuning missed its bound, and these files have the exact one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tuning_fallback: Option<Fallback>,
    pub study: Vec<Study>,
    pub precision_error: Option<PrecisionError>,
    pub trace: Option<Trace>,
}

/// What a file is to a run, written as `decoder-source`, `limited-graph` or `encoder-plan`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Role {
    Source(Kind),
    Graph(Member),
    Plan(Member),
}

impl From<Role> for String {
    fn from(role: Role) -> Self {
        match role {
            Role::Source(kind) => format!("{}oder-source", kind.prefix()),
            Role::Graph(member) => format!("{member:?}-graph").to_lowercase(),
            Role::Plan(member) => format!("{member:?}-plan").to_lowercase(),
        }
    }
}

impl TryFrom<String> for Role {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let products = Member::ALL
            .into_iter()
            .flat_map(|member| [Self::Graph(member), Self::Plan(member)]);
        let mut roles = products.chain([Kind::Dec, Kind::Enc].map(Self::Source));
        roles
            .find(|&role| String::from(role) == text)
            .ok_or(format!("unknown role {text:?}"))
    }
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
    #[serde(serialize_with = "super::check::whole_if_it_is")]
    pub pcm_peak: f32,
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

impl FileRecord {
    pub fn new(role: Role, path: String, stamp: &Stamp) -> Self {
        Self {
            role,
            path,
            sha256: stamp.sha256.clone(),
            bytes: stamp.bytes,
        }
    }

    /// The model that a graph was made from, once for the decoders and once for the encoder.
    pub fn of_source(member: Member, manifest: &Manifest) -> Option<Self> {
        let source = manifest
            .sources
            .first()
            .filter(|_| matches!(member, Member::Limited | Member::Encoder))?;
        Some(Self::new(
            Role::Source(member.kind()),
            source.path.clone(),
            &source.stamp,
        ))
    }
}

impl Run {
    /// Something was checked, and nothing failed.
    pub fn passed(&self) -> bool {
        let has = |status| self.checks.iter().any(|check| check.status == status);
        has(Status::Pass) && !has(Status::Fail)
    }

    /// Whether its files passed. None if it says nothing of them.
    pub fn verdict(&self, is_whole: bool) -> Option<bool> {
        // Cases that were chosen too quiet, or a file that is gone, say nothing against the rest.
        let condemns = |check: &Check| match check.id.test {
            Test::Engaged => is_whole && check.failed(),
            Test::PlansIntact | Test::GraphsIntact => false,
            _ => check.failed(),
        };
        (self.passed() || self.checks.iter().any(condemns)).then(|| self.passed())
    }

    /// False where only an encoder was checked.
    pub fn has_decoders(&self) -> bool {
        let mut parts = self.checks.iter().filter_map(|check| check.id.part);
        parts.any(|part| part != Part::Encoder)
    }

    pub fn check(&self, id: &str) -> Option<&Check> {
        self.checks.iter().find(|check| *check.id == *id)
    }

    /// False for the entry that stands for a run which did not finish.
    pub fn is_finished(&self) -> bool {
        self.check(&Test::Finished.id()).is_none()
    }

    pub fn file(&self, role: Role) -> Option<&FileRecord> {
        self.files.iter().find(|file| file.role == role)
    }

    /// What its precision is and what that costs, a line each.
    pub fn precision_lines(&self) -> Vec<String> {
        let mut lines: Vec<String> = self
            .weights
            .iter()
            .map(|(model, shares)| format!("Weights of the {model}: {shares}"))
            .collect();
        if let Some(error) = &self.precision_error {
            let how = if error.simulated {
                " (simulated on the CPU)"
            } else {
                ""
            };
            lines.push(format!(
                "Audio error against float32: {}{how}",
                crate::audio::decibels(error.error_to_signal_db)
            ));
        }
        if let Some(Widening {
            bound_db,
            runs,
            wide,
            ..
        }) = &self.auto
        {
            let count = wide.len();
            lines.push(format!("Nodes that auto kept in float32 to stay within {bound_db} dB: {count} (graphs tried: {runs})"));
            lines.extend(
                wide.iter()
                    .map(|wide| format!("  {}: {}", wide.node, wide.reason)),
            );
        }
        lines
    }

    /// What rounding gains, beside theory.
    pub fn quantiser_sentence(&self) -> Option<String> {
        let figures = self.quantiser.as_ref()?;
        let (truncate, nearest) = figures
            .truncate
            .error_to_signal_db
            .zip(figures.nearest.error_to_signal_db)?;
        Some(format!(
            "Rounding has {:.2} dB less error than truncation on this decoder's audio, where theory gives 6.02 dB.",
            crate::audio::rounded(truncate - nearest, 2)
        ))
    }

    /// The quantiser that the decoder is held to.
    pub fn quantiser_name(&self) -> &'static str {
        match (self.sample_format, self.rounding) {
            (SampleFormat::F32, _) => "none",
            (_, Rounding::Nearest) => "nearest",
            (_, Rounding::Truncate) => "truncate",
        }
    }

    /// What ran, in a sentence.
    pub fn execution(&self) -> String {
        let has_plans = self
            .files
            .iter()
            .any(|file| matches!(file.role, Role::Plan(_)));
        match (self.engines_executed, has_plans) {
            _ if !self.is_finished() => "It has no results.".into(),
            (true, _) => format!("The engines were executed: {}.", self.backend),
            (false, true) => {
                format!(
                    "The engines were built but not executed. The checks ran their graphs in {}.",
                    self.backend
                )
            }
            (false, false) => format!(
                "No engine was executed. The checks ran the graphs in {}.",
                self.backend
            ),
        }
    }
}

impl Report {
    pub fn new(runs: Vec<Run>, mut versions: BTreeMap<String, String>) -> Self {
        versions.insert(
            env!("CARGO_PKG_NAME").into(),
            env!("CARGO_PKG_VERSION").into(),
        );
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

    pub fn count(&self, status: Status) -> usize {
        self.runs
            .iter()
            .flat_map(|run| &run.checks)
            .filter(|check| check.status == status)
            .count()
    }

    pub fn note_seconds(&mut self, stage: &str, seconds: f64) {
        self.seconds
            .insert(stage.into(), (seconds * 1000.0).round() / 1000.0);
    }

    /// A failure in place of the report at `path`. Its runs stay, so that it is still a baseline.
    pub fn unfinished(path: &Path, error: Option<&str>, repeat: Option<String>) -> Self {
        let reason = error.unwrap_or("it is still running, or it was stopped");
        let (runs, versions) = Self::load(path)
            .map(|old| (old.runs, old.versions))
            .unwrap_or_default();
        let latest = Run {
            name: "the latest run".into(),
            checks: vec![Check {
                repeat,
                ..Test::Finished.id().count(1).on_failure(|| reason.into())
            }],
            ..Run::default()
        };
        Self::new([vec![latest], runs].concat(), versions)
    }

    /// With only the runs that finished.
    pub fn load(path: &Path) -> Result<Self> {
        let mut report: Self = files::load_json(path, "report", FORMAT)?;
        report.runs.retain(Run::is_finished);
        Ok(report)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Comparison {
    /// When the baseline was made.
    pub created: String,
    pub regressions: Vec<String>,
    /// What differs in sources, versions and settings.
    pub changes: Vec<String>,
}
