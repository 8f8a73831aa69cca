//! The `engine-build` program. Its interface is the command line; see the README.

mod audio;
mod cli;
mod executor;
mod files;
mod inspect;
mod limiter;
mod listen;
mod onnx;
mod panics;
mod passes;
mod pipeline;
mod progress;
mod report;
mod runtime;
#[cfg(test)]
mod testing;
mod verify;
mod weights;

pub use cli::main;
