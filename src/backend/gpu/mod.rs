//! The GPU runner, on TensorRT and CUDA. `audio-tests/runtime` tests it.

mod context;
mod contexts;
mod cuda;
mod engine;
mod kept;
mod kernels;
mod loan;
mod runner;
mod staging;

pub use engine::LoadedPlan;
