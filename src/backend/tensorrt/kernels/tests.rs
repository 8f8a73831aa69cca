use super::formula::{Formula, Symbols};
use super::*;
use crate::inspect::kernels::Costs;
use crate::onnx::{Attribute, DataType, Model, Patch, TensorProto};
use crate::passes::graft;
use crate::passes::tuning::{self, Tuning};
use crate::testing::{self, binding, stand_in};

const LENGTH: u64 = 301;

/// From 1 to `most` steps after the `leading` axes.
fn profile(leading: &str, step: u64, most: u64) -> Profile {
    let [min, opt, max] =
        [1, 8, most].map(|length| format!("{leading}x{}", length * step).parse().unwrap());
    Profile { min, opt, max }
}

/// From float32 `x`, which is 1 by 64 by any length.
fn small(body: impl FnOnce(&mut Patch) -> String) -> Model {
    let input = binding("x", DataType::F32, &[1, 64, -1]);
    testing::model(
        17,
        vec![input],
        binding("y", DataType::F32, &[-1, -1, -1]),
        body,
    )
}

fn costs(model: &Model) -> Costs {
    let profiles = [profile("x:1x64", 1, 16), profile("x:1x64", 1, 512)];
    testing::kernels(model, &profiles, &format!("x:1x64x{LENGTH}")).0
}

fn weights(patch: &mut Patch, dims: &[i64]) -> String {
    let values: Vec<f32> = (0..dims.iter().product())
        .map(|at| (at as f32).sin())
        .collect();
    patch.constant("weights", TensorProto::from_f32(dims, &values))
}

fn dense(patch: &mut Patch) -> String {
    let (rows, weights) = (patch.transpose("x", &[0, 2, 1]), weights(patch, &[64, 96]));
    patch.op("MatMul", &[&rows, &weights])
}

#[test]
fn formulas_are_read_as_the_log_writes_them() {
    let length = Formula::Axis {
        input: "x".into(),
        axis: 2,
    };
    let (symbols, shapes) = (
        Symbols::from(["n", "2*(n + 1)"].map(|name| (name.into(), length.clone()))),
        "x:1x2x301".parse().unwrap(),
    );
    for (text, expected) in [
        ("n", Some(301)),
        ("(MUL_ADD 34 (CEIL_DIV (# 2 (SHAPE x)) 2) 34)", Some(5168)),
        (
            "(MIN (* 2 E0) (FLOOR_DIV E1 2)) where E0=(+ n -1) E1=(* E0 3)",
            Some(450),
        ),
        ("(* 2 \"2*(n + 1)\")", Some(602)),
        (
            "(CAST_F32_TO_I (FLOOR (MUL_ADD_F 1.08844 (CAST_I_TO_F32 (* 4 n)) -0)))",
            Some(1310),
        ),
        (
            "(CAST_F32_TO_I (CEIL (DIV_F (CAST_I_TO_F32 n) 2.5)))",
            Some(121),
        ),
        ("(CAST_F32_TO_I (DIV_F (CAST_I_TO_F32 n) 0))", None),
        ("(* 2 other)", None),
        ("(UNHEARD_OF n)", None),
        ("(CEIL_DIV n 0)", None),
        ("(+ n -302)", None),
        ("(* n 9223372036854775807)", None),
        ("(+ n", None),
        ("E0 where E0=(+ E0 1)", None),
    ] {
        let value = Formula::parse(text, &symbols).and_then(|formula| formula.at(&shapes));
        assert_eq!(value, expected, "{text}");
    }
}

#[test]
fn a_log_without_a_list_that_can_be_read_gives_none() {
    let graph = small(dense).graph;
    for note in [
        "Total Activation Memory: 5 bytes",
        "Layers:\nName: a layer of another form",
    ] {
        assert_eq!(from_log(&[note.into()], &graph, &[]), []);
    }
}

#[test]
fn a_pointwise_chain_moves_its_input_and_its_output() {
    let costs = costs(&small(|patch| {
        let sine = patch.op("Sin", &["x"]);
        patch.op("Mul", &[&sine, "x"])
    }));
    assert_eq!((costs.profile, costs.total.unknown), (1, 0));
    assert_eq!(
        (costs.total.flop, costs.total.bytes),
        (0, 2 * 64 * LENGTH * 4)
    );
    let kernel = costs
        .kernels
        .iter()
        .find(|it| it.kind == GENERATED)
        .unwrap();
    assert_eq!((kernel.nodes.len(), kernel.share_of_bytes), (2, Some(1.0)));
}

#[test]
fn products_count_two_flop_for_each_multiplication() {
    let convolve = |operator: &'static str, dims: [i64; 3]| {
        small(|patch| {
            let (filter, strides) = (weights(patch, &dims), Attribute::ints("strides", &[2]));
            patch.op_with(operator, &["x", &filter], vec![strides])
        })
    };
    let einsum = |patch: &mut Patch| {
        let (matrix, equation) = (
            weights(patch, &[64, 96]),
            Attribute::text("equation", "bct,cd->bdt"),
        );
        patch.op_with("Einsum", &["x", &matrix], [equation])
    };
    for (model, multiplications) in [
        (small(dense), LENGTH * 64 * 96),
        (small(einsum), LENGTH * 64 * 96),
        (convolve("Conv", [32, 64, 1]), LENGTH.div_ceil(2) * 32 * 64),
        (convolve("ConvTranspose", [64, 32, 4]), LENGTH * 64 * 32 * 4),
    ] {
        let costs = costs(&model);
        assert_eq!(
            (costs.total.flop, costs.total.unknown),
            (2 * multiplications, 0)
        );
    }
}

#[test]
fn a_kernel_that_takes_a_slice_reads_only_that() {
    let costs = costs(&small(|patch| {
        let third = patch.slice("x", 1, 0, 16);
        patch.op("Sin", &[&third])
    }));
    assert_eq!(costs.total.bytes, 2 * 16 * LENGTH * 4);
}

#[test]
fn layers_that_share_a_kernel_write_all_their_results() {
    let costs = costs(&small(|patch| {
        let rows = patch.transpose("x", &[0, 2, 1]);
        let [a, b] = [32, 96].map(|width| {
            let matrix = weights(patch, &[64, width]);
            let result = patch.op("MatMul", &[&rows, &matrix]);
            patch.op_with("Softmax", &[&result], [Attribute::int("axis", -1)])
        });
        patch.concat(&[&a, &b], 2)
    }));
    let products = Vec::from_iter(costs.kernels.iter().filter(|it| it.flop > Some(0)));
    assert_eq!((products.len(), costs.total.unknown), (1, 0));
    assert_eq!(products[0].writes[0].bytes, Some((32 + 96) * LENGTH * 4));
}

#[test]
fn a_buffer_that_tensorrt_pads_counts_as_its_tensor() {
    let costs = costs(&small(|patch| {
        let rows = patch.transpose("x", &[0, 2, 1]);
        let [tall, wide] = [[64, 199], [199, 64]].map(|dims| weights(patch, &dims));
        let (scores, axis) = (
            patch.op("MatMul", &[&rows, &tall]),
            Attribute::int("axis", -1),
        );
        let shares = patch.op_with("Softmax", &[&scores], [axis]);
        patch.op("MatMul", &[&shares, &wide])
    }));
    let written = costs.kernels.iter().flat_map(|kernel| &kernel.writes);
    let padded = Vec::from_iter(written.filter(|it| it.shape.contains(&200)));
    assert!(!padded.is_empty() && costs.total.unknown == 0, "{costs:?}");
    assert!(
        padded.iter().all(|it| it.bytes == Some(199 * LENGTH * 4)),
        "{padded:?}"
    );
}

#[test]
fn a_length_that_passes_through_floats_is_known() {
    let costs = costs(&small(|patch| {
        let scales = patch.constant("scales", TensorProto::from_f32(&[3], &[1.0, 1.0, 1.5]));
        patch.op("Resize", &["x", "", &scales])
    }));
    assert_eq!(costs.total.unknown, 0);
    assert_eq!(
        costs.kernels.last().unwrap().writes[0].bytes,
        Some(64 * (LENGTH * 3 / 2) * 4)
    );
}

#[test]
fn what_cannot_be_traced_to_a_node_is_unknown() {
    let mut model = small(dense);
    for node in &mut model.graph.node {
        node.name = Some("same".into());
    }
    let costs = costs(&model);
    assert!(
        costs.total.unknown > 0 && costs.total.flop == 0,
        "{costs:?}"
    );
}

#[test]
fn every_size_in_the_stand_ins_is_known() {
    for (path, leading, step) in [
        ("same-l/dec_fp16", "latent:1x256", 1),
        ("unfolded/same-s/dec_fp8", "latent:1x256", 1),
        ("unfolded/same-l/enc_fp8", "audio:1x2", 4096),
        ("unfolded/same-s/enc_fp8", "audio:1x2", 4096),
    ] {
        let mut model = stand_in(path);
        tuning::apply(&mut model, Tuning::Fast, 4096).unwrap();
        if path.contains("dec") {
            graft::apply(&mut model, &graft::Options::default()).unwrap();
        }
        let shapes = format!("{leading}x{}", LENGTH * step);
        let (costs, _) = testing::kernels(&model, &[profile(leading, step, 4096)], &shapes);
        let unknown = costs.kernels.iter().filter(|it| it.floor_ms.is_none());
        assert_eq!(
            Vec::from_iter(unknown.map(|it| &it.name)),
            [""; 0],
            "{path}"
        );
    }
}
