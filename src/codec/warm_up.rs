//! Runs the shapes that signals will have, so that no later call compiles, captures or allocates.

use super::destination::Destination;
use super::entry::{Entry, Position};
use super::geometry::Memory;
use super::planner::{Chunking, Planner};
use super::scheduler::Scheduler;
use super::signal::Signal;
use crate::artifacts::Kind;
use anyhow::Result;
use std::collections::BTreeSet;

impl Scheduler {
    /// Readies every call of a signal that takes several, alone and in each size of batch.
    pub fn warm_up(&mut self) -> Result<()> {
        if let Some(stepper) = self.stepper() {
            stepper.warm_up()?;
        }
        // A cache that grows gives every call another shape.
        if self.session.signal_width().is_err() || !self.session.has_steady_state() {
            return Ok(());
        }
        let (most, steps) = (self.most_batch()?, self.steps_per_latent());
        let planner = self.planner(None)?;
        let lengths = match self.chunking {
            _ if planner.geometry.memory == Memory::Whole || planner.steps.is_some() => Vec::new(),
            Chunking::Chunks(chunk) => vec![planner.full_width().next_multiple_of(chunk)],
            _ => telling_lengths(&planner),
        };
        // The largest comes first, so that its scratch serves the others.
        let smaller = (0..most.next_power_of_two().ilog2())
            .rev()
            .map(|power| 1 << power);
        for batch in [most].into_iter().chain(smaller) {
            self.warm_up_steps(&planner, batch)?;
            lengths
                .iter()
                .try_for_each(|length| self.warm_up_batch(length * steps, batch))?;
        }
        Ok(())
    }

    /// Each length of step, the longest first, on streams that have had their first.
    fn warm_up_steps(&mut self, planner: &Planner, batch: usize) -> Result<()> {
        let Some(own) = planner
            .steps
            .as_ref()
            .filter(|_| self.session.runner.device().is_some())
        else {
            return Ok(());
        };
        let (first, planner) = (own.steps.first, self.stream_planner(None)?);
        let later = BTreeSet::from_iter(own.lengths()).into_iter().rev();
        for (start, length) in later.map(|length| (first, length)).chain([(0, first)]) {
            let silence = self.session.silence(length * self.steps_per_latent())?;
            let mut positions = Vec::from_iter((0..batch).map(|_| Position::default()));
            let entries = positions.iter_mut().map(|position| {
                position.progress.first_needed = start;
                Entry {
                    forgotten: start,
                    has_ended: false,
                    ..Entry::whole(Signal::Host(&silence), position)
                }
            });
            let mut entries = Vec::from_iter(entries);
            self.run(&mut entries, &planner, None, &mut Destination::WarmUp)?;
            entries.into_iter().try_for_each(|entry| entry.outcome)?;
        }
        Ok(())
    }

    /// Readies the calls of a signal of so many latents, or for an encoder so many frames.
    pub fn warm_up_for(&mut self, steps: usize) -> Result<()> {
        self.warm_up_batch(steps, 1)
    }

    fn warm_up_batch(&mut self, steps: usize, batch: usize) -> Result<()> {
        match self.kind {
            Kind::Dec => _ = self.audio_shape(self.session.signal_width()?, steps)?,
            Kind::Enc if self.stepper.is_some() => {}
            Kind::Enc => _ = self.windows(self.length_for(steps), None)?,
        }
        if self.session.runner.device().is_none() {
            return Ok(());
        }
        let silence = self.session.silence(steps)?;
        let (signal, to) = (Signal::Host(&silence), &mut Destination::WarmUp);
        match batch {
            1 => self.run_one(signal, None, to),
            _ => self
                .run_each(&vec![signal; batch], to)?
                .into_iter()
                .collect(),
        }
    }
}

/// A few lengths whose calls have every width that any signal of several calls has. The layouts
/// repeat with each window.
fn telling_lengths(planner: &Planner) -> Vec<usize> {
    let (full, mut seen) = (planner.full_width(), BTreeSet::new());
    let tells = |&length: &usize| {
        let (windows, known) = (planner.windows(length).unwrap_or_default(), seen.len());
        seen.extend(
            windows
                .iter()
                .map(|window| window.span.len())
                .filter(|_| windows.len() > 1),
        );
        seen.len() > known
    };
    // A signal of full windows comes first, so that their scratch serves the others.
    let lengths = [2 * full].into_iter().chain(full + 1..=3 * full);
    lengths.filter(tells).collect()
}
