//! The library's errors.

use crate::backend::lost::DeviceLost;
use crate::cancel::Cancelled;
use crate::codec::FailedStream;
use crate::refusal::Refusal;
use crate::remedy::{Curable, Remedy};
use std::fmt;
use std::ops::Deref;

/// Why a call failed. Each message names the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A value that the caller gave cannot be used, such as a latent of the wrong width, one that
    /// holds NaN, or a length that no profile takes.
    #[error("{0}")]
    Input(Problem),
    /// A file cannot be read or written.
    #[error("{message}")]
    Io {
        /// What the operating system said.
        kind: std::io::ErrorKind,
        /// The file, and the cause.
        message: Problem,
    },
    /// A file or folder is not a model that can be used.
    #[error("{0}")]
    Model(Problem),
    /// The graph has no tail that can be replaced, or a pass cannot be applied to it.
    #[error("{0}")]
    Graft(Problem),
    /// TensorRT cannot be set up, or cannot build the graph.
    #[error("{0}")]
    Build(Problem),
    /// A model cannot be started, or failed while it ran.
    #[error("{0}")]
    Run(Problem),
    /// An earlier call of this stream lost audio, so it takes no chunk until it is reset.
    #[error("{0}")]
    FailedStream(Problem),
    /// CUDA has met an error after which it runs nothing more in this process. Every later call on a
    /// GPU fails in the same way, until the process is started again.
    #[error("{0}")]
    DeviceLost(Problem),
    /// The caller stopped it, with a [`Cancel`](crate::Cancel).
    #[error("it was cancelled")]
    Cancelled,
}

/// What went wrong. It reads as its text.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    text: String,
    remedy: Option<Remedy>,
}

impl Error {
    /// What the caller could choose otherwise, where that is known.
    pub fn remedy(&self) -> Option<Remedy> {
        match self {
            Self::Input(it)
            | Self::Model(it)
            | Self::Graft(it)
            | Self::Build(it)
            | Self::Run(it) => it.remedy,
            Self::Io { .. } | Self::FailedStream(_) | Self::DeviceLost(_) | Self::Cancelled => None,
        }
    }
}

impl<T: Into<String>> From<T> for Problem {
    fn from(text: T) -> Self {
        let (text, remedy) = (text.into(), None);
        Self { text, remedy }
    }
}

impl Deref for Problem {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(self)
    }
}

pub(super) trait Classify<T> {
    /// Refusals and failures of I/O are known by their cause. Any other error is of the `usual`
    /// kind.
    fn or_else_is(self, usual: fn(Problem) -> Error) -> Result<T, Error>;
}

impl<T> Classify<T> for anyhow::Result<T> {
    fn or_else_is(self, usual: fn(Problem) -> Error) -> Result<T, Error> {
        self.map_err(|error| {
            // Whatever was being read or written at the time is not to blame.
            if let Some(lost) = error.downcast_ref::<DeviceLost>() {
                return Error::DeviceLost(lost.to_string().into());
            }
            let message = Problem {
                text: format!("{error:#}"),
                remedy: error.downcast_ref().map(|it: &Curable| it.remedy),
            };
            match error.downcast_ref::<std::io::Error>() {
                _ if error.is::<Cancelled>() => Error::Cancelled,
                _ if error.is::<FailedStream>() => Error::FailedStream(message),
                _ if error.is::<Refusal>() => Error::Input(message),
                Some(cause) => Error::Io {
                    kind: cause.kind(),
                    message,
                },
                None => usual(message),
            }
        })
    }
}
