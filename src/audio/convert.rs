//! Brings any audio to a codec's rate and channels, keeping its duration and timing.

use super::{Format, Reader, from_decibels};
use crate::files::Spool;
use crate::remedy::Remedy;
use anyhow::{Result, ensure};
use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler, WindowFunction};

/// What is done to audio on its way into a codec, beside resampling.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conversion {
    /// A gain in decibels.
    pub gain_db: f64,
    /// Allows more channels than the codec has, which are averaged.
    pub downmix: bool,
}

/// Reads the whole file. Also returns what was converted or recovered, in words.
pub fn spool_for_codec(
    mut reader: Reader,
    wanted: Format,
    conversion: Conversion,
) -> Result<(Spool, Vec<String>)> {
    let (given, name) = (reader.format, reader.name.clone());
    ensure!(
        given.channels <= wanted.channels || conversion.downmix,
        Remedy::Downmix.cures(format!(
            "{name} has {} channels and the codec has {}",
            given.channels, wanted.channels
        ))
    );
    let mut notes = Vec::new();
    if given.channels != wanted.channels {
        notes.push(match given.channels {
            1 => format!("mono duplicated to {} channels", wanted.channels),
            channels => format!(
                "{channels} channels averaged into each of {}",
                wanted.channels
            ),
        });
    }
    let mut resampler = (given.rate != wanted.rate)
        .then(|| AlignedResampler::new(given.rate, wanted))
        .transpose()?;
    if resampler.is_some() {
        notes.push(format!(
            "resampled from {} to {} Hz",
            given.rate, wanted.rate
        ));
    }
    notes.iter().for_each(|note| log::info!("{name}: {note}"));

    let gain = from_decibels(conversion.gain_db) as f32;
    let (mut spool, mut mapped) = (Spool::new(wanted.channels)?, Vec::new());
    while let Some(piece) = reader.next_piece()? {
        mapped.clear();
        if given.channels == wanted.channels {
            mapped.extend(piece.iter().map(|sample| sample * gain));
        } else {
            let means = piece
                .chunks(given.channels)
                .map(|frame| frame.iter().sum::<f32>() / given.channels as f32);
            mapped.extend(means.flat_map(|mean| std::iter::repeat_n(mean * gain, wanted.channels)));
        }
        match &mut resampler {
            Some(resampler) => resampler.push(&mapped, &mut spool)?,
            None => spool.append(&mapped)?,
        }
    }
    resampler
        .map(|resampler| resampler.finish(&mut spool))
        .transpose()?;
    notes.append(&mut reader.warnings);
    Ok((spool, notes))
}

/// A resampler that drops its start-up delay and stops at the input's duration.
struct AlignedResampler {
    resampler: Fft<f32>,
    channels: usize,
    ratio: f64,
    pending: Vec<f32>,
    out: Vec<f32>,
    frames_in: usize,
    delay_left: usize,
}

impl AlignedResampler {
    fn new(rate: u32, wanted: Format) -> Result<Self> {
        let (from, to) = (rate as usize, wanted.rate as usize);
        // An even number of whole periods per chunk makes the delay a whole number of frames.
        let period = (1..=from)
            .find(|frames| (frames * to).is_multiple_of(from))
            .unwrap_or(from);
        let chunk = 2048usize.next_multiple_of(2 * period);
        let resampler = Fft::new_custom(
            from,
            to,
            chunk,
            1,
            wanted.channels,
            WindowFunction::BlackmanHarris2,
            FixedSync::Both,
        )?;
        Ok(Self {
            channels: wanted.channels,
            ratio: to as f64 / from as f64,
            pending: Vec::new(),
            out: vec![0.0; resampler.output_frames_max() * wanted.channels],
            frames_in: 0,
            delay_left: resampler.output_delay(),
            resampler,
        })
    }

    fn push(&mut self, audio: &[f32], spool: &mut Spool) -> Result<()> {
        self.frames_in += audio.len() / self.channels;
        self.pending.extend_from_slice(audio);
        while self.pending.len() >= self.resampler.input_frames_next() * self.channels {
            self.step(spool, usize::MAX)?;
        }
        Ok(())
    }

    fn finish(mut self, spool: &mut Spool) -> Result<()> {
        let frames = ((self.frames_in as f64 * self.ratio).round() as usize).max(1);
        while spool.rows() < frames {
            self.pending
                .resize(self.resampler.input_frames_next() * self.channels, 0.0);
            self.step(spool, frames - spool.rows())?;
        }
        Ok(())
    }

    fn step(&mut self, spool: &mut Spool, most_frames: usize) -> Result<()> {
        let channels = self.channels;
        let input =
            InterleavedSlice::new(&self.pending[..], channels, self.pending.len() / channels)?;
        let mut output = InterleavedSlice::new_mut(
            &mut self.out[..],
            channels,
            self.resampler.output_frames_max(),
        )?;
        let (used, made) = self
            .resampler
            .process_into_buffer(&input, &mut output, None)?;
        self.pending.drain(..used * channels);
        let skipped = self.delay_left.min(made);
        self.delay_left -= skipped;
        spool
            .append(&self.out[skipped * channels..][..(made - skipped).min(most_frames) * channels])
    }
}
