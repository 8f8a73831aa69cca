use crate::audio::distance::Distance;
use crate::backend::Tensor;
use crate::onnx::{Attribute, DataType};
use crate::passes::noise::{self, KEY_INPUT};
use crate::testing::*;
use crate::time::Inputs;

/// Draws `[signals, 3, length]` values, with a seed and a start for each signal.
fn drawn(op: &str, settings: &[(&str, f32)], keys: &[[i32; 2]], length: usize) -> Tensor {
    let [input, output] = ["x", "y"].map(|name| binding(name, DataType::F32, &[-1, 3, -1]));
    let mut model = model(17, vec![input], output, |patch| {
        let settings = settings
            .iter()
            .map(|&(name, value)| Attribute::float(name, value));
        patch.op_with(op, &["x"], Vec::from_iter(settings))
    });
    let (inputs, signals) = (Inputs::declared(&model.graph, 1, |_| true), keys.len());
    noise::place(&mut model, &inputs, signals as u64).unwrap();
    let keys = Tensor::from_bytes(DataType::I32, &[signals, 2], bytemuck::cast_slice(keys));
    let chances = Tensor::filled(DataType::F32, &[signals, 3, length], 0.25);
    run(
        &model,
        [("x", chances.unwrap()), (KEY_INPUT, keys.unwrap())],
    )
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

#[test]
fn a_place_has_one_value_in_any_call_and_in_any_entry_of_a_batch() {
    let alone = drawn("RandomNormalLike", &[], &[[7, 0]], 50);
    let batch = drawn("RandomNormalLike", &[], &[[8, 20], [7, 20]], 30);
    let later = alone.part(2, 20..50).to_f64();
    let apart =
        [0, 1].map(|row| Distance::between(&later, &batch.part(0, row..row + 1).to_f64()).largest);
    assert!(apart[0] > 1.0 && apart[1] < 1e-5, "{apart:?}");
}

#[test]
fn each_operator_keeps_its_distribution_and_its_values_are_unrelated() {
    let values = |op, settings, seed| drawn(op, settings, &[[seed, 0]], 100_000).to_f64();
    let (normal, other) = (
        values("RandomNormalLike", &[], 0),
        values("RandomNormalLike", &[], 1),
    );
    // Each bound is about four standard errors.
    for (power, wanted, bound) in [
        (1, 0.0, 0.008),
        (2, 1.0, 0.011),
        (3, 0.0, 0.03),
        (4, 3.0, 0.08),
    ] {
        let moment = mean(normal.iter().map(|value| value.powi(power)));
        assert!((moment - wanted).abs() < bound, "{power}: {moment}");
    }
    let lagged = [1, 2, 3, 7, 256, 100_000].map(|lag| &normal[lag..]);
    for others in lagged.into_iter().chain([&other[..]]) {
        let pairs = || normal.iter().zip(others);
        assert!(mean(pairs().map(|(a, b)| a * b)).abs() < 0.009);
        assert!((mean(pairs().map(|(a, b)| (a * b).powi(2))) - 1.0).abs() < 0.03);
    }
    let scaled = values("RandomNormalLike", &[("mean", 2.0), ("scale", 0.5)], 0);
    assert!(
        scaled
            .iter()
            .zip(&normal)
            .all(|(a, b)| (a - 2.0 - b / 2.0).abs() < 1e-5)
    );
    let uniform = values("RandomUniformLike", &[("low", -1.0), ("high", 3.0)], 0);
    for quarter in [-1.0, 0.0, 1.0, 2.0] {
        let share = mean(
            uniform
                .iter()
                .map(|it| f64::from((quarter..quarter + 1.0).contains(it))),
        );
        assert!((share - 0.25).abs() < 0.004, "{share}");
    }
    assert!((mean(values("Bernoulli", &[], 0).into_iter()) - 0.25).abs() < 0.004);
}
