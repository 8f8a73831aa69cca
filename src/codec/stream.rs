//! Signals that arrive chunk by chunk, any number of them on one decoder.

use super::destination::Destination;
use super::entry::{Entry, Position};
use super::piece::Piece;
use super::scheduler::Scheduler;
use super::sequence::{Latent, Sequence};
use super::signal::Signal;
use crate::refusal::Refusal;
use anyhow::{Result, ensure};
use ndarray::{Axis, concatenate, s};

#[derive(Debug, thiserror::Error)]
#[error("an earlier call of this stream failed, and its audio is lost; reset the stream")]
pub struct FailedStream;

/// All that one signal needs between its chunks.
#[derive(Default)]
pub struct StreamState {
    /// The latents that a later call needs.
    waiting: Latent,
    position: Position,
    has_failed: bool,
}

impl StreamState {
    pub fn reset(&mut self) {
        self.position.reset();
        (self.waiting, self.has_failed) = (Latent::default(), false);
    }

    /// For a stream that has lost some of its audio.
    pub fn fail(&mut self) {
        self.has_failed = true;
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    fn is_new(&self) -> bool {
        self.position.progress.first_needed + self.waiting.length() == 0
    }

    pub fn check_takes(&self, chunk: &dyn Sequence) -> Result<()> {
        ensure!(!self.has_failed, FailedStream);
        // Only the first chunk need hold the state that the stream starts with.
        let is_kept = |(name, value)| self.waiting.held.get(name) == Some(value);
        ensure!(
            self.is_new()
                || chunk.width() == self.waiting.width() && chunk.held().iter().all(is_kept),
            Refusal(
                "a chunk must have the channels and the held inputs of its stream's first".into()
            )
        );
        Ok(())
    }

    fn append(&mut self, chunk: &dyn Sequence) -> Result<()> {
        let (is_new, steps, waiting) = (self.is_new(), 0..chunk.length(), &mut self.waiting);
        match waiting.length() {
            _ if is_new => *waiting = Latent::copy_of(chunk, steps)?,
            0 => waiting.values = Latent::copy_of(chunk, steps)?.values,
            _ => {
                waiting.values = concatenate(
                    Axis(1),
                    &[waiting.values.view(), chunk.stretch(steps)?.view()],
                )?
            }
        }
        Ok(())
    }
}

impl Scheduler {
    /// The frames of a stream that are held back after a whole number of the model's periods.
    pub fn latency(&self) -> Result<usize> {
        if let Some(stepper) = &self.stepper {
            return stepper.latency();
        }
        let delay = usize::from(self.session.has_own_state()) * self.delay();
        Ok(self.stream_planner(None)?.latency() + delay)
    }

    pub fn can_stream(&self) -> bool {
        self.session.signal_width().and(self.latency()).is_ok()
    }

    /// The most signals that share a call.
    pub fn most_batch(&self) -> Result<usize> {
        self.batch_for(None)
    }

    /// Gives each stream its next chunk, and hands over the audio that is then ready, with its
    /// stream's place. Returns each stream's outcome.
    pub fn push(
        &mut self,
        streams: &mut [&mut StreamState],
        chunks: &[&dyn Sequence],
        each: impl FnMut(usize, Piece) -> Result<()>,
    ) -> Result<Vec<Result<()>>> {
        if let Some(stepper) = self.stepper() {
            return stepper.push(streams, chunks, each);
        }
        for (stream, &chunk) in streams.iter().zip(chunks) {
            self.tracks()?.check_width(chunk.width())?;
            stream.check_takes(chunk)?;
        }
        self.stream_planner(None)?;
        let mut both = streams.iter_mut().zip(chunks);
        let appended = both.try_for_each(|(stream, &chunk)| stream.append(chunk));
        let outcomes = appended.and_then(|()| self.catch_up(streams, false, each));
        outcomes.inspect_err(|_| streams.iter_mut().for_each(|stream| stream.fail()))
    }

    /// Ends a stream, and hands over the rest of its audio. The stream can then take a new signal.
    pub fn flush(
        &mut self,
        stream: &mut StreamState,
        mut each: impl FnMut(Piece) -> Result<()>,
    ) -> Result<()> {
        if let Some(stepper) = self.stepper() {
            return stepper.flush(stream, each);
        }
        let flushed = match stream.check_takes(&stream.waiting) {
            Ok(()) if !stream.is_new() => {
                let outcomes = self.catch_up(&mut [&mut *stream], true, |_, piece| each(piece));
                outcomes.and_then(Result::from_iter)
            }
            nothing_to_do => nothing_to_do,
        };
        stream.reset();
        flushed
    }

    fn catch_up(
        &mut self,
        streams: &mut [&mut StreamState],
        has_ended: bool,
        each: impl FnMut(usize, Piece) -> Result<()>,
    ) -> Result<Vec<Result<()>>> {
        let planner = self.stream_planner(None)?;
        let entries = streams.iter_mut().map(|stream| Entry {
            forgotten: stream.position.progress.first_needed,
            has_ended,
            ..Entry::whole(Signal::Host(&stream.waiting), &mut stream.position)
        });
        let mut entries = Vec::from_iter(entries);
        self.run(
            &mut entries,
            &planner,
            None,
            &mut Destination::Host(&mut self.as_pieces(each)),
        )?;
        let outcomes = Vec::from_iter(
            entries
                .into_iter()
                .map(|entry| (entry.forgotten, entry.outcome)),
        );
        let settle =
            |(stream, (forgotten, outcome)): (&mut &mut StreamState, (usize, Result<()>))| {
                let needless = stream.position.progress.first_needed - forgotten;
                let needless = needless.min(stream.waiting.length());
                stream.waiting.values.slice_collapse(s![.., needless..]);
                outcome.inspect_err(|_| stream.fail())
            };
        Ok(streams.iter_mut().zip(outcomes).map(settle).collect())
    }
}
