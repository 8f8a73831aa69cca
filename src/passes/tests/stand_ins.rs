use super::{grafted, noclip};
use crate::audio::quantise::Rounding;
use crate::executor::Sizing;
use crate::onnx::{Attribute, DataType, Node, Opset};
use crate::passes::graft::Options;
use crate::passes::precision::{self, Precision};
use crate::passes::{cut, dither, lower};
use crate::testing::*;
use crate::verify::measure::Distance;

#[test]
fn each_noclip_stand_in_matches_pytorch() {
    for (variant, file) in [("same-s", "dec_bf16"), ("same-l", "dec_fp16")] {
        let (mut model, expected) =
            (stand_in(&format!("{variant}/{file}")), arrays(&format!("audio-tests/fixtures/{variant}/expected.npz")));
        dither::remove(&mut model).unwrap();
        lower::apply(&mut model).unwrap();
        assert_eq!(model.header.opset_import.len(), 1);
        let raw = run(&grafted(&model, noclip()), [("latent", expected["latent"].clone())]);
        let error = Distance::between(&interleaved(&expected["raw"]), &raw.to_f64()).error_to_signal_db();
        println!("{variant}: {error:.1} dB");
        assert!(error < -55.0, "{variant}: {error} dB");
    }
}

#[test]
fn only_dither_is_removed_as_dither() {
    let mut model = stand_in("same-s/dec_bf16");
    let twice = |model: &crate::onnx::Model| {
        let (mut runner, inputs) = (open(&grafted(model, noclip())), named([("latent", noise(&[1, 256, 2], 1))]));
        runner.run(&inputs).unwrap() == runner.run(&inputs).unwrap()
    };
    assert!(!twice(&model));
    let mut sampling = model.clone();
    assert_eq!(dither::remove(&mut model).unwrap().removed.len(), 5);
    assert!(twice(&model));

    sampling.graph.node.iter_mut().find(|node| node.name() == "/Add_1").unwrap().op_type = Some("Sub".into());
    assert_refused(dither::remove(&mut sampling), &["/RandomNormalLike", "found Sub node \"/Add_1\""]);
}

#[test]
fn a_models_own_sampling_is_not_taken_for_dither() {
    let vector = |name| binding(name, DataType::F32, &[4]);
    let sampler = |level: f32| {
        model(17, vec![vector("mean"), vector("deviation")], vector("y"), |patch| {
            let (noise, level) = (patch.op("RandomNormalLike", &["mean"]), patch.scalar("level", level));
            let factor = patch.op("Mul", &["deviation", &level]);
            let scaled = patch.op("Mul", &[&factor, &noise]);
            patch.op("Add", &["mean", &scaled])
        })
    };
    assert_refused(dither::remove(&mut sampler(0.5)), &["not dither", "at most 0.01", "found 0.5"]);
    assert_eq!(dither::remove(&mut sampler(0.001)).unwrap().removed.len(), 4);
}

#[test]
fn passes_do_not_overlook_local_functions() {
    let with_function = |node: Node| {
        let mut model = stand_in("same-l/dec_fp16");
        model.header.functions.push(Default::default());
        model.header.functions[0].node.push(node);
        model
    };
    let mut noisy = with_function(Node::new("RandomNormalLike", "inner", &["x"], &["y"]));
    assert_refused(dither::remove(&mut noisy), &["\"inner\"", "local function"]);
    let mut custom = with_function(Node::new("SimplifiedLayerNormalization", "inner", &["x", "w"], &["y"]));
    assert_refused(lower::apply(&mut custom), &["\"inner\"", "local function"]);
    let attribute = vec![Attribute::int("to", DataType::F16.0.into())];
    let mut half = with_function(Node { attribute, ..Node::new("Cast", "inner", &["x"], &["y"]) });
    precision::apply(&mut half, Precision::Fp32).unwrap();
    assert_eq!(half.header.functions[0].node[0].cast_target(), Some(DataType::F32));
}

#[test]
fn the_lowered_attention_matches_dense_float64() {
    for (latents, heads) in [(1, 2), (2, 2), (3, 2), (20, 2), (3, 1), (3, 5), (2, 24)] {
        let (positions, shape) = (17 * latents, [1, 17 * latents, 2 * heads, 64]);
        let inputs = ["q", "k", "v"].map(|name| binding(name, DataType::F32, &[1, -1, 2 * heads as i64, 64]));
        let mut model = model(17, inputs.into(), binding("out", DataType::F32, &[1, -1, heads as i64, 64]), |patch| {
            let attribute = vec![Attribute::int("num_heads", heads as i64)];
            patch.nodes.push(Node {
                domain: Some("samel".into()),
                attribute,
                ..Node::new("diff_attn_swa", "a", &["q", "k", "v"], &["mixed"])
            });
            "mixed".into()
        });
        model.header.opset_import.push(Opset { domain: Some("samel".into()), version: Some(1) });
        lower::apply(&mut model).unwrap();
        assert!(model.graph.node.iter().all(Node::is_standard));

        let tensors = [1, 2, 3].map(|seed| noise(&shape, seed));
        let [q, k, v] = tensors.each_ref().map(|tensor| tensor.to_f64());
        let at = |position: usize, head: usize| (position * 2 * heads + head) * 64;
        let attend = |position: usize, head: usize| {
            let score = |key: usize| {
                (0..64).map(|lane| q[at(position, head) + lane] * k[at(key, head) + lane]).sum::<f64>() / 8.0
            };
            let weights: Vec<f64> =
                (0..positions).map(|key| if key.abs_diff(position) <= 17 { score(key).exp() } else { 0.0 }).collect();
            let total: f64 = weights.iter().sum();
            (0..64)
                .map(|lane| (0..positions).map(|key| weights[key] * v[at(key, head) + lane]).sum::<f64>() / total)
                .collect::<Vec<_>>()
        };
        let difference = |at: usize| {
            attend(at / heads, at % heads).into_iter().zip(attend(at / heads, at % heads + heads)).map(|(a, b)| a - b)
        };
        let wanted: Vec<f64> = (0..positions * heads).flat_map(difference).collect();
        let [q, k, v] = tensors;
        let output = run(&model, [("q", q), ("k", k), ("v", v)]);
        let error = Distance::between(&wanted, &output.to_f64()).largest;
        println!("L = {latents}, {heads} heads: {error:.1e}");
        assert!(output.shape() == [1, positions, heads, 64] && error < 1e-5, "L = {latents}: {error}");
    }
}

/// On a GPU, verification builds these as engines of their own.
#[test]
fn the_cut_tails_and_the_probe_build_in_tensorrt() {
    let mut source = stand_in("same-l/dec_fp16");
    lower::apply(&mut source).unwrap();
    let mut limited = grafted(&source, Options { ceiling_input: true, ..Options::default() });
    let splice = cut::Splice::find(&limited, &grafted(&source, noclip())).unwrap();
    let tail = cut::tail(&limited, &splice, 2).unwrap();
    cut::probe(&mut limited, &splice).unwrap();
    let frames = Sizing::Frames { narrow: 256 * 4096, wide: 4096 * 4096 };
    let truncating = cut::with_rounding(&tail, Rounding::Truncate).unwrap();
    for (model, sizing) in [(tail, frames), (truncating, frames), (limited, Sizing::Latents { steps: 1, window: 256 })]
    {
        assert!(plan_bytes(&model, &sizing.profiles(&model.graph).unwrap()).len() > 1000);
    }
}
