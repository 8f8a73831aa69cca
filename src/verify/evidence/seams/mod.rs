//! What `decode`, `push` and `encode` deliver, against one call on the same signal.

mod decoder;
mod encoder;
mod trial;

pub use decoder::{DecoderSeams, OnSignal};
pub(super) use decoder::{in_steps, of_decoder, telling_cases};
pub use encoder::EncoderSeams;
pub(super) use encoder::of_encoder;
pub use trial::{Gap, NoSeam, Windowed};
