//! Audio of any length to latents, one window at a time.

use super::sequence::Sequence;
use super::session::{Lane, Session, Setting};
use crate::backend::{Backend, Runnable, Tensor, Tensors};
use crate::files::Spool;
use anyhow::{Context, Result, bail, ensure};
use ndarray::{Array2, Array3, s};
use std::ops::Range;

pub struct Encoder {
    pub session: Session,
    pub setting: Setting,
}

impl Encoder {
    pub fn open(backend: &dyn Backend, model: &Runnable, setting: Setting) -> Result<Self> {
        let sizing = setting.sizing(setting.codec.samples_per_latent);
        Ok(Self {
            session: Session::open(backend, model, sizing, setting.params.ceiling)?,
            setting,
        })
    }

    pub fn emits_codes(&self) -> bool {
        self.session
            .outputs()
            .first()
            .is_some_and(|latent| !latent.data_type.is_float())
    }

    /// The input of one call, padded with silence.
    pub fn input(audio: &dyn Sequence, frames: Range<usize>) -> Result<Tensors> {
        let present = audio.stretch(frames.start..frames.end.min(audio.length()))?;
        let mut padded = Array3::zeros((1, audio.width(), frames.len()));
        padded
            .slice_mut(s![0, .., ..present.ncols()])
            .assign(&present);
        Ok([(String::new(), Tensor::F32(padded.into_dyn()))].into())
    }

    /// Returns one row per latent. The audio is padded with silence to a whole number of them.
    pub fn encode(&mut self, audio: &dyn Sequence, lane: Lane) -> Result<Spool> {
        let (step, overlap) = (
            self.setting.codec.samples_per_latent,
            self.setting.codec.encoder_overlap,
        );
        let length = audio.length().div_ceil(step);
        let (lane, windows) = self
            .session
            .schedule(&self.setting, length, overlap, step, lane)?;
        let mut latent: Option<Spool> = None;
        for window in windows {
            crate::progress::step("encoding", window.keep.start, length);
            let output = self.session.run_for_first(
                Self::input(audio, window.span.start * step..window.span.end * step)?,
                lane,
            )?;
            let (&[1, width @ 1..=usize::MAX, found] | &[width @ 1..=usize::MAX, found]) =
                output.shape()
            else {
                bail!(
                    "the encoder's output: expected the shape [1, channels, length], found {:?}",
                    output.shape()
                );
            };
            let expected = window.span.len();
            ensure!(
                found == expected,
                "the encoder made {found} latents of {} frames; expected {expected}",
                expected * step
            );
            let values = Array2::from_shape_vec((width, found), output.into_values())?;
            let spool = match &mut latent {
                Some(spool) => spool,
                None => latent.insert(Spool::new(width)?),
            };
            spool.append(
                &values
                    .slice(s![.., window.kept(1)])
                    .t()
                    .iter()
                    .copied()
                    .collect::<Vec<f32>>(),
            )?;
        }
        latent.context("there is no audio to encode")
    }
}
