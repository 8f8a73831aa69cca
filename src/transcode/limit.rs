//! The engine's tail on the host: a file in, a limited WAV out, in constant memory.

use crate::artifacts::{CodecSpec, Output};
use crate::audio::meter::{Levels, Meter};
use crate::audio::quantise::{self, Tpdf};
use crate::audio::{Reader, SampleFormat, WavWriter, from_decibels};
use crate::limiter::reduction::Reduction;
use crate::limiter::stream::{Part, StreamLimiter};
use anyhow::{Result, ensure};
use serde::Serialize;

/// How an integer format is reached.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Quantiser {
    /// Round to nearest, ties to even
    #[default]
    Nearest,
    /// Toward zero, as the published decoders do
    Truncate,
    /// Triangular dither, then round
    Tpdf,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub gain_db: f64,
    pub quantiser: Quantiser,
    pub metered: bool,
}

/// Levels before and after the limiter. It serialises to the JSON that `limit` prints.
#[derive(Serialize)]
pub struct Metering {
    seconds: f64,
    /// After the gain.
    pub(crate) before: Levels,
    /// Of what was written.
    pub(crate) after: Levels,
    pub(crate) reduction: Reduction,
    /// The samples that an integer format could not hold.
    clipped_samples: u64,
}

pub fn run(
    mut reader: Reader,
    out: &Output,
    spec: &CodecSpec,
    options: Options,
) -> Result<Option<Metering>> {
    let (format, gain) = (reader.format, from_decibels(options.gain_db) as f32);
    let (params, stored_as) = (spec.params().at_rate(format.rate)?, spec.tail.format);
    params.ceiling.check_fits(stored_as)?;
    let mut stream = StreamLimiter::new(&params, format.channels);
    let mut writer = WavWriter::create(out, format, stored_as, reader.expected_frames)?;
    let mut quantising = Quantising {
        format: stored_as,
        quantiser: options.quantiser,
        dither: Tpdf::default(),
        floats: Vec::new(),
        pcm: Vec::new(),
        bytes: Vec::new(),
    };
    let mut meters = options
        .metered
        .then(|| anyhow::Ok([Meter::new(format)?, Meter::new(format)?]))
        .transpose()?;
    let (mut reduction, mut samples, mut clipped_samples) = (Reduction::default(), 0, 0);
    loop {
        let mut piece = reader.next_piece()?;
        if let Some(piece) = piece.as_mut().filter(|_| gain != 1.0) {
            piece.iter_mut().for_each(|sample| *sample *= gain);
            ensure!(
                gain < 1.0 || crate::audio::first_non_finite(piece).is_none(),
                "the gain takes a sample past the range of float32"
            );
        }
        let part = match &piece {
            Some(piece) => stream.process(piece),
            None => stream.flush(),
        };
        quantising.write(&part, &mut writer)?;
        if let Some([before, after]) = &mut meters {
            before.add(part.input())?;
            after.add(quantising.written())?;
            reduction.add(&part.gains());
            samples += part.input().len();
        }
        if stored_as != SampleFormat::F32 && params.ceiling.linear() > 1.0 {
            part.limit(&mut quantising.floats, |sample| sample);
            clipped_samples += quantising
                .floats
                .iter()
                .filter(|sample| sample.abs() > 1.0)
                .count() as u64;
        }
        if piece.is_none() {
            break;
        }
    }
    writer.finish()?;
    if clipped_samples > 0 {
        log::warn!(
            "{clipped_samples} samples were past full scale, and were clipped; the format f32 keeps them"
        );
    }
    let seconds = (samples / format.channels) as f64 / f64::from(format.rate);
    Ok(meters.map(|[before, after]| Metering {
        seconds,
        before: before.levels(),
        after: after.levels(),
        reduction,
        clipped_samples,
    }))
}

struct Quantising {
    format: SampleFormat,
    quantiser: Quantiser,
    dither: Tpdf,
    floats: Vec<f32>,
    pcm: Vec<i16>,
    bytes: Vec<u8>,
}

impl Quantising {
    fn write(&mut self, part: &Part, writer: &mut WavWriter) -> Result<()> {
        let (format, quantiser) = (self.format, self.quantiser);
        // The graph's own two quantisers go through the limiter's vector loop.
        match (format, quantiser) {
            (SampleFormat::S16, Quantiser::Nearest) => part.limit(&mut self.pcm, quantise::nearest),
            (SampleFormat::S16, Quantiser::Truncate) => {
                part.limit(&mut self.pcm, quantise::truncate)
            }
            _ => part.limit(&mut self.floats, |sample| sample),
        }
        let full_scale = f64::from((1u32 << (8 * format.bytes() - 1)) - 1);
        let steps = self.floats.iter().map(|&sample| {
            let steps = f64::from(sample) * full_scale;
            let whole = match quantiser {
                Quantiser::Nearest => steps.round_ties_even(),
                Quantiser::Truncate => steps,
                Quantiser::Tpdf => self.dither.round(steps),
            };
            whole.clamp(-full_scale, full_scale) as i32
        });
        match (format, quantiser) {
            (SampleFormat::F32, _) => return writer.write(&self.floats),
            (SampleFormat::S24, _) => {
                self.bytes.clear();
                steps.for_each(|steps| self.bytes.extend_from_slice(&steps.to_le_bytes()[..3]));
                return writer.write(&self.bytes);
            }
            (SampleFormat::S16, Quantiser::Tpdf) => {
                self.pcm = steps.map(|steps| steps as i16).collect()
            }
            (SampleFormat::S16, _) => {}
        }
        writer.write(&self.pcm)
    }

    /// The last part, as a reader of the file would see it.
    fn written(&mut self) -> &[f32] {
        match self.format {
            SampleFormat::S16 => {
                self.floats = self
                    .pcm
                    .iter()
                    .map(|&steps| f32::from(steps) / 32768.0)
                    .collect()
            }
            SampleFormat::S24 => {
                self.floats = self
                    .bytes
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&[a, b, c]| i32::from_le_bytes([0, a, b, c]) as f32 / 2f32.powi(31))
                    .collect();
            }
            SampleFormat::F32 => {}
        }
        &self.floats
    }
}
