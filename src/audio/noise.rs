//! Seeded noise, the same on every run.

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

pub fn gaussian(count: usize, seed: u64) -> Vec<f32> {
    ChaCha8Rng::seed_from_u64(seed)
        .sample_iter(StandardNormal)
        .take(count)
        .collect()
}
