use super::*;
use crate::onnx::{Attribute, TensorProto};

/// From `[batch, 4, n]` to the same, through a layer that remembers all of its past.
fn recurrent(patch: &mut Patch, x: &str) -> String {
    let [own, earlier] = [(); 2].map(|()| layer_weights(patch, &[1, 16, 4], 4));
    let (rows, width) = (
        patch.transpose(x, &[2, 0, 1]),
        Attribute::int("hidden_size", 4),
    );
    let hidden = patch.op_with("LSTM", &[&rows, &own, &earlier], [width]);
    let hidden = patch.op_ints("Squeeze", &hidden, &[&[1]]);
    patch.transpose(&hidden, &[1, 2, 0])
}

fn with_an_lstm() -> Model {
    mono(|patch| {
        let mixed = convolved(patch, "latent", [4, 4], [2, 3]);
        let hidden = recurrent(patch, &mixed);
        upsampled_by(patch, &hidden, [4, 1], 50)
    })
}

fn checks(report: &Report) -> Vec<&str> {
    report.0.runs[0]
        .checks
        .iter()
        .filter(|it| it.passed())
        .map(|it| &*it.id)
        .collect()
}

#[test]
fn a_decoder_that_remembers_streams_and_takes_any_length() {
    let (source, inputs) = (with_an_lstm(), named([("latent", noise(&[1, 4, 4200], 1))]));
    let work = Work::with(&source);
    let report = assert_passed(work.pipeline().run());
    assert!(
        ["steps.exact", "steps.limiter"]
            .iter()
            .all(|id| checks(&report).contains(id))
    );
    work.assert_delivers(&inputs, &one_call(&source, &inputs).into_values(), 1);
    assert_eq!(work.decoder().latency(), 3 * 50 + 320);
    assert_eq!(work.decoder().audio_shape(10_000).unwrap(), [500_000, 1]);
}

#[test]
fn steps_are_left_out_on_request_and_then_never_run() {
    let work = Work::passed(&with_an_lstm());
    let report = assert_passed(work.pipeline().no_stepped(true).run());
    assert!(!checks(&report).contains(&"steps.exact"));
    let error = work
        .decoder()
        .push(&Latent::new(4, vec![0.0; 8]).unwrap())
        .unwrap_err();
    assert!(error.to_string().contains("cannot stream"), "{error}");
}

#[test]
fn steps_that_are_asked_for_and_cannot_be_made_are_refused_with_the_node() {
    let work = Work::with(&mono(|patch| {
        let hidden = recurrent(patch, "latent");
        let mean = patch.reduce("ReduceMean", &hidden, &[2], true);
        let centred = patch.op("Sub", &[&hidden, &mean]);
        upsampled_by(patch, &centred, [4, 1], 50)
    }));
    let error = work.pipeline().stepped(true).run().unwrap_err();
    assert!(
        error.to_string().contains("\"t/ReduceMean\" reduces over"),
        "{error}"
    );
}

#[test]
fn a_step_graph_that_has_changed_is_refused() {
    let work = Work::passed(&convolutional([5, 3], 64));
    std::fs::write(
        work.path("out/sm_89/m/dec_fp32_chunkable_steps.trt"),
        "other",
    )
    .unwrap();
    let error = work.open().decoder(work.path("out")).unwrap_err();
    assert!(
        error
            .to_string()
            .contains("steps.trt is missing or has changed"),
        "{error}"
    );
}

#[test]
fn each_stream_of_a_batch_has_its_own_speaker_and_each_signal_its_own_length() {
    let inputs = vec![
        floats("latent", &[-1, 4, -1]),
        floats("speaker", &[-1, 4, 1]),
    ];
    let work = Work::with(&model(17, inputs, floats("audio", &[-1, 1, -1]), |patch| {
        let voiced = patch.op("Add", &["latent", "speaker"]);
        let hidden = recurrent(patch, &voiced);
        let mixed = convolved(patch, &hidden, [4, 4], [2, 3]);
        upsampled_by(patch, &mixed, [4, 1], 50)
    }));
    assert_passed(work.pipeline().max_batch(4).run());
    let mut decoder = work.decoder();
    let latents = [3, 40, 300].map(|length| {
        let [latent, speaker] = [length, 1].map(|it| noise(&[4 * it], length as u64).into_values());
        let inputs = [
            ("latent", &[1, 4, length][..], &latent[..]),
            ("speaker", &[1, 4, 1], &speaker),
        ];
        decoder.latent(&inputs).unwrap()
    });
    let signals = Vec::from_iter(
        latents
            .iter()
            .map(|it| &it.0 as &dyn crate::codec::Sequence),
    );
    let (mut audio, mut order) = ([const { Vec::new() }; 3], Vec::new());
    let outcomes = decoder.inner.decode_each(&signals, |at, piece| {
        order.push(at);
        piece.append(&mut audio[at], 1.0)
    });
    assert!(outcomes.unwrap().iter().all(Result::is_ok));
    assert_eq!(order, [0, 1, 2, 2]);
    for (latent, together) in latents.iter().zip(&audio) {
        let alone = decoder.decode(latent).unwrap().to_pcm();
        assert!(
            alone.len() == together.len() && Distance::between(&alone, together).largest <= 1.0
        );
    }
}

#[test]
fn an_encoder_that_remembers_takes_any_length() {
    let work = Work::with(&convolutional([1, 1], 50));
    let encoder = model(
        17,
        vec![floats("audio", &[1, 1, -1])],
        floats("latent", &[1, 4, -1]),
        |patch| {
            let (kernel, layout) = (
                layer_weights(patch, &[4, 1, 100], 100),
                [("strides", &[50][..]), ("pads", &[25, 25])],
            );
            let frames = patch.op_with(
                "Conv",
                &["audio", &kernel],
                layout.map(|(name, it)| Attribute::ints(name, it)),
            );
            recurrent(patch, &frames)
        },
    );
    encoder.save(&work.path("e.onnx")).unwrap();
    let report = assert_passed(work.by_recipe("encoder.files.fp32 = ['e.onnx']").run());
    assert!(checks(&report).contains(&"encoder.steps"));
    let audio = noise(&[1, 1, 50 * 4500], 1);
    let wanted = one_call(&encoder, &named([("audio", audio.clone())])).into_values();
    let found = work
        .open()
        .encoder(work.path("out"))
        .unwrap()
        .encode(&audio.into_values())
        .unwrap();
    let found = Vec::from_iter(found.0.values.iter().copied());
    assert!(found.len() == wanted.len() && Distance::between(&wanted, &found).largest < 1e-5);
}

/// As RVC's, it takes whole turns off where a test on the whole signal says so.
#[test]
fn a_phase_that_sheds_whole_turns_is_exact_and_streams() {
    let inputs = vec![floats("latent", &[1, 1, -1])];
    let work = Work::with(&model(17, inputs, floats("audio", &[1, 1, -1]), |patch| {
        let (hop, axis) = (
            TensorProto::from_f32(&[3], &[1.0, 1.0, 50.0]),
            TensorProto::from_i64(&[], &[2]),
        );
        let (hop, axis) = (patch.constant("hop", hop), patch.constant("axis", axis));
        let turns = patch.op("Resize", &["latent", "", &hop]);
        let mean = patch.reduce("ReduceMean", &turns, &[2], true);
        let sheds = patch.op("Greater", &[&turns, &mean]);
        let sheds = patch.cast(&sheds, DataType::F32);
        let [level, cycle, down] =
            [0.5, std::f32::consts::TAU, -1.0].map(|it| patch.scalar("factor", it));
        let shed = patch.op("Mul", &[&sheds, &down]);
        let terms = patch.op("Add", &[&turns, &shed]);
        let sums = patch.op("CumSum", &[&terms, &axis]);
        let angles = patch.op("Mul", &[&sums, &cycle]);
        let wave = patch.op("Sin", &[&angles]);
        patch.op("Mul", &[&wave, &level])
    }));
    assert_passed(work.pipeline().run());
    let pitch = Vec::from_iter((0..4200).map(|at| 0.01 + 1e-6 * at as f32));
    let raw = pitch
        .iter()
        .flat_map(|&turn| [f64::from(turn); 50])
        .scan(0.0, |sum, turn| {
            *sum += turn;
            Some(0.5 * (*sum * std::f64::consts::TAU).sin() as f32)
        });
    let inputs = named([(
        "latent",
        Tensor::from_f32(&[1, 1, 4200], pitch.clone()).unwrap(),
    )]);
    work.assert_delivers(&inputs, &Vec::from_iter(raw), 1);
}
