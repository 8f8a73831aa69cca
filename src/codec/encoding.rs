//! Audio of any length to latents.

use super::destination::{Destination, Layout};
use super::scheduler::Scheduler;
use super::sequence::Sequence;
use super::shared_model::ProfileChoice;
use super::signal::{DeviceMemory, Signal};
use crate::backend::ForeignStream;
use crate::backend::call::View;
use crate::files::Spool;
use anyhow::{Context, Result, bail, ensure};
use ndarray::{Array2, ArrayView2, s};
use std::ops::Range;

impl Scheduler {
    pub fn emits_codes(&self) -> bool {
        !self.session.outputs()[0].data_type.is_float()
    }

    /// The audio is padded with silence to a whole number of latents.
    pub fn length_for(&self, frames: usize) -> usize {
        frames.div_ceil(self.steps_per_latent())
    }

    /// Hands over each window's latents, as `[channels, steps]`.
    pub fn encode_each(
        &mut self,
        audio: &dyn Sequence,
        profile_choice: ProfileChoice,
        mut each: impl FnMut(ArrayView2<f32>) -> Result<()>,
    ) -> Result<()> {
        let (channels, found) = (
            self.session.signal_width().unwrap_or(audio.width()),
            audio.width(),
        );
        ensure!(
            found == channels,
            "the encoder takes {channels} channels, found {found}"
        );
        let to = &mut |_, output: View, keep: Range<usize>| {
            let shape = latent_shape(output.shape)?;
            let values = Array2::from_shape_vec(shape, output.to_tensor()?.into_values())?;
            each(values.slice(s![.., keep]))
        };
        self.run_one(
            Signal::Host(audio),
            profile_choice,
            &mut Destination::Host(to),
        )
    }

    /// Returns one row per latent.
    pub fn encode(&mut self, audio: &dyn Sequence, profile_choice: ProfileChoice) -> Result<Spool> {
        let mut latent: Option<Spool> = None;
        self.encode_each(audio, profile_choice, |values| {
            let spool = match &mut latent {
                Some(spool) => spool,
                None => latent.insert(Spool::new(values.nrows())?),
            };
            spool.append(&Vec::from_iter(values.t().iter().copied()))
        })?;
        latent.context("there is no audio to encode")
    }

    /// From `memory[0]` to `memory[1]`, queued in the order of `stream`. Returns the latents' length.
    pub fn encode_on_device(
        &mut self,
        memory: [DeviceMemory; 2],
        stream: ForeignStream,
    ) -> Result<usize> {
        let steps = self.steps_per_latent();
        self.run_on_device(memory, stream, |frames| {
            Layout::Planar(frames.div_ceil(steps))
        })
    }
}

/// Its channels and length.
pub(super) fn latent_shape(shape: &[usize]) -> Result<[usize; 2]> {
    match *shape {
        [1, width @ 1..=usize::MAX, length] | [width @ 1..=usize::MAX, length] => {
            Ok([width, length])
        }
        _ => {
            bail!("the encoder's output: expected the shape [1, channels, length], found {shape:?}")
        }
    }
}
