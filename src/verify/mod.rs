//! Proves that a limited decoder's PCM is the reference limiter applied to its noclip twin's audio.

mod against_graph;
mod audition;
mod behaviour;
mod bursts;
mod cases;
mod ceilings;
mod chunking;
mod diagnosis;
mod differences;
mod edges;
mod encoder;
mod exactness;
mod expectation;
mod job;
mod limited_route;
mod material;
mod noclip_route;
mod overflow;
mod quantiser;
mod raw;
mod reference_error;
mod repeat;
mod run;
mod seams;
mod signals;
mod subject;
mod suite;
mod tail;
mod tail_stream;
#[cfg(test)]
mod tests;
mod true_peak;
mod unclipped;
mod variations;

pub use audition::Audition;
#[cfg(test)]
pub use edges::WORST_FOR_THE_METER;
pub use material::{Material, Selection, Source};
pub use run::Verifier;
pub use subject::{Pair, Subject};
pub use suite::{Level, Route};
