//! One signal in the scheduler, and how far it has come.

use super::planner::{Call, Planner, Progress};
use super::signal::{Signal, Stretch};
use crate::backend::call::State;
use crate::backend::lost::DeviceLost;
use crate::cancel::Cancelled;
use crate::passes::noise::PRIME;
use anyhow::Result;
use std::hash::{BuildHasher, RandomState};

/// A signal, as far as it has come.
pub(super) struct Entry<'a> {
    pub signal: Signal<'a>,
    /// The latents that came before `signal`.
    pub forgotten: usize,
    pub has_ended: bool,
    pub position: &'a mut Position,
    pub outcome: Result<()>,
    /// It was in a batch that failed.
    pub goes_alone: bool,
}

/// All that a signal needs between its calls, beside its latents.
#[derive(Default)]
pub(super) struct Position {
    pub progress: Progress,
    /// The frames that a decoder with state has emitted, its limiter's delay included.
    pub emitted: usize,
    /// It stays where the model runs.
    pub state: State,
    /// Of its noise, from its first call on.
    seed: Option<u64>,
}

impl Position {
    /// Its memory on a GPU is kept for the next signal.
    pub fn reset(&mut self) {
        self.state.reset();
        (self.progress, self.emitted, self.seed) = (Progress::default(), 0, None);
    }

    /// For a call that starts at this latent. Without a `chosen` seed, each signal draws one.
    pub fn noise_key(&mut self, chosen: Option<u64>, start: usize) -> [i32; 2] {
        // A forked process inherits the hasher's keys.
        let drawn = || RandomState::new().hash_one(std::process::id());
        let seed = *self
            .seed
            .get_or_insert_with(|| chosen.unwrap_or_else(drawn));
        [seed, start as u64].map(|value| (value % PRIME as u64) as i32)
    }
}

impl<'a> Entry<'a> {
    pub fn whole(signal: Signal<'a>, position: &'a mut Position) -> Self {
        Self {
            signal,
            forgotten: 0,
            has_ended: true,
            position,
            outcome: Ok(()),
            goes_alone: false,
        }
    }

    pub fn length(&self, steps: usize) -> usize {
        self.forgotten + self.signal.length().div_ceil(steps)
    }

    pub fn next(&self, planner: &Planner, steps: usize) -> Option<Call> {
        let call = || planner.next(self.position.progress, self.length(steps), self.has_ended);
        self.outcome.is_ok().then(call)?
    }

    pub fn stretch(&self, call: &Call, steps: usize) -> Stretch<'a> {
        let [start, end] = [call.span.start, call.span.end].map(|at| (at - self.forgotten) * steps);
        Stretch {
            signal: self.signal,
            steps: start..end,
        }
    }

    /// Keeps a failure that is its own, and passes on one that ends all work.
    pub fn settle(&mut self, outcome: Result<()>) -> Result<()> {
        match outcome {
            Err(error) if ends_all_work(&error) => return Err(error),
            Err(error) => self.outcome = Err(error),
            Ok(()) => {}
        }
        Ok(())
    }
}

pub fn ends_all_work(error: &anyhow::Error) -> bool {
    error.is::<Cancelled>() || error.is::<DeviceLost>()
}
