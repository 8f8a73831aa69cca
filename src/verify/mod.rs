//! Proves that a limited decoder's PCM is the reference limiter applied to its noclip twin's audio.

mod behaviour;
mod cases;
mod codec_route;
mod diagnosis;
mod encoder;
mod exactness;
mod job;
mod material;
#[cfg(test)]
mod profile_tests;
mod quantiser;
mod raw;
mod reference_error;
mod run;
mod seams;
mod signals;
mod subject;
mod suite;
mod tail;
#[cfg(test)]
mod tests;

pub use material::{Material, Selection, Source};
pub use run::Verifier;
pub use subject::{Pair, Subject};
pub use suite::{Level, Route};
