use super::{grafted, noclip};
use crate::backend::Tensor;
use crate::onnx::{DataType, Model, Patch, TensorProto};
use crate::passes::graft;
use crate::testing::*;

type Clamp = fn(&mut Patch, &str, f32) -> String;

fn clip(patch: &mut Patch, audio: &str, limit: f32) -> String {
    let (low, high) = (patch.scalar("low", -limit), patch.scalar("high", limit));
    patch.op("Clip", &[audio, &low, &high])
}

fn dynamo(patch: &mut Patch, audio: &str, limit: f32) -> String {
    let [low, high] = [-limit, limit].map(|bound| {
        let integer = patch.constant("bound", TensorProto::from_i64(&[], &[bound as i64]));
        let float = patch.cast(&integer, DataType::F32);
        patch.op("CastLike", &[&float, audio])
    });
    let floored = patch.op("Max", &[audio, &low]);
    patch.op("Min", &[&floored, &high])
}

fn min_first_with_lists(patch: &mut Patch, audio: &str, limit: f32) -> String {
    let [low, high] =
        [-limit, limit].map(|bound| patch.constant("bound", TensorProto::from_f32(&[1], &[bound])));
    let capped = patch.op("Min", &[&high, audio]);
    patch.op("Max", &[&low, &capped])
}

fn twice(patch: &mut Patch, audio: &str, limit: f32) -> String {
    let once = dynamo(patch, audio, limit);
    clip(patch, &once, limit)
}

fn decoder(clamp: Clamp, limit: f32, bound: Clamp) -> Model {
    model(
        17,
        vec![binding("x", DataType::F32, &[1, 1, -1])],
        binding("pcm", DataType::I32, &[1, -1, 1]),
        |patch| {
            let audio = patch.op("Neg", &["x"]);
            let (clamped, scale) = (clamp(patch, &audio, limit), patch.scalar("scale", 32767.0));
            let steps = patch.op("Mul", &[&clamped, &scale]);
            let bounded = bound(patch, &steps, 32767.0);
            let pcm = patch.cast(&bounded, DataType::I32);
            patch.transpose(&pcm, &[0, 2, 1])
        },
    )
}

#[test]
fn every_spelling_of_the_clamp_is_removed() {
    let spellings: [(Clamp, Clamp); 3] = [
        (dynamo, dynamo),
        (min_first_with_lists, min_first_with_lists),
        (twice, clip),
    ];
    for (clamp, bound) in spellings {
        let (source, input) = (
            decoder(clamp, 1.0, bound),
            Tensor::from_f32(&[1, 1, 2], vec![3.0, -2.0]).unwrap(),
        );
        assert_eq!(
            run(&grafted(&source, noclip()), [("x", input.clone())]).to_f64(),
            [-3.0, 2.0]
        );
        assert_eq!(
            run(&grafted(&source, graft::Options::default()), [("x", input)]).to_f64(),
            [-32013.0, 21342.0]
        );
    }
}

#[test]
fn a_clamp_at_another_level_is_refused() {
    assert_refused(
        graft::apply(&mut decoder(dynamo, 2.0, clip), &noclip()),
        &["t/Min", "-2 and 2"],
    );
}
