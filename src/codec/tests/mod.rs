mod planning;
mod scheduling;

use super::*;
use crate::artifacts::{Codec, Kind, Reading};
use crate::audio::distance::Distance;
use crate::audio::gaussian;
use crate::audio::quantise::OutputForm;
use crate::backend::profile::Profile;
use crate::backend::{Runnable, Sizing};
use crate::files::Spool;
use crate::limiter::{LimiterParams, reference};
use crate::onnx::{Attribute, DataType, Model, Patch, TensorProto};
use crate::passes::{dither, graft};
use crate::pipeline::demo;
use crate::testing::*;

fn opened(model: &Runnable, kind: Kind, codec: Codec, chunking: Chunking) -> Scheduler {
    let mut spec = spec_of(codec, &Default::default());
    reading::complete(&mut spec, kind, model, &cpu()).unwrap();
    let mut scheduler = Scheduler::open(&cpu(), model, (&spec, kind), sizing(&spec, kind)).unwrap();
    scheduler.chunking = chunking;
    scheduler
}

fn grafted(mut model: Model, noclip: bool) -> Runnable {
    dither::remove(&mut model).unwrap();
    graft::apply(
        &mut model,
        &graft::Options {
            noclip,
            pcm: true,
            output: None,
            ..Default::default()
        },
    )
    .unwrap();
    Runnable::of_model(model)
}

fn decoder(model: &Runnable, chunking: Chunking) -> Scheduler {
    opened(model, Kind::Dec, Codec::default(), chunking)
}

fn decoded(decoder: &mut Scheduler, latent: &dyn Sequence) -> anyhow::Result<Vec<f32>> {
    let mut samples = Vec::new();
    decoder.decode(latent, None, |piece| piece.append(&mut samples, 1.0))?;
    Ok(samples)
}

fn random(width: usize, length: usize) -> Spool {
    Spool::holding(width, &gaussian(width * length, 1)).unwrap()
}

fn windowed_and_whole(model: &Runnable, latent: &Spool) -> [Vec<f32>; 2] {
    [Chunking::Windows, Chunking::OneCall]
        .map(|chunking| decoded(&mut decoder(model, chunking), latent).unwrap())
}

/// Turns `[1, 4, L]` into `256 L - 2 trim` frames of mono.
fn upsampler(trim: i64) -> Model {
    model(
        17,
        vec![binding("latent", DataType::F32, &[1, 4, -1])],
        binding("audio", DataType::F32, &[1, 1, -1]),
        |patch| {
            let weights =
                patch.constant("w", TensorProto::from_f32(&[4, 1, 512], &gaussian(2048, 2)));
            patch.op_with(
                "ConvTranspose",
                &["latent", &weights],
                [
                    Attribute::ints("strides", &[256]),
                    Attribute::ints("pads", &[128 + trim; 2]),
                ],
            )
        },
    )
}

#[test]
fn same_s_in_windows_is_one_call_bit_for_bit() {
    let model = grafted(stand_in("same-s/dec_bf16"), true);
    for length in [257, 646, 1291] {
        let [windowed, whole] = windowed_and_whole(&model, &random(256, length));
        assert!(
            windowed.len() == 2 * 4096 * length && windowed == whole,
            "{length}"
        );
    }
}

#[test]
fn same_l_in_windows_is_one_call_but_for_rounding() {
    let model = grafted(stand_in("same-l/dec_fp16"), true);
    for length in [257, 646] {
        let [windowed, whole] = windowed_and_whole(&model, &random(256, length));
        assert!(
            windowed.len() == whole.len()
                && Distance::between(&whole, &windowed).error_to_signal_db() < -55.0,
            "{length}"
        );
    }
}

#[test]
fn across_seams_the_pcm_is_the_reference_limiter_on_the_whole_raw_signal() {
    let [limited, noclip] =
        [false, true].map(|noclip| grafted(stand_in("same-s/dec_bf16"), noclip));
    for latent in [random(256, 600), random(256, 257)] {
        let raw = decoded(&mut decoder(&noclip, Chunking::OneCall), &latent).unwrap();
        let wanted: Vec<f32> = reference::limit(&LimiterParams::default(), &raw, 2)
            .into_iter()
            .map(|sample| OutputForm::default().emit_f64(sample))
            .collect();
        let pcm = decoded(&mut decoder(&limited, Chunking::Windows), &latent).unwrap();
        assert!(pcm.len() == wanted.len() && Distance::between(&wanted, &pcm).largest <= 1.0);
    }
}

#[test]
fn the_demo_round_trip_is_exact_across_windows() {
    let (codec, audio) = (Codec::default(), gaussian(2 * (256 * 4096 + 5), 1));
    let model = Runnable::of_model(demo::model(Kind::Enc, &codec).unwrap());
    let mut encoder = opened(&model, Kind::Enc, codec, Chunking::Windows);
    let latent = encoder
        .encode(&Spool::holding(2, &audio).unwrap(), None)
        .unwrap();
    assert_eq!((latent.length(), latent.width()), (257, 8192));
    let round_trip = decoded(
        &mut decoder(
            &grafted(demo::model(Kind::Dec, &codec).unwrap(), true),
            Chunking::Windows,
        ),
        &latent,
    )
    .unwrap();
    assert!(
        round_trip[..audio.len()] == audio
            && round_trip[audio.len()..]
                .iter()
                .all(|&sample| sample == 0.0)
    );
}

#[test]
fn a_decoder_that_emits_a_little_less_or_more_than_its_hop_is_joined_exactly() {
    for trim in [4, -70] {
        let [windowed, whole] =
            windowed_and_whole(&grafted(upsampler(trim), true), &random(4, 601));
        assert_eq!(windowed.len() as i64, 256 * 601 - 2 * trim);
        let mut unused = decoder(&grafted(upsampler(trim), true), Chunking::Windows);
        assert_eq!(unused.audio_shape(4, 601).unwrap(), [windowed.len(), 1]);
        assert!(
            windowed.len() == whole.len() && Distance::between(&whole, &windowed).largest < 1e-5
        );
    }
}

fn with_profile(lengths: [usize; 3]) -> Scheduler {
    let mut model = grafted(upsampler(0), true);
    model.profiles = Sizing::Lengths(lengths)
        .profiles(&upsampler(0).graph)
        .unwrap()
        .split_off(1);
    decoder(&model, Chunking::Windows)
}

#[test]
fn a_length_that_no_profile_takes_is_refused_on_the_cpu() {
    let mut decoder = with_profile([4, 4, 8]);
    for length in [3, 9, 300] {
        assert_refused(
            decoded(&mut decoder, &random(4, length)),
            &[&format!("no profile takes {length} latents"), "4 to 8"],
        );
    }
    assert_eq!(decoded(&mut decoder, &random(4, 8)).unwrap().len(), 8 * 256);
}

#[test]
fn windows_never_fall_below_a_profiles_minimum_and_are_never_padded() {
    for (least, length) in [(200, 257), (256, 258), (256, 1000)] {
        let mut decoder = with_profile([least, 256, 256]);
        let windows = decoder.windows(length, None).unwrap();
        assert!(
            windows
                .iter()
                .all(|it| it.span.len() >= least && it.span.end <= length)
        );
        assert_eq!(
            decoded(&mut decoder, &random(4, length)).unwrap().len(),
            length * 256
        );
    }
    let off_the_grid = decoded(&mut with_profile([256; 3]), &random(4, 301));
    assert_eq!(off_the_grid.unwrap().len(), 301 * 256);
}

#[test]
fn a_codec_that_is_not_windowed_takes_one_call_or_none() {
    let codec = Codec {
        windowed: false,
        ..Codec::default()
    };
    let decoder = opened(
        &grafted(upsampler(0), true),
        Kind::Dec,
        codec,
        Chunking::Windows,
    );
    assert_eq!(decoder.windows(900, None).unwrap(), [Window::whole(0..900)]);
    assert_refused(
        decoder.windows(4097, None),
        &["4097", "not windowed", "works is 4096"],
    );
}

fn running_sum() -> Model {
    let inputs = vec![
        binding("latent", DataType::F32, &[1, 1, -1]),
        binding("total", DataType::F32, &[1, 1, 1]),
    ];
    let mut model = Model::blank("sum", 17, inputs);
    let mut patch = Patch::new(&model, "");
    let axis = patch.constant("axis", TensorProto::from_i64(&[], &[2]));
    let sums = patch.op("CumSum", &["latent", &axis]);
    let sums = patch.op("Add", &[&sums, "total"]);
    let last = patch.slice(&sums, 2, -1, i64::MAX);
    patch.bind(&last, "next_total");
    patch.bind(&sums, "audio");
    patch.outputs = vec![
        binding("audio", DataType::F32, &[1, 1, -1]),
        binding("next_total", DataType::F32, &[1, 1, 1]),
    ];
    patch.apply(&mut model).unwrap();

    model
}

#[test]
fn a_stateful_decoder_whose_limiter_forgets_gets_one_call_or_none() {
    let model = grafted(running_sum(), false);
    let [windowed, whole] = windowed_and_whole(&model, &random(1, 700));
    assert!(windowed == whole);
    for (chunking, length) in [(Chunking::Windows, 4097), (Chunking::Chunks(2), 3)] {
        assert_refused(
            decoded(&mut decoder(&model, chunking), &random(1, length)),
            &["gain would step", "--streaming"],
        );
    }
}

#[test]
fn a_lone_graph_is_windowed_as_its_graph_shows() {
    let wide = model(
        17,
        vec![binding("latent", DataType::F32, &[1, 4, -1])],
        binding("audio", DataType::F32, &[1, 1, -1]),
        |patch| {
            let mixed = convolved(patch, "latent", [4, 4], [40, 21]);
            upsampled_by(patch, &mixed, [4, 1], 100)
        },
    );
    let (limited, latent) = (grafted(wide, false), random(4, 700));
    let whole = decoded(&mut decoder(&limited, Chunking::OneCall), &latent).unwrap();
    assert!(whole.contains(&32013.0));
    for chunking in [Chunking::Windows, Chunking::Chunks(7)] {
        let found = decoded(&mut decoder(&limited, chunking), &latent).unwrap();
        assert!(found.len() == whole.len() && Distance::between(&whole, &found).largest <= 1.0);
    }
}

#[test]
fn a_last_chunk_under_the_profiles_minimum_joins_the_one_before() {
    let mut model = grafted(running_sum(), true);
    model.profiles = Sizing::Lengths([2, 4, 8])
        .profiles(&running_sum().graph)
        .unwrap();
    let mut decoder = decoder(&model, Chunking::Chunks(3));
    assert!(!decoder.geometry(None).unwrap().lengths.takes(1));
    let sums = decoded(&mut decoder, &Spool::holding(1, &[1.0; 7]).unwrap()).unwrap();
    assert_eq!(sums, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]);
}

#[test]
fn state_is_carried_from_call_to_call_and_starts_afresh_with_each_signal() {
    let mut decoder = decoder(&grafted(running_sum(), true), Chunking::Windows);
    for _ in 0..2 {
        let sums = decoded(&mut decoder, &Spool::holding(1, &[1.0; 700]).unwrap()).unwrap();
        assert!(sums.into_iter().eq((1..=700).map(|sum| sum as f32)));
    }
}

#[test]
fn the_size_of_a_codebook_is_read_off_its_table() {
    let model = model(
        17,
        vec![binding("codes", DataType::I64, &[1, 2, -1])],
        binding("y", DataType::F32, &[1, 2, -1]),
        |patch| {
            let offsets = patch.constant("offsets", TensorProto::from_i64(&[2, 1], &[0, 16]));
            let (rows, table) = (
                patch.op("Add", &["codes", &offsets]),
                patch.constant("table", TensorProto::from_f32(&[32], &gaussian(32, 1))),
            );
            patch.op("Gather", &[&table, &rows])
        },
    );
    let decoder = decoder(&grafted(model, true), Chunking::Windows);
    assert_refused(
        decoder
            .tracks()
            .unwrap()
            .check(&Spool::holding(2, &[0.0, 15.0, 3.0, 16.0]).unwrap()),
        &["channel 1 of latent 1 is 16", "0 to 15"],
    );
}

#[test]
fn streams_share_a_call_as_far_as_the_profile_and_the_graph_allow() {
    let input = vec![binding("latent", DataType::F32, &[-1, 1, -1])];
    let adds_its_batch = model(
        17,
        input,
        binding("audio", DataType::F32, &[-1, 1, -1]),
        |patch| {
            let batch = patch.op_with("Shape", &["latent"], [Attribute::int("end", 1)]);
            let batch = patch.cast(&batch, DataType::F32);
            patch.op("Add", &["latent", &batch])
        },
    );
    let mut model = grafted(adds_its_batch, true);
    let [min, opt, max] =
        ["1x1x1", "1x1x8", "2x1x256"].map(|shape| format!("latent:{shape}").parse().unwrap());
    model.profiles = vec![Profile { min, opt, max }];
    let batches = |mut decoder: Scheduler| {
        let (chunk, mut batches) = (Spool::holding(1, &[0.0; 5]).unwrap(), Vec::new());
        let (mut streams, chunks): ([StreamState; 3], [&dyn Sequence; 3]) =
            (Default::default(), [&chunk; 3]);
        let pushed = decoder.push(&mut streams.each_mut(), &chunks, |_, piece| {
            batches.push(piece.values()?[0]);
            Ok(())
        });
        pushed.map(|_| batches).unwrap()
    };
    // Its graph shows that an entry's audio depends on the batch.
    let mut trusting = decoder(&model, Chunking::Windows);
    let reading = trusting.spec.reading(Kind::Dec).unwrap().clone();
    let why_no_batch = None;
    trusting.spec.accept(
        Kind::Dec,
        Reading {
            why_no_batch,
            ..reading
        },
    );
    assert_eq!(batches(trusting), [2.0, 2.0, 1.0]);
    assert_eq!(batches(decoder(&model, Chunking::Windows)), [1.0; 3]);
}
