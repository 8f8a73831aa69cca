//! What is fed in: suites, signals, the user's own material, and the cases derived from those.

pub mod bursts;
pub mod call;
pub mod edges;
pub mod material;
pub mod signals;
pub mod stimuli;
pub mod suite;
pub mod tones;
pub mod variations;
