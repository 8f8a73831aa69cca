//! The GPU runner, on TensorRT and CUDA. `docs/engines.md` says what has run on a GPU.

mod cuda;
mod runner;
#[cfg(test)]
mod state_tests;
#[cfg(test)]
mod tests;

pub use runner::GpuRunner;

pub use cuda::Cuda;
