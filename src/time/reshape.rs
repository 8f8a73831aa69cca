//! A timeline through a change of shape, which may split time into groups or join them.

use super::timeline::{Span, Timeline};
use super::units::SLACK;

/// Axes that are yet to be given out, each with its size and its step. The innermost is last.
struct Parts<'s> {
    rest: Vec<(i64, f64)>,
    span: &'s mut Span,
}

impl Parts<'_> {
    /// Counts the innermost part evenly within the one before it.
    fn merge_innermost(&mut self) -> Option<()> {
        let (size, step) = self.rest.pop()?;
        let (outer_size, outer_step) = self.rest.last_mut()?;
        *outer_size = outer_size.checked_mul(size)?;
        *outer_step /= size as f64;
        *self.span = self.span.blurred((step - *outer_step) * (size - 1) as f64);
        Some(())
    }

    /// Takes an axis of this size off the inner end, and gives its step. A part of size 0 is endless.
    fn take(&mut self, size: i64) -> Option<f64> {
        if size == 1 {
            return Some(0.0);
        }
        while self.rest.last()?.0 % size != 0 {
            self.merge_innermost()?;
        }
        let (whole, step) = self.rest.pop()?;
        self.rest
            .extend((whole != size).then_some((whole / size, step * size as f64)));
        Some(step)
    }

    /// The steps of axes with these sizes.
    fn take_all(&mut self, sizes: &[i64]) -> Option<Vec<f64>> {
        let steps = sizes.iter().rev().map(|&size| self.take(size));
        let mut steps: Vec<f64> = steps.collect::<Option<_>>()?;
        steps.reverse();
        Some(steps)
    }
}

fn product(sizes: &[i64]) -> Option<i64> {
    sizes.iter().try_fold(1i64, |all, &it| all.checked_mul(it))
}

impl Timeline {
    /// From the shape `from` to `to`, neither of which is empty. None if time is spread over several
    /// axes that are no group.
    pub fn reshaped(&self, from: &[i64], to: &[i64]) -> Option<Self> {
        let (mut own, by_groups) = (
            self.regrouped(from, to)?,
            self.ungrouped(from).regrouped(from, to)?,
        );
        // Both spans hold, and either may be the closer on a side.
        if own
            .steps
            .iter()
            .zip(&by_groups.steps)
            .all(|(a, b)| (a - b).abs() <= SLACK * a)
        {
            own.span.first = own.span.first.max(by_groups.span.first);
            own.span.last = own.span.last.min(by_groups.span.last);
        }
        Some(own)
    }

    fn regrouped(&self, from: &[i64], to: &[i64]) -> Option<Self> {
        let before = product(&from[..self.axis])?.checked_mul(self.laps)?;
        let axis =
            (0..to.len()).find(|&axis| product(&to[..=axis]).is_none_or(|it| it > before))?;
        let kept_before = product(&to[..axis])?;
        let laps = (before % kept_before == 0).then_some(before / kept_before)?;
        let parts = |axes: std::ops::Range<usize>| {
            let long = axes.filter(|&axis| from[axis] > 1);
            long.map(|axis| (from[axis], self.steps[axis]))
        };
        let mut span = self.span;

        let own_laps = (self.laps > 1).then_some((self.laps, 0.0));
        let rest = parts(0..self.axis).chain(own_laps).collect();
        let mut earlier = Parts {
            rest,
            span: &mut span,
        };
        let lap = earlier.take(laps)?;
        let mut steps = earlier.take_all(&to[..axis])?;
        span = span.blurred(lap * (laps - 1) as f64);

        let time = [(0, self.step())].into_iter();
        let rest = time.chain(parts(self.axis + 1..from.len())).collect();
        let mut later = Parts {
            rest,
            span: &mut span,
        };
        let inner = later.take_all(&to[axis + 1..])?;
        while later.rest.len() > 1 {
            later.merge_innermost()?;
        }
        steps.push(later.rest.first()?.1);
        steps.extend(inner);
        Some(Self {
            axis,
            steps,
            laps,
            span,
        })
    }
}
