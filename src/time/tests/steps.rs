//! Random graphs as step graphs, which must give what one call gives.

use super::random::{KINDS, layer};
use super::*;
use crate::artifacts::{Codec, Kind, Overrides};
use crate::audio::distance::Distance;
use crate::backend::{Runnable, Sizing};
use crate::codec::{Latent, Scheduler, Sequence, StreamState};
use crate::passes::{graft, step};
use proptest::prelude::*;

const HOP: i64 = 24;

/// The layers that have a reach, and those that only a step can bound.
fn any_layer(patch: &mut Patch, x: &str, (kind, a, b): (u8, i64, i64)) -> String {
    match kind.checked_sub(KINDS) {
        None => layer(patch, x, (kind, a, b)),
        Some(0) => {
            let (axis, skips) = (integer(patch, 2), Attribute::int("exclusive", a % 2));
            let sums = patch.op_with("CumSum", &[x, &axis], [skips]);
            patch.op("Sin", &[&sums])
        }
        Some(1) => {
            let (op, gates) = [("LSTM", 16), ("GRU", 12)][a as usize % 2];
            let [own, earlier] = [(); 2].map(|()| layer_weights(patch, &[1, gates, 4], 4));
            let (bias, rows) = (
                layer_weights(patch, &[1, 2 * gates], 1),
                patch.transpose(x, &[2, 0, 1]),
            );
            let width = [Attribute::int("hidden_size", 4)];
            let hidden = patch.op_with(op, &[&rows, &own, &earlier, &bias], width);
            let hidden = patch.op_ints("Squeeze", &hidden, &[&[1]]);
            patch.transpose(&hidden, &[1, 2, 0])
        }
        Some(2) => {
            let noise = patch.op("RandomUniformLike", &[x]);
            patch.op("Add", &[x, &noise])
        }
        Some(3) => {
            let early = patch.slice(x, 2, a, a + 1);
            patch.op("Sub", &[x, &early])
        }
        _ => {
            let layout = [
                Attribute::ints("kernel_shape", &[4]),
                Attribute::ints("pads", &[a % 4, b % 4]),
                Attribute::int("count_include_pad", b / 3),
            ];
            let active = patch.op("Tanh", &[x]);
            patch.op_with(
                ["AveragePool", "MaxPool"][a as usize / 5],
                &[&active],
                layout[..3 - a as usize / 5].to_vec(),
            )
        }
    }
}

/// In one call and in steps. The error is the pass's.
fn decoders(source: &Model, ceiling: &str, signals: u64) -> anyhow::Result<[Scheduler; 2]> {
    let (inputs, params) = (inputs_of(source, 1), params(ceiling, 8000));
    let tail = graft::Options {
        params,
        pcm: true,
        ..Default::default()
    };
    let whole = Passes {
        tuning: Some((Tuning::Layout, 4096)),
        noise: Some((inputs.clone(), 1)),
        tail: Some(tail),
        ..Passes::default()
    };
    let steps = Some(step::Options {
        signals,
        ..step::Options::for_any_runtime(inputs)
    });
    let given = Overrides {
        sample_rate: Some(8000),
        seed: Some(5),
        ..Overrides::default()
    };
    let spec = spec_of(Codec::default(), &given);
    let [whole, steps] = [whole.clone(), Passes { steps, ..whole }].map(|passes| {
        let (model, _) = passes.apply(source, ..)?;
        let profiles = crate::pipeline::steps::profile(&model.graph, &inputs_of(source, 1));
        let model = Runnable {
            profiles: Vec::from_iter(profiles),
            ..Runnable::of_model(model)
        };
        Scheduler::open(&cpu(), &model, (&spec, Kind::Dec), Sizing::Inputs(&[]))
    });
    Ok([whole?, steps?])
}

/// All streams get a chunk in each round, and each starts a round after the last.
fn streamed(decoder: &mut Scheduler, latents: &[Latent], chunks: &[usize]) -> Vec<Vec<f32>> {
    let mut streams = Vec::from_iter(latents.iter().map(|_| (StreamState::default(), 0)));
    let mut audio = vec![Vec::new(); latents.len()];
    let longest = latents.iter().map(Latent::length).max().unwrap();
    for (round, size) in chunks
        .iter()
        .cycle()
        .take(longest + latents.len())
        .enumerate()
    {
        let (mut states, mut due, mut places) = (Vec::new(), Vec::new(), Vec::new());
        for (at, (state, taken)) in streams.iter_mut().enumerate().take(round + 1) {
            let span = *taken..latents[at].length().min(*taken + size);
            if !span.is_empty() {
                *taken = span.end;
                due.push(Latent::copy_of(&latents[at], span).unwrap());
                states.push(state);
                places.push(at);
            }
        }
        let due = Vec::from_iter(due.iter().map(|it| it as &dyn Sequence));
        let outcomes = decoder.push(&mut states, &due, |at, piece| {
            piece.append(&mut audio[places[at]], 1.0)
        });
        outcomes.unwrap().into_iter().for_each(Result::unwrap);
    }
    for ((state, _), audio) in streams.iter_mut().zip(&mut audio) {
        decoder
            .flush(state, |piece| piece.append(audio, 1.0))
            .unwrap();
    }
    audio
}

fn decoder_of(body: impl FnOnce(&mut Patch) -> String) -> Model {
    let [input, output] = [("x", [-1, 4, -1]), ("y", [-1, 2, -1])]
        .map(|(name, sizes)| binding(name, DataType::F32, &sizes));
    model(17, vec![input], output, |patch| {
        let last = body(patch);
        upsampled_by(patch, &last, [4, 2], HOP)
    })
}

fn latent(length: usize) -> Latent {
    let values = noise(&[4 * length], length as u64).into_values();
    Latent::of(ndarray::Array2::from_shape_vec((4, length), values).unwrap())
}

proptest! {
    #![proptest_config(seeded(120))]

    #[test]
    fn steps_give_the_audio_of_one_call(
        kinds in prop::collection::vec((0..KINDS + 5, 0..6i64, 0..6i64), 1..5),
        lengths in prop::collection::vec(24..90usize, 2),
        chunks in prop::collection::vec(1..12usize, 1..4),
        (short, signals, ceiling) in (1..24usize, 1..4u64, prop::sample::select(&["0.977", "-6dBTP"][..])),
    ) {
        let source = decoder_of(|patch| kinds.iter().fold("x".into(), |x, &kind| any_layer(patch, &x, kind)));
        let made = decoders(&source, ceiling, signals);
        // Several halvings may leave too few frames for a slice to be sure of.
        let is_halved = kinds.iter().any(|&(kind, ..)| kind == 4 || kind == 5);
        prop_assume!(!made.as_ref().is_err_and(|why| is_halved && format!("{why:#}").contains("shape")));
        let [mut whole, mut steps] = made.unwrap();
        let least = steps.geometry(None).unwrap().lengths.least();
        let (mut latents, mut wanted) = (Vec::new(), Vec::new());
        for latent in lengths.into_iter().chain([least, short]).filter(|&it| it >= least).map(latent) {
            if let Ok(audio) = whole.call_on(&latent, 0..latent.length(), None) {
                latents.push(latent);
                wanted.push(audio.into_values());
            }
        }
        prop_assume!(!latents.is_empty());
        for (found, wanted) in streamed(&mut steps, &latents, &chunks).iter().zip(&wanted) {
            prop_assert_eq!(found.len(), wanted.len());
            let apart = Distance::between(wanted, found).largest;
            prop_assert!(apart <= 2.0, "{apart} LSB in {} samples", found.len());
        }
    }
}

/// As if the stream had gone on for so many latents. Returns one step's raw output.
fn step_at(
    model: &Model,
    position: i32,
    state: Option<crate::backend::Tensor>,
) -> Vec<crate::backend::Tensor> {
    use crate::backend::Tensor;
    let number =
        |value: i32| Tensor::from_bytes(DataType::I32, &[1], &value.to_ne_bytes()).unwrap();
    let size = model.graph.input.last().unwrap().dims().unwrap()[1]
        .fixed()
        .unwrap() as usize;
    let inputs = named([
        ("x", noise(&[1, 4, 16], 1)),
        (step::POSITION_INPUT, number(position)),
        (step::END_INPUT, number(step::OPEN_END)),
        ("step_state", state.unwrap_or(noise(&[1, size], 2))),
    ]);
    open(model).run(&inputs).unwrap()
}

fn stepped(mut model: Model) -> anyhow::Result<Model> {
    let options = step::Options {
        signals: 1,
        ..step::Options::for_any_runtime(inputs_of(&model, 1))
    };
    step::apply(&mut model, &options, None).map(|_| model)
}

#[test]
fn rotary_positions_and_padding_are_the_same_after_years() {
    let source = decoder_of(|patch| {
        let mirrored = layer(patch, "x", (2, 3, 2));
        layer(patch, &mirrored, (7, 5, 1))
    });
    let model = stepped(source).unwrap();
    for position in [100_000_000, 2_000_000_000] {
        assert_eq!(step_at(&model, position, None), step_at(&model, 1000, None));
    }
}

#[test]
fn a_phase_loses_its_whole_cycles_once_no_call_could_hold_the_signal() {
    for (after, is_wrapped) in [("Sin", true), ("Tanh", false)] {
        let model = stepped(layers(|patch| {
            let axis = integer(patch, 2);
            let sums = patch.op("CumSum", &["x", &axis]);
            patch.op(after, &[&sums])
        }));
        let kept = |position| {
            let state = crate::backend::Tensor::filled(DataType::F32, &[1, 4], 5000.0);
            step_at(model.as_ref().unwrap(), position, state.ok())
                .remove(1)
                .into_values()
        };
        assert!(kept(4000).iter().all(|&sum| sum > 4900.0));
        assert_eq!(kept(5000).iter().all(|&sum| sum < 6.3), is_wrapped);
    }
}

#[test]
fn a_sum_in_float64_keeps_its_digits_between_steps() {
    let source = decoder_of(|patch| {
        let (terms, axis) = (patch.op("Exp", &["x"]), integer(patch, 2));
        let wide = patch.cast(&terms, DataType::F64);
        let sums = patch.op("CumSum", &[&wide, &axis]);
        let wave = patch.op("Sin", &[&sums]);
        patch.cast(&wave, DataType::F32)
    });
    let ([mut whole, mut steps], long) = (decoders(&source, "0.977", 1).unwrap(), latent(2000));
    let wanted = whole.call_on(&long, 0..2000, None).unwrap().into_values();
    let found = streamed(&mut steps, &[long], &[3]).remove(0);
    assert!(found.len() == wanted.len() && Distance::between(&wanted, &found).largest <= 1.0);
}

#[test]
fn a_signal_too_short_for_the_formulas_is_no_stream() {
    type Body = fn(&mut Patch) -> String;
    let cases: [(Body, usize); 5] = [
        (|patch| resized(patch, "x", 1.25, &[]), 4),
        (|patch| convolved(patch, "x", [4, 4], [3, 3]), 1),
        (|patch| pooled(patch, &[]), 4),
        (
            |patch| {
                resized(
                    patch,
                    "x",
                    0.25,
                    &[("coordinate_transformation_mode", "pytorch_half_pixel")],
                )
            },
            8,
        ),
        (
            |patch| {
                let start = patch.slice("x", 2, 0, 5);
                patch.concat(&[&start, "x"], 2)
            },
            5,
        ),
    ];
    for (body, shortest) in cases {
        let steps = step::Steps::find(&stepped(layers(body)).unwrap().graph).unwrap();
        assert_eq!(steps.shortest_signal, shortest);
    }
}

fn pooled(patch: &mut Patch, switches: &[&str]) -> String {
    let layout = ["kernel_shape", "strides"].map(|name| Attribute::ints(name, &[4]));
    let switches = switches.iter().map(|name| Attribute::int(name, 1));
    patch.op_with(
        "AveragePool",
        &["x"],
        Vec::from_iter(layout.into_iter().chain(switches)),
    )
}

#[test]
fn what_cannot_be_stepped_is_refused_with_its_node() {
    type Body = fn(&mut Patch) -> String;
    let cases: [(Body, &str); 5] = [
        (
            |patch| pooled(patch, &["ceil_mode", "count_include_pad"]),
            "\"t/AveragePool\" has no rule",
        ),
        (
            |patch| {
                let mean = patch.reduce("ReduceMean", "x", &[2], true);
                patch.op("Sub", &["x", &mean])
            },
            "\"t/ReduceMean\" reduces over the whole signal",
        ),
        (
            |patch| {
                let (axis, back) = (integer(patch, 2), Attribute::int("reverse", 1));
                patch.op_with("CumSum", &["x", &axis], [back])
            },
            "\"t/CumSum\" runs backwards",
        ),
        (
            |patch| {
                let last = patch.slice("x", 2, -1, i64::MAX);
                patch.op("Sub", &["x", &last])
            },
            "\"t/Sub\" joins places",
        ),
        (
            |patch| turned(patch, "x", [-1.0, 1.0]),
            "\"t/Range\" depends on the position",
        ),
    ];
    for (body, why) in cases {
        assert_refused(stepped(layers(body)), &[why]);
    }
}

#[test]
fn causal_attention_with_no_window_streams_as_far_as_one_call_goes() {
    let source = decoder_of(|patch| {
        let both = turned(patch, "x", [-1.0, 1.0]);
        let late = convolved(patch, "x", [4, 4], [1, 2]);
        attended(patch, [&both, &both, &late], [1 << 30, 0])
    });
    let ([mut whole, mut steps], long) = (decoders(&source, "0.977", 2).unwrap(), latent(300));
    let wanted = whole.call_on(&long, 0..300, None).unwrap().into_values();
    let found = streamed(&mut steps, &[long], &[7, 1, 20]).remove(0);
    assert!(found.len() == wanted.len() && Distance::between(&wanted, &found).largest <= 2.0);
    let outcomes = steps.push(
        &mut [&mut StreamState::default()],
        &[&latent(4097)],
        |_, _| Ok(()),
    );
    assert_refused(outcomes.unwrap().remove(0), &["4097 latents", "1 to 4096"]);
}
