mod random;
mod steps;

use super::*;
use crate::onnx::{Attribute, DataType, Graph, Model, Patch, TensorProto};
use crate::passes::sequence::{Layers, Passes};
use crate::passes::tuning::Tuning;
use crate::passes::{plain, precision::Precision};
use crate::testing::*;

/// From `[batch, 4, L]`.
fn layers(body: impl FnOnce(&mut Patch) -> String) -> Model {
    let [input, output] = [("x", [-1, 4, -1]), ("y", [-1; 3])]
        .map(|(name, sizes)| binding(name, DataType::F32, &sizes));
    model(17, vec![input], output, body)
}

fn inputs_of(model: &Model, steps: u64) -> Inputs {
    Inputs::declared(&model.graph, steps, |_| true)
}

fn timing(model: &Model, steps: u64) -> Timing {
    let output = model.graph.output[0].name();
    Timing::of(
        &plain::form(model),
        &inputs_of(model, steps),
        output,
        Noise::Placed,
    )
}

#[track_caller]
fn reach(model: &Model) -> [usize; 3] {
    let reach = timing(model, 1).reach.unwrap();
    [reach.past, reach.future, reach.period]
}

fn integer(patch: &mut Patch, value: i64) -> String {
    patch.constant("int", TensorProto::from_i64(&[], &[value]))
}

fn length_of(patch: &mut Patch, x: &str) -> String {
    let (shape, axis) = (patch.op("Shape", &[x]), integer(patch, 2));
    patch.op("Gather", &[&shape, &axis])
}

fn places(patch: &mut Patch, x: &str) -> String {
    let (length, [zero, one]) = (length_of(patch, x), [0, 1].map(|it| integer(patch, it)));
    patch.op("Range", &[&zero, &length, &one])
}

/// Turns the first two channels and the last two, by these signs of the sine.
fn turned(patch: &mut Patch, x: &str, signs: [f32; 2]) -> String {
    let places = places(patch, x);
    let places = patch.cast(&places, DataType::F32);
    turned_by(patch, x, &places, signs)
}

fn turned_by(patch: &mut Patch, x: &str, places: &str, signs: [f32; 2]) -> String {
    let speeds = patch.constant(
        "speeds",
        TensorProto::from_f32(&[4, 1], &[1.0, 0.01, 1.0, 0.01]),
    );
    let angles = patch.op("Mul", &[places, &speeds]);
    let [cosine, sine] = ["Cos", "Sin"].map(|op| patch.op(op, &[&angles]));
    let [first, second] = [(2, signs[0]), (0, signs[1])].map(|(start, sign)| {
        let (half, sign) = (
            patch.slice(x, 1, start, start + 2),
            patch.scalar("sign", sign),
        );
        patch.op("Mul", &[&half, &sign])
    });
    let swapped = patch.concat(&[&first, &second], 1);
    let [own, other] = [[x, &cosine], [&swapped, &sine]].map(|factors| patch.op("Mul", &factors));
    patch.op("Add", &[&own, &other])
}

/// Each query sees so many keys before it and after it.
fn attended(patch: &mut Patch, [q, k, v]: [&str; 3], [before, after]: [i64; 2]) -> String {
    let (queries, keys) = (patch.transpose(q, &[0, 2, 1]), places(patch, v));
    let (scores, rows) = (
        patch.op("MatMul", &[&queries, k]),
        patch.op_ints("Unsqueeze", &keys, &[&[1]]),
    );
    let ahead = patch.op("Sub", &[&keys, &rows]);
    let [early, late] = [("Less", -before), ("Greater", after)].map(|(op, bound)| {
        let bound = integer(patch, bound);
        patch.op(op, &[&ahead, &bound])
    });
    let (hides, hidden) = (
        patch.op("Or", &[&early, &late]),
        patch.scalar("hidden", -1e9),
    );
    let masked = patch.op("Where", &[&hides, &hidden, &scores]);
    let weights = patch.op("Softmax", &[&masked]);
    patch.op_with(
        "Einsum",
        &[&weights, v],
        [Attribute::text("equation", "bqk,bck->bcq")],
    )
}

#[test]
fn same_has_one_reach_in_every_form_and_precision() {
    for (name, wanted) in [
        ("same-s/dec_bf16", [3, 3, 2]),
        ("same-l/dec_fp16", [2, 2, 1]),
    ] {
        let tuned = |precision| Passes {
            layers: Layers::In(precision),
            tuning: Some((Tuning::Fast, 4096)),
            tail: Some(Default::default()),
            ..Passes::default()
        };
        let fp8 = format!("unfolded/{}_fp8", name.split('_').next().unwrap());
        for form in [name, &format!("unfolded/{name}"), &fp8] {
            assert_eq!(reach(&stand_in(form)), wanted, "{form}");
            let encoder = timing(&stand_in(&form.replace("dec_", "enc_")), 4096);
            assert_eq!(encoder.hop(), Some(Hop::whole(1)));
            let own = encoder.reach.unwrap();
            assert!(
                own.past.max(own.future) <= 3 && own.period == wanted[2],
                "{form}: {own:?}"
            );
        }
        for precision in [Precision::Fp32, Precision::Fp16, Precision::Bf16] {
            let (model, _) = tuned(precision).apply(&stand_in(name), ..).unwrap();
            let splice = crate::inspect::timing::signal_out(&model.graph, None).unwrap();
            let found = Timing::of(
                &plain::form(&model),
                &inputs_of(&model, 1),
                &splice,
                Noise::Placed,
            );
            let own = found.reach.unwrap();
            assert_eq!(
                [own.past, own.future, own.period],
                wanted,
                "{name} {precision}"
            );
        }
    }
}

#[test]
fn what_has_no_bound_is_refused_by_its_node() {
    type Body = fn(&mut Patch) -> String;
    let cases: [(&str, Body); 9] = [
        ("CumSum node \"t/CumSum\" keeps a running sum", |patch| {
            let axis = integer(patch, 2);
            patch.op("CumSum", &["x", &axis])
        }),
        ("ReduceMax node \"t/ReduceMax\" reduces", |patch| {
            let peak = patch.reduce("ReduceMax", "x", &[2], true);
            patch.op("Div", &["x", &peak])
        }),
        ("InstanceNormalization node", |patch| {
            let (groups, shape) = (
                patch.op_ints("Reshape", "x", &[&[0, 2, -1]]),
                patch.op("Shape", &["x"]),
            );
            let gain = layer_weights(patch, &[2], 1);
            let normalised = patch.op("InstanceNormalization", &[&groups, &gain, &gain]);
            patch.op("Reshape", &[&normalised, &shape])
        }),
        ("Div node \"t/Div\" depends on the position", |patch| {
            let length = length_of(patch, "x");
            let length = patch.cast(&length, DataType::F32);
            patch.op("Div", &["x", &length])
        }),
        ("depends on the position", |patch| {
            turned(patch, "x", [-1.0, 1.0])
        }),
        // A reflection is no rotation.
        ("depends on the position", |patch| {
            let both = turned(patch, "x", [1.0, 1.0]);
            attended(patch, [&both, &both, "x"], [3, 0])
        }),
        ("Add node", |patch| {
            let first = patch.slice("x", 2, 0, 1);
            patch.op("Add", &["x", &first])
        }),
        ("Concat node", |patch| {
            let last = patch.slice("x", 2, -2, i64::MAX);
            patch.concat(&[&last, "x"], 2)
        }),
        ("LRN node \"t/LRN\" has no rule", |patch| {
            patch.op("LRN", &["x"])
        }),
    ];
    for (wanted, body) in cases {
        let why = timing(&layers(body), 1).reach.unwrap_err();
        assert!(why.contains(wanted), "{wanted}: {why}");
    }
}

#[test]
fn a_window_with_rotary_positions_reaches_as_far_as_its_mask() {
    let model = layers(|patch| {
        let both = turned(patch, "x", [-1.0, 1.0]);
        attended(patch, [&both, &both, "x"], [71, 2])
    });
    assert_eq!(reach(&model), [71, 2, 1]);
}

fn resized(patch: &mut Patch, x: &str, scale: f32, settings: &[(&str, &str)]) -> String {
    let scales = patch.constant("scales", TensorProto::from_f32(&[3], &[1.0, 1.0, scale]));
    let settings = settings
        .iter()
        .map(|(name, value)| Attribute::text(name, value));
    patch.op_with("Resize", &[x, "", &scales], Vec::from_iter(settings))
}

#[test]
fn a_scale_has_a_reach_only_if_float32_follows_its_fraction() {
    let floor = [
        ("nearest_mode", "floor"),
        ("coordinate_transformation_mode", "asymmetric"),
    ];
    let linear = [("mode", "linear")];
    for (scale, settings, is_bounded) in [
        (1.5, &floor[..], true),
        (1.0 / 3.0, &floor, true),
        (1.2, &linear, true),
        // Place 2080 of the output comes from just before place 1911.
        (160.0 / 147.0, &floor, false),
        // 700 places give 909.
        (1.3, &linear, false),
    ] {
        let model = layers(|patch| resized(patch, "x", scale, settings));
        assert_eq!(timing(&model, 1).reach.is_ok(), is_bounded, "{scale}");
    }
}

#[test]
fn channels_may_be_split_unevenly() {
    let mut model = layers(|patch| {
        let parts = [Attribute::int("axis", 1), Attribute::int("num_outputs", 2)];
        let wide = convolved(patch, "x", [4, 5], [3, 1]);
        let first = patch.op_with("Split", &[&wide], parts);
        patch.nodes.last_mut().unwrap().output.push("rest".into());
        patch.concat(&["rest", &first], 1)
    });
    model.header.opset_import[0].version = Some(18);
    let scope = Scope::new(&model.graph, &inputs_of(&model, 1), Along::Time);
    assert_eq!(["rest", "y"].map(|it| scope.dims(it).unwrap()[1]), [2, 5]);
}

#[test]
fn a_resampling_has_the_hop_and_the_period_of_its_fraction() {
    let model = layers(|patch| {
        let fine = upsampled_by(patch, "x", [4, 4], 4);
        resized(patch, &fine, 24000.0 / 22050.0, &[("mode", "linear")])
    });
    let (frames, latents) = (640, 147);
    assert_eq!(timing(&model, 1).hop(), Some(Hop { frames, latents }));
    assert_eq!(reach(&model), [1, 1, 147]);
}

#[test]
fn every_row_of_a_stored_table_must_keep_the_positions_relative() {
    type Table = fn(f32) -> f32;
    let cases: [(Table, Table, bool); 5] = [
        (|row| row, |_| 1.0, true),
        (|row| row % 1500.0, |_| 1.0, false),
        (|row| row + f32::from(row > 5000.0), |_| 1.0, false),
        (|row| row, |row| row.log(2048.0).max(1.0), false),
        (|row| row, |row| 1.0 + row / 1e5, false),
    ];
    for (at, (position, gain, is_relative)) in cases.into_iter().enumerate() {
        let model = layers(|patch| {
            let places = places(patch, "x");
            let [positions, gains] = [position, gain].map(|table| {
                let rows = Vec::from_iter((0..8192).map(|row| table(row as f32)));
                let rows = patch.constant("table", TensorProto::from_f32(&[8192], &rows));
                patch.op("Gather", &[&rows, &places])
            });
            let keys = turned_by(patch, "x", &positions, [-1.0, 1.0]);
            let queries = patch.op("Mul", &[&keys, &gains]);
            attended(patch, [&queries, &keys, "x"], [7, 0])
        });
        assert_eq!(timing(&model, 1).reach.is_ok(), is_relative, "case {at}");
    }
}

#[test]
fn an_if_on_a_size_is_followed() {
    let model = layers(|patch| {
        let (shape, [axis, four]) = (
            patch.op("Shape", &["x"]),
            [1, 4].map(|it| integer(patch, it)),
        );
        let channels = patch.op("Gather", &[&shape, &axis]);
        let test = patch.op("Equal", &[&channels, &four]);
        let branches = [("then_branch", "Relu"), ("else_branch", "Softmax")].map(|(name, op)| {
            let body = Graph {
                node: vec![crate::onnx::Node::new(op, name, &["x"], &[name])],
                output: vec![binding(name, DataType::F32, &[-1; 3])],
                ..Graph::default()
            };
            Attribute::graph(name, body)
        });
        let chosen = patch.op_with("If", &[&test], branches);
        convolved(patch, &chosen, [4, 4], [5, 2])
    });
    assert_eq!(reach(&model), [5, 2, 1]);
}

#[test]
fn a_table_of_one_fixed_length_counts_by_its_ends_or_tells_the_position() {
    let with_table = |value: fn(usize) -> f32| {
        let [input, output] = [("x", [1, 4, 40]), ("y", [1, 1, 80])]
            .map(|(name, sizes)| binding(name, DataType::F32, &sizes));
        model(17, vec![input], output, |patch| {
            let audio = upsampled_by(patch, "x", [4, 1], 2);
            let table = TensorProto::from_f32(&[80], &Vec::from_iter((0..80).map(value)));
            let table = patch.constant("table", table);
            patch.op("Div", &[&audio, &table])
        })
    };
    let envelope = with_table(|at| {
        if (6..76).contains(&at) {
            (1 + at % 2) as f32
        } else {
            0.5
        }
    });
    assert_eq!(reach(&envelope), [3, 2, 1]);
    assert!(
        timing(&with_table(|at| at as f32), 1)
            .reach
            .unwrap_err()
            .contains("position")
    );
}

#[test]
fn a_batch_is_apart_only_where_no_node_joins_its_entries() {
    let mixed_by = |body: fn(&mut Patch) -> String| {
        let model = layers(body);
        batch_mixed_by(&model, &inputs_of(&model, 1), &["y"])
    };
    let merged_with_time = mixed_by(|patch| {
        let steps = patch.transpose("x", &[2, 0, 1]);
        let (shape, rows) = (
            patch.op("Shape", &[&steps]),
            patch.op_ints("Reshape", &steps, &[&[-1, 4]]),
        );
        let weights = layer_weights(patch, &[4, 4], 4);
        let dense = patch.op("Gemm", &[&rows, &weights]);
        let steps = patch.op("Reshape", &[&dense, &shape]);
        let planar = patch.transpose(&steps, &[1, 2, 0]);
        patch.op("Softmax", &[&planar])
    });
    assert_eq!(merged_with_time, None);
    let over_all = mixed_by(|patch| {
        let peak = patch.reduce("ReduceMax", "x", &[0, 1, 2], true);
        patch.op("Div", &["x", &peak])
    });
    assert!(over_all.unwrap().starts_with("ReduceMax node"));
    let end_to_end = mixed_by(|patch| {
        let (rows, shape) = (patch.transpose("x", &[1, 0, 2]), patch.op("Shape", &["x"]));
        let joined = patch.op_ints("Reshape", &rows, &[&[1, 4, -1]]);
        let filtered = convolved(patch, &joined, [4, 4], [1, 0]);
        patch.op("Reshape", &[&filtered, &shape])
    });
    assert!(end_to_end.unwrap().starts_with("Conv node"));
}
