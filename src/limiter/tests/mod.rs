mod streaming;
mod true_peak;

use super::host::Limiter;
use super::*;
use crate::audio::distance::Distance;
use crate::audio::gaussian;
use crate::audio::quantise;
use crate::backend::Tensor;
use crate::onnx::{DataType, Model};
use crate::passes::limiter::{CEILING_INPUT, Layout, emit};
use crate::testing::*;
use proptest::prelude::*;

fn graph(params: &LimiterParams, run_time_ceiling: bool) -> Model {
    let mut inputs = vec![binding("in", DataType::F32, &[1, -1, -1])];
    inputs.extend(run_time_ceiling.then(|| binding(CEILING_INPUT, DataType::F32, &[])));
    model(
        17,
        inputs,
        binding("out", DataType::F32, &[1, -1, -1]),
        |patch| {
            emit(
                patch,
                "in",
                Layout::BATCH_CHANNELS_TIME,
                params,
                run_time_ceiling,
            )
        },
    )
}

fn host(params: &LimiterParams, audio: &[f32], channels: usize) -> Vec<f32> {
    Limiter::new(params, channels).limit(audio, |sample| sample)
}

fn planar(audio: &[f32], channels: usize) -> Tensor {
    Tensor::from_f32(&[audio.len() / channels, channels, 1], audio.into())
        .unwrap()
        .transposed()
}

fn same_bits(a: &[f32], b: &[f32]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.to_bits() == b.to_bits())
}

#[test]
fn all_three_forms_match_the_golden_vectors() {
    assert_golden("limiter/golden.npz", 6, LimiterParams::default());
    assert_golden("limiter/golden-true-peak.npz", 8, params("-1dBTP", 44_100));
    assert_golden(
        "limiter/golden-true-peak-24k.npz",
        8,
        params("-1dBTP", 24_000),
    );
}

fn assert_golden(file: &str, count: usize, params: LimiterParams) {
    let golden = arrays(file);
    let cases: Vec<&str> = golden
        .keys()
        .filter_map(|name| name.strip_suffix("_in"))
        .collect();
    assert_eq!(cases.len(), count);
    for case in cases {
        let (input, wanted) = (
            &golden[&format!("{case}_in")],
            golden[&format!("{case}_out")].clone().transposed().to_f64(),
        );
        let (audio, channels) = (interleaved(input), input.shape()[0]);
        let from_graph = interleaved(&run(
            &graph(&params, false),
            [("in", planar(&audio, channels))],
        ));
        assert!(
            Distance::between(&wanted, &reference::limit(&params, &audio, channels)).largest
                < 1e-12,
            "{case}"
        );
        assert!(
            Distance::between(&wanted, &host(&params, &audio, channels)).largest < 1e-6,
            "{case}"
        );
        assert!(
            Distance::between(&wanted, &from_graph).largest < 1e-6,
            "{case}"
        );
    }
}

#[test]
fn the_graph_is_bit_identical_to_the_host_at_every_rate_and_ragged_length() {
    let formats = [(8_000, 1), (22_050, 1), (44_100, 2), (96_000, 3)];
    let modes = ["0.977", "-1dBTP"].map(|ceiling| formats.map(|format| (ceiling, format)));
    for (ceiling, (rate, channels)) in modes.concat() {
        let params = params(ceiling, rate);
        let runner = open(&graph(&params, false));
        for frames in (1..=130).chain([575, 576, 577, 4096, 3 * 4096, 70_001]) {
            let audio: Vec<f32> = gaussian(frames * channels, frames as u64)
                .iter()
                .map(|sample| 0.4 * sample)
                .collect();
            let output = runner
                .run(&named([("in", planar(&audio, channels))]))
                .unwrap()
                .remove(0);
            assert!(
                same_bits(&interleaved(&output), &host(&params, &audio, channels)),
                "{frames} frames at {rate} Hz"
            );
        }
    }
}

#[test]
fn there_is_no_drift_over_380_seconds() {
    let (params, audio) = (LimiterParams::default(), gaussian(2 * 4096 * 4096, 1));
    let output = interleaved(&run(&graph(&params, false), [("in", planar(&audio, 2))]));
    assert!(same_bits(&output, &host(&params, &audio, 2)));
    assert!(Distance::between(&reference::limit(&params, &audio, 2), &output).largest < 3e-7);
}

#[test]
fn the_graph_has_no_resize_no_conv_and_no_other_float_type() {
    let graph = graph(&params("-1dBTP", 44_100), true).graph;
    assert!(
        !graph
            .node
            .iter()
            .any(|node| ["Resize", "Conv", "Cast"].contains(&node.op_type()))
    );
    assert!(
        graph
            .initializer
            .iter()
            .all(|tensor| [DataType::F32, DataType::I64].contains(&tensor.element_type()))
    );
}

#[test]
fn a_run_time_ceiling_acts_as_a_stored_one_and_can_bypass() {
    let (runner, audio) = (
        open(&graph(&LimiterParams::default(), true)),
        gaussian(2000, 3),
    );
    let huge: Vec<f32> = audio.iter().map(|sample| sample * 1e12).collect();
    let limit = |audio: &[f32], ceiling: f32| {
        let inputs = named([
            ("in", planar(audio, 2)),
            (CEILING_INPUT, Tensor::from_f32(&[], vec![ceiling]).unwrap()),
        ]);
        interleaved(&runner.run(&inputs).unwrap()[0])
    };
    let half = LimiterParams::new("0.5".parse().unwrap(), 44_100).unwrap();
    assert!(same_bits(&limit(&audio, 0.5), &host(&half, &audio, 2)));
    assert!(same_bits(&limit(&huge, 2e6), &huge) && same_bits(&limit(&huge, f32::INFINITY), &huge));
}

#[test]
fn ceilings_parse_as_people_write_them() {
    let linear = |text: &str| text.parse::<Ceiling>().unwrap().linear();
    assert_eq!(linear("0.977"), 0.977);
    assert!(
        ["-1dB", "-1 db", "\u{2212}1dBFS"]
            .into_iter()
            .all(|text| linear(text) == 0.891_250_9)
    );
    assert!("off".parse::<Ceiling>().unwrap().is_off());
    assert_refused("-1".parse::<Ceiling>(), &["-1dB"]);
    assert!(
        ["0", "nan", "inf", "loud", "", "1e40"]
            .into_iter()
            .all(|text| text.parse::<Ceiling>().is_err())
    );
}

#[test]
fn quiet_audio_passes_bit_for_bit_at_every_reach() {
    let audio: Vec<f32> = gaussian(4000, 5)
        .iter()
        .map(|sample| (0.3 * sample).clamp(-0.977, 0.977))
        .collect();
    for rate in (1..=60).map(|reach| reach * 12_800) {
        assert!(
            same_bits(
                &host(
                    &LimiterParams::new(Ceiling::DEFAULT, rate).unwrap(),
                    &audio,
                    2
                ),
                &audio
            ),
            "{rate}"
        );
    }
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn the_host_follows_the_reference_and_keeps_the_ceiling(
        frames in 1usize..40_000, channels in 1usize..5, level in -20.0..80.0f64, ceiling in 0.01..1.0f32, rate in 8_000u32..200_000, seed: u64,
        true_peak: bool,
    ) {
        let params = LimiterParams::new(Ceiling::new(ceiling, true_peak).unwrap(), rate).unwrap();
        let gain = crate::audio::from_decibels(level) as f32;
        let audio: Vec<f32> = gaussian(frames * channels, seed).iter().map(|sample| gain * sample.powi(5) / 100.0).collect();
        let limited = host(&params, &audio, channels);
        prop_assert!(Distance::between(&reference::limit(&params, &audio, channels), &limited).largest < 1e-6);
        prop_assert!(limited.iter().all(|sample| sample.abs() <= ceiling * (1.0 + 1e-6)));
    }

    #[test]
    fn a_stream_in_any_pieces_equals_the_whole(frames in 1usize..9000, piece in 1usize..3000, rate in 8_000u32..200_000, seed: u64, true_peak: bool) {
        let (params, audio) = (params(if true_peak { "-1dBTP" } else { "0.977" }, rate), gaussian(2 * frames, seed));
        let (mut stream, mut limited, mut gains, mut out) = (stream::StreamLimiter::new(&params, 2), Vec::new(), Vec::new(), Vec::new());
        for piece in audio.chunks(2 * piece).map(Some).chain([None]) {
            let part = if let Some(piece) = piece { stream.process(piece) } else { stream.flush() };
            part.limit(&mut out, |sample| sample);
            limited.extend_from_slice(&out);
            gains.extend(part.gains());
        }
        prop_assert!(same_bits(&limited, &host(&params, &audio, 2)));
        prop_assert!(same_bits(&gains, &Limiter::new(&params, 2).block_gains(&audio)[1..=frames.div_ceil(BLOCK)]));
    }

    #[test]
    fn rounding_is_half_to_even_and_bounded(steps in -40_000i32..40_000, fraction in prop::sample::select(vec![0.0, 0.25, 0.5, 0.75])) {
        let sample = (steps as f32 + fraction) / 32767.0;
        prop_assert_eq!(quantise::nearest(sample), (sample * 32767.0).round_ties_even().clamp(-32767.0, 32767.0) as i16);
    }
}
