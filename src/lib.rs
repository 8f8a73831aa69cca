//! The `engine-build` program.

mod audio;
mod files;
mod limiter;
mod onnx;
mod panics;
mod passes;
