//! Graph passes. Each reads and edits a `Model`, and none runs one.

pub mod adapt;
pub mod axes;
pub mod batchnorm;
mod blocks;
mod clamps;
pub mod cpu_form;
pub mod cut;
pub mod dither;
pub mod extract;
pub mod float_output;
pub mod graft;
pub mod layer;
pub mod limiter;
pub mod lower;
pub mod noise;
pub mod opset;
mod overlap;
pub mod phase;
pub mod plain;
pub mod precision;
pub mod record;
pub mod sequence;
pub mod step;
pub mod tail;
pub mod taps;
#[cfg(test)]
mod tests;
pub mod tf32;
mod tiles;
pub mod tuning;
pub mod user_limiter;
