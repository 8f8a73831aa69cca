//! Latents of any length to audio, one window at a time.

use super::sequence::Sequence;
use super::session::{Lane, Refusal, Session, Setting};
use super::windows::{Chunking, Window};
use crate::audio::{SampleFormat, gaussian};
use crate::backend::{Backend, Runnable, Sizing, Tensor, Tensors};
use crate::files::Spool;
use crate::inspect::codes;
use anyhow::{Result, bail, ensure};
use ndarray::{Axis, concatenate, s};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use std::ops::Range;

pub struct Decoder {
    pub session: Session,
    pub setting: Setting,
    /// What the stream that is under way has emitted.
    pub(super) streamed_frames: usize,
}

/// One call's audio, and the part of it that the whole signal takes.
pub struct Piece {
    /// `[1, frames, channels]`: PCM from a limited decoder, and floats from a noclip one.
    pub audio: Tensor,
    pub keep: Range<usize>,
}

impl Piece {
    /// The kept samples as they were emitted, and their format. `stated` settles that of integers.
    pub fn into_kept(self, stated: SampleFormat) -> Result<(SampleFormat, Vec<f32>)> {
        let format = match (self.audio.data_type().is_float(), stated) {
            (true, _) => SampleFormat::F32,
            (false, SampleFormat::F32) => SampleFormat::S16,
            (false, stated) => stated,
        };
        let kept = self.kept_samples();
        let mut values = self.audio.into_emitted(format)?;
        values.truncate(kept.end);
        values.drain(..kept.start);
        let range = -format.full_scale() - 1.0..=format.full_scale();
        ensure!(
            format == SampleFormat::F32 || values.iter().all(|steps| range.contains(steps)),
            "the decoder's PCM does not fit {format}; keep a plan's .json file, which gives its format, beside it"
        );
        Ok((format, values))
    }
    pub fn channels(&self) -> usize {
        self.audio.shape()[2]
    }

    /// The kept part's place among the interleaved samples.
    pub fn kept_samples(&self) -> Range<usize> {
        self.keep.start * self.channels()..self.keep.end * self.channels()
    }
}

impl Decoder {
    pub fn open(backend: &dyn Backend, model: &Runnable, setting: Setting) -> Result<Self> {
        Self::open_sized(backend, model, setting, setting.sizing(1))
    }

    pub fn open_sized(
        backend: &dyn Backend,
        model: &Runnable,
        mut setting: Setting,
        sizing: Sizing,
    ) -> Result<Self> {
        let session = Session::open(backend, model, sizing, setting.params.ceiling)?;
        let codes = session
            .signal()
            .ok()
            .filter(|signal| !signal.data_type.is_float());
        if let (Some(codes), Some(graph), None) = (codes, &model.graph, setting.codec.codebook_size)
        {
            setting.codec.codebook_size = codes::codebook_size(&graph.load()?.graph, &codes.name);
        }
        Ok(Self {
            session,
            setting,
            streamed_frames: 0,
        })
    }

    /// Seeded noise, or seeded codes for a decoder that takes those.
    pub fn random_latent(&self, width: usize, length: usize, seed: u64) -> Result<Spool> {
        if self.session.signal()?.data_type.is_float() {
            return Spool::holding(width, &gaussian(width * length, seed));
        }
        // Every codebook has the codes 0 and 1.
        let (size, mut random) = (
            self.setting.codec.codebook_size.unwrap_or(2),
            ChaCha8Rng::seed_from_u64(seed),
        );
        Spool::holding(
            width,
            &(0..width * length)
                .map(|_| random.random_range(0..size) as f32)
                .collect::<Vec<_>>(),
        )
    }

    /// The calls that decode this many latents in a lane, and the lane that they take.
    pub fn schedule(&self, length: usize, lane: Lane) -> Result<(Lane, Vec<Window>)> {
        let (lane, mut windows) = self.session.schedule(
            &self.setting,
            length,
            self.setting.codec.decoder_overlap,
            1,
            lane,
        )?;
        // A latent that only makes the length even would still pull the limiter's gain down before
        // it.
        if let Some(last) = windows.last_mut().filter(|last| last.span.end > length)
            && self.takes(last.span.len() - 1, lane)?
        {
            last.span.end = length;
        }
        Ok((lane, windows))
    }

    pub fn takes(&self, length: usize, lane: Lane) -> Result<bool> {
        Ok(self
            .session
            .ranges(lane, 1)?
            .iter()
            .any(|range| range.contains(&length)))
    }

    /// The input of one call. A span that passes the end repeats the last latent.
    pub fn input(latent: &dyn Sequence, span: &Range<usize>) -> Result<Tensors> {
        let mut values = latent.stretch(span.start..span.end.min(latent.length()))?;
        while values.ncols() < span.len() {
            values = concatenate![Axis(1), values, values.slice(s![.., -1..])];
        }
        let values = if values.is_standard_layout() {
            values
        } else {
            values.as_standard_layout().into_owned()
        };
        Ok([(
            String::new(),
            Tensor::F32(values.insert_axis(Axis(0)).into_dyn()),
        )]
        .into())
    }

    /// One call by itself, whose audio is `[batch, frames, channels]`.
    pub fn call(&mut self, inputs: Tensors, lane: Lane) -> Result<Tensor> {
        let outputs = self.session.run(inputs, lane)?;
        self.lined_up(outputs)
    }

    /// The frames that one more latent adds, given a call on `span` that made `frames`. DAC and
    /// Vocos emit a constant number more or fewer than their hop times their length.
    pub fn hop(
        &mut self,
        latent: &dyn Sequence,
        span: &Range<usize>,
        frames: usize,
        lane: Lane,
    ) -> Result<usize> {
        let (length, stated) = (span.len(), self.setting.codec.samples_per_latent);
        if frames == stated * length {
            return Ok(stated);
        }
        let Some(other) = [length.saturating_sub(2), length + 2]
            .into_iter()
            .find(|&other| self.takes(other, lane).unwrap_or(false))
        else {
            return Ok((frames + length / 2) / length);
        };
        let other_frames = self
            .call(
                Self::input(latent, &(span.start..span.start + other))?,
                lane,
            )?
            .shape()[1];
        Ok(other_frames.abs_diff(frames) / 2)
    }

    pub fn check_width(&self, latent: &dyn Sequence) -> Result<()> {
        let found = latent.width();
        let width = self.session.signal_width().unwrap_or(found);
        let refusal = Refusal(format!(
            "expected a latent of {width} channels, found {found}"
        ));
        ensure!(found == width, refusal);
        Ok(())
    }

    /// Hands over each window's audio as soon as it is made.
    pub fn decode(
        &mut self,
        latent: &dyn Sequence,
        mut each: impl FnMut(Piece) -> Result<()>,
    ) -> Result<()> {
        self.check_width(latent)?;
        if self.session.has_own_state() || matches!(self.setting.chunking, Chunking::Chunks(_)) {
            return self.decode_in_turn(latent, each);
        }
        let (lane, windows) = self.schedule(latent.length(), None)?;
        let mut known_hop = None;
        for window in &windows {
            crate::progress::step("decoding", window.keep.start, latent.length());
            let audio = self.call(Self::input(latent, &window.span)?, lane)?;
            let frames = audio.shape()[1];
            let hop = match known_hop {
                _ if windows.len() == 1 && window.span == window.keep => 0,
                Some(hop) => hop,
                None => *known_hop.insert(self.hop(latent, &window.span, frames, lane)?),
            };
            let keep = window.kept_frames(hop, frames, window.keep.end == latent.length())?;
            each(Piece { audio, keep })?;
        }
        Ok(())
    }
}

pub(super) fn checked_audio(audio: Tensor) -> Result<Tensor> {
    match *audio.shape() {
        [1..=usize::MAX, 1..=usize::MAX, 1..=64] => Ok(audio),
        ref other => bail!(
            "expected audio of shape [1, frames, channels], as a grafted decoder emits it, found {other:?}"
        ),
    }
}
