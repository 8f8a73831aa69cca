//! Masked attention in standard operators.

use super::{assert_alike, kernels_at, tuned};
use crate::backend::{Tensor, Tensors};
use crate::onnx::{Attribute, DataType, Model, Patch, TensorProto};
use crate::passes::tuning::{self, Tuning};
use crate::testing::*;

const CHANNELS: i64 = 32;

/// Takes the positions, as a list, to whether each query sees each key.
type Sees = fn(&mut Patch, &str) -> String;
/// Takes the scores and what `Sees` gave to the weights.
type Weigh = fn(&mut Patch, &str, &str) -> String;

fn integer(patch: &mut Patch, value: i64) -> String {
    patch.constant("integer", TensorProto::from_i64(&[], &[value]))
}

/// Two heads of `width`, on `x` with an open batch and length.
fn attention(width: i64, sees: Sees, weigh: Weigh) -> Model {
    let input = binding("x", DataType::F32, &[-1, CHANNELS, -1]);
    model(
        17,
        vec![input],
        binding("y", DataType::F32, &[-1; 4]),
        |patch| {
            let rows = patch.transpose("x", &[0, 2, 1]);
            let [q, k, v] = [[0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]].map(|order| {
                let weights = layer_weights(patch, &[CHANNELS, 2 * width], CHANNELS);
                let spread = patch.op("MatMul", &[&rows, &weights]);
                let heads = patch.op_ints("Reshape", &spread, &[&[0, 0, 2, width]]);
                patch.transpose(&heads, &order)
            });
            let ([zero, one, two], shape) = (
                [0, 1, 2].map(|it| integer(patch, it)),
                patch.op("Shape", &["x"]),
            );
            let length = patch.op("Gather", &[&shape, &two]);
            let positions = patch.op("Range", &[&zero, &length, &one]);
            let (product, scale) = (patch.op("MatMul", &[&q, &k]), patch.scalar("scale", 0.25));
            let (scores, seen) = (
                patch.op("Mul", &[&product, &scale]),
                sees(patch, &positions),
            );
            let weights = weigh(patch, &scores, &seen);
            patch.op("MatMul", &[&weights, &v])
        },
    )
}

fn column(patch: &mut Patch, positions: &str) -> String {
    patch.op_ints("Unsqueeze", positions, &[&[1]])
}

fn causal(patch: &mut Patch, keys: &str) -> String {
    let queries = column(patch, keys);
    patch.op("LessOrEqual", &[keys, &queries])
}

/// Its own key, and 71 before it.
fn recent(patch: &mut Patch, keys: &str) -> String {
    let (queries, past) = (column(patch, keys), causal(patch, keys));
    let edge = patch.op_ints("Sub", &queries, &[&[72]]);
    let near = patch.op("Greater", &[keys, &edge]);
    patch.op("And", &[&past, &near])
}

/// Those within 70 on either side.
fn nearby(patch: &mut Patch, keys: &str) -> String {
    let queries = column(patch, keys);
    let offset = patch.op("Sub", &[&queries, keys]);
    let distance = patch.op("Abs", &[&offset]);
    let far = patch.op_ints("Greater", &distance, &[&[70]]);
    patch.op("Not", &[&far])
}

/// Five before and two after, cut out of a square of ones.
fn triangles(patch: &mut Patch, keys: &str) -> String {
    let length = patch.op("Shape", &[keys]);
    let square = patch.concat(&[&length, &length], 0);
    let one = Attribute::tensor("value", TensorProto::from_f32(&[1], &[1.0]));
    let mut band = patch.op_with("ConstantOfShape", &[&square], [one]);
    for (edge, upper) in [(-5, 1), (2, 0)] {
        let edge = integer(patch, edge);
        band = patch.op_with("Trilu", &[&band, &edge], [Attribute::int("upper", upper)]);
    }
    patch.cast(&band, DataType::BOOL)
}

/// As transformers has it: only within a run of positions, which here start at `first` and rise by
/// one. The position before them is taken as -1.
fn within_a_run(patch: &mut Patch, keys: &str, first: i64) -> String {
    let (before, raised) = (patch.ints(&[-1]), patch.op_ints("Add", keys, &[&[first]]));
    let all = patch.concat(&[&before, &raised], 0);
    let (later, earlier) = (
        patch.slice(&all, 0, 1, i64::MAX),
        patch.slice(&all, 0, 0, -1),
    );
    let steps = patch.op("Sub", &[&later, &earlier]);
    let follows = patch.op_ints("Equal", &steps, &[&[1]]);
    let starts = patch.op("Not", &[&follows]);
    let (starts, axis) = (patch.cast(&starts, DataType::I64), integer(patch, 0));
    let runs = patch.op("CumSum", &[&starts, &axis]);
    let [of_key, of_query] = [[0, 2], [1, 2]].map(|axes| {
        let indices = patch.op_ints("Unsqueeze", keys, &[&axes]);
        patch.op("GatherND", &[&runs, &indices])
    });
    let (same, near) = (
        patch.op("Equal", &[&of_key, &of_query]),
        recent(patch, keys),
    );
    patch.op("And", &[&same, &near])
}

/// A window, and the first key besides.
fn with_a_sink(patch: &mut Patch, keys: &str) -> String {
    let (near, first) = (recent(patch, keys), patch.op_ints("Equal", keys, &[&[0]]));
    patch.op("Or", &[&near, &first])
}

/// The first queries see nothing.
fn only_the_distant_past(patch: &mut Patch, keys: &str) -> String {
    let later = patch.op_ints("Add", keys, &[&[3]]);
    let queries = column(patch, keys);
    patch.op("LessOrEqual", &[&later, &queries])
}

/// The keys whose first channel is positive.
fn by_data(patch: &mut Patch, _: &str) -> String {
    let (channel, zero) = (patch.slice("x", 1, 0, 1), patch.scalar("zero", 0.0));
    let rows = patch.op_ints("Unsqueeze", &channel, &[&[1]]);
    patch.op("Greater", &[&rows, &zero])
}

fn softmax(patch: &mut Patch, scores: &str) -> String {
    patch.op_with("Softmax", &[scores], [Attribute::int("axis", -1)])
}

fn biased(patch: &mut Patch, scores: &str, seen: &str, [own, hidden]: [f32; 2]) -> String {
    let (own, hidden) = (patch.scalar("own", own), patch.scalar("hidden", hidden));
    let bias = patch.op("Where", &[seen, &own, &hidden]);
    let masked = patch.op("Add", &[&bias, scores]);
    softmax(patch, &masked)
}

fn added(patch: &mut Patch, scores: &str, seen: &str) -> String {
    biased(patch, scores, seen, [0.0, f32::MIN])
}

fn filled(patch: &mut Patch, scores: &str, seen: &str) -> String {
    let (hides, hidden) = (patch.op("Not", &[seen]), patch.scalar("hidden", -1e4));
    let masked = patch.op("Where", &[&hides, &hidden, scores]);
    softmax(patch, &masked)
}

fn guarded(patch: &mut Patch, scores: &str, seen: &str) -> String {
    let weights = biased(patch, scores, seen, [0.0, f32::NEG_INFINITY]);
    let (is_blind, zero) = (patch.op("IsNaN", &[&weights]), patch.scalar("zero", 0.0));
    patch.op("Where", &[&is_blind, &zero, &weights])
}

/// It hides nothing, and is too large for float16 to hold beside a score.
fn favoured(patch: &mut Patch, scores: &str, seen: &str) -> String {
    biased(patch, scores, seen, [2000.0, 1999.0])
}

/// Lengths on both sides of one and of two blocks.
fn inputs() -> [Tensors; 5] {
    let signal = |batch, length| -> Tensor { noise(&[batch, CHANNELS as usize, length], 1) };
    [(1, 1), (2, 9), (1, 128), (2, 129), (1, 300)]
        .map(|(batch, length)| named([("x", signal(batch, length))]))
}

#[test]
fn every_mask_gives_the_same_results_and_only_a_window_becomes_blocks() {
    let masks: [(Sees, bool); 9] = [
        (recent, true),
        (nearby, true),
        (triangles, true),
        (|patch, keys| within_a_run(patch, keys, 0), true),
        (|patch, keys| within_a_run(patch, keys, 5), false),
        (causal, false),
        (with_a_sink, false),
        (only_the_distant_past, false),
        (by_data, false),
    ];
    let forms: [(Weigh, bool); 4] = [
        (added, true),
        (filled, true),
        (guarded, true),
        (favoured, false),
    ];
    for (number, (sees, is_window)) in masks.into_iter().enumerate() {
        for (weigh, hides) in forms {
            let source = attention(8, sees, weigh);
            let [layout, fast] = [Tuning::Layout, Tuning::Fast].map(|it| tuned(&source, it));
            assert_eq!(
                layout.graph != source.graph,
                is_window && hides,
                "mask {number}"
            );
            assert_eq!(tuning::found_in(&fast.graph), Some(Tuning::Fast));
            assert!(
                !tuning::matters(&layout, Tuning::Layout) && !tuning::matters(&fast, Tuning::Fast)
            );
            assert_alike(&source, &layout, &inputs(), -110.0);
            assert_alike(&source, &fast, &inputs(), -55.0);
        }
    }
}

#[test]
fn tensorrt_fuses_a_masked_attention_of_any_usual_width() {
    let masks: [(i64, Sees, Weigh); 5] = [
        (64, causal, added),
        (8, causal, filled),
        (64, by_data, guarded),
        (8, recent, guarded),
        (64, nearby, added),
    ];
    for (number, (width, sees, weigh)) in masks.into_iter().enumerate() {
        let (costs, _) = kernels_at(
            &tuned(&attention(width, sees, weigh), Tuning::Fast),
            CHANNELS,
            256,
        );
        assert_eq!(
            (costs.fused_attentions, costs.total.unknown),
            (1, 0),
            "mask {number}"
        );
    }
}

#[test]
fn a_windows_work_and_scratch_grow_as_its_length_does() {
    for tuning in [Tuning::Layout, Tuning::Fast] {
        let model = tuned(&attention(64, recent, added), tuning);
        let [short, long] = [2048, 8192].map(|length| {
            let (costs, scratch) = kernels_at(&model, CHANNELS, length);
            [costs.total.flop, costs.total.bytes, scratch].map(|figure| figure as f64)
        });
        for (short, long) in short.into_iter().zip(long) {
            assert!(
                short > 0.0 && long < 4.1 * short,
                "{tuning}: {short} and {long}"
            );
        }
    }
}

#[test]
fn the_attention_operator_is_fused_once_it_is_lowered() {
    let inputs = ["q", "k", "v"].map(|name| binding(name, DataType::F32, &[1, 2, 12, 16]));
    let source = model(
        23,
        inputs.into(),
        binding("y", DataType::F32, &[-1; 4]),
        |patch| {
            // The first query sees no key.
            let seen = TensorProto::from_bytes(
                DataType::BOOL,
                &[12, 12],
                (0..144).map(|at| u8::from(at % 5 > 0)).collect(),
            );
            let seen = patch.constant("seen", seen);
            patch.op_with(
                "Attention",
                &["q", "k", "v", &seen],
                [Attribute::int("is_causal", 1)],
            )
        },
    );
    let [exact, fast] = [Tuning::Exact, Tuning::Fast].map(|it| tuned(&source, it));
    assert!(tuning::matters(&source, Tuning::Fast));
    assert_eq!(tuning::found_in(&fast.graph), Some(Tuning::Fast));
    let inputs =
        [("q", 1), ("k", 2), ("v", 3)].map(|(name, seed)| (name, noise(&[1, 2, 12, 16], seed)));
    assert_alike(&exact, &fast, &[named(inputs)], -55.0);
}
