//! First-use set-up of native libraries, in the user's cache.
//!
//! Everything is fetched by name and pinned version through `pip` and `cargo`, so that the user's
//! mirrors and credentials apply.

mod cache;
mod headers;
pub mod tools;
mod wheel;

pub use headers::{HEADERS_CRATE, HEADERS_VERSION};
pub use wheel::{ONNX_RUNTIME, RTX_1_6_CUDA_12, RTX_1_6_CUDA_13, RTX_CUDA_12, RTX_CUDA_13, Wheel};

pub use cache::{Native, cache, cached};
