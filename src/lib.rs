//! The `engine-build` program.

mod files;
mod onnx;
