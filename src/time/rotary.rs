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
/// Elements, spread over the heads.
const SAMPLES: i64 = 6;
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
        (0..SAMPLES).all(|sample| {
            let spread = |size: &i64| (size - 1) * sample / (SAMPLES - 1);
            let mut index = Vec::from_iter(dims.iter().map(spread));
            for (side, &(axis, _)) in (1..).zip(&self.time_axes) {
                index[axis] = 2 + side * sample % 5;
            }
            let mut at = |shift| self.factors(&mut elements, index.clone(), shift);
            let (Some(own), [Some(next), later @ ..]) = (at(0), SHIFTS.map(at)) else {
                return false;
            };
            let rounding = ROUNDING[usize::from(later.iter().any(Option::is_none))];
            let mut moved = later.into_iter().flatten().chain([next]);
            moved.all(|other| are_alike(&own, &other, rounding))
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

fn are_alike(a: &Factors, b: &Factors, rounding: f64) -> bool {
    let largest = a
        .values()
        .fold(0.0, |largest: f64, it| largest.max(it.abs()));
    let factor = |factors: &Factors, key| factors.get(key).copied().unwrap_or(0.0);
    let is_near = |key| (factor(a, key) - factor(b, key)).abs() <= rounding * largest;
    a.keys().chain(b.keys()).all(is_near)
}
