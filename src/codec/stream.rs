//! A decoder that is fed chunk by chunk, and the delay of a streaming limiter.

use super::decoder::checked_audio;
use super::{Chunking, Decoder, Lane, Piece, Sequence};
use crate::backend::{Tensor, Tensors};
use crate::limiter::state;
use crate::passes::limiter::{STATE_INPUT, STATE_OUTPUT};
use anyhow::{Context, Result, ensure};
use std::ops::Range;

impl Decoder {
    /// The frames by which its audio is late.
    pub fn latency(&self) -> usize {
        usize::from(self.session.is_streaming()) * self.setting.params.latency()
    }

    /// The next call of a stream. The piece leaves out the silence that a stream starts with.
    pub fn push(&mut self, inputs: Tensors, lane: Lane) -> Result<Piece> {
        self.check_limiter_state()?;
        let audio = checked_audio(self.session.continue_stream(inputs, lane)?)?;
        Ok(self.past_the_lead_in(audio))
    }

    /// Ends the stream, and returns what its limiter still holds.
    ///
    /// No latent decodes to silence, so the host limiter finishes the audio in the engine's state.
    pub fn flush(&mut self) -> Result<Option<Piece>> {
        let state = match self.session.is_streaming() {
            true => self.session.state(STATE_INPUT)?,
            false => None,
        };
        let rest = state.map(|state| self.flushed(state)).transpose()?;
        let rest = rest.map(|audio| self.past_the_lead_in(audio));
        self.reset();
        Ok(rest)
    }

    /// Forgets the stream.
    pub fn reset(&mut self) {
        self.session.reset_stream();
        self.streamed_frames = 0;
    }

    /// A whole signal as one stream, with no overlap between its calls.
    pub(super) fn decode_in_turn(
        &mut self,
        latent: &dyn Sequence,
        mut each: impl FnMut(Piece) -> Result<()>,
    ) -> Result<()> {
        self.reset();
        for span in self.turns(latent.length())? {
            crate::progress::step("decoding", span.start, latent.length());
            each(self.push(Self::input(latent, &span)?, None)?)?;
        }
        self.flush()?.into_iter().try_for_each(each)
    }

    /// The latents of each call.
    fn turns(&self, length: usize) -> Result<Vec<Range<usize>>> {
        let mut starts: Vec<usize> = match self.setting.chunking {
            Chunking::Chunks(latents) => (0..length).step_by(latents).collect(),
            _ if !self.setting.splits() => vec![0],
            _ => {
                let calls = length.div_ceil(self.setting.codec.window);
                (0..calls).map(|call| call * length / calls).collect()
            }
        };
        // A remainder that is too short for the model joins the call before it.
        if let [_, .., last] = starts[..]
            && !self.takes(length - last, None)?
        {
            starts.pop();
        }
        let ends = starts.iter().skip(1).chain([&length]);
        Ok(starts
            .iter()
            .zip(ends)
            .map(|(&start, &end)| start..end)
            .collect())
    }

    /// For a limited decoder. One with state of its own has no overlap to hide its calls' edges in.
    pub fn warning_of_steps(&self, length: usize) -> Option<&'static str> {
        let forgets = !self.session.is_streaming() && !self.session.ceiling.is_off();
        let has_seams = || self.turns(length).is_ok_and(|turns| turns.len() > 1);
        (forgets && self.session.has_own_state() && has_seams()).then_some(
            "the decoder carries state from call to call and its limiter does not, so the gain may step at each seam; build it with --streaming",
        )
    }

    /// The audio among the outputs of a call by itself, with a streaming limiter's delay taken out.
    pub fn lined_up(&self, mut outputs: Vec<Tensor>) -> Result<Tensor> {
        ensure!(!outputs.is_empty(), "the model has no output");
        if !self.session.is_streaming() {
            return checked_audio(outputs.swap_remove(0));
        }
        self.check_limiter_state()?;
        let place = self
            .session
            .outputs()
            .iter()
            .position(|output| output.name == STATE_OUTPUT);
        let place = place
            .filter(|&place| place > 0)
            .context("the audio is not the first output")?;
        let rest = self.flushed(outputs.swap_remove(place))?;
        let audio = checked_audio(outputs.swap_remove(0))?;
        let (shape, format) = (audio.shape().to_vec(), self.setting.output.format);
        ensure!(
            rest.shape() == [shape[0], self.latency(), shape[2]],
            "{STATE_OUTPUT:?} does not have the batch and the channels of audio of shape {shape:?}"
        );
        let (audio, rest) = (audio.into_emitted(format)?, rest.into_emitted(format)?);
        Tensor::from_emitted(format, &shape, state::undelayed(&audio, &rest, shape[0]))
    }

    /// What silence would flush out of a state of shape `[batch, channels, length]`.
    fn flushed(&self, state: Tensor) -> Result<Tensor> {
        let params = self.setting.params.with_ceiling(self.session.ceiling);
        let (shape, output) = (state.shape().to_vec(), self.setting.output);
        ensure!(
            matches!(shape[..], [_, 1..=usize::MAX, length] if length == state::length(&params)),
            "{STATE_OUTPUT:?} has the shape {shape:?}, which is not that of {STATE_INPUT:?}"
        );
        let values = state.into_f32()?;
        let signals = values.chunks(shape[1] * shape[2]);
        let limited = signals.flat_map(|state| state::flushed(&params, state));
        let emitted = limited.map(|sample| output.emit(sample)).collect();
        Tensor::from_emitted(
            output.format,
            &[shape[0], params.latency(), shape[1]],
            emitted,
        )
    }

    fn past_the_lead_in(&mut self, audio: Tensor) -> Piece {
        let (frames, lead_in) = (
            audio.shape()[1],
            self.latency().saturating_sub(self.streamed_frames),
        );
        self.streamed_frames += frames;
        Piece {
            audio,
            keep: lead_in.min(frames)..frames,
        }
    }

    fn check_limiter_state(&self) -> Result<()> {
        let params = &self.setting.params;
        let Some(input) = self
            .session
            .inputs()
            .iter()
            .find(|input| input.name == STATE_INPUT)
        else {
            return Ok(());
        };
        ensure!(
            params.streaming,
            "it has the input {STATE_INPUT:?}, but no manifest or graph says what its limiter does; keep a plan's .json file beside it"
        );
        let length = input.dims.last().and_then(|dim| dim.fixed());
        ensure!(
            length == Some(state::length(params) as u64),
            "{STATE_INPUT:?} does not have the length of a limiter for {} Hz; was it grafted for another --sample-rate?",
            params.sample_rate()
        );
        Ok(())
    }
}
