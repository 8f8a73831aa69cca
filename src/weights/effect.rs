//! What quantised weights do to a model's audio.

use serde::Serialize;
use std::fmt;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    /// None if the output did not change at all.
    ErrorToSignalDb(Option<f64>),
    /// Samples no longer line up, so there is no error to state.
    LengthChanged {
        from: Vec<usize>,
        to: Vec<usize>,
    },
    NotFinite,
}

impl Effect {
    /// Larger is worse.
    pub fn severity(&self) -> f64 {
        if let Self::ErrorToSignalDb(level) = self {
            level.unwrap_or(f64::NEG_INFINITY)
        } else {
            f64::INFINITY
        }
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::ErrorToSignalDb(Some(level)) => write!(out, "{level:.2} dB"),
            Self::ErrorToSignalDb(None) => write!(out, "unchanged"),
            Self::LengthChanged { from, to } => {
                write!(out, "the length changed from {from:?} to {to:?}")
            }
            Self::NotFinite => write!(out, "NaN or infinity"),
        }
    }
}
