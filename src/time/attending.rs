//! The nodes from an attention's scores to its result.

use super::attention::{HIDING, Scores};
use super::rules::Use;
use super::timeline::{Read, Timeline};
use super::walk::{Course, Flaw, Found, Site, Walk};
use crate::onnx::{BROADCASTING, ELEMENTWISE, Node, axis_in};

impl<'a> Walk<'a, '_> {
    pub(super) fn with_scores(&mut self, site: &Site<'a>) -> Found<'a> {
        let Site {
            node,
            name,
            dims,
            uses,
        } = site;
        let (mut scores, mut others): (Option<Scores>, _) = (None, Vec::new());
        for (position, (input, usage)) in uses.iter().enumerate() {
            match (self.course(input), usage) {
                (_, Use::Form) => {}
                (Course::Scores(own), _) => {
                    let all = scores.map_or(Some(own.clone()), |all| all.with(own));
                    scores = Some(all.ok_or(Flaw::Mixes)?);
                }
                _ => others.push(position),
            }
        }
        let (op, scores) = (node.standard_op(), scores.ok_or(Flaw::Mixes)?);
        let shape = self.scope.sizes.shape(name).unwrap_or_default();
        let input_shape = self.scope.sizes.shape(node.input_at(0)).unwrap_or_default();
        let diagonals = |position: usize| self.positions.diagonals(uses[position].0, shape);
        let level = |position: usize| {
            self.positions
                .diagonals(uses[position].0, &[])
                .map(|it| it.at(0))
        };
        let is_same_everywhere = |&position: &usize| {
            let (tensor, last_two) = (uses[position].0, |dims: Vec<i64>| {
                dims.iter().rev().take(2).all(|&it| it == 1)
            });
            self.is_steady(tensor) && self.scope.dims(tensor).is_some_and(last_two)
        };
        let found = match (op, &others[..]) {
            ("MatMul" | "Einsum", [1]) => return self.attended(site, &scores),
            ("Softmax", [])
                if axis_in(dims.len(), node.int("axis").unwrap_or(-1)) == Some(dims.len() - 1) =>
            {
                scores.weights(self.starts_afresh)
            }
            ("Reshape", []) => {
                (shape.last_chunk::<2>() == input_shape.last_chunk()).then_some(scores)
            }
            _ if node.is_retyping() || node.is("Dropout") => Some(scores),
            ("QuantizeLinear" | "DequantizeLinear", _) if scores.are_weights() => Some(scores),
            ("QuantizeLinear" | "DequantizeLinear", _) => Some(scores.unmasked()),
            // A query sees its own key, so a test for one that sees none is never true.
            ("IsNaN" | "ReduceMax", _) if self.finds_blind_queries(node, &scores) => {
                return Ok(Course::Steady);
            }
            ("Where", [0, 1])
                if scores.are_weights() && self.is_steady(uses[0].0) && level(1) == Some(0.0) =>
            {
                Some(scores)
            }
            ("Add" | "Sub", []) if scores.are_weights() => Some(scores),
            ("Mul", _) if scores.are_weights() && others.iter().all(is_same_everywhere) => {
                Some(scores)
            }
            ("Add", &[mask]) if diagonals(mask).is_some() => {
                diagonals(mask).map(|it| scores.masked(it, |sum, more| sum + more))
            }
            ("Where", &[0, fill])
                if diagonals(0).is_some() && level(fill).is_some_and(|it| it <= HIDING) =>
            {
                let hides = |condition: f64| (condition != 0.0) == (fill == 1);
                diagonals(0).map(|it| {
                    scores.masked(it, |sum, it| {
                        if hides(it) {
                            HIDING + sum.min(0.0)
                        } else {
                            sum
                        }
                    })
                })
            }
            _ if ELEMENTWISE.contains(&op) || BROADCASTING.contains(&op) => {
                let is_relative = |position: &usize| {
                    is_same_everywhere(position) || diagonals(*position).is_some()
                };
                others.iter().all(is_relative).then(|| scores.unmasked())
            }
            _ => None,
        };
        found.map(Course::Scores).ok_or(Flaw::Mixes)
    }

    fn finds_blind_queries(&self, node: &Node, scores: &Scores) -> bool {
        let index = &self.scope.index;
        let is_hidden = |test: &Node| {
            test.is("Equal") && index.scalar(test.input_at(1)) == Some(f64::NEG_INFINITY)
        };
        match node.is("IsNaN") {
            true => scores.are_weights(),
            false => {
                scores.clone().weights(self.starts_afresh).is_some()
                    && self.scope.sizes.reduced_axes(node) == Some(vec![-1])
                    && index
                        .only_consumer(node.output_at(0))
                        .is_some_and(is_hidden)
            }
        }
    }

    /// The product of weights and values.
    fn attended(&mut self, site: &Site<'a>, scores: &Scores) -> Found<'a> {
        let Site {
            node,
            name,
            dims,
            uses,
        } = site;
        let (band, labels) = (scores.band(), self.scope.sizes.labels(node));
        let (Some(band), Some(labels), [(_, Use::Reads(of_weights)), (values, Use::Reads(reads))]) =
            (band, labels, &uses[..])
        else {
            return Err(Flaw::Mixes);
        };
        let (Course::Timed(timeline, placed_by), [.., queries, keys]) =
            (self.course(values).clone(), &of_weights[..])
        else {
            return Err(Flaw::Mixes);
        };
        let sums_keys = keys.aligned().is_none()
            && labels.inputs[0].last() == labels.inputs[1].get(timeline.axis);
        let axis = queries.aligned().filter(|_| sums_keys).ok_or(Flaw::Mixes)?;
        let mut reads = reads.clone();
        reads[timeline.axis] = Read::sliding(axis, 1.0, band);
        let both = [
            self.through(node, (values, timeline), &Use::Reads(reads), dims)?,
            scores.summed(dims.len(), axis).ok_or(Flaw::Mixes)?,
        ];
        let timeline = Timeline::joined(&both, dims).ok_or(Flaw::Mixes)?;
        self.settled(node, name, timeline, placed_by)
    }
}
