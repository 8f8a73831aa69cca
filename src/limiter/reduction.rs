//! How much the limiter worked.

use crate::audio::power_to_decibels;
use serde::Serialize;
use std::fmt;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Reduction {
    pub most_db: f64,
    /// Over the time that is limited.
    pub mean_db: f64,
    pub limited_share: f64,
    #[serde(skip)]
    blocks: [u64; 2],
}

impl Reduction {
    pub fn add(&mut self, block_gains: &[f32]) {
        let [limited, all] = &mut self.blocks;
        for level in block_gains
            .iter()
            .filter(|&&gain| gain < 1.0)
            .map(|&gain| reduction_db(gain))
        {
            *limited += 1;
            self.mean_db += (level - self.mean_db) / *limited as f64;
            self.most_db = self.most_db.max(level);
        }
        *all += block_gains.len() as u64;
        self.limited_share = *limited as f64 / (*all).max(1) as f64;
    }
}

impl fmt::Display for Reduction {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (
            percent,
            Self {
                most_db, mean_db, ..
            },
        ) = (100.0 * self.limited_share, self);
        write!(
            out,
            "Gain reduction: up to {most_db:.2} dB, {mean_db:.2} dB on average while limiting; limited {percent:.2}% of the time."
        )
    }
}

pub fn reduction_db(gain: f32) -> f64 {
    power_to_decibels(f64::from(gain.max(f32::MIN_POSITIVE)).powi(-2))
}
