//! Operators that slide along time: convolutions, their transposes, pooling, slices and frames.

use super::local::ceil_div;
use super::stepper::{Cost, Lane, MIXES, NO_RULE, Rule, Stepper, UNKNOWN_SHAPE, Window};
use crate::onnx::{Attribute, Node, Taps, axis_in};
use anyhow::{Context, Result, ensure};

/// Each place of an output reads `span` places, from `stride` times its own plus `offset`.
#[derive(Clone, Copy)]
struct Slide {
    stride: i64,
    offset: i64,
    span: i64,
}

impl Slide {
    fn ready(self, input: Lane) -> i64 {
        (input.ready - self.offset - self.span).div_euclid(self.stride) + 1
    }

    fn read_by(self, window: Window) -> Window {
        Window {
            from: window.from * self.stride + self.offset,
            to: (window.to - 1) * self.stride + self.offset + self.span,
        }
    }
}

/// A copy with these pads before and after each spatial axis.
fn with_pads(node: &Node, pads: &[[i64; 2]]) -> Node {
    let mut node = node.clone();
    node.attribute
        .retain(|it| !["auto_pad", "ceil_mode"].contains(&it.name()));
    let side = |side: usize| pads.iter().map(move |both| both[side]);
    node.set(Attribute::ints(
        "pads",
        &Vec::from_iter(side(0).chain(side(1))),
    ));
    node
}

impl<'a> Stepper<'a> {
    /// The lane of a node's first input, if its output keeps up with that at this stride.
    fn slid(&self, node: &Node, stride: i64) -> Result<Lane> {
        let lane = self.plain_lane(node.input_at(0))?;
        let own = self.shaped(node.output_at(0), 1)?;
        ensure!(stride > 0 && own.rate * stride == lane.rate, MIXES);
        Ok(lane)
    }

    /// For each spatial axis, and which of those is time. None if time is the node's batch.
    fn taps(&self, node: &Node) -> Result<Option<(Vec<Taps>, usize)>> {
        let Some(time) = self.lane(node.input_at(0))?.axis.checked_sub(2) else {
            return Ok(None);
        };
        self.require_steady(&node.input[1..])?;
        let axes = 0..self.dims(node.input_at(0))?.len() - 2;
        let taps = axes.map(|axis| self.time.sizes.taps(node, axis));
        Ok(Some((taps.collect::<Option<_>>().context(NO_RULE)?, time)))
    }

    pub(super) fn convolved(&mut self, node: &'a Node, output: usize) -> Result<Option<Rule<'a>>> {
        let Some((taps, time)) = self.taps(node)? else {
            return Ok(None);
        };
        let (own, input) = (&taps[time], node.input_at(0));
        let slide = Slide {
            stride: own.stride,
            offset: -own.pads[0],
            span: own.span(),
        };
        let (lane, is_padded) = (self.slid(node, slide.stride)?, own.pads != [0; 2]);
        let (averages, overhangs) = (node.is("AveragePool"), node.int("ceil_mode") == Some(1));
        let counts_padding = averages && node.int("count_include_pad") == Some(1);
        let skips_padding = averages && is_padded && !counts_padding;
        // Runtimes differ on whether an average counts what its last window has past the padding.
        let is_plain = !(overhangs || skips_padding) || taps.len() == 1 && !counts_padding;
        ensure!(output == 0 && is_plain, NO_RULE);
        let mut pads = Vec::from_iter(taps.iter().map(|taps| taps.pads));
        pads[time] = [0; 2];
        let unpadded = with_pads(node, &pads);
        let padding = if node.is("MaxPool") {
            f32::NEG_INFINITY
        } else {
            0.0
        };
        Ok(Some(Rule::new(
            (slide.ready(lane), Cost::Usual),
            &[lane],
            move |it, window| {
                let read = slide.read_by(window);
                let value = match is_padded {
                    true => it.filled(input, read, padding),
                    false => it.window(input, read),
                }?;
                let result = it.like(&unpadded, &[(0, &value)]);
                if !skips_padding {
                    return Ok(result);
                }
                let (inside, data_type) = (it.inside(input, read)?, it.type_of(input)?);
                let inside = it.spread(&inside, input, lane.axis)?;
                let ones = it.patch.cast(&inside, data_type);
                let share = it.like(&unpadded, &[(0, &ones)]);
                Ok(it.patch.op("Div", &[&result, &share]))
            },
        )))
    }

    pub(super) fn spread_out(&mut self, node: &'a Node) -> Result<Option<Rule<'a>>> {
        let Some((taps, time)) = self.taps(node)? else {
            return Ok(None);
        };
        let (input, own) = (node.input_at(0), &taps[time]);
        let (lane, stride, pad, span) =
            (self.plain_lane(input)?, own.stride, own.pads[0], own.span());
        let ready = lane.ready * stride - pad;
        Ok(Some(Rule::new(
            (ready, Cost::Usual),
            &[lane],
            move |it, window| {
                let (first, end) = (window.from + pad, window.to + pad);
                let read = Window {
                    from: ceil_div(first - span + 1, stride).min(first.div_euclid(stride)),
                    to: ceil_div(end, stride),
                };
                let surplus = (read.to - 1) * stride + span - end;
                let mut pads = Vec::from_iter(taps.iter().map(|taps| taps.pads));
                let mut added = Vec::from_iter(taps.iter().map(|taps| taps.output_padding));
                pads[time] = [first - read.from * stride, surplus.max(0)];
                added[time] = (-surplus).max(0);
                let mut cropped = with_pads(node, &pads);
                cropped.set(Attribute::ints("output_padding", &added));
                let value = it.filled(input, read, 0.0)?;
                Ok(it.like(&cropped, &[(0, &value)]))
            },
        )))
    }

    /// An STFT.
    pub(super) fn framed(&mut self, node: &'a Node) -> Result<Rule<'a>> {
        let [stride, span] = self.time.sizes.framing(node).context(NO_RULE)?;
        let (lane, offset) = (self.slid(node, stride)?, 0);
        ensure!(lane.axis == 1, NO_RULE);
        self.require_steady(&node.input[1..])?;
        let slide = Slide {
            stride,
            offset,
            span,
        };
        Ok(Rule::new(
            (slide.ready(lane), Cost::Usual),
            &[lane],
            move |it, window| {
                let value = it.window(node.input_at(0), slide.read_by(window))?;
                Ok(it.like(node, &[(0, &value)]))
            },
        ))
    }

    pub(super) fn sliced(&mut self, node: &'a Node) -> Result<Rule<'a>> {
        let (input, axis) = (node.input_at(0), self.shaped(node.output_at(0), 1)?.axis);
        let spans = self.time.sizes.spans(node).context(UNKNOWN_SHAPE)?;
        let along = spans
            .get(axis)
            .and_then(Option::as_ref)
            .context(UNKNOWN_SHAPE)?;
        let (offset, stride) = (along.start.fixed().context(MIXES)?, along.step);
        if self.is_steady(input) {
            return self.table(node, (offset, stride));
        }
        let lane = self.lane(input)?;
        let is_whole = self
            .time
            .sizes
            .shape(input)
            .is_some_and(|it| it[axis] == along.length)
            && stride == 1;
        if !is_whole {
            self.slid(node, stride)?;
        }
        let slide = Slide {
            stride,
            offset,
            span: 1,
        };
        let cost = if is_whole { Cost::Usual } else { Cost::Free };
        let mut rule = Rule::new((slide.ready(lane), cost), &[lane], move |it, window| {
            let mut value = it.window(input, slide.read_by(window))?;
            if stride > 1 {
                value = it.patch.op_ints(
                    "Slice",
                    &value,
                    &[&[0], &[i64::MAX], &[axis as i64], &[stride]],
                );
            }
            it.slice_beside(node, value, axis)
        });
        rule.laps = lane.laps;
        Ok(rule)
    }

    /// What a Slice does on every axis but `time`.
    pub fn slice_beside(&mut self, node: &Node, mut value: String, time: usize) -> Result<String> {
        let spans = self.time.sizes.spans(node).context(UNKNOWN_SHAPE)?;
        for (axis, size) in self.dims(node.input_at(0))?.into_iter().enumerate() {
            let span = spans[axis].as_ref().filter(|_| axis != time);
            let fixed = span.map(|it| it.start.fixed().zip(it.length.fixed()).context(MIXES));
            let (Some(span), Some((start, length))) = (span, fixed.transpose()?) else {
                ensure!(axis == time, UNKNOWN_SHAPE);
                continue;
            };
            if length == size && (span.step == 1 || size == 1) {
                continue;
            }
            let end = Some(start + length * span.step).filter(|&end| end >= 0);
            let lists: [&[i64]; 4] = [
                &[start],
                &[end.unwrap_or(i64::MIN)],
                &[axis as i64],
                &[span.step],
            ];
            value = self.patch.op_ints("Slice", &value, &lists);
        }
        Ok(value)
    }

    /// A Gather along time at rising places, which cuts a signal into frames.
    pub(super) fn unfolded(&mut self, node: &'a Node) -> Result<Option<Rule<'a>>> {
        let (input, indices) = (node.input_at(0), node.input_at(1));
        let axis = axis_in(self.dims(input)?.len(), node.int("axis").unwrap_or(0));
        if self.is_steady(input) || axis != Some(self.lane(input)?.axis) {
            return Ok(None);
        }
        let (offset, slopes) = self.positions.rising(indices).context(MIXES)?;
        let (time, dims) = (self.shaped(indices, 1)?, self.dims(indices)?);
        let stride = slopes[time.axis];
        let lane = self.slid(node, stride)?;
        let within = Vec::from_iter((0..dims.len()).filter(|&axis| axis != time.axis));
        let last: i64 = within
            .iter()
            .map(|&axis| slopes[axis] * (dims[axis] - 1))
            .sum();
        let slide = Slide {
            stride,
            offset,
            span: last + 1,
        };
        Ok(Some(Rule::new(
            (slide.ready(lane), Cost::Usual),
            &[lane],
            move |it, window| {
                let along = |axis| {
                    Vec::from_iter((0..dims.len()).map(|own| if own == axis { -1 } else { 1 }))
                };
                let ramp = it.ramp(time.rate, window);
                let starts = it.with("Mul", &ramp, stride);
                let mut places = it.patch.op_ints("Reshape", &starts, &[&along(time.axis)]);
                for &axis in &within {
                    let steps =
                        it.list(&Vec::from_iter((0..dims[axis]).map(|at| at * slopes[axis])));
                    let steps = it.patch.op_ints("Reshape", &steps, &[&along(axis)]);
                    places = it.patch.op("Add", &[&places, &steps]);
                }
                let value = it.window(input, slide.read_by(window))?;
                Ok(it.like(node, &[(0, &value), (1, &places)]))
            },
        )))
    }
}
