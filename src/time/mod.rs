//! Reads from a graph how far in time one latent reaches, so that the answer holds for every input.
//!
//! Each tensor that runs along time gets a `Timeline`, by a small rule for each operator. One with
//! no rule is unbounded. The same walk along the batch shows whether its entries ever meet.

mod attending;
mod attention;
mod branches;
mod elements;
mod ends;
mod inputs;
pub mod positions;
mod reshape;
mod rotary;
mod rules;
mod scope;
mod tables;
#[cfg(test)]
mod tests;
mod timeline;
mod timing;
mod units;
mod walk;

pub use attention::HIDING;
pub use branches::decided;
pub use inputs::{Inputs, Size, time_axis_of};
pub use rules::{Rule, Use};
pub use scope::{Along, Scope};
pub use timing::{
    NoiseAxes, Timing, batch_mixed_by, explained, is_taken_as_channels, noise_axes, state_length,
};
pub use units::{Hop, MOST_PERIOD, Reach};
pub use walk::{Course, Noise, Walk};
