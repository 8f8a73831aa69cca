//! The reference limiter of `limiter/SPEC.md`, three times over.
//!
//! `host` and `passes::limiter` do the same float32 operations in the same order. `reference`
//! shares only the parameters with them, so that agreeing with it means something.

pub mod host;
mod params;
pub mod reduction;
pub mod reference;
pub mod stream;
pub mod taps;
#[cfg(test)]
mod tests;

pub use params::{BLOCK, Ceiling, DEFAULT_RATE, LimiterParams};
