//! The public interface. It is kept small, because every release must go on serving it.

mod bench;
mod build;
mod compare;
mod decoder;
mod device;
mod doctor;
mod encoder;
mod engine;
mod error;
mod findings;
mod inspect;
mod limiter;
#[cfg(feature = "listen")]
mod listen;
mod model;
mod open;
pub mod options;
mod pipeline;
mod publish;
mod push;
mod report;
#[cfg(feature = "cli")]
pub mod report_text;
mod runtime;
mod signals;
mod stream;
#[cfg(test)]
mod tests;
mod transcode;
mod verify;
#[cfg(feature = "weights")]
mod weights;

pub use bench::{Bench, Timings};
pub use build::{Build, Plan};
pub use compare::Comparison;
pub use decoder::Decoder;
pub use device::{DeviceSlice, Element};
pub use doctor::{Doctor, Finding};
pub use encoder::Encoder;
pub use engine::Engine;
pub use error::{Error, Problem};
pub use inspect::{Inspect, Inspection, Kernels};
pub use limiter::{Limit, Limiter};
#[cfg(feature = "listen")]
pub use listen::{Listen, Listening};
pub use model::{Graft, Model, Transform};
pub use open::{Export, Open};
pub use report::Report;
pub use runtime::Runtime;
#[cfg(feature = "python")]
pub use signals::check_frames;
pub use signals::{Audio, Latent};
pub use stream::Stream;
pub use transcode::{Decode, Encode, Transcoded};
pub use verify::Verify;
#[cfg(feature = "weights")]
pub use weights::Study;
