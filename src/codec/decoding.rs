//! Latents of any length to audio.

use super::destination::{Destination, Layout, ToDevice};
use super::entry::Position;
use super::piece::{Piece, Sample, emitted_format};
use super::scheduler::Scheduler;
use super::sequence::{Latent, Sequence};
use super::shared_model::ProfileChoice;
use super::signal::{DeviceMemory, Signal};
use super::tracks::Tracks;
use crate::artifacts::Kind;
use crate::audio::SampleFormat;
use crate::backend::call::View;
use crate::backend::{ForeignStream, Tensor, Tensors};
use crate::limiter::Ceiling;
use crate::onnx::Dim;
use crate::refusal::Refusal;
use anyhow::{Result, bail, ensure};
use std::ops::Range;
use std::sync::Arc;

impl Scheduler {
    /// For the model's inputs. Several that nothing describes have none.
    pub fn tracks(&self) -> Result<&Arc<Tracks>> {
        self.session.tracks()
    }

    /// Of the audio that it emits or takes, as far as that is known without a call.
    pub fn channels(&self) -> usize {
        let declared = match self.kind {
            Kind::Dec => self.session.outputs()[0]
                .dims
                .get(2)
                .and_then(Dim::fixed)
                .map(|it| it as usize),
            Kind::Enc => self.session.signal_width().ok(),
        };
        declared.unwrap_or(self.spec.codec.channels)
    }

    pub fn format(&self) -> SampleFormat {
        emitted_format(
            self.session.outputs()[0].data_type,
            self.spec.output().format,
        )
    }

    /// For the calls that follow.
    pub fn set_ceiling(&mut self, ceiling: Ceiling) -> Result<()> {
        let built = self.spec.params().ceiling;
        ensure!(
            self.session.takes_ceiling(),
            Refusal(format!(
                "its ceiling is fixed at {built}, unlike that of a decoder that was built with `--ceiling-input`"
            ))
        );
        ceiling
            .check_fits(self.format())
            .map_err(|error| Refusal(error.to_string()))?;
        let kind = |ceiling: Ceiling| {
            if ceiling.is_true_peak() {
                "true"
            } else {
                "sample"
            }
        };
        ensure!(
            ceiling.is_off() || kind(ceiling) == kind(built),
            Refusal(format!(
                "its limiter measures {} peaks, so its ceiling cannot be {ceiling}",
                kind(built)
            ))
        );
        self.session.ceiling = Ceiling::new(ceiling.linear(), built.is_true_peak())?;
        Ok(())
    }

    /// Seeded noise, or seeded codes for a decoder that takes those.
    pub fn random_latent(&self, width: usize, length: usize, seed: u64) -> Result<Latent> {
        self.tracks()?.random(width, length, seed, None)
    }

    /// One call by itself, whose audio is `[batch, frames, channels]`.
    pub fn call(&mut self, inputs: Tensors, profile_choice: ProfileChoice) -> Result<Tensor> {
        let outputs = self.session.run(inputs, profile_choice)?;
        self.lined_up(outputs)
    }

    /// The same for these latents of a signal, with the noise that they have there.
    pub fn call_on(
        &mut self,
        latent: &dyn Sequence,
        span: Range<usize>,
        profile_choice: ProfileChoice,
    ) -> Result<Tensor> {
        let key = Position::default().noise_key(self.spec.seed, span.start);
        let inputs = self.with_noise_keys(self.tracks()?.inputs(latent, span)?, vec![key])?;
        self.call_with_exact_ends(inputs, profile_choice)
    }

    /// Hands over each window's audio as soon as it is made.
    pub fn decode(
        &mut self,
        latent: &dyn Sequence,
        profile_choice: ProfileChoice,
        mut each: impl FnMut(Piece) -> Result<()>,
    ) -> Result<()> {
        let to = &mut self.as_pieces(|_, piece| each(piece));
        self.run_one(
            Signal::Host(latent),
            profile_choice,
            &mut Destination::Host(to),
        )
    }

    /// The same for several signals, which share calls where they can. Returns each one's outcome.
    #[cfg_attr(
        not(any(test, feature = "python")),
        expect(dead_code, reason = "for Python")
    )]
    pub fn decode_each(
        &mut self,
        latents: &[&dyn Sequence],
        each: impl FnMut(usize, Piece) -> Result<()>,
    ) -> Result<Vec<Result<()>>> {
        let signals = Vec::from_iter(latents.iter().copied().map(Signal::Host));
        self.run_each(&signals, &mut Destination::Host(&mut self.as_pieces(each)))
    }

    /// Returns the frames that it wrote. A failure leaves zeros.
    pub fn decode_into<T: Sample>(
        &mut self,
        latent: &dyn Sequence,
        profile_choice: ProfileChoice,
        out: &mut [T],
    ) -> Result<usize> {
        let (room, mut frames) = (out.len(), 0);
        let decoded = self.decode(latent, profile_choice, |piece| {
            let start = frames * piece.channels();
            let Some(out) = out.get_mut(start..start + piece.kept_samples()) else {
                bail!(Refusal(format!(
                    "the output has room for only {room} samples"
                )));
            };
            frames += piece.keep.len();
            piece.write(out)
        });
        decoded
            .map(|()| frames)
            .inspect_err(|_| out.fill(T::default()))
    }

    /// The same from `memory[0]` to `memory[1]`, queued in the order of `stream`.
    pub fn decode_on_device(
        &mut self,
        memory: [DeviceMemory; 2],
        stream: ForeignStream,
    ) -> Result<usize> {
        self.run_on_device(memory, stream, |_| Layout::Interleaved)
    }

    /// `layout` takes the steps of the input. Returns the frames that will be written.
    pub(super) fn run_on_device(
        &mut self,
        memory: [DeviceMemory; 2],
        stream: ForeignStream,
        layout: impl FnOnce(usize) -> Layout,
    ) -> Result<usize> {
        let signal = self.session.on_device(memory[0])?;
        let mut to = ToDevice::begin(&mut self.session, memory, stream, layout(signal.length()))?;
        let outcome = self.run_one(signal, None, &mut Destination::Device(&mut to));
        to.end(&mut self.session, outcome)
    }

    pub(super) fn as_pieces<F: FnMut(usize, Piece) -> Result<()>>(
        &self,
        mut each: F,
    ) -> impl FnMut(usize, View, Range<usize>) -> Result<()> + use<F> {
        let format = self.format();
        move |entry, audio: View, keep| {
            each(
                entry,
                Piece {
                    audio,
                    keep,
                    format,
                },
            )
        }
    }
}

/// Its frames and channels.
pub(super) fn audio_shape(shape: &[usize]) -> Result<[usize; 2]> {
    match *shape {
        [1..=usize::MAX, frames @ 1..=usize::MAX, channels @ 1..=64] => Ok([frames, channels]),
        _ => bail!(
            "expected audio of shape [1, frames, channels], as a grafted decoder emits it, found {shape:?}"
        ),
    }
}
