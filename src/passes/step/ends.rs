//! What a graph adds before and after a signal, and the pieces that it takes from there.

use super::local::ceil_div;
use super::stepper::{
    Cost, Lane, MIXES, NO_RULE, Origin, POSITION, Role, Rule, Stepper, UNKNOWN_SHAPE, Window,
};
use crate::onnx::{Node, axis_in};
use anyhow::{Context, Result, bail, ensure};

const LONGEST_PIECE: i64 = 1 << 16;

impl<'a> Stepper<'a> {
    /// Makes the first step long enough to hold this place.
    fn needs_at_once(&mut self, lane: Lane, place: i64) {
        self.first = self.first.max(ceil_div(place + 1 - lane.ready, lane.rate));
    }

    pub(super) fn padded(&mut self, node: &'a Node) -> Result<Rule<'a>> {
        let (input, lane) = (node.input_at(0), self.lane(node.input_at(0))?);
        let mut padding = self.time.sizes.padding(node).context(UNKNOWN_SHAPE)?;
        let along = padding.get_mut(lane.axis).context(UNKNOWN_SHAPE)?;
        let [before, after] = std::mem::replace(along, [Some(0.into()), Some(0.into())]);
        let before = before.and_then(|it| it.fixed()).context(MIXES)?;
        let after = after
            .and_then(|it| it.trend())
            .filter(|it| it.growth.abs() < 1e-9);
        let after = after.context(MIXES)?.offsets[1].ceil().max(0.0) as i64;
        let side = |side: usize| padding.iter().map(move |both| both[side].as_ref()?.fixed());
        let others: Vec<i64> = side(0)
            .chain(side(1))
            .collect::<Option<_>>()
            .context(MIXES)?;
        let adds = before > 0 || after > 0;
        let value = match (node.text("mode"), node.input_at(2)) {
            (Some(b"edge" | b"reflect"), _) => None,
            (None | Some(b"constant"), "") => Some(0.0),
            (None | Some(b"constant"), value) => {
                Some(self.time.index.scalar(value).context(NO_RULE)?)
            }
            _ => bail!(MIXES),
        };
        let mirrors = node.text("mode") == Some(b"reflect");
        ensure!(lane.laps == 1 || before == 0 && !adds, MIXES);
        let mut rule = Rule::new(
            (lane.ready + before, Cost::Free),
            &[lane],
            move |it, window| {
                let read = window.moved(-before);
                let mut made = match value {
                    _ if !adds => it.window(input, read),
                    Some(value) => it.filled(input, read, value as f32),
                    None => it.copying_its_ends(input, read, [before, after], mirrors),
                }?;
                if others.iter().any(|&size| size != 0) {
                    let (pads, mut beside) = (it.list(&others), node.clone());
                    beside.input.truncate(3);
                    made = it.like(&beside, &[(0, &made), (1, &pads)]);
                }
                Ok(made)
            },
        );
        rule.laps = lane.laps;
        Ok(rule)
    }

    /// A window whose places outside the signal repeat or mirror it, as far as `reach` on each side.
    pub fn copying_its_ends(
        &mut self,
        name: &'a str,
        window: Window,
        [before, after]: [i64; 2],
        mirrors: bool,
    ) -> Result<String> {
        let lane = self.plain_lane(name)?;
        if before > 0 {
            self.needs_at_once(lane, if mirrors { before } else { 0 });
        }
        let held = Window {
            from: window.from - after * (1 + i64::from(mirrors)),
            to: lane.ready,
        };
        let (places, length) = (self.places(name, window)?, self.length(name)?);
        let last = self.with("Add", &length, -1);
        let (raised, limit) = match mirrors {
            true => {
                let (raised, twice) = (self.shared("Abs", &[&places]), self.with("Mul", &last, 2));
                let mirrored = self.shared("Sub", &[&twice, &raised]);
                (raised, mirrored)
            }
            false => (self.with("Max", &places, 0), last),
        };
        let (source, start) = (
            self.shared("Min", &[&raised, &limit]),
            self.start(name, held)?,
        );
        let source = self.shared("Sub", &[&source, &start]);
        let (value, count) = (self.window(name, held)?, self.count(lane.rate, held));
        self.take((name, &value), &source, &count)
    }

    /// A Concat along time, of one signal and the pieces around it.
    pub(super) fn joined(&mut self, node: &'a Node) -> Result<Option<Rule<'a>>> {
        let axis = self.shaped(node.output_at(0), 1)?.axis;
        if axis_in(
            self.dims(node.output_at(0))?.len(),
            node.int("axis").unwrap_or(0),
        ) != Some(axis)
        {
            return Ok(None);
        }
        let at = node.input.iter().position(|it| self.open_axes(it) > 0);
        let (leading, rest) = node.input.split_at(at.context(UNKNOWN_SHAPE)?);
        let (input, trailing) = (rest[0].as_str(), &rest[1..]);
        let lane = self.plain_lane(input)?;
        self.require_steady(leading)?;
        let mut ready = lane.ready;
        for piece in trailing.iter().filter(|piece| !self.is_steady(piece)) {
            let &Role::Ending(periods) = self.role(piece) else {
                return Err(self.why_not(piece));
            };
            ready = ready.min(lane.extra - (periods * lane.rate as f64 - 1e-6).ceil() as i64);
        }
        let size = |pieces: &[String]| {
            pieces
                .iter()
                .map(|it| Ok(self.dims(it)?[axis]))
                .sum::<Result<i64>>()
        };
        let (before, after) = (size(leading)?, size(trailing)?);
        Ok(Some(Rule::new(
            (ready + before, Cost::Free),
            &[lane],
            move |it, window| {
                let read = window.moved(-before);
                let (mut made, places) = (it.window(input, read)?, it.places(input, read)?);
                let (first, length) = (it.list(&[-before]), it.length(input)?);
                for (pieces, size, start) in [(leading, before, first), (trailing, after, length)] {
                    if size == 0 {
                        continue;
                    }
                    let pieces = Vec::from_iter(pieces.iter().map(String::as_str));
                    let (piece, count) = (it.patch.concat(&pieces, axis as i64), it.list(&[size]));
                    let within = it.shared("Sub", &[&places, &start]);
                    made = it.overlaid((input, &made), (&piece, &within, &count))?;
                }
                Ok(made)
            },
        )))
    }

    /// `under`, but for the places of `over` that are within its `count`.
    fn overlaid(
        &mut self,
        (name, under): (&str, &str),
        (over, places, count): (&str, &str, &str),
    ) -> Result<String> {
        let taken = self.take((name, over), places, count)?;
        let bounds = [
            self.with("GreaterOrEqual", places, 0),
            self.shared("Less", &[places, count]),
        ];
        let is_there = self.shared("And", &[&bounds[0], &bounds[1]]);
        let is_there = self.spread(&is_there, name, self.lane(name)?.axis)?;
        Ok(self.patch.op("Where", &[&is_there, &taken, under]))
    }

    /// For an output that does not run along time, though its input does.
    pub(super) fn piece(&mut self, node: &'a Node, name: &str) -> Result<Role<'a>> {
        let input = node.input_at(0);
        let other = node
            .reads()
            .into_iter()
            .find(|it| matches!(self.role(it), Role::Refused(_)));
        let is_taken = (node.is("Slice") || node.is("Gather")) && self.lane(input).is_ok();
        match other {
            _ if is_taken => {}
            _ if node.is("Shape") || node.is("Size") => bail!(POSITION),
            Some(refused) => return Err(self.why_not(refused)),
            None if self.open_axes(name) > 0 => bail!(UNKNOWN_SHAPE),
            None if self.time.sizes.shape(name).is_none() => bail!(NO_RULE),
            None if node.standard_op().starts_with("Reduce") => {
                bail!("reduces over the whole signal")
            }
            None => bail!(MIXES),
        }
        let lane = self.plain_lane(input)?;
        ensure!(lane.origin != Origin::Position, POSITION);
        let places = self.places_taken_by(node, lane).context(MIXES)?;
        let ends = places
            .iter()
            .copied()
            .min()
            .zip(places.iter().copied().max());
        let (least, most) = ends
            .filter(|(least, most)| *least >= 0 || *most < 0)
            .context(MIXES)?;
        let held = Window {
            from: lane.ready.min(0) + least.min(0),
            to: lane.ready,
        };
        let (mut wanted, start) = (self.list(&places), self.start(input, held)?);
        match least < 0 {
            true => {
                let length = self.length(input)?;
                wanted = self.shared("Add", &[&wanted, &length]);
            }
            false => self.needs_at_once(lane, most),
        }
        let (within, count) = (
            self.shared("Sub", &[&wanted, &start]),
            self.count(lane.rate, held),
        );
        let (value, mut dims) = (self.window(input, held)?, self.dims(input)?);
        dims[lane.axis] = places.len() as i64;
        let mut piece = self.keep((input, dims, self.type_of(input)?), |it, old| {
            let new = it.overlaid((input, old), (&value, &within, &count))?;
            Ok([new.clone(), new])
        })?;
        piece = match node.is("Slice") {
            true => self.slice_beside(node, piece, lane.axis)?,
            false if self.dims(node.input_at(1))?.is_empty() => {
                self.patch
                    .op_ints("Squeeze", &piece, &[&[lane.axis as i64]])
            }
            false => piece,
        };
        self.patch.pass_on(&piece, name);
        Ok(match least < 0 {
            true => Role::Ending((lane.extra - lane.ready) as f64 / lane.rate as f64),
            false => Role::Steady,
        })
    }

    /// Negative ones count from the end.
    fn places_taken_by(&self, node: &Node, lane: Lane) -> Option<Vec<i64>> {
        let sizes = &self.time.sizes;
        let shape = sizes.shape(node.input_at(0))?;
        if node.is("Gather") {
            (axis_in(shape.len(), node.int("axis").unwrap_or(0))? == lane.axis).then_some(())?;
            return sizes.integers(node.input_at(1));
        }
        let span = sizes.spans(node)?.swap_remove(lane.axis)?;
        let from_the_end = || span.start.minus(&shape[lane.axis])?.fixed();
        let first = span.start.fixed().or_else(from_the_end)?;
        let count = span
            .length
            .fixed()
            .filter(|&count| count <= LONGEST_PIECE)?;
        Some((0..count).map(|at| first + at * span.step).collect())
    }
}
