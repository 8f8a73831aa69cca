//! What a step graph is made for, and the inputs that place a step in its signal.

use crate::time::Inputs;

/// int32 `[batch]`: the latents that came before this step.
pub const POSITION_INPUT: &str = "step_position";
/// int32 `[batch]`: the signal's length in latents, or `OPEN_END` until that is known.
pub const END_INPUT: &str = "step_end";
pub const OPEN_END: i32 = i32::MAX;
/// What the name of each input's time axis ends with.
pub const LENGTH: &str = "step_length";
/// Only the key of a model's noise has a row for each.
const USUAL_SIGNALS: u64 = 64;

#[derive(Clone)]
pub struct Options {
    pub inputs: Inputs,
    /// The most signals in a step.
    pub signals: u64,
    /// The shortest and the longest signal that the source takes in one call.
    pub lengths: [usize; 2],
    /// No step need be longer.
    pub window: usize,
}

impl Options {
    /// For a graph that no engine's profiles bound.
    pub fn for_any_runtime(inputs: Inputs) -> Self {
        Self {
            signals: if inputs.batched().next().is_some() {
                USUAL_SIGNALS
            } else {
                1
            },
            lengths: [1, 4096],
            window: 256,
            inputs,
        }
    }
}
