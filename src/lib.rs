//! The `engine-build` program.

mod audio;
mod executor;
mod files;
mod limiter;
mod onnx;
mod panics;
mod passes;
mod progress;
mod report;
mod runtime;
mod verify;
