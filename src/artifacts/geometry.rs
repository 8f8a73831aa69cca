//! How a codec's latents relate to its audio.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

/// The longest call of the usual wide profile.
pub const MOST_LATENTS: usize = 4096;
/// Codes travel as float32, which holds every integer up to this.
const MOST_CODES: u32 = 1 << 24;

/// Lengths are in latents.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Codec {
    pub channels: usize,
    pub samples_per_latent: usize,
    /// The longest call when a signal is split into windows.
    pub window: usize,
    pub decoder_overlap: usize,
    pub encoder_overlap: usize,
    /// False for a codec that remembers more than any overlap, and so takes each signal in one
    /// call.
    #[serde(skip_serializing_if = "Clone::clone")]
    pub windowed: bool,
    /// For a codec whose latents are integer codes: how many each codebook has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub codebook_size: Option<u32>,
}

impl Default for Codec {
    fn default() -> Self {
        Self {
            channels: 2,
            samples_per_latent: 4096,
            window: 256,
            decoder_overlap: 16,
            encoder_overlap: 8,
            windowed: true,
            codebook_size: None,
        }
    }
}

impl Codec {
    pub fn check(&self) -> Result<()> {
        ensure!(
            (1..=64).contains(&self.channels),
            "channels must be from 1 to 64"
        );
        ensure!(
            (1..=1 << 16).contains(&self.samples_per_latent),
            "samples_per_latent must be from 1 to 65536"
        );
        ensure!(
            (4..=MOST_LATENTS).contains(&self.window) && self.window.is_multiple_of(2),
            "window must be even, from 4 to {MOST_LATENTS}"
        );
        let fits = |overlap: usize| overlap.is_multiple_of(2) && overlap <= self.window / 2;
        ensure!(
            fits(self.decoder_overlap) && fits(self.encoder_overlap),
            "an overlap must be even and at most half the window"
        );
        ensure!(
            self.codebook_size
                .is_none_or(|size| (2..=MOST_CODES).contains(&size)),
            "codebook_size must be from 2 to {MOST_CODES}"
        );
        Ok(())
    }
}
