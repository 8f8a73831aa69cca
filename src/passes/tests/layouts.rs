//! The rewrites that keep a graph's types: paddings, trunks and inverse STFTs.

use super::{assert_alike, kernels_at, tuned};
use crate::onnx::{Attribute, DataType, Model, Patch, TensorProto};
use crate::passes::precision::{self, Precision};
use crate::passes::tuning::{self, Tuning};
use crate::testing::*;
use proptest::prelude::*;

const WIDTH: i64 = 32;

/// From `x`, which has an open batch and length.
fn from_signal(channels: i64, body: impl FnOnce(&mut Patch) -> String) -> Model {
    let input = binding("x", DataType::F32, &[-1, channels, -1]);
    model(17, vec![input], binding("y", DataType::F32, &[-1; 3]), body)
}

/// The layout tuning of a graph, once it is seen to give the same results.
fn rewritten(source: &Model, channels: i64) -> Model {
    let layout = tuned(source, Tuning::Layout);
    assert_eq!(
        tuning::matters(source, Tuning::Layout),
        layout.graph != source.graph
    );
    let inputs = [(1, 7), (2, 8), (1, 33)]
        .map(|(batch, length)| named([("x", noise(&[batch, channels as usize, length], 1))]));
    assert_alike(source, &layout, &inputs, -110.0);
    layout
}

fn count(model: &Model, op: &str) -> usize {
    model.graph.nodes_of(op).count()
}

fn halved(mut model: Model) -> Model {
    precision::apply(&mut model, Precision::Fp16).unwrap();
    model
}

fn size(patch: &mut Patch, tensor: &str, axis: i64) -> String {
    let shape = patch.op("Shape", &[tensor]);
    patch.slice(&shape, 0, axis, axis + 1)
}

fn snake(patch: &mut Patch, input: &str) -> String {
    let (shape, rate) = (
        patch.op("Shape", &[input]),
        layer_weights(patch, &[1, WIDTH, 1], 1),
    );
    let rows = patch.op_ints("Reshape", input, &[&[0, WIDTH, -1]]);
    let angle = patch.op("Mul", &[&rows, &rate]);
    let sine = patch.op("Sin", &[&angle]);
    let square = patch.op("Mul", &[&sine, &sine]);
    let sum = patch.op("Add", &[&rows, &square]);
    patch.op("Reshape", &[&sum, &shape])
}

/// Six on the left, and on the right what fills the last stride, in the steps that PyTorch takes.
fn causal_pad(patch: &mut Patch, input: &str, stride: i64, mode: &str, value: f32) -> String {
    let (length, divisor) = (size(patch, input, 2), patch.scalar("stride", stride as f32));
    let real = patch.cast(&length, DataType::F32);
    let frames = patch.op("Div", &[&real, &divisor]);
    let frames = patch.op("Ceil", &[&frames]);
    let frames = patch.cast(&frames, DataType::I64);
    let filled = patch.op_ints("Mul", &frames, &[&[stride]]);
    let (left, right, others) = (
        patch.ints(&[6]),
        patch.op("Sub", &[&filled, &length]),
        patch.ints(&[0; 4]),
    );
    let pairs = patch.concat(&[&left, &right, &others], 0);
    let pairs = patch.op_ints("Reshape", &pairs, &[&[-1, 2]]);
    let pairs = patch.op_ints("Slice", &pairs, &[&[-1], &[i64::MIN + 1], &[0], &[-1]]);
    let sides = patch.transpose(&pairs, &[1, 0]);
    let (pads, value) = (
        patch.op_ints("Reshape", &sides, &[&[-1]]),
        patch.scalar("value", value),
    );
    patch.op_with(
        "Pad",
        &[input, &pads, &value],
        [Attribute::text("mode", mode)],
    )
}

/// Three residual units, each with a Snake and the convolution that `layer` adds.
fn trunk(layer: impl Fn(&mut Patch, &str) -> String) -> Model {
    from_signal(WIDTH, |patch| {
        let mut signal = upsampled_by(patch, "x", [WIDTH; 2], 8);
        for _ in 0..3 {
            let shaped = snake(patch, &signal);
            let change = layer(patch, &shaped);
            signal = patch.op("Add", &[&signal, &change]);
        }
        let shaped = snake(patch, &signal);
        convolved(patch, &shaped, [WIDTH, 8], [0, 0])
    })
}

fn causal_trunk() -> Model {
    trunk(|patch, input| {
        let padded = causal_pad(patch, input, 1, "constant", 0.0);
        let kernel = layer_weights(patch, &[WIDTH, WIDTH, 7], 7 * WIDTH);
        patch.op("Conv", &[&padded, &kernel])
    })
}

#[test]
fn a_causal_pad_costs_what_the_convolutions_own_padding_does() {
    assert_eq!(count(&rewritten(&causal_trunk(), WIDTH), "Pad"), 0);
    let by_hand = trunk(|patch, input| convolved(patch, input, [WIDTH; 2], [6, 0]));
    let [exported, by_hand] = [causal_trunk(), by_hand].map(halved);
    let bytes = |model, tuning| kernels_at(&tuned(model, tuning), WIDTH, 256).0.total.bytes;
    assert_eq!(
        bytes(&exported, Tuning::Fast),
        bytes(&by_hand, Tuning::Fast)
    );
    assert!(bytes(&exported, Tuning::Fast) < bytes(&exported, Tuning::Exact));
}

#[test]
fn a_pad_is_folded_only_where_that_holds_at_every_length() {
    // How many Pad and Ceil nodes are left.
    for (hop, stride, mode, value, left) in [
        (4, 2, "constant", 0.0, [0, 0]),
        (3, 2, "constant", 0.0, [1, 1]),
        (4, 2, "constant", 0.5, [1, 0]),
        (4, 2, "reflect", 0.0, [1, 0]),
    ] {
        let source = from_signal(4, |patch| {
            let longer = upsampled_by(patch, "x", [4, 4], hop);
            let padded = causal_pad(patch, &longer, stride, mode, value);
            convolved(patch, &padded, [4, 4], [1, 2])
        });
        let layout = rewritten(&source, 4);
        assert_eq!(
            ["Pad", "Ceil"].map(|op| count(&layout, op)),
            left,
            "{hop} {mode} {value}"
        );
    }
}

#[test]
fn a_pad_that_crops_or_adds_channels_stays() {
    for (pads, channels) in [([0, 0, -1, 0, 0, 2], 4), ([0, 1, 2, 0, 0, 0], 5)] {
        let source = from_signal(4, |patch| {
            let padded = patch.op_ints("Pad", "x", &[&pads]);
            convolved(patch, &padded, [channels, 4], [1, 1])
        });
        assert!(rewritten(&source, 4).graph == source.graph);
    }
}

#[test]
fn a_slice_joins_a_pad_only_if_it_always_ends_within_the_padding() {
    // The signal is rounded up to a multiple of 4, which takes up to three more.
    for (added, is_joined) in [(3, true), (2, false)] {
        let source = from_signal(4, |patch| {
            let (padded, length) = (
                patch.op_ints("Pad", "x", &[&[0, 0, 0, 0, 0, added]]),
                size(patch, "x", 2),
            );
            let (start, end, axis) = (
                patch.ints(&[0]),
                patch.rounded_up(&length, 4),
                patch.ints(&[2]),
            );
            patch.op("Slice", &[&padded, &start, &end, &axis])
        });
        assert_eq!(rewritten(&source, 4).graph != source.graph, is_joined);
    }
}

#[test]
fn tensorrt_takes_each_residual_add_into_its_convolution() {
    let source = halved(trunk(|patch, input| {
        convolved(patch, input, [WIDTH; 2], [3, 3])
    }));
    let [exact, fast] =
        [Tuning::Exact, Tuning::Fast].map(|tuning| kernels_at(&tuned(&source, tuning), WIDTH, 256));
    let fused = [&exact, &fast].map(|(costs, _)| {
        let dense = costs.kernels.iter().filter(|it| it.flop > Some(0));
        dense
            .filter(|it| it.nodes.iter().any(|node| node.starts_with("t/Add")))
            .count()
    });
    assert_eq!(fused, [0, 3]);
    assert!(fast.0.total.bytes <= exact.0.total.bytes && fast.1 <= exact.1);
}

#[test]
fn whatever_lies_between_the_convolutions_gives_the_same_results() {
    let source = trunk(|patch, input| {
        let edges = [Attribute::text("mode", "edge")];
        let pads = patch.ints(&[0, 0, 2, 0, 0, 3]);
        let padded = patch.op_with("Pad", &[input, &pads], edges);
        let trimmed = patch.slice(&padded, -1, 1, -4);
        let halves = [(WIDTH / 2, WIDTH), (0, WIDTH / 2)]
            .map(|(start, end)| patch.slice(&trimmed, 1, start, end));
        let swapped = patch.concat(&[&halves[0], &halves[1]], -2);
        let gains = layer_weights(patch, &[WIDTH, 1], 1);
        let scaled = patch.op("PRelu", &[&swapped, &gains]);
        // A reduction keeps its form, and so needs the signal in both.
        let mean = patch.reduce("ReduceMean", &scaled, &[1], true);
        let centred = patch.op("Sub", &[&scaled, &mean]);
        convolved(patch, &centred, [WIDTH; 2], [2, 1])
    });
    let layout = rewritten(&source, WIDTH);
    assert_eq!(
        [count(&layout, "Squeeze"), count(&layout, "Reshape")],
        [4, 0]
    );
    assert!(!tuning::matters(&layout, Tuning::Layout));
}

#[test]
fn convolutions_without_a_residual_are_left_alone() {
    let source = from_signal(WIDTH, |patch| {
        let first = convolved(patch, "x", [WIDTH; 2], [1, 1]);
        let bias = layer_weights(patch, &[1, WIDTH, 1], 1);
        let biased = patch.op("Add", &[&first, &bias]);
        convolved(patch, &biased, [WIDTH; 2], [1, 1])
    });
    assert!(rewritten(&source, WIDTH).graph == source.graph);
}

/// A ConvTranspose with a bias, from `WIDTH` bins.
fn synthesis(channels: i64, frame: i64, hop: i64, pads: [i64; 2], output_padding: i64) -> Model {
    from_signal(WIDTH, |patch| {
        let basis = layer_weights(patch, &[WIDTH, channels, frame], WIDTH);
        let bias = TensorProto::from_f32(&[channels], &[0.5, -0.25, 1.0][..channels as usize]);
        let (bias, attributes) = (
            patch.constant("bias", bias),
            [
                Attribute::ints("strides", &[hop]),
                Attribute::ints("pads", &pads),
                Attribute::ints("output_padding", &[output_padding]),
            ],
        );
        patch.op_with("ConvTranspose", &["x", &basis, &bias], attributes)
    })
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn an_inverse_stft_gives_the_same_audio_as_a_product(
        channels in 1..3i64, frame in 16..40i64, hop in 2..16i64, pads in [0..9i64, 0..9], extra in 0..16i64
    ) {
        let layout = rewritten(&synthesis(channels, frame, hop, pads, extra % hop), WIDTH);
        prop_assert_eq!([count(&layout, "ConvTranspose"), count(&layout, "MatMul")], [0, 1]);
    }
}

#[test]
fn tensorrt_gets_no_transposed_convolution_for_an_inverse_stft() {
    let source = synthesis(1, 1024, 256, [384, 384], 0);
    for (source, usual) in [
        (halved(source.clone()), Precision::Fp16),
        (source, Precision::Fp32),
    ] {
        let (costs, _) = kernels_at(&tuned(&source, Tuning::usual_for(usual)), WIDTH, 256);
        assert!(costs.kernels.iter().all(|kernel| kernel.kind != "deconv"));
        assert_eq!(costs.total.flop, 2 * 256 * WIDTH as u64 * 1024);
    }
}

#[test]
fn an_upsampling_layer_stays_a_transposed_convolution() {
    for source in [
        synthesis(3, 16, 8, [4, 4], 0),
        synthesis(1, 64, 64, [0, 0], 0),
    ] {
        assert!(!tuning::matters(&source, Tuning::Fast));
    }
}
