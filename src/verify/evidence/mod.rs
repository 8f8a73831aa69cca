//! Runs the models, and keeps what they gave. Nothing here knows a check or a bound.
//!
//! Audio waits on disk, so that only one large model is loaded at a time.

pub mod audition;
pub mod behaviour;
pub mod clipping;
pub mod derived;
pub mod encoder;
pub mod graphs;
pub mod limited;
pub mod loader;
pub mod noclip;
pub mod overflow;
pub mod precision;
pub mod probe;
pub mod raw;
pub mod seams;
pub mod steps;
pub mod store;
pub mod tail;
pub mod tail_stream;
