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

/// What can be added to `sum` without changing any output, any number of times to each element.
pub fn cycle_of(index: &Index, sum: &str) -> Option<f64> {
    match unchanged_by(index, sum, 1.0) {
        Ok(()) => Some(1.0),
        Err(other) => other.filter(|&other| unchanged_by(index, sum, other).is_ok()),
    }
}

/// By how much a tensor changes: an unknown whole multiple of each amount, summed. An amount's key
/// is the tensor whose elements it counts for, since only an element's own count cancels its count.
type Shift<'a> = Vec<(&'a str, f64)>;

/// Of two tensors, each times a factor.
fn combined<'a>(terms: [(&Shift<'a>, f64); 2]) -> Shift<'a> {
    let mut sum = Shift::new();
    for (shift, factor) in terms {
        for &(key, amount) in shift {
            let amount = amount * factor;
            match sum.iter_mut().find(|(own, _)| *own == key) {
                Some((_, own)) if (*own + amount).abs() <= ROUNDING * amount.abs() => *own = 0.0,
                Some((_, own)) => *own += amount,
                None => sum.push((key, amount)),
            }
        }
    }
    sum.retain(|(_, amount)| *amount != 0.0);
    sum
}

/// Follows what is added through the graph. The error has another amount to try, if one may do.
fn unchanged_by<'a>(index: &Index<'a>, sum: &'a str, added: f64) -> Result<(), Option<f64>> {
    let (mut shifts, none) = (HashMap::from([(sum, vec![(sum, added)])]), Shift::new());
    for node in &index.graph.node {
        let shifted = node
            .reads()
            .iter()
            .filter(|it| shifts.contains_key(*it))
            .count();
        if shifted == 0 || node.is("Shape") || node.is_random() {
            continue;
        }
        let [left, right] = [0, 1].map(|at| shifts.get(node.input_at(at)).unwrap_or(&none));
        let (output, number) = (node.output_at(0), |at| {
            index.scalar(node.input_at(at)).ok_or(None)
        });
        let scaled = |shift, factor| combined([(shift, factor), (&none, 0.0)]);
        let is_in_cycles = |cycle: f64| {
            left.iter().try_for_each(|(_, amount)| {
                let count = amount / cycle;
                let is_whole =
                    count.round() != 0.0 && (count / count.round() - 1.0).abs() < ROUNDING;
                is_whole.then_some(()).ok_or(Some((added / count).abs()))
            })
        };
        let shift = match node.standard_op() {
            "Add" => combined([(left, 1.0), (right, 1.0)]),
            "Sub" => combined([(left, 1.0), (right, -1.0)]),
            "Mul" if right.is_empty() => scaled(left, number(1)?),
            "Mul" => scaled(right, number(0)?),
            _ if left.is_empty() || shifted > 1 => return Err(None),
            "Div" => scaled(left, number(1)?.recip()),
            "Neg" => scaled(left, -1.0),
            "Floor" => is_in_cycles(1.0).map(|()| left.clone())?,
            "Sin" | "Cos" => is_in_cycles(TAU).map(|()| Shift::new())?,
            "Mod" => {
                let divisor = is_in_cycles(number(1)?).and(number(1))?;
                // C's remainder has the sign of the sum, which whole cycles can change.
                Vec::from_iter((node.int("fmod") == Some(1)).then_some((output, divisor)))
            }
            _ if node.is_retyping() => left.clone(),
            op if MOVING.contains(&op) && left.len() == 1 => vec![(output, left[0].1)],
            _ => return Err(None),
        };
        if !shift.is_empty() {
            shifts.insert(output, shift);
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
