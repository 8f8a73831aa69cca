//! TensorRT, standard or RTX, through a shim that is compiled on first use.

mod abi;
mod build;
pub mod kernels;
mod library;
mod locate;
pub mod messages;
pub mod plan;
pub mod shim;
mod shim_source;
mod targets;
mod version;

pub use build::BuildOptions;
#[cfg(test)]
pub use build::Built;
pub use locate::Installation;
pub use locate::rtx_wheel;
#[cfg(feature = "cli")]
pub use locate::unseen_resources;
pub use targets::{Release, Targets, TooOld, is_rtx_target};
pub use version::{Flavour, Version};

pub use library::TensorRt;
