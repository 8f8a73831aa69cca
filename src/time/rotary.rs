//! Shows that a product of queries and keys depends only on how far apart they are, though each
//! depends on its own position. That is what a rotary embedding is for.
//!
//! An element of the product is written out in the elements that were there before any position was
//! applied. Their factors must stay the same when both places move on.

use super::elements::{Elements, Unknown};
use super::scope::Scope;
use crate::onnx::Node;
use std::collections::BTreeMap;

/// In latents. A sum of sines that is the same after each of these is a constant. Only the first must
/// be possible, since a stored table ends somewhere.
const SHIFTS: [i64; 4] = [1, 31, 1009, 300_007];
/// A stored table is rounded more, so a slow drift shows only near its end.
const TABLE_SHIFTS: [i64; 3] = [2003, 4001, 16_001];
/// The distances between the rows of a table that are compared.
const LAGS: [usize; 5] = [1, 8, 64, 512, 4096];
/// The fewest and the most elements that are tried. Between these, each head has one.
const SAMPLES: [i64; 2] = [6, 64];
/// Of the largest factor: for values that are computed, and for a table that is stored in 16 bits.
const ROUNDING: [f64; 2] = [1e-6, 2e-2];

type Factors<'a> = BTreeMap<[Option<Unknown<'a>>; 2], f64>;

pub struct Product<'a, 's> {
    pub scope: &'s Scope<'a>,
    pub node: &'a Node,
    /// The result's axes of time, each with the latents between two of its places.
    pub time_axes: Vec<(usize, f64)>,
    /// The same for a tensor that no position has been applied to.
    pub timeline_of: &'s dyn Fn(&str) -> Option<(usize, f64)>,
    pub period: usize,
}

impl<'a> Product<'a, '_> {
    pub fn is_relative(&self) -> bool {
        let time_axis_of = |tensor: &str| Some((self.timeline_of)(tensor)?.0);
        let mut elements = Elements::new(self.scope, &time_axis_of);
        let Some(dims) = self.scope.dims(self.node.output_at(0)) else {
            return false;
        };
        let others = (0..dims.len()).filter(|&axis| self.time_axes.iter().all(|it| it.0 != axis));
        let heads = others.map(|axis| dims[axis]).max().unwrap_or(1);
        let count = heads.clamp(SAMPLES[0], SAMPLES[1]);
        let samples = (0..count).map(|sample| {
            let spread = |size: &i64| (size - 1) * sample / (count - 1);
            let mut index = Vec::from_iter(dims.iter().map(spread));
            for (side, &(axis, _)) in (1..).zip(&self.time_axes) {
                index[axis] = 2 + side * sample % 5;
            }
            Some((self.factors(&mut elements, index.clone(), 0)?, index))
        });
        let Some(samples) = samples.collect::<Option<Vec<_>>>() else {
            return false;
        };
        let unshifted = elements.furthest().clone();
        let stays = samples.iter().all(|(own, index)| {
            let mut at = |shift| self.factors(&mut elements, index.clone(), shift);
            let [Some(next), later @ ..] = SHIFTS.map(&mut at) else {
                return false;
            };
            let is_stored = later.iter().any(Option::is_none);
            let further = TABLE_SHIFTS.into_iter().filter(|_| is_stored).map(at);
            let mut moved = later.into_iter().chain(further).flatten().chain([next]);
            moved.all(|other| are_alike(own, &other, ROUNDING[usize::from(is_stored)]))
        });
        // A few rows speak for a table only if it holds what could have been computed.
        stays
            && elements.furthest().iter().all(|(tensor, furthest)| {
                let has_moved = |&axis: &usize| {
                    unshifted
                        .get(tensor)
                        .is_none_or(|it| it[axis] < furthest[axis])
                };
                let mut rows = (0..furthest.len()).filter(has_moved);
                rows.all(|axis| {
                    elements
                        .table(tensor)
                        .is_some_and(|(values, dims)| holds_waves(values, dims, axis))
                })
            })
    }

    /// Of an element that is moved on by about so many latents, with its unknowns moved back again.
    fn factors(
        &self,
        elements: &mut Elements<'a, '_>,
        mut index: Vec<i64>,
        latents: i64,
    ) -> Option<Factors<'a>> {
        let latents = (latents as usize).next_multiple_of(self.period);
        let places = |step: f64| (latents as f64 / step).round() as i64;
        for &(axis, step) in &self.time_axes {
            index[axis] += places(step);
        }
        let mut factors = Factors::new();
        for [left, right] in elements.terms(self.node, &index)? {
            let mut left = elements.of(self.node.input_at(0), &left)?;
            let mut right = elements.of(self.node.input_at(1), &right)?;
            for (tensor, index) in left.iter_mut().chain(&mut right).flat_map(|it| &mut it.0) {
                let (axis, step) = (self.timeline_of)(tensor)?;
                index[axis] -= places(step);
            }
            for ((a, b), factor) in left
                .iter()
                .flat_map(|a| right.iter().map(move |b| ((a, b), a.1 * b.1)))
            {
                *factors.entry([a.0.clone(), b.0.clone()]).or_default() += factor;
            }
        }
        Some(factors)
    }
}

/// Whether each column along `axis` is a sine or a straight line. In those alone, any two values at
/// one distance from a third add up to a fixed multiple of it.
fn holds_waves(values: &[f64], dims: &[i64], axis: usize) -> bool {
    let (rows, stride) = (
        dims[axis] as usize,
        dims[axis + 1..].iter().product::<i64>() as usize,
    );
    let mut starts = (0..values.len())
        .step_by(rows * stride)
        .flat_map(|first| first..first + stride);
    starts.all(|start| {
        let column = Vec::from_iter(values[start..].iter().step_by(stride).take(rows).copied());
        let height = column.iter().fold(0.0, |most: f64, it| most.max(it.abs()));
        LAGS.into_iter().all(|lag| {
            let pairs = column
                .windows(2 * lag + 1)
                .map(|it| (it[lag], it[0] + it[2 * lag]));
            let (cross, power) = pairs
                .clone()
                .fold((0.0, 0f64), |(cross, power), (own, sum)| {
                    (cross + own * sum, power + own * own)
                });
            let multiple = cross / power.max(f64::MIN_POSITIVE);
            { pairs }
                .all(|(own, sum)| (sum - multiple * own).abs() <= ROUNDING[1] * height.min(1.0))
        })
    })
}

fn are_alike(a: &Factors, b: &Factors, rounding: f64) -> bool {
    let largest = a
        .values()
        .fold(0.0, |largest: f64, it| largest.max(it.abs()));
    let factor = |factors: &Factors, key| factors.get(key).copied().unwrap_or(0.0);
    let is_near = |key| (factor(a, key) - factor(b, key)).abs() <= rounding * largest;
    a.keys().chain(b.keys()).all(is_near)
}
