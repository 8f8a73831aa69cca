use crate::audio::distance::Distance;
use crate::backend::{Tensor, Tensors};
use crate::onnx::{Attribute, DataType, Index, Model, Node, Opset, Patch, Types};
use crate::passes::layer::Layer;
use crate::passes::lower::attention::{self, MOST_BATCH};
use crate::passes::taps;
use crate::passes::tuning::{self, Tuning};
use crate::testing::*;

fn lowered(heads: usize, tuning: Tuning, most_latents: u64) -> Model {
    lowered_with(heads, tuning, most_latents, |_| "v".into())
}

fn lowered_with(
    heads: usize,
    tuning: Tuning,
    most_latents: u64,
    values: impl FnOnce(&mut Patch) -> String,
) -> Model {
    let inputs =
        ["q", "k", "v"].map(|name| binding(name, DataType::F32, &[1, -1, 2 * heads as i64, 64]));
    let mut model = model(
        17,
        inputs.into(),
        binding("out", DataType::F32, &[1, -1, heads as i64, 64]),
        |patch| {
            let v = values(patch);
            patch.nodes.push(Node {
                domain: Some("samel".into()),
                attribute: vec![Attribute::int("num_heads", heads as i64)],
                ..Node::new("diff_attn_swa", "a", &["q", "k", &v], &["mixed"])
            });
            "mixed".into()
        },
    );
    model.header.opset_import.push(Opset {
        domain: Some("samel".into()),
        version: Some(1),
    });
    tuning::apply(&mut model, tuning, most_latents).unwrap();
    assert!(model.graph.node.iter().all(Node::is_standard));
    model
}

fn inputs(latents: usize, heads: usize) -> Tensors {
    named(
        [("q", 1), ("k", 2), ("v", 3)]
            .map(|(name, seed)| (name, noise(&[1, 17 * latents, 2 * heads, 64], seed))),
    )
}

fn dense_float64(inputs: &Tensors, heads: usize) -> Vec<f64> {
    let ([q, k, v], positions) = (
        ["q", "k", "v"].map(|name| inputs[name].to_f64()),
        inputs["q"].shape()[1],
    );
    let at = |position: usize, head: usize| (position * 2 * heads + head) * 64;
    let attend = |position: usize, head: usize| {
        let score = |key: usize| {
            (0..64)
                .map(|profile_choice| {
                    q[at(position, head) + profile_choice] * k[at(key, head) + profile_choice]
                })
                .sum::<f64>()
                / 8.0
        };
        let weights: Vec<f64> = (0..positions)
            .map(|key| {
                if key.abs_diff(position) <= 17 {
                    score(key).exp()
                } else {
                    0.0
                }
            })
            .collect();
        let total: f64 = weights.iter().sum();
        (0..64)
            .map(|profile_choice| {
                (0..positions)
                    .map(|key| weights[key] * v[at(key, head) + profile_choice])
                    .sum::<f64>()
                    / total
            })
            .collect::<Vec<_>>()
    };
    let difference = |at: usize| {
        attend(at / heads, at % heads)
            .into_iter()
            .zip(attend(at / heads, at % heads + heads))
            .map(|(a, b)| a - b)
    };
    (0..positions * heads).flat_map(difference).collect()
}

fn distance(model: &Model, latents: usize, heads: usize) -> Distance {
    let inputs = inputs(latents, heads);
    let output = open(model).run(&inputs).unwrap().remove(0);
    assert_eq!(output.shape(), [1, 17 * latents, heads, 64]);
    Distance::between(&dense_float64(&inputs, heads), &output.to_f64())
}

#[test]
fn the_exact_lowering_matches_dense_float64() {
    for (latents, heads) in [
        (1, 2),
        (2, 2),
        (3, 2),
        (4, 2),
        (15, 2),
        (20, 2),
        (64, 1),
        (3, 5),
        (2, 24),
    ] {
        let error = distance(&lowered(heads, Tuning::Exact, 4096), latents, heads).largest;
        assert!(error < 1e-5, "L = {latents}, {heads} heads: {error}");
    }
}

#[test]
fn the_fast_lowering_is_within_60_db_of_dense_float64() {
    for (latents, heads) in [(1, 2), (2, 2), (3, 2), (4, 2), (15, 2), (20, 2), (2, 24)] {
        let error =
            distance(&lowered(heads, Tuning::Fast, 4096), latents, heads).error_to_signal_db();
        println!("L = {latents}, {heads} heads: {error:.1} dB");
        assert!(error < -60.0, "L = {latents}, {heads} heads: {error} dB");
    }
}

#[test]
fn heads_split_into_uneven_groups_give_the_same_result() {
    assert!(distance(&lowered(5, Tuning::Exact, 80_000), 4, 5).largest < 1e-5);
}

#[test]
fn values_are_shared_only_where_both_halves_of_the_heads_have_the_same() {
    // With the heads first, as upstream has them, 1 is their axis and 3 is a head's width.
    for (axis, half, windows) in [(1, 2, 1), (-3, 2, 1), (3, 32, 2)] {
        let doubled = |patch: &mut Patch| {
            let heads_first = patch.transpose("v", &[0, 2, 1, 3]);
            let first = patch.slice(&heads_first, axis, 0, half);
            let both = patch.concat(&[&first, &first], axis);
            patch.transpose(&both, &[0, 2, 1, 3])
        };
        let tensor = |name| binding(name, DataType::F32, &[1, -1, 4, 64]);
        let mut given = inputs(9, 2);
        let alone = model(17, vec![tensor("v")], tensor("doubled"), doubled);
        let v = run(&alone, [("v", given["v"].clone())]);
        let results = [Tuning::Exact, Tuning::Fast].map(|tuning| {
            let model = lowered_with(2, tuning, 4096, doubled);
            (open(&model).run(&given).unwrap().remove(0), model)
        });
        given.insert("v".into(), v);
        for (output, _) in &results {
            let error = Distance::between(&dense_float64(&given, 2), &output.to_f64());
            assert!(error.error_to_signal_db() < -60.0, "axis {axis}");
        }
        // Each half pads its queries and its keys.
        let pads = results[0].1.graph.node.iter().filter(|node| node.is("Pad"));
        assert_eq!(pads.count(), 4 + windows, "axis {axis}");
    }
}

#[test]
fn no_matmul_has_a_batch_that_tensorrt_refuses() {
    for (tuning, most_latents) in [Tuning::Exact, Tuning::Fast]
        .into_iter()
        .flat_map(|tuning| [4096, 5141, 10_279, 20_000].map(|most| (tuning, most)))
    {
        let mut model = lowered(24, tuning, most_latents);
        assert!(attention::most_latents(&model.graph) >= Some(most_latents));
        taps::add(&mut model, &["*MatMul*".into()]).unwrap();
        let products: Vec<Tensor> = open(&model).run(&inputs(8, 24)).unwrap().split_off(1);
        assert!(products.len() >= 2);
        for product in products {
            let &[_, heads, queries, _] = product.shape() else {
                panic!("{:?}", product.shape())
            };
            assert!(
                (17 * most_latents).div_ceil(queries as u64) * heads as u64 <= MOST_BATCH,
                "{tuning} at {most_latents}"
            );
        }
    }
}

#[test]
fn a_lowered_graph_knows_its_longest_call() {
    let most = |tuning| attention::most_latents(&lowered(24, tuning, 4096).graph);
    // 1365 blocks of 128 queries with 48 heads, and 2730 of 64 with 24.
    assert_eq!([Tuning::Fast, Tuning::Exact].map(most), [Some(10_277); 2]);
}

#[test]
fn the_fast_lowering_is_the_chain_that_tensorrt_fuses() {
    let model = lowered(24, Tuning::Fast, 4096);
    let (index, types) = (Index::new(&model.graph), Types::infer(&model.graph));
    let first = model
        .graph
        .node
        .iter()
        .find(|node| node.is("MatMul"))
        .unwrap();
    let chain: Vec<&Node> =
        std::iter::successors(Some(first), |node| index.only_consumer(node.output_at(0)))
            .take(5)
            .collect();
    assert_eq!(
        chain.iter().map(|node| node.op_type()).collect::<Vec<_>>(),
        ["MatMul", "Add", "Softmax", "MatMul", "Transpose"]
    );
    assert!(
        chain
            .iter()
            .flat_map(|node| &node.input)
            .all(|input| types.of(input) == Some(DataType::F16))
    );
    let orders = [first.input_at(0), first.input_at(1), chain[3].input_at(1)]
        .map(|input| index.producer(input).unwrap().ints("perm").unwrap());
    assert_eq!(orders, [[0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]]);
    let queries = index.source_through(first.input_at(0), &["Transpose", "Reshape", "Pad"]);
    let scale = index.constant(index.producer(queries).unwrap().input_at(1));
    assert_eq!(scale.unwrap().scalar(), Some(0.125));
    assert_eq!(
        ["MatMul", "Gather"].map(|op| model.graph.node.iter().filter(|node| node.is(op)).count()),
        [2, 0]
    );
}

#[test]
fn fast_narrows_the_projections_and_leaves_norms_and_rotary_angles_in_float32() {
    for (name, layer_count) in [
        ("same-l/dec_fp16", 11),
        ("unfolded/same-l/dec_fp16", 11),
        ("unfolded/same-l/enc_fp8", 10),
    ] {
        let mut model = stand_in(name);
        tuning::apply(&mut model, Tuning::Fast, 4096).unwrap();
        let (index, types) = (Index::new(&model.graph), Types::infer(&model.graph));
        let layers: Vec<Layer> = model
            .graph
            .node
            .iter()
            .filter_map(|node| Layer::of(&index, node))
            .collect();
        assert!(
            layers.len() == layer_count
                && layers
                    .iter()
                    .all(|layer| layer.weight.storage().element_type() != DataType::F32),
            "{name}"
        );
        let is_delicate = |node: &&Node| {
            node.is("Cos")
                || node.is("Tanh")
                    && ["norm_q", "norm_k"]
                        .iter()
                        .any(|norm| node.name().contains(norm))
        };
        let delicate: Vec<&Node> = model.graph.node.iter().filter(is_delicate).collect();
        assert!(
            delicate.len() >= 8
                && delicate
                    .iter()
                    .all(|node| types.of(node.input_at(0)) == Some(DataType::F32)),
            "{name}"
        );
        assert_eq!(tuning::found_in(&model.graph), Some(Tuning::Fast));
    }
}
