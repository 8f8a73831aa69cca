//! How far an engine may be from its graph.

use crate::audio::distance::Distance;
use crate::audio::{from_decibels, gaussian};
use crate::backend::{Runnable, Sizing, Tensor};
use crate::codec::Session;
use crate::onnx::{DataType, Model};
use crate::report::Part;
use crate::testing::*;
use crate::verify::checks::against_graph::check;
use crate::verify::evidence::behaviour::{OnCpu, otherwise_rounded};

/// One signal with noise at a level under it.
fn noisy(level_db: f64, seed: u64) -> Tensor {
    let sum = |(signal, noise): (f32, f32)| signal + noise * from_decibels(level_db) as f32;
    Tensor::from_f32(
        &[9000],
        gaussian(9000, 0)
            .into_iter()
            .zip(gaussian(9000, seed))
            .map(sum)
            .collect(),
    )
    .unwrap()
}

fn fails(graph: &Tensor, engine: &Tensor) -> bool {
    let graph = OnCpu {
        output: graph.clone(),
        otherwise_rounded: noisy(-400.0, 1),
        is_narrow: true,
    };
    check(Part::Noclip, None, &graph, engine).failed()
}

#[test]
fn a_float32_engine_may_round_as_tf32_does_and_no_more() {
    let run = |model: Model, input: &[f32]| {
        let given = Tensor::from_f32(&[1, 64, 50], input.into()).unwrap();
        let ceiling = crate::limiter::Ceiling::DEFAULT;
        let session = Session::open(
            &cpu(),
            &Runnable::of_model(model),
            Sizing::Inputs(&[]),
            ceiling,
        );
        session
            .unwrap()
            .run_for_first([("x".into(), given)].into(), None)
            .unwrap()
    };
    let [input, output] = ["x", "y"].map(|name| binding(name, DataType::F32, &[1, 64, -1]));
    let layers = model(17, vec![input], output, |patch| {
        (0..8).fold("x".into(), |x: String, _| {
            convolved(patch, &x, [64, 64], [1, 1])
        })
    });
    let (rounded, is_narrow) = otherwise_rounded(layers.clone()).unwrap();
    let signal = gaussian(64 * 50, 0);
    let (exact, rounded) = (run(layers, &signal), run(rounded.unwrap(), &signal));
    // Rounding to 11 bits leaves about -73.6 dB, and there are sixteen of those.
    let error_db = Distance::between(&exact.to_f64(), &rounded.to_f64()).error_to_signal_db();
    assert!((-64.0..-59.0).contains(&error_db), "{error_db}");

    let louder = exact
        .clone()
        .into_values()
        .into_iter()
        .map(|value| value * 1.005);
    let louder = Tensor::from_f32(exact.shape(), louder.collect()).unwrap();
    let graph = OnCpu {
        output: exact,
        otherwise_rounded: rounded.clone(),
        is_narrow,
    };
    let fails = |found| check(Part::Noclip, None, &graph, found).failed();
    assert!(!fails(&rounded) && fails(&louder));
}

#[test]
fn an_engine_may_round_as_coarsely_as_its_graph_does() {
    assert!(!fails(&noisy(-15.8, 1), &noisy(-15.8, 2)));
}

#[test]
fn the_same_error_fails_where_the_graph_is_precise() {
    assert!(fails(&noisy(-60.0, 1), &noisy(-15.8, 2)));
}

#[test]
fn a_wrong_gain_and_silence_fail_however_coarse_the_graph() {
    let doubled = noisy(-60.0, 1)
        .into_f32()
        .unwrap()
        .iter()
        .map(|value| 2.0 * value)
        .collect();
    assert!(fails(
        &noisy(-60.0, 1),
        &Tensor::from_f32(&[9000], doubled).unwrap()
    ));
    assert!(fails(
        &noisy(0.0, 1),
        &Tensor::from_f32(&[9000], vec![0.0; 9000]).unwrap()
    ));
}
