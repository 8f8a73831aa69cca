//! Stored values that run along time, which a graph of one fixed length can have.

use super::scope::Scope;
use super::timeline::Span;
use super::units::period_with;
use ndarray::{ArrayD, Axis};

const MOST_VALUES: u64 = 1 << 24;

/// For values that repeat with every few latents, except near the ends as an iSTFT's window sum
/// does. `step` is the latents between two places of `axis`. None for values that tell the position.
pub fn span_of(scope: &Scope, tensor: &str, axis: usize, step: f64) -> Option<Span> {
    let constant = scope.index.constant(tensor)?;
    (constant.element_count()? <= MOST_VALUES).then_some(())?;
    let shape = Vec::from_iter(constant.dims().iter().map(|&size| size as usize));
    let values = ArrayD::from_shape_vec(shape, constant.values().ok()?).ok()?;
    let (length, lag) = (
        values.len_of(Axis(axis)),
        (period_with(1, step.recip())? as f64 / step).round() as usize,
    );
    let place = |at: usize| values.index_axis(Axis(axis), at);
    let repeats = |at: &usize| at + lag < length && place(*at) == place(at + lag);
    let (middle, count) = (length.saturating_sub(lag) / 2, |it: usize| it as f64 * step);
    let first = middle + 1 - (0..=middle).rev().take_while(repeats).count();
    let end = middle + (middle..length).take_while(repeats).count() + lag;
    (2 * end.saturating_sub(first) > length + lag).then(|| Span {
        first: step - 1.0 - count(first),
        last: scope.latents() - count(end),
        ..Span::NONE
    })
}
