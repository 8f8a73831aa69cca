//! Running graphs and building engines: ONNX Runtime, TensorRT and CUDA, all loaded at run time.

pub mod arrays;
pub mod call;
mod choice;
pub mod cpu;
pub mod driver;
mod engines;
mod gpu;
pub mod host;
pub mod lost;
pub mod native;
pub mod profile;
mod runnable;
pub mod runner;
pub mod stage;
mod tensor;
pub mod tensorrt;
#[cfg(test)]
pub mod tests;

pub use choice::{BackendChoice, Runtime};
pub use cpu::Cpu;
#[cfg(feature = "listen")]
pub use runnable::execution;
pub use runnable::{Backend, GraphSource, Runnable, Sizing};
pub use runner::{Binding, Device, ForeignStream, Loaded, Runner};
pub use tensor::{Tensor, Tensors};
