//! Graphs in the published files' export form, which is not constant-folded.

use super::{grafted, noclip};
use crate::audio::distance::Distance;
use crate::audio::gaussian;
use crate::onnx::{Attribute, DataType, Index, Model, Patch, TensorProto, Types};
use crate::passes::dither;
use crate::passes::layer::Layer;
use crate::passes::precision::{self, Precision};
use crate::testing::*;

fn floats(patch: &mut Patch, dims: &[i64], offset: f32) -> String {
    let values = gaussian(
        dims.iter().product::<i64>() as usize,
        patch.initializers.len() as u64,
    );
    patch.constant(
        "w",
        TensorProto::from_f32(
            dims,
            &values
                .iter()
                .map(|value| value * 0.5 + offset)
                .collect::<Vec<_>>(),
        ),
    )
}

fn quantised_pair(patch: &mut Patch, data_type: DataType, zero: u8) -> String {
    let (weights, scale) = (floats(patch, &[4, 6], 0.0), patch.scalar("scale", 0.003));
    let zero = patch.constant("zero", TensorProto::from_bytes(data_type, &[], vec![zero]));
    let codes = patch.op("QuantizeLinear", &[&weights, &scale, &zero]);
    patch.op("DequantizeLinear", &[&codes, &scale, &zero])
}

#[test]
fn a_constant_has_the_shape_and_values_that_the_runtime_computes() {
    let spellings: [fn(&mut Patch) -> String; 7] = [
        |patch| {
            let weights = floats(patch, &[2, 3, 4], 0.0);
            let (half, same) = (
                patch.cast(&weights, DataType::F16),
                patch.op("Identity", &[&weights]),
            );
            let (half, turned) = (
                patch.cast(&half, DataType::F32),
                patch.op("Mul", &[&same, &same]),
            );
            let product = patch.op("Mul", &[&half, &turned]);
            let turned = patch.transpose(&product, &[2, 0, 1]);
            patch.op_ints("Reshape", &turned, &[&[0, -1]])
        },
        |patch| {
            let (direction, gain) = (
                floats(patch, &[4, 3, 2], 0.0),
                floats(patch, &[4, 1, 1], 2.0),
            );
            let norm = patch.reduce("ReduceL2", &direction, &[1, 2], true);
            let unit = patch.op("Div", &[&direction, &norm]);
            patch.op("Mul", &[&gain, &unit])
        },
        |patch| {
            let (direction, gain) = (
                floats(patch, &[4, 3, 2], 0.0),
                floats(patch, &[1, 3, 1], 2.0),
            );
            let norm = patch.reduce("ReduceL2", &direction, &[0, -1], true);
            let factor = patch.op("Div", &[&gain, &norm]);
            patch.op("Mul", &[&direction, &factor])
        },
        |patch| {
            let codes = patch.constant(
                "codes",
                TensorProto::from_bytes(
                    DataType::FP8,
                    &[3, 4],
                    (0..12).map(|at| 19 * at).collect(),
                ),
            );
            let (scales, zero) = (
                floats(patch, &[3], 3.0),
                patch.constant("zero", TensorProto::from_bytes(DataType::FP8, &[], vec![0])),
            );
            let weights = patch.op_with(
                "DequantizeLinear",
                &[&codes, &scales, &zero],
                [Attribute::int("axis", 0)],
            );
            patch.op("Transpose", &[&weights])
        },
        |patch| quantised_pair(patch, DataType::FP8, 0),
        |patch| quantised_pair(patch, DataType::I8, 0),
        |patch| quantised_pair(patch, DataType::U8, 100),
    ];
    for (number, spelling) in spellings.into_iter().enumerate() {
        let model = model(
            17,
            Vec::new(),
            crate::onnx::ValueInfo::tensor("y", DataType::F32, None),
            spelling,
        );
        let (constant, computed) = (
            Index::new(&model.graph).constant("y").unwrap(),
            run(&model, []),
        );
        assert!(
            constant
                .dims()
                .iter()
                .map(|&dim| dim as u64)
                .eq(computed.sizes()),
            "spelling {number}"
        );
        let error =
            Distance::between(&computed.to_f64(), &constant.values().unwrap()).error_to_signal_db();
        assert!(error < -130.0, "spelling {number}: {error} dB");
    }
}

#[test]
fn a_malformed_chain_is_no_constant() {
    let spellings: [fn(&mut Patch, &str) -> String; 4] = [
        |patch, weights| patch.transpose(weights, &[0, 0]),
        |patch, weights| patch.op_ints("Reshape", weights, &[&[-1, -1]]),
        |patch, weights| patch.op_ints("Reshape", weights, &[&[5, i64::MAX]]),
        |patch, weights| patch.reduce("ReduceL2", weights, &[2], true),
    ];
    for spelling in spellings {
        let model = model(
            17,
            Vec::new(),
            binding("y", DataType::F32, &[-1, -1]),
            |patch| {
                let weights = floats(patch, &[2, 3], 0.0);
                spelling(patch, &weights)
            },
        );
        assert!(Index::new(&model.graph).constant("y").is_none());
    }
}

fn weight_bytes(model: &Model) -> usize {
    model
        .graph
        .initializer
        .iter()
        .map(|tensor| tensor.raw_data().len())
        .sum()
}

fn raw_audio(model: &Model) -> Vec<f64> {
    let mut model = grafted(model, noclip());
    dither::remove(&mut model).unwrap();
    run(&model, [("latent", noise(&[1, 256, 4], 1))]).to_f64()
}

#[test]
fn an_unfolded_export_narrows_as_a_folded_one_does() {
    for (name, precision) in [
        ("same-s/dec_bf16", Precision::Bf16),
        ("same-s/dec_bf16", Precision::Fp16),
        ("same-l/dec_fp16", Precision::Fp16),
    ] {
        let [mut folded, mut unfolded] = [stand_in(name), stand_in(&format!("unfolded/{name}"))];
        [&mut folded, &mut unfolded]
            .into_iter()
            .for_each(|model| precision::apply(model, precision).unwrap());
        assert!(
            weight_bytes(&unfolded).abs_diff(weight_bytes(&folded)) < 4096,
            "{name} in {precision}"
        );
        assert!(
            Distance::between(&raw_audio(&folded), &raw_audio(&unfolded)).error_to_signal_db()
                < -60.0,
            "{name}"
        );
    }
}

#[test]
fn the_rest_of_same_s_fp8_narrows_and_its_layers_stay_fusable() {
    let (source, mut model) = (
        stand_in("unfolded/same-s/dec_fp8"),
        stand_in("unfolded/same-s/dec_fp8"),
    );
    assert!(precision::narrow_layers(&mut model, DataType::BF16, &|_| true, &[]).unwrap());
    let (index, types) = (Index::new(&model.graph), Types::infer(&model.graph));
    let layers = model
        .graph
        .node
        .iter()
        .filter_map(|node| Layer::of(&index, node));
    let quantised: Vec<Layer> = layers.filter(|layer| layer.weight.is_quantised()).collect();
    assert!(quantised.len() >= 8);
    for layer in quantised {
        let sources = layer.node.input.iter().map(|input| {
            index
                .producer(index.source_through(input, &["Transpose"]))
                .unwrap()
        });
        assert!(
            sources.take(2).all(|source| source.is("DequantizeLinear")),
            "{}",
            layer.node.label()
        );
        assert_eq!(layer.weight.storage().element_type(), DataType::FP8);
    }
    assert!(
        model
            .graph
            .node
            .iter()
            .any(|node| node.is("Sigmoid") && types.of(node.input_at(0)) == Some(DataType::BF16))
    );
    assert!(
        Distance::between(&raw_audio(&source), &raw_audio(&model)).error_to_signal_db() < -20.0
    );
}
