//! Log targets with a meaning of their own. Only `cli` prints; everything else logs.

/// A passing state, which the next one replaces.
pub const STATUS: &str = "engine_build::status";
/// Something that is no fault, but is shown even with `--quiet`.
pub const NOTICE: &str = "engine_build::notice";

/// Says that `done` of a task's `total` steps are finished.
pub fn step(task: impl std::fmt::Display, done: usize, total: usize) {
    log::info!(target: STATUS, done, total; "{task}");
}
