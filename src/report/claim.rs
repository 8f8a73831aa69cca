//! The claims of a pass, and what a run found of each.

use super::check::Status;
use super::table::Claim;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::fmt;

/// Whether a claim holds in one run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    /// The claim.
    pub text: String,
    pub status: Status,
    /// Its opposite, where a check has disproved it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub denial: Option<String>,
    /// The checks that show it, that disprove it, or that did not pass.
    pub checks: Vec<String>,
}

impl Claim {
    pub const ALL: [Self; 5] = [
        Self::Exact,
        Self::Trunk,
        Self::ErrorBound,
        Self::Seamless,
        Self::Approximate,
    ];

    /// The claim and its opposite.
    fn sentences(self) -> [&'static str; 2] {
        match self {
            Self::Exact => ["The limiter is exact", "The limiter is not exact"],
            Self::Trunk => [
                "The two decoders differ only in the limiter",
                "The two decoders differ in more than the limiter",
            ],
            Self::ErrorBound => [
                "Each model is within its error bound",
                "A model is outside its error bound",
            ],
            Self::Seamless => [
                "Windows and streams give the same audio as one call",
                "Windows or streams do not give the same audio as one call",
            ],
            Self::Approximate => [
                "The decoder's windows and streams are approximate, within their error bound",
                "The decoder's approximate windows or streams are outside their error bound",
            ],
        }
    }

    pub fn shown_by(self, checks: Vec<impl Into<String>>) -> Finding {
        let (mut seen, checks) = (HashSet::new(), checks.into_iter().map(Into::into));
        Finding {
            text: self.sentences()[0].into(),
            status: Status::Pass,
            denial: None,
            checks: checks
                .filter(|id: &String| seen.insert(id.clone()))
                .collect(),
        }
    }

    pub fn not_shown_without(self, checks: Vec<impl Into<String>>) -> Finding {
        Finding {
            status: Status::Fail,
            ..self.shown_by(checks)
        }
    }

    pub fn disproved_by(self, checks: Vec<impl Into<String>>) -> Finding {
        Finding {
            denial: Some(self.sentences()[1].into()),
            ..self.not_shown_without(checks)
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (text, checks) = (&self.text, self.checks.join(", "));
        match (&self.denial, self.status) {
            (Some(denial), _) => write!(out, "{denial}: {checks} failed"),
            (_, Status::Pass) if checks.is_empty() && text == Claim::Seamless.sentences()[0] => {
                write!(
                    out,
                    "There are no windows or streams: each signal goes in one call"
                )
            }
            (_, Status::Pass) if checks.is_empty() => write!(out, "{text}: everything is float32"),
            (_, Status::Pass) => write!(out, "{text}: shown by {checks}"),
            _ => write!(
                out,
                "It is not shown that {}: {checks} did not pass",
                text.to_lowercase()
            ),
        }
    }
}
