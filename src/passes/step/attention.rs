//! Attention whose mask bounds it, with a cache of keys and values.
//!
//! Keys are kept from before their rotation, and positions count from the oldest key of each step.
//! So they stay small, and as exact after hours as at the start. A causal mask with no window needs
//! every key, so its cache is as long as the longest call, and no signal may be longer.

use super::stepper::{
    Cost, Inherited, Lane, MIXES, Origin, POSITION, Role, Rule, Stepper, Window, Zero,
};
use crate::onnx::{DataType, Node};
use crate::time::Course;
use anyhow::{Context, Result, bail, ensure};
use std::collections::HashMap;

/// It hides a key from any query, and every float type holds it.
const HIDDEN: f32 = -6e4;

/// The windows of the queries and of the keys.
#[derive(Clone, Copy)]
struct Pairs {
    queries: Window,
    keys: Window,
    rate: i64,
}

impl<'a> Stepper<'a> {
    /// The product of an attention's weights and its values.
    pub(super) fn attended(&mut self, node: &'a Node) -> Result<Rule<'a>> {
        let (weights, values) = (node.input_at(0), node.input_at(1));
        let band = match self.walk.course(weights) {
            Course::Scores(scores) => scores.band().context("attends to keys at any distance")?,
            &Course::Unbounded(cause, flaw) => {
                bail!(Inherited(crate::time::explained(cause, flaw)))
            }
            _ => bail!(MIXES),
        };
        let labels = self.time.sizes.labels(node).context(MIXES)?;
        let (lane, [first, last]) = (self.plain_lane(values)?, band.map(|it| it as i64));
        let sums_keys = labels.inputs[0].last().is_some_and(|label| {
            labels.inputs.get(1).and_then(|it| it.get(lane.axis)) == Some(label)
                && !labels.output.contains(label)
        });
        ensure!(sums_keys, MIXES);
        ensure!(lane.origin != Origin::Position, POSITION);
        let longest = (self.options.lengths[1] as i64 / self.period + 1) * lane.rate + lane.extra;
        let (keeps_all, first) = (first < -longest, first.max(-longest));
        self.keeps_all |= keeps_all;
        let nodes = self.behind(weights);
        let mut lanes = vec![lane];
        let mut ready = lane.ready - last;
        for product in nodes.iter().filter(|node| self.is_product(node)) {
            for input in product.inputs() {
                let own = self.plain_lane(input)?;
                ready = ready.min(
                    own.ready
                        - if self.holds_keys(product, input)? {
                            last
                        } else {
                            0
                        },
                );
                lanes.push(Lane {
                    origin: Origin::Signal,
                    ..own
                });
            }
        }
        Ok(Rule::new(
            (ready, Cost::Usual),
            &lanes,
            move |it, queries| {
                let keys = Window {
                    from: queries.from + first,
                    to: queries.to + last,
                };
                let pairs = Pairs {
                    queries,
                    keys,
                    rate: lane.rate,
                };
                let mut made: HashMap<&str, String> = HashMap::new();
                let zero = match keeps_all {
                    true => Zero::StartOfTheSignal,
                    false => Zero::InTheStep(keys.from.min(queries.from).div_euclid(lane.rate)),
                };
                it.counting_from(zero, |it| {
                    for node in &nodes {
                        let value = it.among_pairs(node, &made, (pairs, values))?;
                        made.insert(node.output_at(0), value);
                    }
                    anyhow::Ok(())
                })?;
                let (weights, values) = (
                    made.get(weights).context(MIXES)?,
                    it.filled(values, keys, 0.0)?,
                );
                Ok(it.like(node, &[(0, weights), (1, &values)]))
            },
        ))
    }

    fn are_scores(&self, name: &str) -> bool {
        matches!(self.walk.course(name), Course::Scores(_))
    }

    fn is_product(&self, node: &Node) -> bool {
        !node.inputs().any(|input| self.are_scores(input))
    }

    /// The nodes from the products of queries and keys up to `weights`, in their order.
    fn behind(&self, weights: &'a str) -> Vec<&'a Node> {
        let index = &self.time.index;
        let needed = index.upstream([weights], |name| !self.are_scores(name));
        let is_among =
            |node: &&Node| needed.contains(node.output_at(0)) && self.are_scores(node.output_at(0));
        index.graph.node.iter().filter(is_among).collect()
    }

    fn holds_keys(&self, product: &Node, input: &str) -> Result<bool> {
        let labels = self.time.sizes.labels(product).context(MIXES)?;
        let at = product
            .input
            .iter()
            .position(|it| it == input)
            .context(MIXES)?;
        ensure!(product.input_at(0) != product.input_at(1), MIXES);
        Ok(labels.inputs[at].get(self.lane(input)?.axis) == labels.output.last())
    }

    /// One of those nodes, for these pairs. `values` tells which keys are in the signal.
    fn among_pairs(
        &mut self,
        node: &'a Node,
        made: &HashMap<&str, String>,
        (pairs, values): (Pairs, &str),
    ) -> Result<String> {
        let (name, mut inputs) = (node.output_at(0), Vec::new());
        // The test for a query that sees no key is never true.
        let is_settled = matches!(self.walk.course(node.input_at(0)), Course::Steady);
        if node.is("Where") && is_settled && !self.is_steady(node.input_at(0)) {
            return made.get(node.input_at(2)).cloned().context(MIXES);
        }
        for (at, input) in node.input.iter().enumerate() {
            let value = match (made.get(input.as_str()), self.role(input)) {
                (Some(value), _) => value.clone(),
                (_, Role::Steady) => continue,
                _ if node.is("Reshape") => {
                    let rank = self.dims(name)?.len();
                    let counts = [pairs.queries, pairs.keys].map(|it| self.count(pairs.rate, it));
                    self.shape_with(name, &[(rank - 2, &counts[0]), (rank - 1, &counts[1])])?
                }
                _ if !self.is_product(node) => self.mask(input, name, pairs)?,
                _ if self.holds_keys(node, input)? => self.window(input, pairs.keys)?,
                _ => self.window(input, pairs.queries)?,
            };
            inputs.push((at, value));
        }
        if node.is("Softmax") {
            let (inside, rank) = (self.inside(values, pairs.keys)?, self.dims(name)?.len());
            let (inside, data_type) = (self.spread(&inside, name, rank - 1)?, self.type_of(name)?);
            let lowest = if data_type == DataType::F16 {
                HIDDEN
            } else {
                f32::MIN / 2.0
            };
            let hidden = self.number(lowest, data_type);
            inputs[0].1 = self.patch.op("Where", &[&inside, &inputs[0].1, &hidden]);
        }
        Ok(self.like(
            node,
            &Vec::from_iter(inputs.iter().map(|(at, it)| (*at, it.as_str()))),
        ))
    }

    /// Values that depend only on how far a key is from its query.
    fn mask(&mut self, mask: &str, scores: &str, pairs: Pairs) -> Result<String> {
        let shape = self.time.sizes.shape(scores).unwrap_or_default();
        let runs = self
            .positions
            .diagonals(mask, shape)
            .context(POSITION)?
            .runs;
        let [queries, keys] = [pairs.queries, pairs.keys].map(|it| self.ramp(pairs.rate, it));
        let upright = self.list(&[1]);
        let queries = self.shared("Unsqueeze", &[&queries, &upright]);
        let ahead = self.shared("Sub", &[&keys, &queries]);
        let mut values = self.number(runs[0].1 as f32, DataType::F32);
        for &(edge, value) in &runs[1..] {
            let is_past = self.with(
                "GreaterOrEqual",
                &ahead,
                edge + pairs.queries.from - pairs.keys.from,
            );
            let value = self.number(value as f32, DataType::F32);
            values = self.patch.op("Where", &[&is_past, &value, &values]);
        }
        let data_type = self.type_of(mask)?;
        Ok(self.patch.convert(&values, DataType::F32, data_type))
    }
}
