use super::Sizes;
use crate::onnx::{Attribute, DataType, Model, Patch};
use crate::testing::*;
use proptest::prelude::*;

/// From float32 `x`, which is 1 by 2 by any length, to `y`.
fn from_signal(output: (DataType, &[i64]), body: impl FnOnce(&mut Patch) -> String) -> Model {
    let input = binding("x", DataType::F32, &[1, 2, -1]);
    model(17, vec![input], binding("y", output.0, output.1), body)
}

fn length_of(patch: &mut Patch, tensor: &str) -> String {
    patch.op_with("Shape", &[tensor], [Attribute::int("start", 2)])
}

/// One of the steps in which exporters compute a size.
fn size_step(patch: &mut Patch, size: &str, length: &str, (kind, number): (u8, i64)) -> String {
    let positive = number.abs() + 1;
    match kind {
        0 => patch.op_ints("Add", size, &[&[number]]),
        1 => patch.op_ints("Mul", size, &[&[number]]),
        2 => patch.op_ints("Div", size, &[&[positive]]),
        3 => patch.op_ints("Mod", size, &[&[positive]]),
        4 => patch.op("Sub", &[size, length]),
        5 => patch.op("Min", &[size, length]),
        6 => patch.op_ints("Max", size, &[&[number]]),
        _ => {
            let (real, divisor) = (
                patch.cast(size, DataType::F32),
                patch.scalar("by", positive as f32),
            );
            let ratio = patch.op("Div", &[&real, &divisor]);
            let rounded = patch.op(["Ceil", "Floor", "Identity"][kind as usize - 7], &[&ratio]);
            patch.cast(&rounded, DataType::I64)
        }
    }
}

/// One of the operators that change a signal's length. None makes it too short for the next.
fn length_step(patch: &mut Patch, signal: &str, (kind, a, b): (u8, i64, i64)) -> String {
    let (stride, pad) = (a.abs() + 1, b.abs());
    let attributes = |pads: [i64; 2]| {
        [
            Attribute::ints("strides", &[stride]),
            Attribute::ints("pads", &pads),
        ]
    };
    let kernel = layer_weights(patch, &[2, 2, 3], 6);
    match kind {
        0 => patch.op_with("Conv", &[signal, &kernel], attributes([2, pad])),
        1 => patch.op_with(
            "ConvTranspose",
            &[signal, &kernel],
            attributes([pad % 3, 0]),
        ),
        _ => {
            let padded = patch.op_ints("Pad", signal, &[&[0, 0, 4, 0, 0, pad]]);
            let ([end, step], start) = (
                if kind == 2 {
                    [i64::MAX, stride]
                } else {
                    [b, a | 1]
                },
                [a, b][kind as usize % 2],
            );
            let part = patch.op_ints("Slice", &padded, &[&[start], &[end], &[-1], &[step]]);
            patch.concat(&[&part, signal], 2)
        }
    }
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn a_computed_size_and_its_bound_hold_at_every_length(
        steps in prop::collection::vec((0..10u8, -6..7i64), 1..6)
    ) {
        let model = from_signal((DataType::I64, &[1]), |patch| {
            let length = length_of(patch, "x");
            let step = |size: String, &step| size_step(patch, &size, &length, step);
            steps.iter().fold(length.clone(), step)
        });
        let inferred = Sizes::proven(&model.graph).list("y").unwrap().remove(0);
        prop_assume!(inferred.is_some());
        let (inferred, opened) = (inferred.unwrap(), open(&model));
        for length in 1..30 {
            let inputs = named([("x", noise(&[1, 2, length], 1))]);
            let size = opened.run(&inputs).unwrap()[0].to_f64()[0] as i64;
            prop_assert_eq!(inferred.at(length as i64), Some(size));
            prop_assert!(!inferred.is_at_least(size + 1));
        }
    }

    #[test]
    fn an_inferred_length_is_the_one_that_is_run(
        steps in prop::collection::vec((0..4u8, -4..5i64, -4..5i64), 1..4)
    ) {
        let model = from_signal((DataType::F32, &[1, 2, -1]), |patch| {
            steps.iter().fold("x".into(), |signal: String, &step| length_step(patch, &signal, step))
        });
        let sizes = Sizes::proven(&model.graph);
        // Any further open size is one that could not be told.
        prop_assume!(sizes.open_sizes == 1);
        let opened = open(&model);
        for length in 1..12 {
            let output = opened.run(&named([("x", noise(&[1, 2, length], 1))])).unwrap();
            let inferred = sizes.shape("y").unwrap()[2].at(length as i64).unwrap();
            prop_assert_eq!(inferred as usize, output[0].shape()[2]);
        }
    }
}

#[test]
fn neither_a_declared_size_nor_a_shared_name_is_proof() {
    let signal = binding("x", DataType::F32, &[1, 2, -1]);
    let mut other = signal.clone();
    other.name = Some("other".into());
    let output = binding("y", DataType::F32, &[1, 2, 8]);
    let graph = model(17, vec![signal, other], output, |patch| {
        patch.op("Sin", &["x"])
    })
    .graph;
    assert_eq!(Sizes::as_declared(&graph).dims("y"), Some(vec![1, 2, 8]));
    let sizes = Sizes::proven(&graph);
    assert!(sizes.shape("y") == sizes.shape("x") && sizes.shape("x") != sizes.shape("other"));
}
