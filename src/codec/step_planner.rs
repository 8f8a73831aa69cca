//! The steps that a signal takes through a step graph.

use super::progress::{Call, Progress};
use crate::passes::step::Steps;
use std::sync::Arc;

/// Plans steps in a few fixed lengths, so that an engine has few shapes.
#[derive(Clone, Debug)]
pub struct StepPlanner {
    pub steps: Arc<Steps>,
    /// The latents in each of a caller's chunks, if that is known.
    pub usual: Option<usize>,
}

impl StepPlanner {
    /// Those of any step but a first one that must be longer.
    pub fn lengths(&self) -> impl Iterator<Item = usize> + Clone {
        let Steps {
            period, longest, ..
        } = *self.steps;
        let doubled = std::iter::successors(Some(period), |it| Some(2 * it));
        let usual = self
            .usual
            .filter(|it| it.is_multiple_of(period) && *it <= longest);
        doubled.take_while(move |&it| it <= longest).chain(usual)
    }

    /// The longest that `have` latents fill. Once they are all, the shortest that ends the signal.
    pub fn next(&self, at: Progress, have: usize, has_ended: bool) -> Option<Call> {
        let (steps, start) = (&self.steps, at.first_needed);
        let length = match has_ended {
            false => self.lengths().filter(|length| start + length <= have).max(),
            true => {
                let frames = steps.frames_of(have) + steps.delay;
                let ends = |length: &usize| steps.frames_in(start + length) >= frames;
                self.lengths().filter(ends).min().or(self.lengths().max())
            }
        };
        let least = if start == 0 { steps.first } else { 0 };
        self.of_length(at, length?.max(least), (have, has_ended))
    }

    /// None if the signal cannot take such a step now.
    pub fn of_length(
        &self,
        at: Progress,
        length: usize,
        (have, has_ended): (usize, bool),
    ) -> Option<Call> {
        let (steps, span) = (&self.steps, at.first_needed..at.first_needed + length);
        (span.end >= steps.first && (has_ended || span.end <= have)).then_some(())?;
        let (before, made) = (steps.frames_in(span.start), steps.frames_in(length));
        let left = has_ended.then(|| (steps.frames_of(have) + steps.delay).saturating_sub(before));
        let until = left.map_or(made, |left| left.min(made));
        Some(Call {
            from: steps.delay.saturating_sub(before).min(until),
            until: Some(until),
            end: has_ended.then_some(have),
            then: at.after_a_step(span.end, left.is_some_and(|left| left <= made)),
            span,
        })
    }
}
