//! A streaming limiter emits its audio late. Here that delay is taken out again.

use super::decoding::audio_shape;
use super::destination::Destination;
use super::entry::Position;
use super::scheduler::Scheduler;
use super::shared_model::ProfileChoice;
use crate::backend::call::State;
use crate::backend::{Tensor, Tensors};
use crate::limiter::{LimiterParams, state};
use crate::passes::limiter::{STATE_INPUT, STATE_OUTPUT};
use anyhow::{Context, Result, ensure};
use std::ops::Range;

/// Gives the frames that one signal's state still holds.
type Ending = fn(&LimiterParams, &[f32]) -> Vec<f32>;

impl Scheduler {
    /// The frames by which a call's audio is late.
    pub(super) fn delay(&self) -> usize {
        usize::from(self.session.is_streaming()) * self.spec.params().latency()
    }

    /// Which of the next frames of a decoder with state to keep.
    pub(super) fn past_the_lead_in(&self, position: &mut Position, frames: usize) -> Range<usize> {
        let lead_in = self.delay().saturating_sub(position.emitted);
        position.emitted += frames;
        lead_in.min(frames)..frames
    }

    /// What silence would flush out of the limiter after the calls that left `state`.
    ///
    /// No latent decodes to silence, so the host limiter finishes the audio in the engine's state.
    pub fn held_audio(&mut self, state: &State) -> Result<Option<Tensor>> {
        let state = self.session.fetch(state, STATE_INPUT)?;
        state
            .map(|state| self.emptied(state, state::flushed))
            .transpose()
    }

    /// Hands over these frames of what the limiter holds, for a signal that ends here.
    pub(super) fn deliver_held(
        &mut self,
        entry: usize,
        position: &Position,
        keep: Range<usize>,
        to: &mut Destination,
    ) -> Result<()> {
        if keep.is_empty() {
            return Ok(());
        }
        let Some(state) = self.session.fetch(&position.state, STATE_INPUT)? else {
            return Ok(());
        };
        let held = self.emptied(state, state::finished)?;
        to.add(&mut self.session, entry, &held, keep)
    }

    /// One call on a whole signal, whose limiter starts and ends as a scheduled signal's does.
    pub(super) fn call_with_exact_ends(
        &mut self,
        mut inputs: Tensors,
        profile_choice: ProfileChoice,
    ) -> Result<Tensor> {
        if let Some(input) = self.session.input(STATE_INPUT) {
            let shape = Vec::from_iter(
                input
                    .dims
                    .iter()
                    .map(|dim| dim.fixed().unwrap_or(1) as usize),
            );
            let mut values = vec![state::exact_start(&self.spec.params())];
            values.resize(shape.iter().product(), 0.0);
            inputs.insert(STATE_INPUT.into(), Tensor::from_f32(&shape, values)?);
        }
        let outputs = self.session.run(inputs, profile_choice)?;
        self.undelayed(outputs, state::finished)
    }

    /// The audio among the outputs of a call by itself, with a streaming limiter's delay taken out.
    pub fn lined_up(&self, outputs: Vec<Tensor>) -> Result<Tensor> {
        self.undelayed(outputs, state::flushed)
    }

    fn undelayed(&self, mut outputs: Vec<Tensor>, ending: Ending) -> Result<Tensor> {
        if !self.session.is_streaming() {
            return checked_audio(outputs.swap_remove(0));
        }
        self.check_limiter_state()?;
        let place = self.session.place_of_output(STATE_OUTPUT);
        let place = place
            .filter(|&place| place > 0)
            .context("the audio is not the first output")?;
        let rest = self.emptied(outputs.swap_remove(place), ending)?;
        let audio = checked_audio(outputs.swap_remove(0))?;
        let (shape, format) = (audio.shape().to_vec(), self.spec.output().format);
        ensure!(
            rest.shape() == [shape[0], self.delay(), shape[2]],
            "{STATE_OUTPUT:?} does not have the batch and the channels of audio of shape {shape:?}"
        );
        let (audio, rest) = (audio.into_emitted(format)?, rest.into_emitted(format)?);
        Tensor::from_emitted(format, &shape, state::undelayed(&audio, &rest, shape[0]))
    }

    /// The audio in a state of shape `[batch, channels, length]`.
    fn emptied(&self, state: Tensor, ending: Ending) -> Result<Tensor> {
        let params = self.spec.params().with_ceiling(self.session.ceiling);
        let (shape, output) = (state.shape().to_vec(), self.spec.output());
        ensure!(
            matches!(shape[..], [_, 1..=usize::MAX, length] if length == state::length(&params)),
            "{STATE_OUTPUT:?} has the shape {shape:?}, which is not that of {STATE_INPUT:?}"
        );
        let values = state.into_f32()?;
        let signals = values.chunks(shape[1] * shape[2]);
        let limited = signals.flat_map(|state| ending(&params, state));
        let emitted = limited.map(|sample| output.emit(sample)).collect();
        Tensor::from_emitted(
            output.format,
            &[shape[0], params.latency(), shape[1]],
            emitted,
        )
    }

    pub(super) fn check_limiter_state(&self) -> Result<()> {
        let params = &self.spec.params();
        let Some(input) = self.session.input(STATE_INPUT) else {
            return Ok(());
        };
        ensure!(
            params.streaming,
            "it has the input {STATE_INPUT:?}, but no manifest or graph says what its limiter does; keep a plan's .json file beside it"
        );
        let length = input.dims.last().and_then(|dim| dim.fixed());
        ensure!(
            length == Some(state::length(params) as u64),
            "{STATE_INPUT:?} does not have the length of a limiter for {} Hz; was it grafted for another sample rate?",
            params.sample_rate()
        );
        Ok(())
    }
}

fn checked_audio(audio: Tensor) -> Result<Tensor> {
    audio_shape(audio.shape()).map(|_| audio)
}
