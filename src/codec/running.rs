//! Makes the calls that signals are due. One that fails harms no other.

use super::decoding::audio_shape;
use super::destination::Destination;
use super::encoding::latent_shape;
use super::entry::{Entry, Position};
use super::planner::{Call, Planner};
use super::scheduler::Scheduler;
use super::shared_model::ProfileChoice;
use crate::artifacts::Kind;
use anyhow::{Result, ensure};
use std::ops::Range;

impl Scheduler {
    /// Makes every call that the entries have the latents for.
    pub(super) fn run(
        &mut self,
        entries: &mut [Entry],
        planner: &Planner,
        profile_choice: ProfileChoice,
        to: &mut Destination,
    ) -> Result<()> {
        self.session.check_usable()?;
        self.check_limiter_state()?;
        let steps = self.steps_per_latent();
        for entry in entries.iter_mut() {
            entry.settle(self.admit(entry, planner))?;
        }
        if entries.len() > 1 && self.most_batch()? > 1 && self.session.has_steady_state() {
            while let Some(batch) = self.next_batch(entries, planner) {
                self.run_batch(entries, &batch, (planner, profile_choice), to)?;
            }
        }
        for (at, entry) in entries.iter_mut().enumerate() {
            let outcome = self.call_alone((at, entry), (planner, profile_choice), to, usize::MAX);
            entry.settle(outcome)?;
            let has_audio = entry.outcome.is_ok() && entry.length(steps) > 0;
            if has_audio && entry.has_ended && self.session.has_own_state() {
                let keep = self.past_the_lead_in(entry.position, self.delay());
                let outcome = self.deliver_held(at, entry.position, keep, to);
                entry.settle(outcome)?;
            }
        }
        Ok(())
    }

    /// A length that cannot be given exactly is refused before its first call.
    fn admit(&self, entry: &Entry, planner: &Planner) -> Result<()> {
        self.tracks()?.check_width(entry.signal.width())?;
        let length = entry.length(self.steps_per_latent());
        if entry.has_ended || planner.steps.is_some() && length > planner.geometry.lengths.most() {
            planner.check(entry.position.progress, length)?;
        }
        Ok(())
    }

    /// Makes up to `most` calls of one entry. On a GPU, a call's output is handed over only once
    /// the next has been launched, so that its copy and the host's work overlap those kernels.
    pub(super) fn call_alone(
        &mut self,
        (at, entry): (usize, &mut Entry),
        (planner, profile_choice): (&Planner, ProfileChoice),
        to: &mut Destination,
        most: usize,
    ) -> Result<()> {
        let (steps, mut waiting) = (self.steps_per_latent(), None);
        let mut work = || {
            for _ in 0..most {
                let Some(call) = entry.next(planner, steps) else {
                    break;
                };
                if entry.has_ended {
                    let doing = if self.kind == Kind::Enc {
                        "encoding"
                    } else {
                        "decoding"
                    };
                    let length = entry.length(steps);
                    crate::progress::step(doing, call.span.start.min(length), length);
                }
                let (stretch, position) = (entry.stretch(&call, steps), &mut *entry.position);
                self.start_call(position);
                let is_only = call.span.start == 0 && call.is_last();
                let carries =
                    self.session.is_streaming() || self.session.has_own_state() && !is_only;
                let key = position.noise_key(self.spec.seed, call.span.start);
                let shape = self.session.launch_stretch(
                    (&stretch, key, call.place()?),
                    carries.then_some(&mut position.state),
                    profile_choice,
                    to.downloads(),
                )?;
                to.collect(&mut self.session, at, waiting.take())?;
                let [keep, held] = self.advance(position, &call, &shape)?;
                waiting = to.take(&mut self.session, &shape, keep)?;
                if !held.is_empty() || self.session.runner.device().is_none() {
                    to.collect(&mut self.session, at, waiting.take())?;
                    self.deliver_held(at, position, held, to)?;
                }
            }
            to.collect(&mut self.session, at, waiting.take())
        };
        work().inspect_err(|_| self.session.runner.abandon())
    }

    /// Each window is a stream of its own, for a limiter that streams.
    pub(super) fn start_call(&self, position: &mut Position) {
        if !self.session.has_own_state() {
            position.state.reset();
        }
    }

    /// Notes that a call has run. Returns the frames to keep of its output, and of what its limiter
    /// then holds.
    pub(super) fn advance(
        &self,
        position: &mut Position,
        call: &Call,
        shape: &[usize],
    ) -> Result<[Range<usize>; 2]> {
        let latents = call.span.len();
        let frames = match self.kind {
            Kind::Dec => {
                ensure!(
                    shape.first() == Some(&1),
                    "a batch of 1 gave audio of shape {shape:?}"
                );
                audio_shape(shape)?[0]
            }
            Kind::Enc => {
                let ([_, found], steps) = (latent_shape(shape)?, latents * self.steps_per_latent());
                ensure!(
                    found == latents,
                    "the encoder made {found} latents of {steps} frames; expected {latents}"
                );
                found
            }
        };
        position.progress = call.then;
        if self.session.has_own_state() && self.session.steps.is_none() {
            return Ok([self.past_the_lead_in(position, frames), 0..0]);
        }
        let until = call.until.unwrap_or(frames);
        ensure!(
            call.from <= until && until <= frames,
            "the decoder made {frames} frames of {latents} latents, too few to join its windows; raise codec.decoder_overlap"
        );
        let [start, end] = [call.from, until].map(|frame| frame + self.delay());
        Ok([
            start.min(frames)..end.min(frames),
            start.saturating_sub(frames)..end.saturating_sub(frames),
        ])
    }
}
