//! Judges the evidence, in one file for each family of checks. Nothing here can run a model.

pub mod against_graph;
pub mod behaviour;
pub mod ceilings;
pub mod chunking;
pub mod claims;
pub mod codec;
pub mod coverage;
pub mod diagnosis;
pub mod differences;
pub mod encoder;
pub mod exactness;
pub mod expectation;
pub mod precision;
pub mod quantiser;
pub mod seams;
pub mod steps;
pub mod true_peak;
pub mod twins;
pub mod unclipped;
