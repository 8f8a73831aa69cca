//! Measuring models: how fast one runs, and where two of them part.

pub mod bench;
pub mod compare;
pub mod rows;
pub mod streams;
