//! Shows from a graph that a running sum is a phase, of which whole cycles do not matter.

use crate::onnx::{DataType, Index, Model, Node, Patch, Types};
use std::collections::HashMap;
use std::f64::consts::TAU;

/// Operators that only move the values of their first input.
const MOVING: [&str; 8] = [
    "Expand",
    "Gather",
    "Identity",
    "Reshape",
    "Slice",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
];
/// A few steps of float32, in which constants such as 2π are stored too.
const ROUNDING: f64 = 1e-6;
/// The nodes behind a tensor that is shown to hold whole numbers.
const MOST_NODES: usize = 64;

/// What can be added to `sum` without changing any output.
pub fn cycle_of(index: &Index, sum: &str) -> Option<f64> {
    match unchanged_by(index, sum, 1.0) {
        Ok(()) => Some(1.0),
        Err(other) => other.filter(|&other| unchanged_by(index, sum, other).is_ok()),
    }
}

/// Follows what is added through the graph. The error has another amount to try, if one may do.
fn unchanged_by(index: &Index, sum: &str, added: f64) -> Result<(), Option<f64>> {
    let mut shifts = HashMap::from([(sum, added)]);
    let is_shifted = |shifts: &HashMap<&str, f64>, node: &Node| {
        node.reads().iter().any(|it| shifts.contains_key(it))
    };
    for node in &index.graph.node {
        if !is_shifted(&shifts, node) || node.is("Shape") || node.is_random() {
            continue;
        }
        let [left, right] = [0, 1].map(|at| shifts.get(node.input_at(at)).copied().unwrap_or(0.0));
        let number = |at| index.scalar(node.input_at(at)).ok_or(None);
        let in_cycles = |cycle: f64| {
            let count = left / cycle;
            let is_whole = count.round() != 0.0 && (count / count.round() - 1.0).abs() < ROUNDING;
            is_whole
                .then_some(count.round())
                .ok_or(Some((added / count).abs()))
        };
        let shift = match node.standard_op() {
            "Add" => left + right,
            "Sub" => left - right,
            "Mul" if right == 0.0 => left * number(1)?,
            "Mul" => right * number(0)?,
            _ if right != 0.0 => return Err(None),
            "Div" => left / number(1)?,
            "Neg" => -left,
            "Floor" => in_cycles(1.0)?,
            "Sin" | "Cos" => in_cycles(TAU).map(|_| 0.0)?,
            "Mod" => in_cycles(number(1)?).map(|_| 0.0)?,
            op if MOVING.contains(&op) || node.is_retyping() => left,
            _ => return Err(None),
        };
        if shift.abs() > ROUNDING * left.abs().max(right.abs()) {
            shifts.insert(node.output_at(0), shift);
        }
    }
    let is_changed = shifts.keys().any(|name| index.is_output(name));
    if is_changed { Err(None) } else { Ok(()) }
}

/// Whether every value is a whole number, whatever the input.
pub fn is_whole(index: &Index, types: &Types, tensor: &str) -> bool {
    let mut pending = vec![tensor];
    for _ in 0..MOST_NODES {
        let Some(name) = pending.pop() else {
            return true;
        };
        let is_integer = types.of(name).is_some_and(|it: DataType| !it.is_float());
        if is_integer || index.scalar(name).is_some_and(|it| it.fract() == 0.0) {
            continue;
        }
        let Some(node) = index.producer(name) else {
            return false;
        };
        let value = || node.attribute("value")?.t.as_ref()?.values().ok()?.pop();
        match node.standard_op() {
            "Floor" | "Ceil" | "Round" => {}
            "ConstantOfShape" if value().unwrap_or(0.0).fract() == 0.0 => {}
            "Add" | "Sub" | "Mul" | "Neg" | "Cast" | "Concat" | "Pad" | "ScatterND" | "Where" => {
                pending.extend(node.inputs())
            }
            op if MOVING.contains(&op) => pending.push(node.input_at(0)),
            _ => return false,
        }
    }
    false
}

/// A float32 model with the terms of each running sum off by as much as a few layers round,
/// where layers compute them, as they do a predicted pitch. None if it has no such sum.
pub fn with_rounded_terms(model: &Model) -> anyhow::Result<Option<Model>> {
    let (index, types) = (Index::new(&model.graph), Types::infer(&model.graph));
    let mut patch = Patch::new(model, "rounded/");
    let is_layer = |node: &Node| node.is_recurrent() || node.sums_products();
    for sum in model.graph.nodes_of("CumSum") {
        // A sum in integers takes its terms from a Cast.
        let cast = index.written_by(sum.input_at(0), "Cast");
        let mut reader = cast.unwrap_or(sum).clone();
        let earlier = index.upstream([sum.input_at(0)], |it| {
            index.written_by(it, "Shape").is_some()
        });
        if types.of(reader.input_at(0)) == Some(DataType::F32)
            && earlier
                .iter()
                .filter_map(|it| index.producer(it))
                .any(is_layer)
        {
            let factor = patch.scalar("factor", 1.0 + ROUNDING as f32);
            reader.input[0] = patch.op("Mul", &[reader.input_at(0), &factor]);
            patch.nodes.push(reader);
        }
    }
    let mut rounded = model.clone();
    Ok(patch.apply_if_any(&mut rounded)?.then_some(rounded))
}
