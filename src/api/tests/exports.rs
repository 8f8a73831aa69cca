//! The habits of real exports: how they name state, and spell lengths, masks and operators.

use super::*;
use crate::onnx::{Attribute, Dim, Node, TensorProto};
use crate::{Remedy, SpectrumForm, Window};

fn integer(patch: &mut Patch, value: i64) -> String {
    patch.constant("integer", TensorProto::from_i64(&[], &[value]))
}

fn size_of(patch: &mut Patch, tensor: &str, axis: i64) -> String {
    let (shape, axis) = (patch.op("Shape", &[tensor]), integer(patch, axis));
    patch.op("Gather", &[&shape, &axis])
}

fn count_to(patch: &mut Patch, end: &str, step: i64) -> String {
    let [zero, step] = [0, step].map(|it| integer(patch, it));
    patch.op("Range", &[&zero, end, &step])
}

fn with_outputs(
    inputs: Vec<ValueInfo>,
    outputs: Vec<ValueInfo>,
    body: impl FnOnce(&mut Patch) -> Vec<String>,
) -> Model {
    let mut model = Model::blank("test", 17, inputs);
    let mut patch = Patch::new(&model, "t/");
    for (result, output) in body(&mut patch).iter().zip(&outputs) {
        patch.pass_on(result, output.name());
    }
    patch.outputs = outputs;
    patch.apply(&mut model).unwrap();
    model
}

fn mono_of(inputs: Vec<ValueInfo>, body: impl FnOnce(&mut Patch) -> String) -> Model {
    model(17, inputs, floats("audio", &[1, 1, -1]), |patch| {
        let mixed = body(patch);
        let mixed = convolved(patch, &mixed, [4, 4], [1, 2]);
        upsampled_by(patch, &mixed, [4, 1], 32)
    })
}

fn latent(length: usize) -> (&'static str, Tensor) {
    ("latent", noise(&[1, 4, length], 1))
}

#[track_caller]
fn assert_delivers(work: &Work, source: &Model, given: &Tensors, all: &Tensors) {
    work.assert_delivers(given, &one_call(source, all).into_values(), 1);
}

fn remedy_of(outcome: Result<Report, crate::Error>) -> Option<Remedy> {
    outcome.unwrap_err().remedy()
}

/// A convolution whose last 3 frames come back in `conv_out`. `chunk` may be open.
fn with_a_cache(chunk: i64) -> Model {
    let inputs = vec![
        floats("latent", &[1, 4, chunk]),
        floats("memory", &[1, 4, 3]),
    ];
    let outputs = vec![
        floats("audio", &[1, 1, chunk.max(-1) * 32]),
        floats("conv_out", &[1, 4, 3]),
    ];
    with_outputs(inputs, outputs, |patch| {
        let joined = patch.concat(&["memory", "latent"], 2);
        let kernel = patch.constant(
            "kernel",
            TensorProto::from_f32(&[4, 4, 4], &noise(&[64], 7).into_values()),
        );
        let mixed = patch.op("Conv", &[&joined, &kernel]);
        vec![
            upsampled_by(patch, &mixed, [4, 1], 32),
            patch.slice(&joined, 2, -3, i64::MAX),
        ]
    })
}

#[test]
fn a_cache_is_found_under_any_name_and_starts_from_what_is_given() {
    let (source, [zeros, start, other]) = (
        with_a_cache(-1),
        [0, 1, 2].map(|seed| match seed {
            0 => Tensor::zeros(DataType::F32, &[1, 4, 3]).unwrap(),
            _ => noise(&[1, 4, 3], seed),
        }),
    );
    let from = |state: &Tensor| named([latent(60), ("memory", state.clone())]);
    let work = Work::passed(&source);
    assert_delivers(&work, &source, &named([latent(60)]), &from(&zeros));
    assert_delivers(&work, &source, &from(&start), &from(&start));

    arrays::save(&work.path("example.npz"), &from(&start)).unwrap();
    assert_passed(work.pipeline().inputs(work.path("example.npz")).run());
    assert_delivers(&work, &source, &named([latent(60)]), &from(&start));
    assert_delivers(&work, &source, &from(&other), &from(&other));
    assert_delivers(&work, &source, &from(&zeros), &from(&zeros));
}

#[test]
fn a_step_of_a_fixed_shape_streams_down_to_one_frame() {
    let all = named([
        latent(40),
        ("memory", Tensor::zeros(DataType::F32, &[1, 4, 3]).unwrap()),
    ]);
    for chunk in [1, 8] {
        let work = Work::passed(&with_a_cache(chunk));
        assert_delivers(&work, &with_a_cache(-1), &named([latent(40)]), &all);
    }
}

/// Its `h0` and `c0` have the batch on their second axis, as PyTorch has it.
fn with_hidden_state() -> Model {
    let [batch, one, four] = [Dim::Open("batch".into()), Dim::Fixed(1), Dim::Fixed(4)];
    let declared =
        |name, dims: [&Dim; 3]| ValueInfo::tensor(name, DataType::F32, Some(&dims.map(Dim::clone)));
    let state = |name| declared(name, [&one, &batch, &four]);
    let inputs = vec![
        declared("latent", [&batch, &four, &Dim::Open("L".into())]),
        state("c0"),
        state("h0"),
    ];
    let outputs = vec![
        declared("audio", [&batch, &one, &Dim::Open("T".into())]),
        state("first"),
        state("second"),
    ];
    with_outputs(inputs, outputs, |patch| {
        let [own, earlier] = [(); 2].map(|()| layer_weights(patch, &[1, 16, 4], 4));
        let rows = patch.transpose("latent", &[2, 0, 1]);
        let mut lstm = Node::new(
            "LSTM",
            "lstm",
            &[&rows, &own, &earlier, "", "", "h0", "c0"],
            &["y", "h", "c"],
        );
        lstm.set(Attribute::int("hidden_size", 4));
        patch.nodes.push(lstm);
        let hidden = patch.op_ints("Squeeze", "y", &[&[1]]);
        let hidden = patch.transpose(&hidden, &[1, 2, 0]);
        vec![
            upsampled_by(patch, &hidden, [4, 1], 32),
            "h".into(),
            "c".into(),
        ]
    })
}

#[test]
fn a_hidden_state_may_have_its_batch_on_any_axis() {
    let source = with_hidden_state();
    let given = named([
        latent(50),
        ("h0", noise(&[1, 1, 4], 2)),
        ("c0", noise(&[1, 1, 4], 3)),
    ]);
    for batch in [1, 2] {
        let work = Work::with(&source);
        assert_passed(work.pipeline().max_batch(batch).run());
        assert_delivers(&work, &source, &given, &given);
    }
}

#[test]
fn a_pair_that_may_be_state_is_asked_about() {
    let inputs = vec![floats("latent", &[1, 4, -1]), floats("style", &[1, 4, 1])];
    let outputs = vec![floats("audio", &[1, 1, -1]), floats("last", &[1, 4, 1])];
    let source = with_outputs(inputs, outputs, |patch| {
        let styled = patch.op("Mul", &["latent", "style"]);
        vec![
            upsampled_by(patch, &styled, [4, 1], 32),
            patch.slice(&styled, 2, -1, i64::MAX),
        ]
    });
    let work = Work::with(&source);
    assert_eq!(
        remedy_of(work.pipeline().output("audio").run()),
        Some(Remedy::NameState)
    );
    let refusal = work.pipeline().state("style=lost").run().unwrap_err();
    assert!(
        format!("{refusal:#}").contains("found \"lost\""),
        "{refusal:#}"
    );
    assert_passed(work.pipeline().output("audio").state("style=").run());
    let given = named([latent(50), ("style", noise(&[1, 4, 1], 2))]);
    assert_delivers(&work, &source, &given, &given);
}

#[test]
fn a_length_is_filled_in_and_one_that_differs_is_refused() {
    let inputs = vec![
        floats("latent", &[1, 4, -1]),
        binding("lengths", DataType::I64, &[1]),
    ];
    let source = mono_of(inputs, |patch| {
        let length = size_of(patch, "latent", 2);
        let places = count_to(patch, &length, 1);
        let inside = patch.op("Less", &[&places, "lengths"]);
        let mask = patch.cast(&inside, DataType::F32);
        patch.op("Mul", &["latent", &mask])
    });
    let of = |length| {
        named([
            latent(600),
            (
                "lengths",
                Tensor::filled(DataType::I64, &[1], length).unwrap(),
            ),
        ])
    };
    let work = Work::passed(&source);
    assert_eq!(work.found().codec.decoder_context, bounded(1, 2, 1));
    assert_delivers(&work, &source, &of(600.0), &of(600.0));
    assert_delivers(&work, &source, &named([latent(600)]), &of(600.0));
    let refusal = work.decoder().batch(of(550.0)).unwrap_err();
    assert!(
        refusal.to_string().contains("\"lengths\" is 550"),
        "{refusal}"
    );
}

#[test]
fn a_length_in_other_units_is_not_filled_in() {
    for (divisor, is_filled) in [(1, true), (16, false)] {
        let inputs = vec![
            floats("latent", &[1, 4, -1]),
            binding("samples", DataType::I64, &[1]),
        ];
        let mut source = mono_of(inputs, |patch| {
            let (length, divisor) = (size_of(patch, "latent", 2), patch.ints(&[divisor]));
            let (places, bound) = (
                count_to(patch, &length, 1),
                patch.op("Div", &["samples", &divisor]),
            );
            let inside = patch.op("Less", &[&places, &bound]);
            let mask = patch.cast(&inside, DataType::F32);
            patch.op("Mul", &["latent", &mask])
        });
        let filled = crate::passes::adapt::lengths::fill(&mut source, |_| true).unwrap();
        assert_eq!(filled.contains_key("samples"), is_filled);
    }
}

#[test]
fn a_mask_that_takes_the_signal_away_is_open_at_zero() {
    type Body = fn(&mut Patch, &str) -> String;
    fn blend(patch: &mut Patch, start: &str, end: &str) -> String {
        let way = patch.op("Sub", &[end, start]);
        let part = patch.op("Mul", &["mask", &way]);
        patch.op("Add", &[start, &part])
    }
    let cases: [(Body, Option<f32>); 4] = [
        (
            |patch, _| {
                let hidden = patch.op("Mul", &["latent", "mask"]);
                patch.op("Sub", &["latent", &hidden])
            },
            Some(0.0),
        ),
        (|patch, token| blend(patch, "latent", token), Some(0.0)),
        (|patch, token| blend(patch, token, "latent"), Some(1.0)),
        (
            |patch, _| {
                let other = patch.op("Tanh", &["latent"]);
                blend(patch, "latent", &other)
            },
            None,
        ),
    ];
    for (body, open) in cases {
        let inputs = vec![floats("mask", &[1, 1, -1]), floats("latent", &[1, 4, -1])];
        let source = mono_of(inputs, |patch| {
            let token = layer_weights(patch, &[1, 4, 1], 1);
            body(patch, &token)
        });
        let (index, mask) = (
            crate::onnx::Index::new(&source.graph),
            &source.graph.input[0],
        );
        assert_eq!(crate::inspect::masks::open_value(&index, mask), open);
    }
}

#[test]
fn a_mask_hides_nothing_unless_it_is_given() {
    for (data_type, open) in [(DataType::BOOL, 0.0), (DataType::F32, 1.0)] {
        let inputs = vec![
            binding("mask", data_type, &[1, 1, -1]),
            floats("latent", &[1, 4, -1]),
        ];
        let source = mono_of(inputs, |patch| {
            let zero = patch.scalar("zero", 0.0);
            match data_type {
                DataType::BOOL => patch.op("Where", &["mask", &zero, "latent"]),
                _ => patch.op("Mul", &["latent", "mask"]),
            }
        });
        let hiding = |from: usize| {
            let values = (0..90).map(|at| if at < from { open } else { 1.0 - open });
            let mask = Tensor::from_f32(&[1, 1, 90], values.collect()).unwrap();
            named([latent(90), ("mask", mask.converted(data_type).unwrap())])
        };
        let work = Work::passed(&source);
        assert_delivers(&work, &source, &hiding(70), &hiding(70));
        assert_delivers(&work, &source, &named([latent(90)]), &hiding(90));
    }
}

#[test]
fn an_axis_may_have_one_name_at_two_rates_and_an_input_may_be_float16() {
    let declared = |name, data_type, rows| {
        let dims = [Dim::Fixed(1), Dim::Fixed(rows), Dim::Open("frames".into())];
        ValueInfo::tensor(name, data_type, Some(&dims))
    };
    let inputs = vec![
        declared("latent", DataType::F16, 4),
        declared("pitch", DataType::F32, 1),
    ];
    let source = mono_of(inputs, |patch| {
        let kernel = layer_weights(patch, &[4, 1, 2], 2);
        let slow = patch.op_with(
            "Conv",
            &["pitch", &kernel],
            [Attribute::ints("strides", &[2])],
        );
        let wide = patch.cast("latent", DataType::F32);
        patch.op("Add", &[&wide, &slow])
    });
    let narrow = latent(70).1.converted(DataType::F16).unwrap();
    let given = named([("latent", narrow), ("pitch", noise(&[1, 1, 140], 2))]);
    assert_delivers(&Work::passed(&source), &source, &given, &given);
}

#[test]
fn a_made_up_number_that_silences_the_decoder_is_not_held_against_it() {
    let gated = |least: i64| {
        mono_of(
            vec![
                floats("latent", &[1, 4, -1]),
                binding("depth", DataType::I64, &[]),
            ],
            |patch| {
                let least = integer(patch, least);
                let is_on = patch.op("GreaterOrEqual", &["depth", &least]);
                let gate = patch.cast(&is_on, DataType::F32);
                patch.op("Mul", &["latent", &gate])
            },
        )
    };
    Work::passed(&gated(1));
    assert_eq!(
        remedy_of(Work::with(&gated(100)).pipeline().run()),
        Some(Remedy::GiveInputs)
    );
}

/// Frames of 48 samples, `hop` apart, that a scatter adds.
fn scattered(op: &str, hop: i64, first_place: i64, index_type: DataType) -> Model {
    model(
        17,
        vec![floats("latent", &[1, 4, -1])],
        floats("audio", &[1, -1]),
        |patch| {
            let (rows, basis) = (
                patch.transpose("latent", &[0, 2, 1]),
                layer_weights(patch, &[4, 48], 16),
            );
            let frames = patch.op("MatMul", &[&rows, &basis]);
            let (length, step) = (size_of(patch, "latent", 2), integer(patch, hop));
            let end = patch.op("Mul", &[&length, &step]);
            let starts = count_to(patch, &end, hop);
            let starts = patch.op_ints("Unsqueeze", &starts, &[&[1]]);
            let places = patch.op_ints(
                "Add",
                &starts,
                &[&Vec::from_iter(first_place..first_place + 48)],
            );
            let size = patch.op_ints("Add", &end, &[&[48 - hop + first_place]]);
            let silence = patch.op("ConstantOfShape", &[&size]);
            let shape: &[i64] = if op == "ScatterND" { &[-1, 1] } else { &[-1] };
            let places = patch.op_ints("Reshape", &places, &[shape]);
            let places = patch.cast(&places, index_type);
            let values = patch.op_ints("Reshape", &frames, &[&[-1]]);
            let sum = patch.op_with(
                op,
                &[&silence, &places, &values],
                [Attribute::text("reduction", "add")],
            );
            patch.op_ints("Unsqueeze", &sum, &[&[0]])
        },
    )
}

#[test]
fn an_overlap_add_may_be_a_scatter_and_any_other_is_named() {
    let given = named([latent(300)]);
    for (op, hop) in [("ScatterND", 16), ("ScatterElements", 20)] {
        let source = scattered(op, hop, 0, DataType::I32);
        assert_delivers(&Work::passed(&source), &source, &given, &given);
    }
    let other = scattered("ScatterND", 16, 1, DataType::I64);
    let listed = crate::inspect::unbuildable::find(&other)[0].to_string();
    assert!(listed.contains("not those of an overlap-add"), "{listed}");
    let refusal = Work::with(&other).pipeline().run().unwrap_err();
    assert!(
        format!("{refusal:#}").contains("t/ScatterND"),
        "{refusal:#}"
    );
}

#[test]
fn an_old_export_may_end_in_a_bare_squeeze_and_a_clamp_under_full_scale() {
    let source = |is_clamped: bool| {
        let mut source = model(
            17,
            vec![floats("latent", &[-1, 4, -1])],
            floats("audio", &[-1]),
            |patch| {
                let mut audio = upsampled_by(patch, "latent", [4, 1], 32);
                if is_clamped {
                    audio = patch.op_with(
                        "Clip",
                        &[&audio],
                        [
                            Attribute::float("min", -0.99),
                            Attribute::float("max", 0.99),
                        ],
                    );
                }
                patch.op("Squeeze", &[&audio])
            },
        );
        source.declare_opset(9);
        source
    };
    assert_eq!(
        crate::inspect::unbuildable::find(&source(false))[0].operator,
        "Squeeze"
    );
    let given = named([latent(300)]);
    assert_delivers(&Work::passed(&source(true)), &source(false), &given, &given);
}

#[test]
fn rounding_in_a_predicted_pitch_does_not_condemn_a_running_phase() {
    Work::passed(&mono(|patch| {
        let hidden = convolved(patch, "latent", [4, 16], [1, 1]);
        let hidden = patch.op("Elu", &[&hidden]);
        let pitch = convolved(patch, &hidden, [16, 4], [1, 1]);
        let turns = upsampled_by(patch, &pitch, [4, 1], 200);
        let (turns, axis) = (patch.op("Abs", &[&turns]), integer(patch, 2));
        let (sum, tau) = (
            patch.op("CumSum", &[&turns, &axis]),
            patch.scalar("tau", std::f32::consts::TAU),
        );
        let phase = patch.op("Mul", &[&sum, &tau]);
        patch.op("Sin", &[&phase])
    }));
}

/// `spectrum` is `[18, frames]`: the logarithms of 9 magnitudes, and their phases.
fn inverse_stft(spectrum: &[f32], window: impl Fn(f64) -> f64, trimmed: usize) -> Vec<f32> {
    use rustfft::num_complex::Complex64;
    let (frames, inverse) = (
        spectrum.len() / 18,
        rustfft::FftPlanner::new().plan_fft_inverse(16),
    );
    let mut sums = vec![[0.0; 2]; 4 * frames + 12];
    for frame in 0..frames {
        let value = |row: usize| f64::from(spectrum[row * frames + frame]);
        let bin = |at: usize| Complex64::from_polar(value(at).exp(), value(9 + at));
        let mut samples =
            Vec::from_iter((0..16).map(|at| if at < 9 { bin(at) } else { bin(16 - at).conj() }));
        inverse.process(&mut samples);
        for (at, [sum, envelope]) in sums[4 * frame..][..16].iter_mut().enumerate() {
            let weight = window((std::f64::consts::TAU * at as f64 / 16.0).cos());
            (*sum, *envelope) = (
                *sum + weight * samples[at].re / 16.0,
                *envelope + weight * weight,
            );
        }
    }
    let kept = &sums[trimmed..sums.len() - trimmed];
    kept.iter()
        .map(|[sum, envelope]| (sum / envelope) as f32)
        .collect()
}

#[test]
fn a_spectrum_is_asked_about_and_then_inverted() {
    let source = model(
        17,
        vec![floats("latent", &[1, 4, -1])],
        floats("rows", &[1, 18, -1]),
        |patch| upsampled_by(patch, "latent", [4, 18], 8),
    );
    let (work, given) = (Work::with(&source), named([latent(300)]));
    let spectrum = one_call(&source, &given).into_values();
    assert_eq!(remedy_of(work.pipeline().run()), Some(Remedy::NameIstft));
    let headed = || work.pipeline().istft([16, 4]);
    assert_eq!(remedy_of(headed().run()), Some(Remedy::NameSpectrumForm));
    let headed = || headed().istft_form(SpectrumForm::LogMagnitudePhase);
    let refusal = headed().istft_center(false).run().unwrap_err();
    assert!(
        format!("{refusal:#}").contains("under no window"),
        "{refusal:#}"
    );

    assert_passed(headed().run());
    work.assert_delivers(
        &given,
        &inverse_stft(&spectrum, |cos| 0.5 - 0.5 * cos, 8),
        1,
    );
    assert_passed(
        headed()
            .istft_center(false)
            .istft_window(Window::Hamming)
            .run(),
    );
    work.assert_delivers(
        &given,
        &inverse_stft(&spectrum, |cos| 0.54 - 0.46 * cos, 0),
        1,
    );
}
