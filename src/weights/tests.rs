use super::layers::{applied, left_out, quantise};
use super::tiers::{from_e4m3, to_e4m3};
use super::*;
use crate::audio::distance::Distance;
use crate::audio::gaussian;
use crate::backend::Tensor;
use crate::onnx::{DataType, Index, Model, Node, TensorProto};
use crate::passes::graft;
use crate::testing::*;
use anyhow::Result;
use proptest::prelude::*;

#[test]
fn the_packed_form_is_as_specified() {
    // Two zeros and -8, then +1, then three trailing zeros; the second row starts on a new byte.
    assert_eq!(
        pot5::pack(&[0, 0, -8, 1, 0, 0, 0, 8, 0, 0, 0, 0, -1, 0], 7),
        [0b1011_0000, 0b1100_0000, 0b0001_1100, 0b0010_0100]
    );
}

#[test]
fn e4m3_rounds_to_nearest_even_and_saturates() {
    for code in 0..0x7E {
        let (low, high) = (f64::from(from_e4m3(code)), f64::from(from_e4m3(code + 1)));
        assert_eq!(
            [low, -low, 0.51 * low + 0.49 * high, 0.5 * (low + high)].map(to_e4m3),
            [code, code | 0x80, code, code + code % 2]
        );
    }
    assert_eq!(
        (from_e4m3(to_e4m3(1e9)), from_e4m3(1), from_e4m3(0x38)),
        (448.0, 1.0 / 512.0, 1.0)
    );
}

#[test]
fn the_scale_is_as_good_as_an_exhaustive_search_finds() {
    for (count, power) in [(2000, 1), (2000, 3), (2000, 5), (70_000, 3)] {
        let weights: Vec<f32> = gaussian(count, 7)
            .iter()
            .map(|value| value.powi(power))
            .collect();
        let best = (0..1000)
            .map(|step| pot5::fit(&weights, 100, 0.01 * 1.008f32.powi(step)).0)
            .fold(f64::MAX, f64::min);
        assert!(
            pot5::fit(&weights, 100, pot5::best_scale(&weights, 100)).0 < 1.003 * best,
            "{count} {power}"
        );
    }
}

#[test]
fn the_graph_the_packed_bytes_and_the_reported_error_describe_the_same_weights() {
    let values: Vec<f32> = gaussian(24 * 10, 1)
        .iter()
        .map(|value| value.powi(5))
        .collect();
    let source = model(
        17,
        vec![binding("x", DataType::F32, &[24, 24])],
        binding("y", DataType::F32, &[24, 10]),
        |patch| {
            let weights = patch.constant("w", TensorProto::from_f32(&[24, 10], &values));
            patch.op("MatMul", &["x", &weights])
        },
    );
    let identity = Tensor::F32(ndarray::Array2::eye(24).into_dyn());
    for (tier, most_db) in [(Tier::Int8, -40.0), (Tier::Fp8, -28.0), (Tier::Pot5, -5.0)] {
        let layers = quantise(&source, tier, &[]).unwrap();
        let in_graph = run(
            &applied(&source, &layers).unwrap(),
            [("x", identity.clone())],
        );
        let error = Distance::between(&values, &in_graph.to_f64()).error_to_signal_db();
        assert!(
            error < most_db && (error - layers[0].weight_error_db.unwrap()).abs() < 1e-9,
            "{tier:?}: {error}"
        );
        if let Some(packed) = &layers[0].weights.packed {
            let unpacked: Vec<f32> = pot5::unpack(&packed.bytes, 24)
                .iter()
                .map(|&level| f32::from(level) * layers[0].weights.scales[0])
                .collect();
            assert!(packed.forced_ones > 10 && unpacked == interleaved(&in_graph));
        }
    }
}

#[test]
fn the_limiter_is_never_quantised() {
    let (mut model, user_limiter) = (
        stand_in("same-s/dec_bf16"),
        Model::load(&in_repository("limiter/exported.onnx")).ok(),
    );
    graft::apply(
        &mut model,
        &graft::Options {
            user_limiter,
            ..Default::default()
        },
    )
    .unwrap();
    let layers = quantise(&model, Tier::Int8, &["*Conv".into()]).unwrap();
    assert_eq!(
        layers
            .iter()
            .map(|layer| layer.name.as_str())
            .collect::<Vec<_>>(),
        ["/leave/Conv"]
    );
    assert_refused(
        quantise(&model, Tier::Int8, &["lim/*".into()]),
        &["matches no node"],
    );
}

fn effect(model: &Model, output: Option<&str>, input: (&str, Tensor)) -> Result<Effect> {
    audio_error::Rig::new(&cpu(), model, output, vec![named([input])])?.effect_of(&quantise(
        model,
        Tier::Int8,
        &[],
    )?)
}

#[test]
fn the_error_is_that_of_the_raw_audio_whatever_surrounds_it() {
    let (plain, latent) = (stand_in("same-l/dec_fp16"), || {
        ("latent", noise(&[1, 256, 2], 1))
    });
    let mut dressed = plain.clone();
    graft::apply(&mut dressed, &graft::Options::default()).unwrap();
    dressed
        .graph
        .output
        .insert(0, dressed.graph.input[0].clone());
    let wanted = effect(&plain, None, latent()).unwrap();
    assert!((-60.0..-30.0).contains(&wanted.severity()), "{wanted}");
    assert_eq!(effect(&dressed, None, latent()).unwrap(), wanted);
    assert_eq!(
        effect(&dressed, Some("latent"), latent()).unwrap(),
        Effect::ErrorToSignalDb(None)
    );
}

#[test]
fn tied_weights_are_stored_once_and_a_final_clip_hides_no_error() {
    let matrix = |name| binding(name, DataType::F32, &[8, 8]);
    let [plain, clipped] = [false, true].map(|clips| {
        model(17, vec![matrix("x")], matrix("y"), |patch| {
            let weights = patch.constant("w", TensorProto::from_f32(&[8, 8], &gaussian(64, 1)));
            let once = patch.op("MatMul", &["x", &weights]);
            let (twice, top) = (
                patch.op("MatMul", &[&once, &weights]),
                patch.scalar("top", 1.0),
            );
            if clips {
                patch.op("Clip", &[&twice, "", &top])
            } else {
                twice
            }
        })
    });
    let layers = quantise(&plain, Tier::Int8, &[]).unwrap();
    assert_eq!(
        layers
            .iter()
            .map(|layer| (layer.original_bytes, layer.bytes))
            .collect::<Vec<_>>(),
        [(256, 96), (0, 0)]
    );
    assert_eq!(applied(&plain, &layers).unwrap().graph.initializer.len(), 2);
    let [plain, clipped] =
        [plain, clipped].map(|model| effect(&model, None, ("x", noise(&[8, 8], 2))).unwrap());
    assert_eq!(plain, clipped);
}

#[test]
fn a_models_own_noise_is_not_reported_as_error() {
    let matrix = |name| binding(name, DataType::F32, &[2, 2]);
    let noisy = model(17, vec![matrix("x")], matrix("y"), |patch| {
        let weights = patch.constant("w", TensorProto::from_f32(&[2, 2], &gaussian(4, 1)));
        let (product, noise) = (
            patch.op("MatMul", &["x", &weights]),
            patch.op("RandomNormalLike", &["x"]),
        );
        let turned = patch.op("Exp", &[&weights]);
        let computed = patch.op("MatMul", &[&product, &turned]);
        patch.op("Add", &[&computed, &noise])
    });
    assert_refused(
        effect(&noisy, None, ("x", noise(&[2, 2], 1))),
        &["output is random"],
    );
    let skipped = left_out(&noisy, &Index::new(&noisy.graph));
    assert_eq!(
        skipped.into_iter().map(Node::name).collect::<Vec<_>>(),
        ["t/MatMul_1"]
    );
}

#[test]
fn an_unfolded_export_has_the_same_layers_and_the_same_error() {
    let [folded, unfolded] = ["same-s/dec_bf16", "unfolded/same-s/dec_bf16"].map(stand_in);
    assert_eq!(quantise(&unfolded, Tier::Int8, &[]).unwrap().len(), 10);
    let [folded, unfolded] = [folded, unfolded]
        .map(|model| effect(&model, None, ("latent", noise(&[1, 256, 2], 1))).unwrap());
    assert!(
        (folded.severity() - unfolded.severity()).abs() < 0.1,
        "{folded} against {unfolded}"
    );
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn pack_and_unpack_round_trip(runs in prop::collection::vec((0usize..14, prop::sample::select(vec![-8i8, -1, 0, 1, 8])), 1..30), rows in 1usize..5) {
        let mut wanted: Vec<i8> = runs.into_iter().flat_map(|(zeros, level)| std::iter::repeat_n(0, zeros).chain([level])).collect();
        let stream = wanted.len().div_ceil(rows);
        wanted.resize(stream * rows, 0);
        let (levels, forced) = pot5::levels(&wanted.iter().map(|&level| level.into()).collect::<Vec<f32>>(), stream, 1.0);
        let changed: Vec<(i8, i8)> = wanted.iter().copied().zip(levels.iter().copied()).filter(|(before, after)| before != after).collect();
        prop_assert_eq!(changed, vec![(0, 1); forced as usize]);
        prop_assert!(levels.chunks(stream).all(|row| !row.windows(4).any(|four| four == [0; 4])));
        prop_assert_eq!(pot5::pack(&wanted, stream), pot5::pack(&levels, stream));
        prop_assert_eq!(pot5::unpack(&pot5::pack(&levels, stream), stream), levels);
    }
}
