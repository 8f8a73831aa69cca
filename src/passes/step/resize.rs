//! Operators that change the rate by repeating or interpolating.

use super::local::ceil_div;
use super::stepper::{Cost, MIXES, NO_RULE, POSITION, Rule, Stepper, Window};
use crate::onnx::{Attribute, DataType, Node};
use anyhow::{Context, Result, bail, ensure};

/// Place `j` of the output lies at `(j × slope + offset) / divisor` of the input.
#[derive(Clone, Copy)]
struct Line {
    slope: i64,
    offset: i64,
    divisor: i64,
}

impl Line {
    fn floor(self, place: i64) -> i64 {
        (place * self.slope + self.offset).div_euclid(self.divisor)
    }
}

impl<'a> Stepper<'a> {
    /// None if it leaves time alone.
    pub(super) fn resized(&mut self, node: &'a Node) -> Result<Option<Rule<'a>>> {
        let (input, name) = (node.input_at(0), node.output_at(0));
        let (lane, sizes) = (self.lane(input)?, &self.time.sizes);
        let [above, below] = sizes.scale(node, lane.axis).context(POSITION)?;
        if above == below {
            return Ok(None);
        }
        let is_linear = node.text("mode") == Some(b"linear");
        let is_known = is_linear || matches!(node.text("mode"), None | Some(b"nearest"));
        ensure!(
            is_known && lane.laps == 1 && node.int("antialias") != Some(1),
            NO_RULE
        );
        let mut line = Line {
            slope: 2 * below,
            offset: match node.text("coordinate_transformation_mode") {
                Some(b"asymmetric") => 0,
                None | Some(b"half_pixel" | b"pytorch_half_pixel") => below - above,
                Some(b"half_pixel_symmetric") if below == 1 => below - above,
                _ => bail!(POSITION),
            },
            divisor: 2 * above,
        };
        line.offset += match node.text("nearest_mode") {
            _ if is_linear => 0,
            Some(b"floor") => 0,
            Some(b"ceil") => line.divisor - 1,
            Some(b"round_prefer_ceil") => above,
            _ => above - 1,
        };
        if !is_linear && below == 1 && line.floor(0) == 0 && line.floor(above - 1) == 0 {
            return self.repeated(node).map(Some);
        }
        let (from, to) = (self.dims(input)?, self.dims(name)?);
        ensure!(
            (0..from.len()).all(|axis| axis == lane.axis || from[axis] == to[axis]),
            NO_RULE
        );
        let next = i64::from(is_linear);
        let ready = ceil_div((lane.ready - next) * line.divisor - line.offset, line.slope);
        Ok(Some(Rule::new(
            (ready, Cost::Usual),
            &[lane],
            move |it, window| {
                let read = Window {
                    from: line.floor(window.from),
                    to: line.floor(window.to - 1) + 1 + next,
                };
                let value =
                    it.copying_its_ends(input, read, [i64::from(line.floor(0) < 0), 2], false)?;
                let made = it.sampled((name, &value), window, line, is_linear)?;
                match is_linear && below > 1 && (below..2 * below).contains(&above) {
                    true => it.unless_no_longer(node, (&value, read), (&made, window)),
                    false => Ok(made),
                }
            },
        )))
    }

    /// A window of `name`, from `value`, which starts at the place before its first.
    fn sampled(
        &mut self,
        (name, value): (&str, &str),
        window: Window,
        line: Line,
        is_linear: bool,
    ) -> Result<String> {
        let (lane, rank) = (self.shaped(name, 1)?, self.dims(name)?.len());
        let ramp = self.ramp(lane.rate, window);
        let scaled = self.with("Mul", &ramp, line.slope);
        let first = (window.from * line.slope + line.offset).rem_euclid(line.divisor);
        let exact = self.with("Add", &scaled, first);
        let (places, along) = (
            self.with("Div", &exact, line.divisor),
            [Attribute::int("axis", lane.axis as i64)],
        );
        let left = self
            .patch
            .op_with("Gather", &[value, &places], along.clone());
        if !is_linear {
            return Ok(left);
        }
        let later = self.with("Add", &places, 1);
        let right = self.patch.op_with("Gather", &[value, &later], along);
        let (rest, data_type) = (self.with("Mod", &exact, line.divisor), self.type_of(name)?);
        let (rest, whole) = (
            self.patch.cast(&rest, DataType::F32),
            self.number(line.divisor as f32, DataType::F32),
        );
        let share = self.patch.op("Div", &[&rest, &whole]);
        let share = self.patch.convert(&share, DataType::F32, data_type);
        let shape = Vec::from_iter((0..rank).map(|axis| if axis == lane.axis { -1 } else { 1 }));
        let share = self.patch.op_ints("Reshape", &share, &[&shape]);
        let rise = self.patch.op("Sub", &[&right, &left]);
        let risen = self.patch.op("Mul", &[&rise, &share]);
        Ok(self.patch.op("Add", &[&left, &risen]))
    }

    /// PyTorch and ONNX Runtime copy a signal that is too short to gain a place.
    fn unless_no_longer(
        &mut self,
        node: &Node,
        (value, read): (&str, Window),
        (made, window): (&str, Window),
    ) -> Result<String> {
        let (input, name) = (node.input_at(0), node.output_at(0));
        let (lane, start) = (self.lane(input)?, self.start(input, read)?);
        let (places, count) = (self.places(name, window)?, self.count(lane.rate, read));
        let places = self.shared("Sub", &[&places, &start]);
        let copied = self.take((input, value), &places, &count)?;
        let lengths = [self.length(input)?, self.length(name)?];
        let is_no_longer = self.shared("Equal", &[&lengths[0], &lengths[1]]);
        let is_no_longer = self.spread(&is_no_longer, input, lane.axis)?;
        Ok(self.patch.op("Where", &[&is_no_longer, &copied, made]))
    }

    /// For a node that makes a whole number of places out of each one.
    pub(super) fn repeated(&mut self, node: &'a Node) -> Result<Rule<'a>> {
        let (input, name) = (node.input_at(0), node.output_at(0));
        let (from, to) = (self.plain_lane(input)?, self.shaped(name, 1)?);
        let times = to.rate / from.rate;
        ensure!(from.axis == to.axis && from.rate * times == to.rate, MIXES);
        let has_sizes = !node.input_at(3).is_empty();
        ensure!(!has_sizes || node.ints("axes").is_none(), NO_RULE);
        self.require_steady(node.input.iter().take(3).skip(1))?;
        Ok(Rule::new(
            (from.ready * times, Cost::Usual),
            &[from],
            move |it, window| {
                let read = Window {
                    from: window.from.div_euclid(times),
                    to: ceil_div(window.to, times),
                };
                let held = Window {
                    from: read.from * times,
                    to: read.to * times,
                };
                let value = it.window(input, read)?;
                let sizes = has_sizes.then(|| it.shape_of(name, held)).transpose()?;
                let inputs = [(0, value.as_str())]
                    .into_iter()
                    .chain(sizes.as_deref().map(|it| (3, it)));
                let made = it.like(node, &Vec::from_iter(inputs));
                it.cut(made, to, held, window)
            },
        ))
    }
}
