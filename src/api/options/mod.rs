//! Every option, defined once for the Rust builders, the command line and Python.
//!
//! An option that several jobs take is in `shared.rs`, and any other is in its job's file.

pub mod advice;
#[cfg(feature = "cli")]
pub mod by_name;
pub mod define;
#[cfg(feature = "cli")]
pub mod flag;
mod istft;
#[cfg(feature = "cli")]
pub mod readers;
pub mod rules;
mod shared;
