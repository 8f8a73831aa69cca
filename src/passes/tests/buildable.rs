//! Whatever the precision pass narrows goes through the real builder.

use crate::onnx::{Attribute, DataType, Model, Node, Patch, TensorProto, Types};
use crate::passes::precision::{ARITHMETIC, MOVING, Precision, apply, narrow_layers};
use crate::testing::*;

const LAYERS: [&str; 6] = ["GRU", "Gemm", "Conv", "ConvTranspose", "LSTM", "RNN"];

fn weights(patch: &mut Patch, dims: &[i64]) -> String {
    let values = crate::audio::gaussian(dims.iter().product::<i64>() as usize, 1);
    patch.constant("weights", TensorProto::from_f32(dims, &values))
}

/// The operator on a `[1, 8, 8]` tensor, with a result of 64 elements.
fn applied(patch: &mut Patch, op: &str, x: &str) -> String {
    match op {
        "Add" | "Sub" | "Mul" | "Div" | "MatMul" => {
            let other = weights(patch, &[8, 8]);
            patch.op(op, &[x, &other])
        }
        "Gemm" => {
            let (matrix, other) = (
                patch.op_ints("Reshape", x, &[&[8, 8]]),
                weights(patch, &[8, 8]),
            );
            patch.op(op, &[&matrix, &other])
        }
        "Conv" | "ConvTranspose" => {
            let kernel = weights(patch, &[8, 8, 3]);
            patch.op_with(op, &[x, &kernel], [Attribute::ints("pads", &[1, 1])])
        }
        "LSTM" | "GRU" | "RNN" => {
            let gates = 8 * [("LSTM", 4), ("GRU", 3), ("RNN", 1)]
                .iter()
                .find(|(name, _)| *name == op)
                .unwrap()
                .1;
            let steps = patch.transpose(x, &[2, 0, 1]);
            let [input, recurrent, bias] = [&[1, gates, 8][..], &[1, gates, 8], &[1, 2 * gates]]
                .map(|dims| weights(patch, dims));
            patch.op_with(
                op,
                &[&steps, &input, &recurrent, &bias],
                [Attribute::int("hidden_size", 8)],
            )
        }
        "Reshape" => patch.op_ints(op, x, &[&[4, 16]]),
        "Transpose" => patch.transpose(x, &[0, 2, 1]),
        "Slice" => patch.op_ints(op, x, &[&[-1], &[i64::MIN], &[2], &[-1]]),
        "Squeeze" | "Unsqueeze" => patch.op_ints(op, x, &[&[0]]),
        "Gather" => {
            let order = patch.ints(&[1, 0, 3, 2, 5, 4, 7, 6]);
            patch.op_with(op, &[x, &order], [Attribute::int("axis", 1)])
        }
        "Split" | "Concat" => {
            let (halves, sizes) = (
                [patch.fresh("low"), patch.fresh("high")],
                patch.ints(&[4, 4]),
            );
            let split = Node::new(
                "Split",
                &patch.fresh("Split"),
                &[x, &sizes],
                &[&halves[0], &halves[1]],
            );
            patch.nodes.push(Node {
                attribute: vec![Attribute::int("axis", 1)],
                ..split
            });
            patch.concat(&[&halves[1], &halves[0]], 1)
        }
        _ => patch.op(op, &[x]),
    }
}

/// Each operator between two layers.
fn chain(ops: &[&str]) -> Model {
    let cube = |name| binding(name, DataType::F32, &[1, 8, 8]);
    model(17, vec![cube("x")], cube("y"), |patch| {
        let first = applied(patch, "Conv", "x");
        ops.iter().fold(first, |tensor, op| {
            let result = applied(patch, op, &tensor);
            let result = patch.op_ints("Reshape", &result, &[&[1, 8, 8]]);
            applied(patch, "Conv", &result)
        })
    })
}

fn is_narrowed(model: &Model, op: &str) -> bool {
    let types = Types::infer(&model.graph);
    model
        .graph
        .node
        .iter()
        .any(|node| node.is(op) && types.of(node.output_at(0)) != Some(DataType::F32))
}

#[test]
fn every_operator_that_is_narrowed_builds_in_both_types() {
    // What comes before a float32 GRU stays float32 too, so it goes first.
    let ops = [&LAYERS[..], &ARITHMETIC, &MOVING].concat();
    for (precision, left_wide) in [
        (Precision::Fp16, &[][..]),
        (Precision::Bf16, &["GRU", "ConvTranspose"]),
    ] {
        let mut model = chain(&ops);
        apply(&mut model, precision).unwrap();
        let wide: Vec<&str> = ops
            .iter()
            .copied()
            .filter(|op| !is_narrowed(&model, op))
            .collect();
        assert_eq!(wide, left_wide, "{precision}");
        assert!(plan_bytes(&model, &[]).len() > 1000);
    }
}

#[test]
fn a_recurrent_layer_that_stays_wide_keeps_its_sources_wide_and_builds() {
    let mut model = chain(&["LSTM"]);
    narrow_layers(&mut model, DataType::F16, &|_| true, &["t/LSTM".into()]).unwrap();
    let types = Types::infer(&model.graph);
    assert_eq!(
        (types.of("t/Conv"), is_narrowed(&model, "Conv")),
        (Some(DataType::F32), true)
    );
    assert!(plan_bytes(&model, &[]).len() > 1000);
}
