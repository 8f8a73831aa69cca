//! Attention between two places of a signal, whose mask may bound how far apart those are.

use super::positions::Diagonals;
use super::timeline::{Span, Timeline};
use super::units::SLACK;

/// A key that is this far down has no weight. It is the mildest mask that models use.
pub const HIDING: f64 = -1e4;
/// In places. No signal that one call takes is so long.
const ANY_DISTANCE: i64 = 1 << 40;

/// A tensor with time on its last two axes: the queries', and then the keys'.
#[derive(Clone)]
pub struct Scores {
    step: f64,
    queries: Span,
    keys: Span,
    stage: Stage,
}

#[derive(Clone)]
enum Stage {
    /// With what masks have added.
    Masked(Diagonals),
    /// Zero but for the keys from the first to the last of these, counted from the query.
    Weights([i64; 2]),
}

impl Scores {
    /// None unless one of them runs along each of the last two axes, at one rate.
    pub fn between(a: &Timeline, b: &Timeline, dims: &[i64]) -> Option<Self> {
        let [queries, keys] = if a.axis < b.axis { [a, b] } else { [b, a] };
        let fits = [queries.axis + 2, keys.axis + 1] == [dims.len(); 2]
            && dims[queries.axis] == dims[keys.axis]
            && a.laps * b.laps == 1
            && (a.step() / b.step() - 1.0).abs() < SLACK;
        fits.then(|| Self {
            step: a.step(),
            queries: queries.ungrouped(dims).span,
            keys: keys.ungrouped(dims).span,
            stage: Stage::Masked(Diagonals::uniform(0.0)),
        })
    }

    pub fn are_weights(&self) -> bool {
        matches!(self.stage, Stage::Weights(_))
    }

    /// For elements that depend on those of `other` too.
    pub fn with(&self, other: &Self) -> Option<Self> {
        let stage = match (&self.stage, &other.stage) {
            (Stage::Weights(own), Stage::Weights(others)) if own == others => self.stage.clone(),
            _ => Stage::Masked(Diagonals::uniform(0.0)),
        };
        (self.step == other.step).then(|| Self {
            step: self.step,
            queries: self.queries.with(other.queries),
            keys: self.keys.with(other.keys),
            stage,
        })
    }

    /// After an operator that may undo a mask, or give weight to any key.
    pub fn unmasked(self) -> Self {
        let stage = Stage::Masked(Diagonals::uniform(0.0));
        Self { stage, ..self }
    }

    /// `bias` takes what is added so far and a value of `mask`, and gives what is added then.
    pub fn masked(self, mask: Diagonals, bias: impl Fn(f64, f64) -> f64) -> Self {
        let Stage::Masked(earlier) = self.stage else {
            return self.unmasked();
        };
        let stage = Stage::Masked(Diagonals::combined(&[earlier, mask], |it| {
            bias(it[0], it[1])
        }));
        Self { stage, ..self }
    }

    /// After a Softmax over the keys. None unless each query sees itself and only keys near it, or
    /// with `whole_past` any before it.
    pub fn weights(self, whole_past: bool) -> Option<Self> {
        let Stage::Masked(bias) = &self.stage else {
            return None;
        };
        // A query that saw no key would weigh them all alike.
        let own = Some(bias.at(0)).filter(|&own| own > HIDING / 2.0)?;
        let is_seen = |run: &(i64, f64)| run.1 - own > HIDING;
        let first = bias
            .runs
            .iter()
            .position(is_seen)
            .filter(|&at| at > 0 || whole_past)?;
        let end = bias.runs.get(bias.runs.iter().rposition(is_seen)? + 1)?.0;
        let stage = Stage::Weights([bias.runs[first].0.max(-ANY_DISTANCE), end - 1]);
        Some(Self { stage, ..self })
    }

    /// The keys that have weight, counted from the query.
    pub fn band(&self) -> Option<[f64; 2]> {
        match self.stage {
            Stage::Weights(band) => Some(band.map(|it| it as f64)),
            Stage::Masked(_) => None,
        }
    }

    /// Of a sum over the keys, whose queries lie along `axis`.
    pub fn summed(&self, rank: usize, axis: usize) -> Option<Timeline> {
        let keys = self.keys.moved(self.band()?.map(|it| it * self.step));
        Some(Timeline {
            span: self.queries.with(keys),
            ..Timeline::plain(rank, axis, self.step)
        })
    }
}
