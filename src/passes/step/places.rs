//! Where a window lies in its signal, and the shapes of a step, as nodes.
//!
//! A row is int64 with a value for each signal: `[batch, 1]`, or `[1]` where a step holds one.

use super::stepper::{MIXES, Stepper, UNKNOWN_SHAPE, Window};
use super::{END_INPUT, LENGTH, POSITION_INPUT};
use crate::onnx::{Attribute, DataType, Dim, Extent, TensorProto, ValueInfo};
use anyhow::{Context, Result, ensure};

pub const BATCH: &str = "step_batch";

impl Stepper<'_> {
    pub(super) fn declare_inputs(&mut self) -> Result<()> {
        let (inputs, dims) = (&self.options.inputs, [self.batch_dim()]);
        let mut rows = Vec::new();
        for (name, unit) in [
            (POSITION_INPUT, self.period),
            (END_INPUT, inputs.step as i64),
        ] {
            self.patch.claim(name)?;
            let input = ValueInfo::tensor(name, DataType::I32, Some(&dims));
            self.patch.new_inputs.push(input);
            let mut row = self.patch.cast(name, DataType::I64);
            if self.batch.is_some() {
                row = self.patch.op_ints("Unsqueeze", &row, &[&[1]]);
            }
            rows.push(self.with("Div", &row, unit));
        }
        let (signal, axis, rate) = inputs.timed().next().context("no input runs along time")?;
        let shape = self.patch.op("Shape", &[signal]);
        let places = self.patch.slice(&shape, 0, axis as i64, axis as i64 + 1);
        self.made.periods = self.with("Div", &places, rate as i64 * self.period);
        self.made.signals = match inputs.batched().next().filter(|_| self.batch.is_some()) {
            Some((input, axis)) => {
                let shape = self.patch.op("Shape", &[input]);
                self.patch.slice(&shape, 0, axis as i64, axis as i64 + 1)
            }
            None => self.list(&[1]),
        };
        (self.made.periods_before, self.made.variable) = (rows.remove(0), rows.remove(0));
        Ok(())
    }

    pub fn batch_dim(&self) -> Dim {
        self.batch
            .map_or(Dim::Fixed(1), |_| Dim::Open(BATCH.into()))
    }

    /// Of an input or the output, whose time axis is named after `length`.
    pub fn declaration(&self, name: &str, data_type: DataType, length: &str) -> Result<ValueInfo> {
        let shape = self.time.sizes.shape(name).context(UNKNOWN_SHAPE)?;
        let batch = self.batch.and_then(|scope| scope.open_axis(name));
        let dim = |(axis, size): (usize, &Extent)| match (size.fixed(), self.time.rate(size)) {
            _ if batch.is_some_and(|it| it.0 == axis) => self.batch_dim(),
            (Some(size), _) => Dim::Fixed(size as u64),
            (None, Some(rate)) if rate > 1.0 && rate.fract() == 0.0 && length == LENGTH => {
                Dim::Open(format!("{rate}*{length}"))
            }
            (None, _) => Dim::Open(length.into()),
        };
        let dims = Vec::from_iter(shape.iter().enumerate().map(dim));
        Ok(ValueInfo::tensor(name, data_type, Some(&dims)))
    }

    pub fn list(&mut self, values: &[i64]) -> String {
        let known = self.made.lists.entry(values.into());
        known.or_insert_with(|| self.patch.ints(values)).clone()
    }

    /// A node on places or sizes, which is added only once.
    pub fn shared(&mut self, op: &'static str, inputs: &[&str]) -> String {
        let key = (op, inputs.iter().map(|&it| it.into()).collect());
        let known = self.made.nodes.entry(key);
        let make = || match (op, inputs) {
            ("Min", [a, b]) => self.patch.smaller(a, b),
            ("Max", [a, b]) => self.patch.larger(a, b),
            _ => self.patch.op(op, inputs),
        };
        known.or_insert_with(make).clone()
    }

    /// The same for an integer tensor and a number.
    pub fn with(&mut self, op: &'static str, tensor: &str, value: i64) -> String {
        match (op, value) {
            ("Add", 0) | ("Mul" | "Div", 1) => tensor.into(),
            _ => {
                let value = self.list(&[value]);
                self.shared(op, &[tensor, &value])
            }
        }
    }

    pub fn number(&mut self, value: f32, data_type: DataType) -> String {
        let number = self.patch.scalar("number", value);
        self.patch.convert(&number, DataType::F32, data_type)
    }

    /// `[1]`: the places in a window, at `rate` in each period.
    pub fn count(&mut self, rate: i64, window: Window) -> String {
        let places = self.with("Mul", &self.made.periods.clone(), rate);
        self.with("Add", &places, window.to - window.from)
    }

    /// `[places]`, from 0.
    pub fn ramp(&mut self, rate: i64, window: Window) -> String {
        let count = self.count(rate, window);
        let key = ("Range", vec![count.clone()]);
        let (patch, known) = (&mut self.patch, self.made.nodes.entry(key));
        let make = || {
            let [zero, one] =
                [0, 1].map(|it| patch.constant("int", TensorProto::from_i64(&[], &[it])));
            let end = patch.op_ints("Squeeze", &count, &[&[0]]);
            patch.op("Range", &[&zero, &end, &one])
        };
        known.or_insert_with(make).clone()
    }

    /// A row: whether the signal has had this many latents before the step.
    pub fn has_passed(&mut self, latents: i64) -> String {
        let periods = (latents + self.period - 1) / self.period;
        self.with("GreaterOrEqual", &self.made.periods_before.clone(), periods)
    }

    /// A row: the place of the window's first in the whole tensor.
    pub fn start(&mut self, name: &str, window: Window) -> Result<String> {
        let rate = self.shaped(name, 1)?.rate;
        let before = self.with("Mul", &self.made.periods_before.clone(), rate);
        Ok(self.with("Add", &before, window.from))
    }

    /// The same for each of its places.
    pub fn places(&mut self, name: &str, window: Window) -> Result<String> {
        let (start, ramp) = (
            self.start(name, window)?,
            self.ramp(self.shaped(name, 1)?.rate, window),
        );
        Ok(self.shared("Add", &[&start, &ramp]))
    }

    /// A row: the places of the whole tensor.
    pub fn length(&mut self, name: &str) -> Result<String> {
        let shape = self.time.sizes.shape(name).context(UNKNOWN_SHAPE)?;
        let extent = &shape[self.shaped(name, 1)?.axis];
        let known = self.made.lengths.entry(extent.clone());
        let make = || extent.emit(&mut self.patch, &self.made.variable);
        Ok(known.or_insert_with(make).clone())
    }

    /// Whether each place of a window is in the signal.
    pub fn inside(&mut self, name: &str, window: Window) -> Result<String> {
        let (places, length) = (self.places(name, window)?, self.length(name)?);
        let has_begun = self.with("GreaterOrEqual", &places, 0);
        let goes_on = self.shared("Less", &[&places, &length]);
        Ok(self.shared("And", &[&has_begun, &goes_on]))
    }

    /// None where a step holds one signal.
    pub fn batch_axis(&self, name: &str) -> Result<Option<usize>> {
        let Some(scope) = self.batch else {
            return Ok(None);
        };
        let time = self.time.sizes.shape(name).unwrap_or_default();
        let is_own =
            |&(axis, each): &(usize, f64)| each == 1.0 && time.get(axis).is_some_and(|it| it.is(1));
        let found = scope.open_axis(name).filter(is_own);
        Ok(Some(found.context("has no axis that is only the batch")?.0))
    }

    /// Lays values for each signal and place out on the axes of `name`, with the places on `axis`.
    pub fn spread(&mut self, values: &str, name: &str, axis: usize) -> Result<String> {
        let rank = self.time.sizes.shape(name).context(UNKNOWN_SHAPE)?.len();
        let (batch, mut values) = (self.batch_axis(name)?, values.to_owned());
        ensure!(batch != Some(axis), MIXES);
        if batch > Some(axis) {
            values = self.patch.transpose(&values, &[1, 0]);
        }
        let added = (0..rank).filter(|&own| own != axis && Some(own) != batch);
        let added = Vec::from_iter(added.map(|axis| axis as i64));
        if added.is_empty() {
            return Ok(values);
        }
        let added = self.list(&added);
        Ok(self.shared("Unsqueeze", &[&values, &added]))
    }

    /// Puts `with` in the places of `value`, a window of `name`, that are outside the signal.
    pub fn fill(
        &mut self,
        (name, value): (&str, &str),
        window: Window,
        with: f32,
    ) -> Result<String> {
        let inside = self.inside(name, window)?;
        let inside = self.spread(&inside, name, self.lane(name)?.axis)?;
        let with = self.number(with, self.type_of(name)?);
        Ok(self.patch.op("Where", &[&inside, value, &with]))
    }

    /// Each signal's own `places` of a value that is laid out as `name` is. `count` is `[1]`, and
    /// a place outside it gives the nearest.
    pub fn take(
        &mut self,
        (name, value): (&str, &str),
        places: &str,
        count: &str,
    ) -> Result<String> {
        let (axis, last) = (self.lane(name)?.axis, self.with("Add", count, -1));
        let raised = self.with("Max", places, 0);
        let places = self.shared("Min", &[&raised, &last]);
        let along = [Attribute::int("axis", axis as i64)];
        if self.batch.is_none() {
            return Ok(self.patch.op_with("Gather", &[value, &places], along));
        }
        let (places, mut dims) = (self.spread(&places, name, axis)?, self.dims(name)?);
        dims[axis] = 1;
        let dims = self.list(&dims);
        let places = self.shared("Expand", &[&places, &dims]);
        Ok(self
            .patch
            .op_with("GatherElements", &[value, &places], along))
    }

    /// For one signal, and with any size for time.
    pub fn dims(&self, name: &str) -> Result<Vec<i64>> {
        self.time.dims(name).context(UNKNOWN_SHAPE)
    }

    /// The shape of `name` in a step, with these sizes in the place of its own on some axes.
    pub fn shape_with(&mut self, name: &str, sizes: &[(usize, &str)]) -> Result<String> {
        let of_batch = self
            .batch
            .map(|scope| scope.sizes.shape(name).context(UNKNOWN_SHAPE));
        let (of_batch, mut parts) = (of_batch.transpose()?, Vec::new());
        for (axis, size) in self.dims(name)?.into_iter().enumerate() {
            let open = of_batch
                .and_then(|it| it.get(axis))
                .filter(|it| it.fixed().is_none());
            parts.push(match (sizes.iter().find(|it| it.0 == axis), open) {
                (Some((_, given)), _) => (*given).into(),
                (None, Some(open)) => {
                    open.trend().context(UNKNOWN_SHAPE)?;
                    open.emit(&mut self.patch, &self.made.signals)
                }
                (None, None) => self.list(&[size]),
            });
        }
        Ok(self
            .patch
            .concat(&Vec::from_iter(parts.iter().map(String::as_str)), 0))
    }

    /// Of a window of a tensor that goes through the signal once.
    pub fn shape_of(&mut self, name: &str, window: Window) -> Result<String> {
        let lane = self.shaped(name, 1)?;
        let batch = self.batch.and_then(|scope| scope.open_axis(name));
        ensure!(batch.is_none_or(|it| it.0 != lane.axis), MIXES);
        let count = self.count(lane.rate, window);
        self.shape_with(name, &[(lane.axis, &count)])
    }
}
