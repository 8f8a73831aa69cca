//! Grafts a limiter into ONNX audio decoders, builds TensorRT engines, proves the limiter exact,
//! and runs the result.
//!
//! A decoder is grafted twice: with the limiter, and as a "noclip" twin that emits raw floats. The
//! verification holds the first to the reference limiter applied to the second.
//!
//! ```
//! use engine_build::{Build, Decoder, Graft, Latent, Model, Verify};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let source = concat!(env!("CARGO_MANIFEST_DIR"), "/audio-tests/fixtures/same-l/dec_fp16.onnx");
//! # let [limited, noclip, plan] = ["l.onnx", "n.onnx", "l.trt"].map(|name| folder.path().join(name));
//! let model = Model::load(source)?;
//! model.graft(&Graft::limited())?.save(&limited)?;
//! model.graft(&Graft::noclip())?.save(&noclip)?;
//!
//! Build::new().run(&limited, &plan)?;
//! assert!(Verify::new().pair(&limited, &noclip)?.passed());
//!
//! let audio = Decoder::open(&plan)?.decode(&Latent::new(256, vec![0.5; 256 * 3])?)?;
//! assert_eq!(audio.frames(), 3 * 4096);
//! # Ok(())
//! # }
//! ```
//!
//! Engines run where there is a GPU for them. Elsewhere their graphs run in ONNX Runtime, and
//! [`Decoder::runs_engine`] and [`Report::engines_executed`] say which it was. ONNX Runtime and
//! TensorRT-RTX are downloaded on first use. Progress and warnings go to the [`log`] crate.
//!
//! The default feature `cli` is the command line, which a program that uses only this library can
//! leave out.

mod api;
mod artifacts;
mod audio;
mod backend;
mod cancel;
#[cfg(feature = "cli")]
mod cli;
mod codec;
#[cfg(feature = "cli")]
mod columns;
mod files;
mod given;
mod inspect;
mod limiter;
#[cfg(feature = "listen")]
mod listen;
mod measure;
mod onnx;
mod panics;
mod passes;
mod pipeline;
mod progress;
#[cfg(feature = "python")]
mod python;
mod refusal;
mod remedy;
mod report;
mod serving;
#[cfg(test)]
mod testing;
mod time;
mod transcode;
mod verify;
#[cfg(feature = "weights")]
mod weights;

pub use api::{
    Audio, Bench, Build, Comparison, Decode, Decoder, DeviceSlice, Doctor, Element, Encode,
    Encoder, Engine, Error, Export, Finding, Graft, Inspect, Inspection, Kernels, Latent, Limit,
    Limiter, Model, Open, Plan, Problem, Report, Runtime, Stream, Timings, Transcoded, Transform,
    Verify,
};
#[cfg(feature = "listen")]
pub use api::{Listen, Listening};
pub use artifacts::Kind;
pub use audio::{Conversion, SampleFormat};
pub use backend::BackendChoice;
pub use cancel::Cancel;
#[cfg(feature = "cli")]
pub use cli::main;
pub use codec::Sample;
pub use measure::compare::Compare;
pub use passes::adapt::istft::{SpectrumForm, Window};
pub use passes::precision::Precision;
pub use passes::tuning::Tuning;
pub use pipeline::Pipeline;
pub use remedy::Remedy;
pub use transcode::decode::{Decoded, Written};
pub use transcode::encode::Encoded;
pub use transcode::limit::{Metering, Quantiser};
#[cfg(feature = "weights")]
pub use {api::Study, weights::Tier, weights::Weights};
