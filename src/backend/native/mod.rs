//! First-use set-up of native libraries, in the user's cache.
//!
//! Everything is fetched by name and pinned version through `pip` and `cargo`, so that the user's
//! mirrors and credentials apply.

mod cache;
mod header_crate;
mod headers;
pub mod tools;
mod wheel;

pub use wheel::{RTX_1_6_CUDA_12, RTX_1_6_CUDA_13, RTX_CUDA_12, RTX_CUDA_13, Wheel};
pub use {header_crate::HEADER_CRATE, wheel::ONNX_RUNTIME};

pub use cache::{Native, cache, cached};
