//! Which running sums are phases, whose whole cycles may be dropped.

use crate::onnx::{Attribute, DataType, Index, Patch, TensorProto};
use crate::passes::phase::cycle_of;
use crate::testing::*;
use std::f64::consts::TAU;

fn in_radians(patch: &mut Patch, turns: &str) -> String {
    let turn = patch.scalar("turn", TAU as f32);
    let angle = patch.op("Mul", &[turns, &turn]);
    patch.op("Sin", &[&angle])
}

fn remainder(patch: &mut Patch, sum: &str) -> String {
    let one = patch.scalar("one", 1.0);
    patch.op_with("Mod", &[sum, &one], [Attribute::int("fmod", 1)])
}

/// Of two parts along an axis.
fn joined(patch: &mut Patch, op: &str, sum: &str, axis: i64) -> String {
    let [early, late] = [0, 2].map(|start| patch.slice(sum, axis, start, start + 2));
    patch.op(op, &[&late, &early])
}

#[test]
fn each_element_may_lose_its_own_number_of_cycles() {
    type Body = fn(&mut Patch, &str) -> String;
    let cases: [(Body, Option<f64>); 7] = [
        (in_radians, Some(1.0)),
        (
            |patch, sum| {
                let whole = patch.op("Floor", &[sum]);
                patch.op("Sub", &[sum, &whole])
            },
            Some(1.0),
        ),
        (
            |patch, sum| {
                let rest = remainder(patch, sum);
                in_radians(patch, &rest)
            },
            Some(1.0),
        ),
        (
            |patch, sum| {
                let both = joined(patch, "Add", sum, 1);
                patch.op("Sin", &[&both])
            },
            Some(TAU),
        ),
        (remainder, None),
        // A moving sum.
        (|patch, sum| joined(patch, "Sub", sum, 2), None),
        (
            |patch, sum| {
                let whole = patch.op("Floor", &[sum]);
                let others = patch.transpose(&whole, &[0, 2, 1]);
                patch.op("Sub", &[sum, &others])
            },
            None,
        ),
    ];
    for (at, (body, cycle)) in cases.into_iter().enumerate() {
        let [input, output] = ["x", "y"].map(|name| binding(name, DataType::F32, &[1, -1, -1]));
        let model = model(17, vec![input], output, |patch| {
            let axis = patch.constant("axis", TensorProto::from_i64(&[], &[2]));
            let sum = patch.op("CumSum", &["x", &axis]);
            body(patch, &sum)
        });
        let sum = model.graph.nodes_of("CumSum").next().unwrap().output_at(0);
        assert_eq!(cycle_of(&Index::new(&model.graph), sum), cycle, "case {at}");
    }
}
