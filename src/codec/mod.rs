//! The only way that anything above runs a model, so that what is verified is what users run.

mod decoder;
mod encoder;
pub mod latent_file;
mod sequence;
mod session;
mod stream;
#[cfg(test)]
mod tests;
pub mod windows;

pub use decoder::{Decoder, Piece};
pub use encoder::Encoder;
pub use sequence::{Planar, Sequence, check_latent};
pub use session::{Lane, Refusal, Session, Setting, latent_ranges};
pub use windows::{Chunking, Window};
