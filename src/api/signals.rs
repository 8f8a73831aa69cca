//! Latents and audio in memory.

use super::error::{Classify, Error};
use crate::artifacts::Codec;
use crate::audio::quantise::{self, FULL_SCALE};
use crate::audio::{Format, SampleFormat, WavWriter};
use crate::codec::{Sequence, latent_file};
use ndarray::Array2;
use std::path::Path;

/// One signal as a codec holds it: channels over time. Integer codes are held as whole floats.
#[derive(Clone, Debug, PartialEq)]
pub struct Latent(pub(super) Array2<f32>);

impl Latent {
    /// Takes one whole channel after another, as in an array of shape `[channels, length]`.
    ///
    /// ```
    /// let latent = engine_build::Latent::new(256, vec![0.0; 256 * 10])?;
    /// assert_eq!(latent.length(), 10);
    /// # Ok::<(), engine_build::Error>(())
    /// ```
    pub fn new(channels: usize, values: Vec<f32>) -> Result<Self, Error> {
        let count = values.len();
        let array = count
            .checked_div(channels)
            .and_then(|length| Array2::from_shape_vec((channels, length), values).ok());
        array.map(Self).ok_or_else(|| {
            Error::Input(format!(
                "{count} values do not fill {channels} channels evenly"
            ))
        })
    }

    /// Reads each entry of the batch in an `.npy`, `.npz` or `.safetensors` file.
    pub fn load(path: impl AsRef<Path>) -> Result<Vec<Self>, Error> {
        let batch =
            latent_file::open(path.as_ref(), &Codec::default(), None).or_else_is(Error::Input)?;
        batch
            .iter()
            .map(|entry| Self::copy_of(entry).or_else_is(Error::Input))
            .collect()
    }

    pub(super) fn copy_of(latent: &dyn Sequence) -> anyhow::Result<Self> {
        Ok(Self(
            latent
                .stretch(0..latent.length())?
                .as_standard_layout()
                .into_owned(),
        ))
    }

    /// Its channels, or its codebooks.
    pub fn channels(&self) -> usize {
        self.0.nrows()
    }

    /// Its steps in time.
    pub fn length(&self) -> usize {
        self.0.ncols()
    }

    /// One whole channel after another.
    pub fn values(&self) -> &[f32] {
        self.0.as_slice().unwrap_or_default()
    }
}

/// Interleaved audio from a decoder.
#[derive(Clone, Debug, PartialEq)]
pub struct Audio {
    pub(super) samples: Vec<f32>,
    pub(super) format: Format,
    pub(super) stored_as: SampleFormat,
}

impl Audio {
    /// With full scale at 1. A limited decoder's are its PCM values divided by 32767.
    pub fn samples(&self) -> &[f32] {
        &self.samples
    }

    /// As 16-bit PCM: exactly what a limited decoder emitted, or raw audio clipped and rounded.
    pub fn to_pcm(&self) -> Vec<i16> {
        self.samples
            .iter()
            .map(|&sample| quantise::nearest(sample))
            .collect()
    }

    /// The samples in each frame.
    pub fn channels(&self) -> usize {
        self.format.channels
    }

    /// The samples in each channel.
    pub fn frames(&self) -> usize {
        self.samples.len() / self.format.channels
    }

    /// In hertz.
    pub fn sample_rate(&self) -> u32 {
        self.format.rate
    }

    /// Writes a WAV: 16-bit from a limited decoder, and float32 from a noclip one.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let save = || {
            let mut writer = WavWriter::create(
                path.as_ref(),
                self.format,
                self.stored_as,
                Some(self.frames() as u64),
            )?;
            if self.stored_as == SampleFormat::F32 {
                writer.write(&self.samples)
            } else {
                writer.write(&self.to_pcm())
            }?;
            writer.finish()
        };
        save().or_else_is(Error::Input)
    }

    pub(super) fn of_piece(piece: crate::codec::Piece, rate: u32) -> anyhow::Result<Self> {
        let (format, kept) = (Format::new(rate, piece.channels())?, piece.kept_samples());
        let (stored_as, scale) = if piece.audio.data_type().is_float() {
            (SampleFormat::F32, 1.0)
        } else {
            (SampleFormat::S16, FULL_SCALE)
        };
        Ok(Self {
            samples: piece.audio.into_values()[kept]
                .iter()
                .map(|sample| sample / scale)
                .collect(),
            format,
            stored_as,
        })
    }
}
