//! Describes a model from its graph alone. Nothing here runs one or reads its weights.

pub mod codes;
pub mod contract;
mod data_flow;
pub mod kernels;
pub mod masks;
mod slices;
pub mod spec;
pub mod structure;
pub mod summary;
#[cfg(test)]
mod tests;
pub mod timing;
pub mod trunks;
pub mod unbuildable;
pub mod vocoder;
