use crate::artifacts::Codec;
use crate::audio::quantise::{self, OutputForm};
use crate::limiter::LimiterParams;
use crate::limiter::host::Limiter;
use crate::testing::*;
use crate::verify::Route;
use crate::verify::cases::{signals, suite};
use crate::verify::checks::differences::Observed;
use crate::verify::checks::exactness::Tally;
use crate::verify::checks::expectation::Expectation;
use crate::verify::checks::quantiser;

fn usual(bit_exact: bool) -> Expectation {
    Expectation {
        params: LimiterParams::default(),
        output: OutputForm::default(),
        bit_exact,
    }
}

fn failures(bit_exact: bool, spoil: impl Fn(&mut [i32])) -> Vec<String> {
    let (params, raw) = (LimiterParams::default(), crate::audio::gaussian(20_000, 1));
    let mut pcm =
        Limiter::new(&params, 2).limit(&raw, |sample| i32::from(quantise::nearest(sample)));
    spoil(&mut pcm);
    let pcm: Vec<f32> = pcm.into_iter().map(|steps| steps as f32).collect();
    let mut tally = Tally::new(Route::Codec, Some(1), usual(bit_exact));
    tally.add(&Observed {
        case: "case",
        first_frame: 44_100,
        channels: 2,
        raw: &raw,
        pcm: &pcm,
    });
    let failed = tally
        .checks()
        .into_iter()
        .filter(|(check, _)| check.failed());
    failed
        .map(|(check, differences)| {
            format!(
                "{} at frame {}",
                check.id,
                differences.unwrap().first.as_ref().unwrap().frame
            )
        })
        .collect()
}

#[test]
fn one_lsb_in_one_sample_fails_on_the_cpu_and_only_one_percent_passes_elsewhere() {
    assert!(failures(true, |_| {}).is_empty());
    assert_eq!(
        failures(true, |pcm| pcm[101] += 1),
        ["codec.exact-host.profile-1 at frame 44150"]
    );
    assert!(failures(false, |pcm| pcm[101] += 1).is_empty());
    assert_eq!(
        failures(false, |pcm| pcm[101] += 2),
        ["codec.exact-reference.profile-1 at frame 44150"]
    );
    let toward_zero = |pcm: &mut [i32]| {
        pcm[..250]
            .iter_mut()
            .for_each(|sample| *sample -= sample.signum())
    };
    assert_eq!(
        failures(false, toward_zero)[0],
        "codec.exact-host.profile-1 at frame 44100"
    );
}

#[test]
fn the_signals_are_what_their_names_say() {
    let cases = suite::built_in().unwrap();
    let codec: Codec =
        toml::from_str("decoder_context = { past = 0, future = 0, period = 1 }").unwrap();
    let generate = |name: &str, latents| {
        signals::generate(
            cases.iter().find(|case| case.name == name).unwrap(),
            latents,
            &codec,
            &LimiterParams::default(),
        )
        .unwrap()
    };
    let loud_frames = |name, latents| {
        generate(name, latents)
            .chunks(2)
            .enumerate()
            .filter(|(_, frame)| frame[0].abs() > 1.0)
            .map(|(at, _)| at)
            .collect::<Vec<_>>()
    };
    assert!(
        generate("half-lsb-ties", 1)
            .iter()
            .all(|sample| (sample * 32767.0).fract().abs() == 0.5)
    );
    assert!(
        generate("denormals", 1)
            .iter()
            .all(|sample| !sample.is_normal())
    );
    assert_eq!(
        generate("tone-at", 1).into_iter().fold(0.0, f32::max),
        0.977
    );
    assert_eq!(
        (
            loud_frames("burst-at-63", 1),
            loud_frames("burst-at-last", 2),
            loud_frames("right-only", 1)
        ),
        (vec![63], vec![8191], vec![])
    );
    assert!(
        loud_frames("burst-at-seams", 257)
            .windows(2)
            .any(|pair| pair == [63 * 4096 - 1, 63 * 4096])
    );
    assert_eq!(generate("noise", 1), generate("noise", 1));
}

#[test]
fn the_quantiser_study_agrees_with_theory() {
    let studies = quantiser::study(None, &usual(true));
    assert_eq!(studies.len(), 3);
    for (study, level) in studies
        .iter()
        .flat_map(|study| study.levels.iter().map(move |level| (study, level)))
        .filter(|(_, level)| level.level_db >= -50.0)
    {
        assert!(
            (level.error.error_to_signal_db.unwrap() - level.theory_error_to_signal_db).abs() < 0.5,
            "{}: {level:?}",
            study.quantiser
        );
        assert!(
            (level.thd_n_db.unwrap() - level.theory_thd_n_db).abs() < 0.5
                && level.error.dc_lsb.abs() < 0.02,
            "{}: {level:?}",
            study.quantiser
        );
    }
}

#[test]
fn a_bad_suite_is_refused_with_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let load = |text: &str| {
        crate::files::write(&folder.path().join("s.toml"), text)
            .and_then(|()| suite::load(&folder.path().join("s.toml")))
    };
    let case = "format = 1\n[[case]]\nname = 'a'\nsignal = 'tone'\n";
    assert_eq!(load(&format!("{case}peak = 2")).unwrap()[0].peak, Some(2.0));
    assert_refused(load(&format!("{case}peek = 2")), &["peek", "line 5"]);
    assert_refused(load(&format!("{case}latents = [5000]")), &["\"a\"", "4096"]);
    assert_refused(load(&format!("{case}peak = nan")), &["peak"]);
    assert_refused(load(&case.replace('1', "2")), &["format 2", "update"]);
}
