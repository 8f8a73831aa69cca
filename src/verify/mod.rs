//! Proves that a limited decoder's PCM is the reference limiter applied to its noclip twin's audio.
//!
//! `cases` is what is fed in, `evidence` runs the models on it, and `checks` judges what they gave.

mod cases;
mod checks;
mod decoders;
mod evidence;
mod excerpts;
mod inventory;
mod notes;
mod repeat;
mod run;
mod subject;
mod subjects;
#[cfg(test)]
mod tests;
pub mod verdict;

#[cfg(test)]
pub use cases::edges::WORST_FOR_THE_METER;
pub use cases::material::{Material, Selection, Source};
pub use cases::suite::{Level, Route};
pub use evidence::audition::Audition;
pub use run::Verifier;
pub use subject::Subject;
pub use subjects::Subjects;
