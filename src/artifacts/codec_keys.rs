//! What a recipe states of how a codec's latents relate to its audio.

use super::Kind;
use crate::time::{Hop, MOST_PERIOD, Reach};
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

/// The longest call of the usual wide profile.
pub const MOST_LATENTS: usize = 4096;
/// Codes travel as float32, which holds every integer up to this.
const MOST_CODES: u32 = 1 << 24;

/// Lengths are in latents.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "CodecKeys", into = "CodecKeys")]
pub struct Codec {
    pub channels: usize,
    pub samples_per_latent: usize,
    /// As the decoder's graph shows it, which may be no whole number.
    pub hop: Option<Hop>,
    /// The decoder takes only multiples of this.
    pub length_step: usize,
    /// The longest call when a signal is split into windows.
    pub window: usize,
    /// None for what the context needs.
    pub decoder_overlap: Option<usize>,
    pub encoder_overlap: Option<usize>,
    /// None until the graph is read.
    pub decoder_context: Option<Context>,
    pub encoder_context: Option<Context>,
    /// Whether `decoder_context` was asked for, and is less than the decoder reaches.
    pub approximate: bool,
    /// False where each signal must go in one call.
    pub windowed: bool,
    /// For a codec whose latents are integer codes: how many each codebook has.
    pub codebook_size: Option<u32>,
}

/// The same as a recipe states it. The pipeline finds what is missing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct CodecKeys {
    pub channels: Option<usize>,
    pub samples_per_latent: Option<usize>,
    pub window: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub length_step: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decoder_overlap: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoder_overlap: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub windowed: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub codebook_size: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decoder_context: Option<Context>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoder_context: Option<Context>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approximate: Option<bool>,
}

/// How much of a signal reaches one step of a model's output.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    rename_all = "lowercase",
    expecting = "\"unbounded\", or a table such as { past = 10, future = 10, period = 1 }"
)]
pub enum Context {
    /// No stretch of a signal gives what the whole does.
    Unbounded,
    #[serde(untagged)]
    Bounded(Reach),
}

impl Context {
    pub fn reach(self) -> Option<Reach> {
        match self {
            Self::Bounded(reach) => Some(reach),
            Self::Unbounded => None,
        }
    }
}

impl std::fmt::Display for Context {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self::Bounded(Reach {
            past,
            future,
            period,
        }) = self
        else {
            return write!(out, "unbounded");
        };
        write!(out, "{past} latents of the past and {future} of the future")?;
        match period {
            1 => Ok(()),
            _ => write!(out, ", in groups of {period}"),
        }
    }
}

impl From<CodecKeys> for Codec {
    /// What nothing states is as in SAME.
    fn from(keys: CodecKeys) -> Self {
        Self {
            channels: keys.channels.unwrap_or(2),
            samples_per_latent: keys.samples_per_latent.unwrap_or(4096),
            hop: None,
            approximate: keys.approximate == Some(true),
            length_step: keys.length_step.unwrap_or(1),
            window: keys.window.unwrap_or(256),
            decoder_overlap: keys.decoder_overlap,
            encoder_overlap: keys.encoder_overlap,
            decoder_context: keys.decoder_context,
            encoder_context: keys.encoder_context,
            windowed: keys.windowed.unwrap_or(true),
            codebook_size: keys.codebook_size,
        }
    }
}

impl From<Codec> for CodecKeys {
    fn from(codec: Codec) -> Self {
        Self {
            channels: Some(codec.channels),
            samples_per_latent: Some(codec.samples_per_latent),
            window: Some(codec.window),
            length_step: Some(codec.length_step).filter(|&step| step > 1),
            decoder_overlap: codec.decoder_overlap,
            encoder_overlap: codec.encoder_overlap,
            decoder_context: codec.decoder_context,
            encoder_context: codec.encoder_context,
            approximate: codec.approximate.then_some(true),
            windowed: (!codec.windowed).then_some(false),
            codebook_size: codec.codebook_size,
        }
    }
}

impl Default for Codec {
    fn default() -> Self {
        CodecKeys::default().into()
    }
}

impl Codec {
    pub fn context(&self, kind: Kind) -> Option<Context> {
        match kind {
            _ if !self.windowed => Some(Context::Unbounded),
            Kind::Dec => self.decoder_context,
            Kind::Enc => self.encoder_context,
        }
    }

    pub fn overlap(&self, kind: Kind) -> Option<usize> {
        match kind {
            Kind::Dec => self.decoder_overlap,
            Kind::Enc => self.encoder_overlap,
        }
    }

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
            (4..=MOST_LATENTS).contains(&self.window),
            "window must be from 4 to {MOST_LATENTS}"
        );
        ensure!(
            (1..=MOST_PERIOD).contains(&self.length_step),
            "length_step must be from 1 to {MOST_PERIOD}"
        );
        let half = MOST_LATENTS / 2;
        let mut overlaps = self.decoder_overlap.into_iter().chain(self.encoder_overlap);
        ensure!(
            overlaps.all(|overlap| overlap <= half),
            "an overlap must be at most {half}"
        );
        let contexts = self.decoder_context.into_iter().chain(self.encoder_context);
        ensure!(
            contexts
                .filter_map(Context::reach)
                .all(|reach| reach.past.max(reach.future) <= half
                    && (1..=MOST_PERIOD).contains(&reach.period)),
            "a context must be at most {half} latents to each side, with a period from 1 to {MOST_PERIOD}"
        );
        ensure!(
            self.codebook_size
                .is_none_or(|size| (2..=MOST_CODES).contains(&size)),
            "codebook_size must be from 2 to {MOST_CODES}"
        );
        Ok(())
    }
}
