//! A measured value against its limit.

use super::table::{Bound, Id, Test};
use crate::remedy::Remedy;
use serde::{Deserialize, Serialize, Serializer};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Pass,
    Fail,
    Skip,
}

impl Status {
    pub fn of(passed: bool) -> Self {
        if passed { Self::Pass } else { Self::Fail }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&format!("{self:?}").to_uppercase())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    pub id: Id,
    pub status: Status,
    pub measured: Option<f64>,
    pub limit: Option<Bound>,
    pub unit: String,
    /// Why it was skipped, or what a failure means.
    pub detail: Option<String>,
    pub mismatch: Option<Mismatch>,
    /// For a failure with no mismatch: the command that fails in the same way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeat: Option<String>,
    /// The check whose failure explains this one's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows_from: Option<Id>,
    /// For a skip: the check that shows what this one would have.
    #[serde(skip)]
    pub cover: Option<Id>,
    #[serde(skip)]
    pub remedy: Option<Remedy>,
}

/// PCM is written as an integer, and float output as it is.
pub(super) fn whole_if_it_is<S: Serializer>(value: &f32, out: S) -> Result<S::Ok, S::Error> {
    // JSON has no NaN and no infinity.
    let value = if value.is_finite() { *value } else { f32::MAX };
    match value as i64 {
        whole if whole as f32 == value => out.serialize_i64(whole),
        _ => out.serialize_f32(value),
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub case: String,
    pub frame: u64,
    pub seconds: f64,
    pub channel: usize,
    #[serde(serialize_with = "whole_if_it_is")]
    pub expected: f32,
    #[serde(serialize_with = "whole_if_it_is")]
    pub actual: f32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mismatch {
    pub count: u64,
    /// Where the fault starts in the case of the worst sample.
    pub first: Sample,
    pub worst: Sample,
    pub tolerance_that_would_pass_lsb: u32,
    pub repeat: String,
    /// Short WAVs around the worst sample.
    pub excerpts: Vec<String>,
    /// The same audio, for the page.
    #[serde(skip)]
    pub excerpt: Option<Excerpt>,
}

/// Interleaved audio around a sample.
#[derive(Clone, Debug)]
pub struct Excerpt {
    pub channels: usize,
    /// That sample's frame within it.
    pub worst_frame: usize,
    pub raw: Vec<f32>,
    pub expected: Vec<f32>,
    pub actual: Vec<f32>,
}

impl Sample {
    pub fn is_same_place(&self, other: &Self) -> bool {
        (&self.case, self.frame, self.channel) == (&other.case, other.frame, other.channel)
    }
}

impl Mismatch {
    /// `test` is the one that found it.
    pub fn extent(&self, test: Test) -> String {
        let differ = match test {
            Test::ExactHost | Test::NearHost => "differ from the float32 host limiter's",
            Test::ExactReference => "differ too much from the float64 reference limiter's",
            Test::Transparent => "differ from the raw audio, quantised with no limiter",
            Test::Ceiling => "are over the ceiling",
            _ => "differ from those of one call",
        };
        match (self.count, self.tolerance_that_would_pass_lsb) {
            (count, _) if !self.worst.actual.is_finite() => {
                format!("{count} samples {differ}, and the worst is not finite")
            }
            (count, u32::MAX) => {
                format!("{count} samples {differ}, some by far more than full scale")
            }
            (count, most) => format!("{count} samples {differ}, by up to {most} LSB"),
        }
    }
}

impl Id {
    /// Against the table's limit.
    pub fn measured(self, value: f64) -> Check {
        let limit = self.test.row().limit;
        self.within(value, limit)
    }

    pub fn count(self, count: usize) -> Check {
        self.measured(count as f64)
    }

    /// A value that is not a number fails.
    pub fn within(self, value: f64, limit: f64) -> Check {
        let row = self.test.row();
        let limit = (row.bound)(limit);
        Check {
            status: Status::of(match limit {
                Bound::AtMost(most) => value <= most,
                Bound::AtLeast(least) => value >= least,
            }),
            measured: crate::audio::finite(value),
            limit: Some(limit),
            unit: row.unit.into(),
            detail: None,
            ..self.skipped("")
        }
    }

    pub fn skipped(self, reason: impl Into<String>) -> Check {
        Check {
            id: self,
            status: Status::Skip,
            measured: None,
            limit: None,
            unit: String::new(),
            detail: Some(reason.into()),
            mismatch: None,
            repeat: None,
            follows_from: None,
            cover: None,
            remedy: None,
        }
    }
}

impl Check {
    pub fn cured_by(self, remedy: Remedy) -> Self {
        let remedy = (!self.passed()).then_some(remedy);
        Self { remedy, ..self }
    }

    pub fn covered_by(self, cover: Id) -> Self {
        Self {
            cover: Some(cover),
            ..self
        }
    }

    pub fn meaning(&self) -> &'static str {
        self.id.test.row().meaning
    }

    pub fn passed(&self) -> bool {
        self.status == Status::Pass
    }

    pub fn failed(&self) -> bool {
        self.status == Status::Fail
    }

    pub fn on_failure(self, detail: impl FnOnce() -> String) -> Self {
        Self {
            detail: self.failed().then(detail),
            ..self
        }
    }

    pub fn measured_text(&self) -> String {
        self.measured.map_or("-".into(), |value| {
            // What is not finite is stored as the largest float32.
            if value >= f32::MAX.into() {
                return "not finite".into();
            }
            format!("{} {}", number(value), self.unit).trim_end().into()
        })
    }

    pub fn limit_text(&self) -> String {
        match self.limit {
            Some(Bound::AtMost(most)) => format!("<= {}", number(most)),
            Some(Bound::AtLeast(least)) => format!(">= {}", number(least)),
            None => "-".into(),
        }
    }

    pub fn limit_with_unit(&self) -> String {
        let limit = self
            .limit_text()
            .replace("<=", "at most")
            .replace(">=", "at least");
        format!("{limit} {}", self.unit).trim_end().into()
    }

    /// What a failed check compares, the detail and the mismatch, a line each.
    pub fn explanation(&self) -> Vec<String> {
        let meaning = self.failed().then(|| self.meaning());
        let mut lines =
            Vec::from_iter(meaning.map(|sentence| format!("What should hold: {sentence}")));
        lines.extend(
            self.follows_from
                .iter()
                .map(|cause| format!("It follows from {cause}.")),
        );
        lines.extend(self.detail.clone());
        lines.extend(
            self.repeat
                .iter()
                .map(|command| format!("repeat: {command}")),
        );
        if let Some(
            mismatch @ Mismatch {
                first,
                worst,
                repeat,
                excerpts,
                ..
            },
        ) = &self.mismatch
        {
            lines.extend([
                mismatch.extent(self.id.test),
                format!("first: {first}"),
                format!("worst: {worst}"),
                format!("repeat: {repeat}"),
            ]);
            lines.extend(
                (!excerpts.is_empty()).then(|| format!("excerpts: {}", excerpts.join(", "))),
            );
        }
        lines
    }
}

fn number(value: f64) -> String {
    let text = if value.abs() < 1.0 {
        format!("{:.6}", crate::audio::rounded(value, 6))
    } else {
        format!("{value:.2}")
    };
    text.trim_end_matches('0').trim_end_matches('.').into()
}

impl fmt::Display for Sample {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            case,
            frame,
            seconds,
            channel,
            expected,
            actual,
        } = self;
        write!(
            out,
            "{case:?} at {seconds:.6} s (frame {frame}), channel {channel}: expected {expected}, actual {actual}"
        )
    }
}
