//! The only way that anything above runs a model, so that what is verified is what users run.
//!
//! A `Geometry` says what a model takes and gives. A `Planner` turns that into calls, and runs
//! nothing. The `Scheduler` makes those calls, for whole signals, streams and batches alike.

mod batches;
mod decoding;
mod destination;
mod encoding;
mod entry;
mod geometry;
mod guesses;
pub mod latent_file;
mod limiter_delay;
mod measuring;
mod models;
mod piece;
mod planner;
pub mod probe;
mod progress;
pub mod reading;
mod running;
mod scheduler;
mod sequence;
mod session;
mod shared_model;
mod signal;
mod step_planner;
mod stepping;
mod stream;
#[cfg(test)]
mod tests;
mod tracks;
mod warm_up;

pub use geometry::{Geometry, Lengths, Memory};
pub use models::Models;
pub use piece::{Piece, Sample};
pub use planner::{Chunking, Planner, Window};
pub use scheduler::{Scheduler, sizing, why_not_windowed};
pub use sequence::{Latent, Planar, Sequence};
pub use session::Session;
pub use shared_model::{ProfileChoice, SharedModel};
pub use signal::DeviceMemory;
pub use stream::{FailedStream, StreamState};
pub use tracks::{Track, Tracks};
