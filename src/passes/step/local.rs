//! Operators that treat each place of time by itself.

use super::stepper::{Cost, MIXES, NO_RULE, Origin, Rule, Stepper, UNKNOWN_SHAPE, Window, Zero};
use crate::onnx::{Node, axis_in};
use crate::time::{self, Use};
use anyhow::{Context, Result, bail, ensure};

fn greatest_divisor(a: i64, b: i64) -> i64 {
    if b == 0 {
        a
    } else {
        greatest_divisor(b, a % b)
    }
}

pub fn ceil_div(value: i64, divisor: i64) -> i64 {
    -(-value).div_euclid(divisor)
}

impl<'a> Stepper<'a> {
    pub(super) fn local(&mut self, node: &'a Node, output: usize) -> Result<Rule<'a>> {
        let name = node.output_at(output);
        let (axis, rank) = (self.shaped(name, 1)?.axis, self.dims(name)?.len());
        let rule = time::Rule {
            scope: self.time,
            positions: self.positions,
            node,
            output,
            rank,
        };
        let (mut timed, mut lanes) = (Vec::new(), Vec::new());
        let is_regenerated = |at| {
            at > 0
                && matches!(
                    node.standard_op(),
                    "Expand" | "Split" | "CastLike" | "Resize"
                )
        };
        for (at, input) in node.input.iter().enumerate() {
            if self.is_steady(input) || is_regenerated(at) {
                continue;
            }
            let lane = self.lane(input)?;
            let Use::Reads(reads) = rule.of_input(at).context(NO_RULE)? else {
                bail!(MIXES);
            };
            let read = reads.get(lane.axis).and_then(|read| read.aligned());
            ensure!(read == Some(axis), why_it_mixes(node));
            timed.push(at);
            lanes.push(lane);
        }
        let first = *lanes.first().context(NO_RULE)?;
        let rate = self.shaped(name, first.laps)?.rate;
        let is_alike = lanes
            .iter()
            .all(|it| (it.laps, it.rate) == (first.laps, rate));
        ensure!(is_alike && node.subgraphs().next().is_none(), MIXES);
        let ready = lanes.iter().map(|lane| lane.ready).min().unwrap_or(0);
        // State is kept before these, since few operators take their types.
        let is_quantising = node.is("QuantizeLinear") || node.is("DequantizeLinear");
        let cost = if is_quantising {
            Cost::Free
        } else {
            Cost::Usual
        };
        let mut rule = Rule::new((ready, cost), &lanes, move |it, window| {
            let values = timed.iter().map(|&at| it.window(node.input_at(at), window));
            let values: Vec<String> = values.collect::<Result<_>>()?;
            let inputs = timed.iter().copied().zip(values.iter().map(String::as_str));
            it.applied((node, output), inputs.collect(), axis)
        });
        rule.laps = first.laps;
        Ok(rule)
    }

    /// The node on these windows, with any sizes that it is given made those of a step.
    fn applied(
        &mut self,
        (node, output): (&Node, usize),
        inputs: Vec<(usize, &str)>,
        time: usize,
    ) -> Result<String> {
        let (name, value) = (node.output_at(output), inputs[0].1);
        Ok(match node.standard_op() {
            "Identity" => value.into(),
            "CastLike" => {
                let data_type = self.type_of(name)?;
                self.patch.cast(value, data_type)
            }
            "Expand" => {
                let one = self.list(&[1]);
                let shape = self.shape_with(name, &[(time, &one)])?;
                self.patch.op("Expand", &[value, &shape])
            }
            "Resize" if !node.input_at(3).is_empty() => {
                ensure!(node.ints("axes").is_none(), NO_RULE);
                let own = self.patch.op("Shape", &[value]);
                let count = self.patch.slice(&own, 0, time as i64, time as i64 + 1);
                let shape = self.shape_with(name, &[(time, &count)])?;
                self.like(node, &[(0, value), (3, &shape)])
            }
            "Split" => {
                let rank = self.dims(name)?.len();
                let axis = axis_in(rank, node.int("axis").unwrap_or(0)).context(NO_RULE)?;
                let sizes = node.output[..=output]
                    .iter()
                    .map(|it| Ok(self.dims(it)?[axis]));
                let sizes: Vec<i64> = sizes.collect::<Result<_>>()?;
                let end: i64 = sizes.iter().sum();
                self.patch
                    .slice(value, axis as i64, end - sizes[output], end)
            }
            op => {
                ensure!(output == 0, NO_RULE);
                self.require_steady(node.input.iter().skip(1).filter(|_| op == "Resize"))?;
                self.like(node, &inputs)
            }
        })
    }

    /// A change of shape, which may split time into groups or join them.
    pub(super) fn regrouped(&mut self, node: &'a Node) -> Result<Rule<'a>> {
        let (input, name) = (node.input_at(0), node.output_at(0));
        let (from, axis) = (self.lane(input)?, self.shaped(name, 1)?.axis);
        let before = |name, axis| anyhow::Ok(self.dims(name)?[..axis].iter().product::<i64>());
        let (outer, kept) = (before(input, from.axis)? * from.laps, before(name, axis)?);
        ensure!(kept > 0 && outer % kept == 0, MIXES);
        let to = self.shaped(name, outer / kept)?;
        // So many places of the input hold the same values as so many of the output.
        let shared = greatest_divisor(from.rate, to.rate);
        let (taken, given) = (from.rate / shared, to.rate / shared);
        let is_same = [Some(self.time), self.batch].into_iter().flatten();
        let is_same = { is_same }.all(|scope| scope.sizes.shape(input) == scope.sizes.shape(name));
        let ready = from.ready.div_euclid(taken) * given;
        let mut rule = Rule::new((ready, Cost::Usual), &[from], move |it, window| {
            let groups = [window.from.div_euclid(given), ceil_div(window.to, given)];
            let [read, held] = [taken, given].map(|size| Window {
                from: groups[0] * size,
                to: groups[1] * size,
            });
            let mut value = it.window(input, read)?;
            if !is_same {
                let rest = it.list(&[-1]);
                let shape = it.shape_with(name, &[(axis, &rest)])?;
                value = it.patch.op("Reshape", &[&value, &shape]);
            }
            it.cut(value, to, held, window)
        });
        rule.laps = to.laps;
        Ok(rule)
    }

    /// For a ScatterND that chooses places of time: each one in its order, or a few at the start.
    pub(super) fn scattered(&mut self, node: &'a Node) -> Result<Option<Rule<'a>>> {
        let [data, indices, updates] = [0, 1, 2].map(|at| node.input_at(at));
        let (lane, columns) = (
            self.plain_lane(data)?,
            *self.dims(indices)?.last().context(UNKNOWN_SHAPE)?,
        );
        if lane.axis as i64 >= columns {
            return Ok(None);
        }
        let is_time = Vec::from_iter((0..columns).map(|it| i64::from(it == lane.axis as i64)));
        let stack = self.time.index.written_by(indices, "Concat");
        let stack = stack.filter(|it| it.input.len() as i64 == columns);
        let line = stack.and_then(|it| self.positions.rising(it.input_at(lane.axis)));
        if self.is_steady(indices) {
            let stored = self
                .time
                .index
                .constant(indices)
                .and_then(|it| it.values().ok());
            let is_from_start =
                line.is_some() || stored.is_some_and(|it| it.iter().all(|&it| it >= 0.0));
            ensure!(is_from_start && self.batch.is_none(), MIXES);
            self.require_steady(&node.input[2..])?;
            return Ok(Some(Rule::new(
                (lane.ready, Cost::Usual),
                &[lane],
                move |it, window| it.scattered_at_the_start(node, window, &is_time),
            )));
        }
        let (chosen, new) = (self.plain_lane(indices)?, self.plain_lane(updates)?);
        let along = |axis| i64::from(axis == chosen.axis);
        let is_in_order = line.is_some_and(|(start, slopes)| {
            start == 0
                && slopes
                    .iter()
                    .enumerate()
                    .all(|(axis, &it)| it == along(axis))
        });
        let others = stack.into_iter().flat_map(|it| it.input.iter().enumerate());
        let are_level = { others }.all(|(column, part)| {
            let is_level = |(_, slopes): (i64, Vec<i64>)| slopes.get(chosen.axis) == Some(&0);
            column == lane.axis || self.positions.rising(part).is_some_and(is_level)
        });
        let is_whole = (chosen.rate, chosen.extra) == (lane.rate, lane.extra);
        ensure!(
            is_in_order && are_level && is_whole && new.axis == chosen.axis,
            MIXES
        );
        let ready = lane.ready.min(new.ready);
        let mut rule = Rule::new(
            (ready, Cost::Usual),
            &[lane, new, chosen],
            move |it, window| {
                let [data, updates] = [it.window(data, window)?, it.window(updates, window)?];
                let places =
                    it.counting_from(Zero::InTheStep(0), |it| it.window(indices, window))?;
                let first = it.list(&Vec::from_iter(is_time.iter().map(|it| it * window.from)));
                let places = it.patch.op("Sub", &[&places, &first]);
                Ok(it.like(node, &[(0, &data), (1, &places), (2, &updates)]))
            },
        );
        rule.origin = lane.origin.max(new.origin).max(Origin::Constants);
        Ok(Some(rule))
    }

    /// An update whose place is not in the window goes to a spare one after it.
    fn scattered_at_the_start(
        &mut self,
        node: &'a Node,
        window: Window,
        is_time: &[i64],
    ) -> Result<String> {
        let (data, indices) = (node.input_at(0), node.input_at(1));
        let (lane, value) = (self.lane(data)?, self.window(data, window)?);
        let (start, count) = (self.start(data, window)?, self.count(lane.rate, window));
        let places = self.patch.op("Sub", &[indices, &start]);
        let (has_passed, places) = (
            self.with("Less", &places, 0),
            self.shared("Min", &[&places, &count]),
        );
        let places = self.patch.op("Where", &[&has_passed, &count, &places]);
        let is_time = self.list(is_time);
        let is_time = self.with("Equal", &is_time, 1);
        let places = self.patch.op("Where", &[&is_time, &places, indices]);
        let spare = self.patch.slice(&value, lane.axis as i64, 0, 1);
        let longer = self.patch.concat(&[&value, &spare], lane.axis as i64);
        let updated = self.like(node, &[(0, &longer), (1, &places)]);
        Ok(self.patch.slice(&updated, lane.axis as i64, 0, -1))
    }
}

fn why_it_mixes(node: &Node) -> &'static str {
    match node.standard_op() {
        op if op.ends_with("Normalization") => "normalises over the whole signal",
        _ => MIXES,
    }
}
