use super::*;
use crate::audio::meter::TruePeakMeter;
use crate::audio::power_to_decibels;
use crate::verify::WORST_FOR_THE_METER;

/// By the `ebur128` crate, after limiting mono audio to -1 dBTP.
fn excess_db(audio: &[f32]) -> f64 {
    let mut meter = TruePeakMeter::new(1);
    meter.add(&host(&params("-1dBTP", 44_100), audio, 1));
    power_to_decibels(meter.finish().powi(2)) + 1.0
}

#[test]
fn every_spelling_selects_the_mode_and_survives_printing_and_storing() {
    let wanted = Ceiling::new(0.891_250_9, true).unwrap();
    for text in ["-1dBTP", "-1 dBTP", "-1dbtp", " \u{2212}1.0DBTP "] {
        assert_eq!(text.parse::<Ceiling>().unwrap(), wanted, "{text}");
    }
    assert_eq!(wanted.to_string(), "-1dBTP");
    assert!(
        ["dBTP", "-1TP", "-1dBTPs", "offdBTP"]
            .iter()
            .all(|text| text.parse::<Ceiling>().is_err())
    );
    for linear in [0.977, 1.0, 0.5, 1e-6, 0.123_456_79] {
        let ceiling = Ceiling::new(linear, true).unwrap();
        assert_eq!(ceiling.to_string().parse::<Ceiling>().unwrap(), ceiling);
    }
    let params = params("-1dBTP", 44_100).with_streaming(true);
    let stored = serde_json::to_string(&params).unwrap();
    assert_eq!(
        stored,
        r#"{"ceiling":0.8912509,"sample_rate":44100,"true_peak":true,"streaming":true,"latency_frames":576}"#
    );
    assert_eq!(
        serde_json::from_str::<LimiterParams>(&stored).unwrap(),
        params
    );
}

#[test]
fn a_tone_at_any_frequency_lands_at_the_ceiling() {
    for step in 1..90 {
        let tone = |frame| 4.0 * (std::f32::consts::PI * (step * frame) as f32 / 100.0 + 0.8).sin();
        let fade = |frame: usize| (frame.min(4000 - frame) as f32 / 500.0).min(1.0);
        let excess = excess_db(&Vec::from_iter(
            (0..4000).map(|frame| tone(frame) * fade(frame)),
        ));
        assert!(
            (-0.25..0.11).contains(&excess),
            "{step}% of half the rate: {excess}"
        );
    }
}

#[test]
fn at_a_low_rate_a_crest_between_the_quarters_lands_at_the_ceiling() {
    // Every crest of this tone lies an odd number of eighths from a sample.
    let tone =
        |frame: usize| 4.0 * (std::f32::consts::PI * 2.0 / 3.0 * (frame as f32 - 0.125)).cos();
    let audio: Vec<f32> = (0..2000).map(tone).collect();
    let excess_db = |rate| {
        let gain = host(&params("-1dBTP", rate), &audio, 1)[999] / audio[999];
        power_to_decibels(f64::from(4.0 * gain).powi(2)) + 1.0
    };
    assert!(excess_db(24_000).abs() < 0.05, "{}", excess_db(24_000));
    assert!(
        (0.2..0.35).contains(&excess_db(44_100)),
        "{}",
        excess_db(44_100)
    );
}

#[test]
fn a_peak_just_outside_either_end_counts() {
    let mut audio = vec![0.0; 2000];
    audio[..6].copy_from_slice(&[2.0, -2.0, 2.0, -2.0, 2.0, -2.0]);
    assert!(excess_db(&audio) < 0.1);
    audio.reverse();
    assert!(excess_db(&audio) < 0.1);
}

#[test]
fn the_worst_case_is_what_the_specification_says() {
    let with_neighbour = |start: usize, neighbour: f32| {
        let mut audio = vec![0.0; 3000];
        audio[1500] = neighbour;
        audio[start..][..14].copy_from_slice(&WORST_FOR_THE_METER.map(|sample| 2.0 * sample));
        excess_db(&audio)
    };
    assert!((0.6..0.64).contains(&with_neighbour(100, 0.0)));
    let on_a_slope = (900..1450).map(|start| with_neighbour(start, 1e6));
    assert!(on_a_slope.fold(0.0, f64::max) < 0.64);
}

#[test]
fn a_sample_near_the_largest_float_is_still_limited() {
    let limited = host(
        &params("-1dBTP", 44_100),
        &[f32::MAX, f32::MAX, -f32::MAX, -f32::MAX],
        1,
    );
    assert!(limited.iter().all(|sample| sample.abs() < 0.9));
}
