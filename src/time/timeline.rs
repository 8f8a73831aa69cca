//! Where in time each element of a tensor stands, and which latents it depends on.

use super::units::{SLACK, is_whole};

/// In latents.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// The first and the last latent that an element can depend on, from its own time. Padding
    /// counts as depending on the latents that the signal lacks there, so a window that holds an
    /// element's whole span gives it the value that the whole signal does.
    pub first: f64,
    pub last: f64,
    /// Padding that copies the start of the signal reads up to this latent.
    pub head: f64,
    /// Padding that copies its end reads so many latents.
    pub tail: f64,
}

/// An element's time is the sum of each of its indices times that axis's step.
#[derive(Clone, Debug)]
pub struct Timeline {
    /// The axis that is as long as the signal. Others have a step if they count within a group.
    pub axis: usize,
    pub steps: Vec<f64>,
    /// How often the time axis goes through the signal, where earlier axes are merged into it.
    pub laps: i64,
    pub span: Span,
}

/// How an operator reads one axis of an input: at the sum of the output's indices times `strides`,
/// plus any of the `offsets` from the first to the last.
#[derive(Clone, Debug)]
pub struct Read {
    /// By axis of the output. Time goes to the first.
    pub strides: Vec<(usize, f64)>,
    pub offsets: [f64; 2],
}

impl Read {
    pub fn to(axis: usize) -> Self {
        Self::sliding(axis, 1.0, [0.0; 2])
    }

    pub fn sliding(axis: usize, stride: f64, offsets: [f64; 2]) -> Self {
        let strides = vec![(axis, stride)];
        Self { strides, offsets }
    }

    /// Any place of an axis of this size.
    pub fn all(size: i64) -> Self {
        Self {
            strides: Vec::new(),
            offsets: [0.0, (size - 1).max(0) as f64],
        }
    }

    /// The output's axis, if it is read place by place.
    pub fn aligned(&self) -> Option<usize> {
        match (&self.strides[..], self.offsets) {
            (&[(axis, 1.0)], [0.0, 0.0]) => Some(axis),
            _ => None,
        }
    }
}

impl Span {
    /// Of a tensor that depends on no latent.
    pub const NONE: Self = Self {
        first: f64::INFINITY,
        last: f64::NEG_INFINITY,
        head: 0.0,
        tail: 0.0,
    };

    pub fn with(self, other: Self) -> Self {
        Self {
            first: self.first.min(other.first),
            last: self.last.max(other.last),
            head: self.head.max(other.head),
            tail: self.tail.max(other.tail),
        }
    }

    pub fn moved(self, [first, last]: [f64; 2]) -> Self {
        Self {
            first: self.first + first,
            last: self.last + last,
            ..self
        }
    }

    /// For elements whose true time is later than it is counted by anything from 0 to `error`.
    pub fn blurred(self, error: f64) -> Self {
        self.moved([error.min(0.0), error.max(0.0)])
    }

    pub fn width(self) -> f64 {
        self.last - self.first
    }
}

impl Timeline {
    /// Of a tensor that depends on no latent, or of an input before it is settled.
    pub fn plain(rank: usize, axis: usize, step: f64) -> Self {
        let mut steps = vec![0.0; rank];
        steps[axis] = step;
        Self {
            axis,
            steps,
            laps: 1,
            span: Span::NONE,
        }
    }

    pub fn step(&self) -> f64 {
        self.steps[self.axis]
    }

    /// The most time that the other axes add.
    pub fn within_group(&self, dims: &[i64]) -> f64 {
        let others = (0..dims.len()).filter(|&axis| axis != self.axis);
        others
            .map(|axis| self.steps[axis] * (dims[axis] - 1) as f64)
            .sum()
    }

    /// Of an output with `dims`. None if the reads mix the whole time axis.
    pub fn read(&self, reads: &[Read], dims: &[i64]) -> Option<Self> {
        let along_time = reads.get(self.axis)?;
        (self.laps == 1 || along_time.aligned().is_some()).then_some(())?;
        let (axis, mut steps, mut span) = (
            along_time.strides.first()?.0,
            vec![0.0; dims.len()],
            self.span,
        );
        for (read, step) in reads.iter().zip(&self.steps) {
            span = span.moved(read.offsets.map(|offset| offset * step));
            for &(to, stride) in &read.strides {
                let counts = to == axis || *dims.get(to)? > 1;
                *steps.get_mut(to)? += if counts { step * stride } else { 0.0 };
            }
        }
        let laps = self.laps;
        Some(Self {
            axis,
            steps,
            laps,
            span,
        })
    }

    /// The same with other steps within a group.
    pub fn counted_by(&self, steps: &[f64], dims: &[i64]) -> Self {
        let mut span = self.span;
        for axis in (0..dims.len()).filter(|&axis| axis != self.axis) {
            span = span.blurred((self.steps[axis] - steps[axis]) * (dims[axis] - 1) as f64);
        }
        // Latents are whole numbers, and so is then their distance from any element.
        if steps.iter().all(|&step| is_whole(step)) {
            span.first = (span.first - SLACK).ceil();
            span.last = (span.last + SLACK).floor();
        }
        Self {
            steps: steps.into(),
            span,
            ..*self
        }
    }

    /// The same with no steps within a group.
    pub fn ungrouped(&self, dims: &[i64]) -> Self {
        self.counted_by(&Self::plain(dims.len(), self.axis, self.step()).steps, dims)
    }

    /// Of elements that depend on all of these. None unless they run along one axis at one rate.
    pub fn joined(all: &[Self], dims: &[i64]) -> Option<Self> {
        let first = all.first()?;
        let is_alike = |other: &Self| {
            (other.axis, other.laps) == (first.axis, first.laps)
                && (other.step() / first.step() - 1.0).abs() < SLACK
        };
        all.iter().all(is_alike).then_some(())?;
        let by = |choose: fn(f64, f64) -> f64| {
            let step = |axis: usize| all.iter().map(|it| it.steps[axis]).reduce(choose);
            let steps: Vec<f64> = (0..dims.len()).map(step).collect::<Option<_>>()?;
            let each = all.iter().map(|it| it.counted_by(&steps, dims));
            each.reduce(|all, one| Self {
                span: all.span.with(one.span),
                ..all
            })
        };
        // What mixes a whole group fits the coarser count, and what does not fits the finer.
        let [fine, coarse] = [by(f64::max)?, by(f64::min)?];
        Some(match coarse.span.width() < fine.span.width() - SLACK {
            true => coarse,
            false => fine,
        })
    }

    /// Widens the span until the places just outside the tensor count as padding. `excess` is the
    /// least by which it is longer than the signal.
    pub fn settle(&mut self, dims: &[i64], excess: f64) {
        let before_the_start = self.step() - 1.0 - self.within_group(dims);
        self.span.first = self.span.first.min(before_the_start);
        self.span.last = self.span.last.max(-excess);
    }

    /// The latents before a cut and after it whose frames the other side can change.
    pub fn sides(&self, dims: &[i64]) -> [f64; 2] {
        let beyond = self.span.last + self.within_group(dims) - self.step() + 1.0;
        [-self.span.first, beyond].map(|side| (side + SLACK).floor().max(0.0))
    }
}
