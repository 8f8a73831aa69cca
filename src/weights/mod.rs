//! Weight tiers: what quantising a model's weights does to its audio.

mod audio_error;
mod c;
mod effect;
mod layers;
mod pot5;
mod study;
#[cfg(test)]
mod tests;
mod tiers;

pub use effect::Effect;
pub use layers::QuantisedLayer;
pub use study::{Study, Weights};
pub use tiers::Tier;
