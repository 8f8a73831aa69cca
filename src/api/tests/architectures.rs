use super::*;
use crate::onnx::{Attribute, TensorProto};

const LENGTH: usize = 700;

fn codes(shape: &[usize], size: usize) -> Tensor {
    let values = (0..shape.iter().product()).map(|at: usize| (at * at / 7 % size) as f32);
    Tensor::from_f32(shape, values.collect())
        .unwrap()
        .converted(DataType::I64)
        .unwrap()
}

/// From `[batch, L]` to `[batch, 4, L]`.
fn embedded(patch: &mut Patch, codes: &str, size: i64) -> String {
    let table = layer_weights(patch, &[size, 4], 1);
    let rows = patch.op("Gather", &[&table, codes]);
    patch.transpose(&rows, &[0, 2, 1])
}

fn usual_input() -> Tensors {
    named([("latent", noise(&[1, 4, LENGTH], 1))])
}

#[track_caller]
fn assert_mono_is_delivered(source: &Model, inputs: &Tensors) -> Work {
    let work = Work::passed(source);
    work.assert_delivers(inputs, &one_call(source, inputs).into_values(), 1);
    work
}

#[test]
fn a_wide_context_and_a_hop_off_the_limiters_grid_leave_no_seam() {
    let work = assert_mono_is_delivered(&convolutional([45, 30], 300), &usual_input());
    let codec = work.found().codec();
    assert_eq!((codec.samples_per_latent, codec.channels), (300, 1));
    assert_eq!(codec.decoder_context, bounded(45, 30, 1));
    assert_eq!((codec.decoder_overlap, codec.window), (Some(80), 512));
    assert_eq!(work.decoder().latency(), 30 * 300 + 320);
}

#[test]
fn quiet_codes_to_a_batch_of_mono_pass_with_no_help() {
    let inputs = vec![binding("codes", DataType::I64, &[-1, -1])];
    let source = model(17, inputs, floats("audio", &[-1, -1]), |patch| {
        let latent = embedded(patch, "codes", 50);
        let mixed = convolved(patch, &latent, [4, 4], [3, 3]);
        let (audio, gain) = (
            upsampled_by(patch, &mixed, [4, 1], 64),
            patch.scalar("gain", 0.02),
        );
        let quiet = patch.op("Mul", &[&audio, &gain]);
        let squashed = patch.op("Tanh", &[&quiet]);
        patch.op_ints("Squeeze", &squashed, &[&[1]])
    });
    let work = assert_mono_is_delivered(&source, &named([("codes", codes(&[1, LENGTH], 50))]));
    assert_eq!(work.found().codec.codebook_size, Some(50));
    let report = std::fs::read_to_string(work.path("out/report.json")).unwrap();
    assert!(report.contains("derived/louder"));
    let outside = work
        .decoder()
        .decode(&Latent::new(1, vec![3.0, 50.0]).unwrap());
    assert!(
        outside
            .unwrap_err()
            .to_string()
            .contains("a code from 0 to 49")
    );
}

#[test]
fn without_steps_a_memory_that_fades_takes_one_call_and_a_least_length_is_waited_for() {
    let source = |remembers: bool| {
        mono(|patch| {
            let pads = patch.ints(&[0, 0, 6, 0, 0, 0]);
            let padded = patch.op_with(
                "Pad",
                &["latent", &pads],
                [Attribute::text("mode", "reflect")],
            );
            let kernel = layer_weights(patch, &[4, 4, 7], 28);
            let mixed = patch.op("Conv", &[&padded, &kernel]);
            let steps = patch.transpose(&mixed, &[2, 0, 1]);
            let [into, around] = [3, 4].map(|inputs| layer_weights(patch, &[1, 16, 4], inputs));
            let states = patch.op_with(
                "LSTM",
                &[&steps, &into, &around],
                [Attribute::int("hidden_size", 4)],
            );
            let states = patch.op_ints("Squeeze", &states, &[&[1]]);
            let sum = patch.op("Add", &[if remembers { &states } else { &steps }, &steps]);
            let planar = patch.transpose(&sum, &[1, 2, 0]);
            let active = patch.op("Elu", &[&planar]);
            upsampled_by(patch, &active, [4, 1], 320)
        })
    };
    let work = Work::with(&source(true));
    assert_passed(work.pipeline().no_stepped(true).run());
    let refusal = work
        .decoder()
        .push(&Latent::new(4, vec![0.0; 4 * 9]).unwrap());
    let refusal = refusal.unwrap_err().to_string();
    assert!(
        refusal.contains("LSTM node \"t/LSTM\" remembers") && refusal.contains("--context"),
        "{refusal}"
    );
    let work = assert_mono_is_delivered(&source(false), &usual_input());
    assert_eq!(work.found().codec.decoder_context, bounded(6, 0, 1));
    let short = work
        .decoder()
        .decode(&Latent::new(4, vec![0.0; 4 * 6]).unwrap());
    assert!(short.unwrap_err().to_string().contains("takes 7 to"));
}

#[test]
fn time_may_come_before_the_channels_and_a_final_clamp_gives_way() {
    let build = |clamps: bool| {
        model(
            17,
            vec![floats("mel", &[1, -1, 5])],
            floats("audio", &[1, -1, 2]),
            |patch| {
                let planar = patch.transpose("mel", &[0, 2, 1]);
                let mixed = convolved(patch, &planar, [5, 4], [2, 4]);
                let audio = upsampled_by(patch, &mixed, [4, 2], 128);
                let audio = patch.transpose(&audio, &[0, 2, 1]);
                let [low, high] = [-1.0, 1.0].map(|bound| patch.scalar("bound", bound));
                if clamps {
                    patch.op("Clip", &[&audio, &low, &high])
                } else {
                    audio
                }
            },
        )
    };
    let inputs = named([("mel", noise(&[1, LENGTH, 5], 1))]);
    Work::passed(&build(true)).assert_delivers(
        &inputs,
        &one_call(&build(false), &inputs).into_values(),
        2,
    );
}

/// Codes at two rates, a pitch at a third, and a speaker.
fn several_inputs() -> (Model, Tensors) {
    let declared = vec![
        binding("coarse", DataType::I64, &[1, -1]),
        binding("fine", DataType::I64, &[1, -1]),
        floats("pitch", &[1, -1, 1]),
        floats("speaker", &[1, 4]),
    ];
    let source = model(17, declared, floats("audio", &[1, 1, -1]), |patch| {
        let (coarse, fine) = (embedded(patch, "coarse", 9), embedded(patch, "fine", 30));
        let coarse = upsampled_by(patch, &coarse, [4, 4], 2);
        let both = patch.op("Add", &[&coarse, &fine]);
        let both = upsampled_by(patch, &both, [4, 4], 2);
        let (pitch, speaker) = (
            patch.transpose("pitch", &[0, 2, 1]),
            patch.op_ints("Unsqueeze", "speaker", &[&[2]]),
        );
        let all = patch.op("Sum", &[&both, &pitch, &speaker]);
        let mixed = convolved(patch, &all, [4, 4], [9, 5]);
        upsampled_by(patch, &mixed, [4, 1], 32)
    });
    let inputs = named([
        ("coarse", codes(&[1, LENGTH], 9)),
        ("fine", codes(&[1, 2 * LENGTH], 30)),
        ("pitch", noise(&[1, 4 * LENGTH, 1], 1)),
        ("speaker", noise(&[1, 4], 2)),
    ]);
    (source, inputs)
}

#[test]
fn several_inputs_are_windowed_at_their_own_rates_or_held() {
    let (source, mut inputs) = several_inputs();
    let work = assert_mono_is_delivered(&source, &inputs);
    assert_eq!(work.found().codec.decoder_context, bounded(3, 2, 1));
    let refused = |inputs: &Tensors| {
        arrays::save(&work.path("bad.npz"), inputs).unwrap();
        work.decoder()
            .load(work.path("bad.npz"))
            .unwrap_err()
            .to_string()
    };
    inputs.insert("coarse".into(), codes(&[1, LENGTH], 10));
    assert!(
        refused(&inputs)
            .contains("in \"coarse\", channel 0 of latent 8 is 9; expected a code from 0 to 8")
    );
    inputs.insert("coarse".into(), codes(&[1, LENGTH - 1], 9));
    assert!(refused(&inputs).contains("\"fine\" needs 1398 steps"));
    inputs.remove("speaker");
    assert!(refused(&inputs).contains("an array for the input \"speaker\""));
}

#[test]
fn noise_is_the_same_in_windows_chunks_and_batches_and_follows_its_seed() {
    let source = mono(|patch| {
        let noise = patch.op("RandomNormalLike", &["latent"]);
        let noisy = patch.op("Add", &["latent", &noise]);
        let mixed = convolved(patch, &noisy, [4, 4], [3, 2]);
        upsampled_by(patch, &mixed, [4, 1], 64)
    });
    let work = Work::with(&source);
    assert_passed(work.pipeline().max_batch(3).run());
    let latent = Latent::new(4, vec![0.0; 4 * LENGTH]).unwrap();
    let open = |open: Open| open.decoder(work.path("out")).unwrap();
    let whole = open(work.open().seed(5).one_call(true))
        .decode(&latent)
        .unwrap()
        .to_pcm();
    let apart = |pcm: &[i16]| Distance::between(&whole, pcm).largest;
    let mut seeded = open(work.open().seed(5));
    assert!(apart(&seeded.decode(&latent).unwrap().to_pcm()) <= 1.0);
    assert!(apart(&pushed(&mut seeded, &latent, &[1, 40, 7])) <= 1.0);
    assert!(apart(&open(work.open().seed(6)).decode(&latent).unwrap().to_pcm()) > 1000.0);
    let mut free = work.decoder();
    assert!(free.decode(&latent).unwrap().to_pcm() != free.decode(&latent).unwrap().to_pcm());

    // Two streams of different ages in one call.
    let (mut streams, chunk) = (
        [(); 2].map(|()| seeded.engine().stream()),
        latent.steps(0..20).unwrap(),
    );
    let [older, newer] = &mut streams;
    let mut heard = [
        seeded
            .push_each([(&mut *older, &chunk)])
            .unwrap()
            .remove(0)
            .to_pcm(),
        Vec::new(),
    ];
    for _ in 0..3 {
        let both = seeded
            .push_each([(&mut *older, &chunk), (&mut *newer, &chunk)])
            .unwrap();
        heard
            .iter_mut()
            .zip(both)
            .for_each(|(all, audio)| all.extend(audio.to_pcm()));
    }
    for pcm in heard {
        assert!(pcm.len() > 3000 && Distance::between(&whole[..pcm.len()], &pcm).largest <= 1.0);
    }

    let silent = Work::passed(&convolutional([1, 1], 64));
    let refused = silent.open().seed(5).decoder(silent.path("out"));
    assert!(refused.unwrap_err().to_string().contains("no effect"));
}

#[test]
fn a_hop_that_is_no_whole_number_is_joined_exactly() {
    let source = mono(|patch| {
        let scales = patch.constant("scales", TensorProto::from_f32(&[3], &[1.0, 1.0, 2.25]));
        let fine = patch.op_with(
            "Resize",
            &["latent", "", &scales],
            [Attribute::text("mode", "linear")],
        );
        upsampled_by(patch, &fine, [4, 1], 70)
    });
    let inputs = named([("latent", noise(&[1, 4, LENGTH + 1], 1))]);
    let work = assert_mono_is_delivered(&source, &inputs);
    assert_eq!(
        work.decoder().audio_shape(LENGTH + 1).unwrap(),
        [1577 * 70, 1]
    );
}

#[test]
fn sixteen_bits_are_judged_by_their_error_and_the_windows_in_float32() {
    let work = Work::with(&convolutional([9, 9], 64));
    let report = assert_passed(
        work.pipeline()
            .precision(crate::Precision::Fp16)
            .ceiling(0.1)
            .run(),
    );
    let measured = |id| report.0.runs[0].check(id).unwrap().measured.unwrap();
    assert!(measured("codec.windows") <= 1.0);
    assert!((-90.0..-50.0).contains(&measured("precision.windows")));
}

#[test]
fn windows_keep_the_period_of_a_model_that_pools_its_latents() {
    let source = mono(|patch| {
        let pooling = [("kernel_shape", 4), ("strides", 4)]
            .map(|(name, size)| Attribute::ints(name, &[size]));
        let padded = patch.op_ints("Pad", "latent", &[&[0, 0, 0, 0, 0, 3]]);
        let pooled = patch.op_with("AveragePool", &[&padded], pooling);
        let spread = upsampled_by(patch, &pooled, [4, 4], 4);
        let length = patch.op_with("Shape", &["latent"], [Attribute::int("start", 2)]);
        let [zero, axis] = [0, 2].map(|value| patch.ints(&[value]));
        let spread = patch.op("Slice", &[&spread, &zero, &length, &axis]);
        let sum = patch.op("Add", &[&spread, "latent"]);
        upsampled_by(patch, &sum, [4, 1], 128)
    });
    let work =
        assert_mono_is_delivered(&source, &named([("latent", noise(&[1, 4, LENGTH + 1], 1))]));
    assert_eq!(work.found().codec.decoder_context, bounded(3, 3, 4));
}

#[test]
fn a_decoder_that_emits_more_or_less_than_its_hop_is_joined_exactly() {
    for pads in [[0, 0], [200, 100]] {
        let source = mono(|patch| {
            let kernel = layer_weights(patch, &[4, 1, 256], 8);
            let layout = [
                Attribute::ints("strides", &[64]),
                Attribute::ints("pads", &pads),
            ];
            patch.op_with("ConvTranspose", &["latent", &kernel], layout)
        });
        assert_mono_is_delivered(&source, &usual_input());
    }
}

#[test]
fn a_memory_that_does_not_fade_gets_one_call_and_nothing_past_its_profile() {
    let normalised = |patch: &mut Patch| {
        let mean = patch.reduce("ReduceMean", "latent", &[2], true);
        patch.op("Sub", &["latent", &mean])
    };
    let by_what_follows = |patch: &mut Patch| {
        let axis = patch.constant("axis", TensorProto::from_i64(&[], &[2]));
        let sums = patch.op_with("CumSum", &["latent", &axis], [Attribute::int("reverse", 1)]);
        patch.op("Sin", &[&sums])
    };
    for body in [normalised as fn(&mut Patch) -> String, by_what_follows] {
        let source = mono(|patch| {
            let mixed = body(patch);
            upsampled_by(patch, &mixed, [4, 1], 64)
        });
        let work = Work::passed(&source);
        assert_eq!(work.found().codec.decoder_context, Some(Context::Unbounded));
        let (mut decoder, mut calls) = (work.decoder(), 0);
        let latent = |length| Latent::new(4, vec![0.5; 4 * length]).unwrap();
        decoder
            .decode_each(&latent(LENGTH), |_| calls += 1)
            .unwrap();
        assert_eq!(calls, 1);
        assert!(
            decoder
                .decode(&latent(4097))
                .unwrap_err()
                .to_string()
                .contains("not windowed")
        );
        assert!(
            decoder
                .push(&latent(9))
                .unwrap_err()
                .to_string()
                .contains("not windowed")
        );
    }
}

#[test]
fn a_pcm_tail_is_limited_along_time_whatever_its_axes() {
    // The order at the clip, and the Transpose after the Cast.
    let forms: [(&[i64], Option<&[i64]>); 4] = [
        (&[0, 1, 2], None),
        (&[0, 2, 1], None),
        (&[0, 2, 1], Some(&[0, 2, 1])),
        (&[0, 1, 2], Some(&[0, 2, 1])),
    ];
    for (order, last) in forms {
        let raw = |patch: &mut Patch| upsampled_by(patch, "latent", [4, 2], 64);
        // With no declared size, only the probe can tell which axis is time.
        let output = binding("pcm", DataType::I16, &[-1, -1, -1]);
        let source = model(17, vec![floats("latent", &[1, 4, -1])], output, |patch| {
            let audio = raw(patch);
            let audio = patch.transpose(&audio, order);
            let [low, high, scale] = [-1.0, 1.0, 32767.0].map(|value| patch.scalar("tail", value));
            let clipped = patch.op("Clip", &[&audio, &low, &high]);
            let steps = patch.op("Mul", &[&clipped, &scale]);
            let pcm = patch.cast(&steps, DataType::I16);
            last.map_or(pcm.clone(), |last| patch.transpose(&pcm, last))
        });
        let unclipped = model(
            17,
            vec![floats("latent", &[1, 4, -1])],
            floats("audio", &[1, 2, -1]),
            raw,
        );
        let inputs = named([("latent", noise(&[1, 4, 300], 1))]);
        Work::passed(&source).assert_delivers(
            &inputs,
            &interleaved(&one_call(&unclipped, &inputs)),
            2,
        );
    }
}

#[test]
fn a_model_of_one_fixed_length_is_windowed_in_that() {
    let source = model(
        17,
        vec![floats("latent", &[1, 4, 100])],
        floats("audio", &[1, 1, 6400]),
        |patch| {
            let mixed = convolved(patch, "latent", [4, 4], [5, 5]);
            upsampled_by(patch, &mixed, [4, 1], 64)
        },
    );
    let raw = one_call(&convolutional([5, 5], 64), &usual_input()).into_values();
    Work::passed(&source).assert_delivers(&usual_input(), &raw, 1);
}
