//! How far a signal has come, and the call that takes it further.

use std::ops::Range;

/// How far a signal has come.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// The frames that its calls have given.
    pub(super) frames: usize,
    /// No later call takes an earlier latent.
    pub first_needed: usize,
    /// For `Chunking::Chunks`: the latents that count as having come.
    pub(super) arrived: usize,
    pub(super) is_over: bool,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub span: Range<usize>,
    /// The frames of its output that the signal takes. None is up to its end.
    pub from: usize,
    pub until: Option<usize>,
    /// For a step: the signal's length, once that is known.
    pub end: Option<usize>,
    /// The signal's progress once it has run.
    pub then: Progress,
}
