//! Operators that remember the whole past in a few values: running sums and recurrent layers.

use super::stepper::{Cost, MIXES, NO_RULE, Rule, Stepper, Window};
use crate::onnx::{DataType, Node, TensorProto, axis_in};
use crate::passes::phase;
use anyhow::{Context, Result, ensure};

/// Added to a gate before its sigmoid, this opens it wholly. Float16 holds it.
const OPEN: f64 = 1e4;
const LOOKS_AHEAD: &str = "runs backwards from the end of the signal";

impl<'a> Stepper<'a> {
    /// None for a sum along another axis.
    pub(super) fn summed(&mut self, node: &'a Node) -> Result<Option<Rule<'a>>> {
        let (input, name) = (node.input_at(0), node.output_at(0));
        let (axis, rank) = (self.shaped(name, 1)?.axis, self.dims(name)?.len());
        let along = self
            .time
            .sizes
            .integers(node.input_at(1))
            .and_then(|mut it| it.pop());
        if axis_in(rank, along.context(NO_RULE)?) != Some(axis) {
            return Ok(None);
        }
        ensure!(node.int("reverse") != Some(1), LOOKS_AHEAD);
        let (lane, cycle) = (
            self.plain_lane(input)?,
            phase::cycle_of(&self.time.index, name),
        );
        Ok(Some(Rule::new(
            (lane.ready, Cost::Running),
            &[lane],
            move |it, window| {
                let (value, mut dims) = (it.filled(input, window, 0.0)?, it.dims(name)?);
                dims[axis] = 1;
                let sums = it.keep((name, dims, it.type_of(name)?), |it, old| {
                    let joined = it.patch.concat(&[old, &value], axis as i64);
                    let sums = it.patch.op("CumSum", &[&joined, node.input_at(1)]);
                    let last = it.patch.slice(&sums, axis as i64, -1, i64::MAX);
                    let wrapped = cycle.map(|cycle| it.wrapped((name, &last), axis, cycle));
                    Ok([sums, wrapped.transpose()?.unwrap_or(last)])
                })?;
                let skipped = i64::from(node.int("exclusive") != Some(1));
                Ok(it.patch.shifted(&sums, axis as i64, skipped, 1))
            },
        )))
    }

    /// A phase that only grew would in the end be too coarse to move. It loses its whole cycles once
    /// the signal is longer than one call, whose rounding it has until then.
    fn wrapped(&mut self, (name, sum): (&str, &str), axis: usize, cycle: f64) -> Result<String> {
        let data_type = self.type_of(name)?;
        if !data_type.is_float() {
            let is_exact = data_type == DataType::I64 && cycle.fract() == 0.0;
            return Ok(if is_exact {
                self.with("Mod", sum, cycle as i64)
            } else {
                sum.into()
            });
        }
        let cycle = self.number(cycle as f32, data_type);
        let count = self.patch.op("Div", &[sum, &cycle]);
        let count = self.patch.op("Floor", &[&count]);
        let whole = self.patch.op("Mul", &[&count, &cycle]);
        let rest = self.patch.op("Sub", &[sum, &whole]);
        let is_long = self.has_passed(self.options.lengths[1] as i64);
        let is_long = self.spread(&is_long, name, axis)?;
        Ok(self.patch.op("Where", &[&is_long, &rest, sum]))
    }

    pub(super) fn recurrent(&mut self, node: &'a Node) -> Result<Rule<'a>> {
        let (input, lane) = (node.input_at(0), self.plain_lane(node.input_at(0))?);
        ensure!(
            matches!(node.text("direction"), None | Some(b"forward")),
            LOOKS_AHEAD
        );
        ensure!(lane.axis == 0 && node.input_at(4).is_empty(), MIXES);
        self.require_steady(&node.input[1..])?;
        let width = node.int("hidden_size").context(NO_RULE)?;
        Ok(Rule::new(
            (lane.ready, Cost::Running),
            &[lane],
            move |it, window| {
                let (data_type, mut stepped) = (it.type_of(input)?, node.clone());
                stepped.input.resize(
                    stepped.input.len().max(6 + usize::from(node.is("LSTM"))),
                    String::new(),
                );
                stepped.input[0] = it.window(input, window)?;
                if window.from < 0 {
                    [stepped.input[0], stepped.input[1]] = it.held_still(node, window, width)?;
                }
                stepped.name = Some(it.patch.fresh(node.display_name()));
                stepped.output = vec![it.patch.fresh("hidden")];
                let dims = (vec![1, it.dims(input)?[1], width], it.batch_axis(input)?);
                for at in 5..6 + usize::from(node.is("LSTM")) {
                    let [old, new] = ["old", "new"].map(|hint| it.patch.fresh(hint));
                    stepped.input[at] = match node.input_at(at) {
                        "" => old.clone(),
                        first => {
                            let has_begun = it.has_passed(1);
                            let has_begun = it.spread(&has_begun, input, 0)?;
                            it.patch.op("Where", &[&has_begun, &old, first])
                        }
                    };
                    stepped.output.push(new.clone());
                    it.keep_as([old, new], dims.clone(), data_type);
                }
                let result = stepped.output[0].clone();
                it.patch.nodes.push(stepped);
                Ok(result)
            },
        ))
    }

    /// The input and its weights, with one more channel that holds the gates shut outside the signal.
    /// A layer that comes late then still has its first state when the signal reaches it.
    fn held_still(&mut self, node: &'a Node, window: Window, width: i64) -> Result<[String; 2]> {
        let is_zero = |name: &str| {
            let level = self.positions.diagonals(name, &[]).map(|it| it.at(0));
            let stored = || self.time.index.constant(name)?.values().ok();
            name.is_empty()
                || level == Some(0.0)
                || stored().is_some_and(|it| it.iter().all(|&it| it == 0.0))
        };
        let gates: &[f64] = match node.standard_op() {
            "LSTM" if is_zero(node.input_at(5)) => &[-OPEN, -OPEN, OPEN, 0.0],
            "GRU" => &[OPEN, 0.0, 0.0],
            _ => &[],
        };
        let is_plain = |name| node.attribute(name).is_none();
        let has_usual_gates = node
            .attribute("activations")
            .is_none_or(|it| it.strings.first().is_some_and(|it| it == "Sigmoid"));
        ensure!(
            !gates.is_empty()
                && has_usual_gates
                && is_plain("clip")
                && node.int("input_forget") != Some(1),
            NO_RULE
        );
        let (input, data_type) = (node.input_at(0), self.type_of(node.input_at(0))?);
        let column = Vec::from_iter(gates.iter().flat_map(|&gate| vec![gate; width as usize]));
        let column = TensorProto::from_floats(data_type, &[1, column.len() as i64, 1], &column)?;
        let column = self.patch.constant("gates", column);
        let (value, inside) = (
            self.filled(input, window, 0.0)?,
            self.inside(input, window)?,
        );
        let outside = self.patch.op("Not", &[&inside]);
        let (outside, rows) = (self.spread(&outside, input, 0)?, self.dims(input)?[1]);
        let outside = self.patch.cast(&outside, data_type);
        let outside = self.patch.op_ints("Expand", &outside, &[&[1, rows, 1]]);
        Ok([[&*value, &outside], [node.input_at(1), &column]]
            .map(|parts| self.patch.concat(&parts, 2)))
    }
}
