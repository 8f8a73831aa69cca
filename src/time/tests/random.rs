//! Random graphs of the operators that have rules, run to see that no reach is too small.

use super::*;
use crate::backend::Tensor;
use proptest::prelude::*;

pub const KINDS: u8 = 15;

/// Takes `[1, 4, n]` to `[1, 4, m]`. `a` and `b` are from 0 to 5.
pub fn layer(patch: &mut Patch, x: &str, (kind, a, b): (u8, i64, i64)) -> String {
    let ints = Attribute::ints;
    let cut_as = |patch: &mut Patch, long: &str| {
        let (length, [zero, axis]) = (
            patch.op_with("Shape", &[x], [Attribute::int("start", 2)]),
            [0, 2].map(|it| patch.ints(&[it])),
        );
        patch.op("Slice", &[long, &zero, &length, &axis])
    };
    match kind {
        0 => {
            let kernel = layer_weights(patch, &[4, 4, 3], 12);
            let layout = [
                ints("dilations", &[a + 1]),
                ints("pads", &[b, (2 * a + 2 - b).max(0)]),
            ];
            patch.op_with("Conv", &[x, &kernel], layout)
        }
        1 => {
            let kernel = layer_weights(patch, &[4, 4, 2 + b], 8);
            let layout = [ints("strides", &[1 + a % 3]), ints("pads", &[b / 2, a / 3])];
            patch.op_with("ConvTranspose", &[x, &kernel], layout)
        }
        2 => {
            let (pads, mode) = (
                patch.ints(&[0, 0, a, 0, 0, b]),
                ["constant", "edge", "reflect"][(a + b) as usize % 3],
            );
            patch.op_with("Pad", &[x, &pads], [Attribute::text("mode", mode)])
        }
        3 => patch.slice(x, 2, a / 2, -1 - b / 2),
        4 => {
            let layout = [
                ints("kernel_shape", &[2 + b]),
                ints("strides", &[1 + a % 2]),
                Attribute::int("ceil_mode", a / 3),
            ];
            // ONNX Runtime would fuse a Pad into the pooling, and then refuse it.
            let active = patch.op("Tanh", &[x]);
            patch.op_with(
                ["AveragePool", "MaxPool"][b as usize % 2],
                &[&active],
                layout,
            )
        }
        5 => {
            let scales = TensorProto::from_f32(&[3], &[1.0, 1.0, [2.0, 1.5, 0.5][a as usize % 3]]);
            let (scales, how) = (
                patch.constant("scales", scales),
                ["half_pixel", "asymmetric"][a as usize / 3],
            );
            let (mode, rounding) = (
                ["nearest", "linear"][b as usize / 3],
                ["floor", "ceil", "round_prefer_floor"][b as usize % 3],
            );
            let settings = [
                ("mode", mode),
                ("nearest_mode", rounding),
                ("coordinate_transformation_mode", how),
            ];
            patch.op_with(
                "Resize",
                &[x, "", &scales],
                settings.map(|(name, value)| Attribute::text(name, value)),
            )
        }
        6 => {
            let branch = convolved(patch, x, [4, 4], [a, b]);
            let active = patch.op("Tanh", &[&branch]);
            patch.op("Add", &[x, &active])
        }
        7 => {
            let both = turned(patch, x, [-1.0, 1.0]);
            attended(patch, [&both, &both, x], [a, b])
        }
        // Mixes within groups, which are shifted against the signal's start.
        8 => {
            let (size, length) = (
                2 + a % 3,
                patch.op_with("Shape", &[x], [Attribute::int("start", 2)]),
            );
            let shifted = patch.op_ints("Add", &length, &[&[b % 2]]);
            let whole = patch.rounded_up(&shifted, size);
            let (missing, others) = (
                patch.op("Sub", &[&whole, &shifted]),
                patch.ints(&[0, 0, b % 2, 0, 0]),
            );
            let pads = patch.concat(&[&others, &missing], 0);
            let padded = patch.op("Pad", &[x, &pads]);
            let (groups, weights) = (
                patch.op_ints("Reshape", &padded, &[&[1, 4, -1, size]]),
                layer_weights(patch, &[size, size], size),
            );
            let mixed = patch.op("MatMul", &[&groups, &weights]);
            let flat = patch.op_ints("Reshape", &mixed, &[&[1, 4, -1]]);
            cut_as(patch, &flat)
        }
        9 => {
            let kernel = layer_weights(patch, &[8, 4, 1], 4);
            let wide = patch.op("Conv", &[x, &kernel]);
            let pairs = patch.op_ints("Reshape", &wide, &[&[1, 4, 2, -1]]);
            let shuffled = patch.transpose(&pairs, &[0, 1, 3, 2]);
            patch.op_ints("Reshape", &shuffled, &[&[1, 4, -1]])
        }
        10 => {
            let (start, end) = (
                patch.slice(x, 2, a / 2, a + 1),
                patch.slice(x, 2, -1 - b, i64::MAX),
            );
            patch.concat(&[&start, x, &end], 2)
        }
        // Frames by index, as an unfold exports.
        11 => {
            let (padded, places) = (
                patch.op_ints("Pad", x, &[&[0, 0, a, 0, 0, b]]),
                places(patch, x),
            );
            let starts = patch.op_ints("Unsqueeze", &places, &[&[1]]);
            let indices = patch.op_ints("Add", &starts, &[&Vec::from_iter(0..=a + b)]);
            let frames = patch.op_with("Gather", &[&padded, &indices], [Attribute::int("axis", 2)]);
            patch.reduce("ReduceMean", &frames, &[3], false)
        }
        12 => {
            let kernel = layer_weights(patch, &[4, 4, 1 + a], 8);
            let side = Attribute::text("auto_pad", ["SAME_UPPER", "SAME_LOWER"][b as usize % 2]);
            patch.op_with("Conv", &[x, &kernel], [side])
        }
        // Divides by an envelope that is lower at the ends, as an iSTFT does.
        13 => {
            let (shape, one) = (patch.op("Shape", &[x]), patch.scalar("one", 1.0));
            let (ones, window) = (
                patch.op("Expand", &[&one, &shape]),
                vec![1.0; 16 * (a + b + 1) as usize],
            );
            let window =
                patch.constant("window", TensorProto::from_f32(&[4, 4, a + b + 1], &window));
            let envelope = patch.op_with("Conv", &[&ones, &window], [ints("pads", &[a, b])]);
            let share = patch.op("Div", &[x, &envelope]);
            patch.op("Add", &[x, &share])
        }
        _ => patch.op_with("Softmax", &[x], [Attribute::int("axis", 1)]),
    }
}

/// One row for each frame. None for a call that is too short to run.
fn frames(model: &Opened, latent: Tensor) -> Option<Vec<[f32; 4]>> {
    let output = model.run(&named([("x", latent)])).ok()?.remove(0);
    Some(interleaved(&output).as_chunks().0.to_vec())
}

proptest! {
    #![proptest_config(seeded(250))]

    #[test]
    fn no_reach_is_too_small(
        kinds in prop::collection::vec((0..KINDS, 0..6i64, 0..6i64), 1..6),
        odd in 0..7usize,
    ) {
        let [input, output] = ["x", "y"].map(|name| binding(name, DataType::F32, &[1, 4, -1]));
        let model = model(17, vec![input], output, |patch| {
            kinds.iter().fold("x".into(), |x, &kind| layer(patch, &x, kind))
        });
        let found = timing(&model, 1);
        // Several halvings may leave too few frames for a slice to be sure of.
        prop_assume!(found.rate.is_none_or(|rate| rate >= 0.5) && !found.reach.clone().is_err_and(|why| why.contains("shape")));
        let (hop, Reach { past, future, period }) = (found.hop().unwrap(), found.reach.clone().unwrap());
        let cut = (past + future + 20).next_multiple_of(period);
        let (model, length) = (open(&model), 3 * cut + odd);
        let latent = noise(&[1, 4, length], 1);
        let whole = frames(&model, latent.clone()).unwrap();

        for changed in cut..cut + period.min(6) {
            let mut values = latent.clone().into_values();
            values.iter_mut().skip(changed).step_by(length).for_each(|value| *value += 3.0);
            let other = frames(&model, Tensor::from_f32(latent.shape(), values).unwrap()).unwrap();
            let reached = hop.frames_in(changed) - hop.frames_to_cover(future)..hop.frames_to_cover(changed + 1 + past);
            prop_assert!((0..whole.len()).all(|at| reached.contains(&at) || whole[at] == other[at]));
        }

        // The shortest first and last windows that a stream has, and one in between.
        let last = (length - past - future).min(length - 1) / period * period;
        for span in [0..future + 1, cut..2 * cut + odd / 2, last..length] {
            let Some(own) = frames(&model, latent.part(2, span.clone())) else { continue };
            let offset = hop.frames_in(span.start);
            let from = if span.start == 0 { 0 } else { hop.frames_to_cover(past) };
            let until = match span.end == length {
                true => whole.len() - offset,
                false => hop.frames_in(span.len()).saturating_sub(hop.frames_to_cover(future)),
            };
            prop_assert!(own.len() >= until, "{span:?}");
            for at in from..until {
                let apart = (0..4).map(|channel| (own[at][channel] - whole[offset + at][channel]).abs());
                prop_assert!(apart.fold(0.0, f32::max) < 1e-3, "frame {at} of {span:?}");
            }
        }
    }
}
