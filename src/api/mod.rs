//! The public interface. It is kept small, because every release must go on serving it.

mod build;
mod codec;
mod error;
mod limiter;
mod model;
mod runtime;
mod signals;
mod verify;

pub use build::{Build, Plan};
pub use codec::{Decoder, Encoder, Open};
pub use error::Error;
pub use limiter::Limiter;
pub use model::{Graft, Model};
pub use runtime::Runtime;
pub use signals::{Audio, Latent};
pub use verify::{Report, Verify};
