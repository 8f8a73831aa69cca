//! Audio in and out. Samples are interleaved float32 with full scale at 1.

mod compressed;
mod convert;
pub mod distance;
mod format;
mod input;
mod layout;
mod level;
pub mod meter;
mod noise;
pub mod other_formats;
pub mod quantise;
mod read;
pub mod spectrum;
mod tags;
#[cfg(test)]
mod tests;
mod unsupported;
mod wav;
mod write;

pub use convert::{Conversion, spool_for_codec};
pub use read::Reader;
pub use write::WavWriter;

pub use format::{Format, SampleFormat, check_rate};
pub use level::{decibels, finite, first_non_finite, from_decibels, power_to_decibels, rounded};
pub use noise::gaussian;
