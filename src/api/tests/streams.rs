use super::*;
use crate::onnx::TensorProto;
use crate::{Engine, Error};

/// A causal convolution, whose last two latents are its state unless it keeps `kept` others.
fn with_a_cache(kept: std::ops::Range<i64>) -> Model {
    let mut source = Model::blank(
        "cached",
        17,
        vec![floats("latent", &[1, 4, -1]), floats("cache", &[1, 4, 2])],
    );
    let mut patch = Patch::new(&source, "");
    let joined = patch.concat(&["cache", "latent"], 2);
    let latest = patch.slice(&joined, 2, kept.start, kept.end);
    patch.bind(&latest, "next_cache");
    let kernel = layer_weights(&mut patch, &[4, 4, 3], 12);
    let mixed = patch.op("Conv", &[&joined, &kernel]);
    let audio = upsampled_by(&mut patch, &mixed, [4, 1], 100);
    patch.bind(&audio, "audio");
    patch.outputs = vec![
        floats("audio", &[1, 1, -1]),
        floats("next_cache", &[1, 4, 2]),
    ];
    patch.apply(&mut source).unwrap();
    source
}

fn latent(length: usize, seed: u64) -> Latent {
    let level = [1.0, 0.1, 3.0][seed as usize % 3];
    Latent::new(
        4,
        Vec::from_iter(
            noise(&[4 * length], seed)
                .into_values()
                .iter()
                .map(|it| it * level),
        ),
    )
    .unwrap()
}

#[test]
fn a_decoder_with_state_gets_the_streaming_limiter_and_has_no_seam() {
    let source = with_a_cache(-2..i64::MAX);
    let work = Work::passed(&source);
    assert_eq!(work.found().streaming, Some(true));
    let mut inputs = named([
        ("latent", noise(&[1, 4, 700], 1)),
        ("cache", Tensor::zeros(DataType::F32, &[1, 4, 2]).unwrap()),
    ]);
    let raw = one_call(&source, &inputs).into_values();
    inputs.remove("cache");
    work.assert_delivers(&inputs, &raw, 1);
    assert_eq!(work.decoder().latency(), 320);
}

#[test]
fn a_stream_with_state_may_end_on_less_than_its_least_length() {
    let work = Work::with(&with_a_cache(-2..i64::MAX));
    let keys = "decoder.profiles = [{ min = 4, opt = 8, max = 600 }]";
    assert_passed(work.by_recipe(keys).run());
    let mut decoder = work.decoder();
    assert_eq!(decoder.latency(), 4 * 100 + 320);
    for length in [4, 5, 7, 9, 257] {
        let latent = latent(length, 0);
        let whole = decoder.decode(&latent).unwrap().to_pcm();
        for chunk in [1, 4, 300] {
            let pcm = pushed(&mut decoder, &latent, &[chunk]);
            assert!(pcm.len() == whole.len() && Distance::between(&whole, &pcm).largest <= 1.0);
        }
    }
}

#[test]
fn a_contract_names_the_audio_of_a_decoder_with_state() {
    let work = Work::with(&with_a_cache(-2..i64::MAX));
    let keys = "decoder.contract.outputs.pcm.shape = [1, '100*L', 1]";
    assert_passed(work.by_recipe(keys).run());
}

#[test]
fn state_that_is_not_the_latest_fails_both_windows_and_chunks() {
    let report = Work::with(&with_a_cache(-3..-1)).pipeline().run().unwrap();
    for id in ["codec.windows", "codec.chunking"] {
        assert!(report.0.runs[0].check(id).unwrap().failed(), "{id}");
    }
}

#[test]
fn a_stream_holds_back_its_latency_and_no_more() {
    let mut decoder = Work::passed(&convolutional([5, 3], 256)).decoder();
    let (latency, mut frames) = (decoder.latency(), 0);
    assert_eq!(latency, 3 * 256 + 320);
    for (count, chunk) in (1..).zip(chunks_of(&latent(30, 0), &[1])) {
        frames += decoder.push(&chunk).unwrap().frames();
        assert_eq!(frames, (count * 256usize).saturating_sub(latency));
    }
    assert_eq!(decoder.flush().unwrap().unwrap().frames(), latency);
    assert_eq!(decoder.flush().unwrap(), None);
}

/// Three streams that start one after another, the last of them on two decoders in turn.
fn interleaved_streams(engine: &Engine, latents: &[Latent; 3]) -> [Vec<i16>; 3] {
    let mut decoders = [engine.decoder().unwrap(), engine.decoder().unwrap()];
    let (mut streams, mut pcm) = ([(); 3].map(|()| engine.stream()), [const { Vec::new() }; 3]);
    let chunks = latents.each_ref().map(|latent| chunks_of(latent, &[4]));
    for round in 0..chunks[0].len() + 6 {
        let due = streams.iter_mut().zip(&chunks).zip(&mut pcm).enumerate();
        let due = due.filter_map(|(at, ((stream, chunks), pcm))| {
            Some(((stream, chunks.get(round.checked_sub(3 * at)?)?), pcm))
        });
        let (pairs, outs): (Vec<_>, Vec<_>) = due.unzip();
        for (audio, out) in decoders[round % 2]
            .push_each(pairs)
            .unwrap()
            .iter()
            .zip(outs)
        {
            out.extend(audio.to_pcm());
        }
    }
    for (stream, pcm) in streams.iter_mut().zip(&mut pcm) {
        pcm.extend(decoders[0].finish(stream).unwrap().unwrap().to_pcm());
    }
    pcm
}

#[test]
fn streams_that_share_calls_each_get_the_audio_that_they_get_alone() {
    for (source, batch) in [
        (convolutional([5, 3], 256), 4),
        (with_a_cache(-2..i64::MAX), 2),
        (with_a_cache(-2..i64::MAX), 1),
    ] {
        let work = Work::with(&source);
        assert_passed(work.pipeline().max_batch(batch).run());
        let (engine, latents) = (
            work.open().engine(work.path("out")).unwrap(),
            [0, 1, 2].map(|seed| latent(61, seed)),
        );
        for (pcm, latent) in interleaved_streams(&engine, &latents).iter().zip(&latents) {
            let alone = engine.decoder().unwrap().decode(latent).unwrap().to_pcm();
            assert!(pcm.len() == alone.len() && Distance::between(&alone, pcm).largest <= 1.0);
        }
    }
}

#[test]
fn a_batch_that_the_graph_mixes_or_fixes_is_refused() {
    let bodies: [fn(&mut Patch) -> String; 2] = [
        |patch| patch.op_ints("Reshape", "latent", &[&[1, 4, -1]]),
        |patch| {
            let mean = patch.reduce("ReduceMean", "latent", &[0], true);
            patch.op("Add", &["latent", &mean])
        },
    ];
    for body in bodies {
        let work = Work::with(&mono(|patch| {
            let mixed = body(patch);
            upsampled_by(patch, &mixed, [4, 1], 64)
        }));
        let error = work.pipeline().max_batch(2).run().unwrap_err();
        assert!(
            error.to_string().contains("cannot take a batch of 2"),
            "{error}"
        );
    }
}

#[test]
fn a_refused_chunk_leaves_its_stream_as_it_was() {
    let work = Work::passed(&convolutional([5, 3], 256));
    let (mut decoder, whole) = (work.decoder(), latent(20, 0));
    let [first, second] = [0..9, 9..20].map(|steps| whole.steps(steps).unwrap());
    let mut pcm = decoder.push(&first).unwrap().to_pcm();
    for wrong in [
        Latent::new(3, vec![0.0; 3]),
        Latent::new(4, vec![f32::NAN; 4]),
    ] {
        assert!(matches!(
            decoder.push(&wrong.unwrap()),
            Err(Error::Input(_))
        ));
    }
    let foreign = decoder.push_each([(&mut work.decoder().engine().stream(), &second)]);
    assert!(matches!(foreign, Err(Error::Input(_))));
    pcm.extend(decoder.push(&second).unwrap().to_pcm());
    pcm.extend(decoder.flush().unwrap().unwrap().to_pcm());
    let alone = decoder.decode(&whole).unwrap().to_pcm();
    assert!(pcm.len() == alone.len() && Distance::between(&alone, &pcm).largest <= 1.0);
}

/// `step` takes the cache joined to the latents, and gives the audio's source and the next cache.
fn cached(length: i64, hop: i64, step: impl FnOnce(&mut Patch, &str) -> [String; 2]) -> Model {
    let inputs = vec![
        floats("latent", &[1, 4, -1]),
        floats("cache", &[1, 4, length]),
    ];
    let mut model = Model::blank("cached", 17, inputs);
    let mut patch = Patch::new(&model, "t/");
    let joined = patch.concat(&["cache", "latent"], 2);
    let [mixed, next] = step(&mut patch, &joined);
    patch.pass_on(&next, "next_cache");
    let audio = upsampled_by(&mut patch, &mixed, [4, 1], hop);
    patch.bind(&audio, "audio");
    patch.outputs = vec![
        floats("audio", &[1, 1, -1]),
        floats("next_cache", &[1, 4, length]),
    ];
    patch.apply(&mut model).unwrap();
    model
}

#[test]
fn state_is_compared_with_one_call_past_its_length_at_any_hop_and_in_any_profile() {
    // Its sum is over all that a call sees, and the cache keeps only the last 400.
    let forgetful = cached(400, 64, |patch, joined| {
        let axis = patch.constant("axis", TensorProto::from_i64(&[], &[2]));
        let (sums, gain) = (
            patch.op("CumSum", &[joined, &axis]),
            patch.scalar("gain", 0.01),
        );
        let sums = patch.op("Mul", &[&sums, &gain]);
        [
            patch.slice(&sums, 2, 400, i64::MAX),
            patch.slice(joined, 2, -400, i64::MAX),
        ]
    });
    let stale = cached(2, 1, |patch, joined| {
        let kernel = layer_weights(patch, &[4, 4, 3], 12);
        [
            patch.op("Conv", &[joined, &kernel]),
            patch.slice(joined, 2, 1, 3),
        ]
    });
    for (model, keys) in [
        (&forgetful, ""),
        (
            &forgetful,
            "decoder.profiles = [{ min = 1, opt = 8, max = 64 }]",
        ),
        (&stale, ""),
    ] {
        let report = Work::with(model).by_recipe(keys).run().unwrap();
        assert!(
            report.0.runs[0].check("codec.windows").unwrap().failed(),
            "{keys}"
        );
    }
}

#[test]
fn a_batch_whose_state_mixes_its_entries_is_refused_with_the_node() {
    let model = cached(1, 64, |patch, joined| {
        let (all, last) = (
            patch.reduce("ReduceMax", joined, &[0, 1, 2], true),
            patch.slice(joined, 2, -1, i64::MAX),
        );
        [
            patch.slice(joined, 2, 1, i64::MAX),
            patch.op("Min", &[&last, &all]),
        ]
    });
    let error = Work::with(&model)
        .pipeline()
        .max_batch(2)
        .run()
        .unwrap_err();
    assert!(
        error
            .to_string()
            .contains("ReduceMax node \"t/ReduceMax\" does not keep"),
        "{error}"
    );
}
