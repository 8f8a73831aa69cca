use super::*;
use std::collections::BTreeMap;

const HOSTILE: &str = "</h2><script>alert(1)</script>&\"\u{1}\u{FFFF}]]>";

fn report(checks: Vec<Check>) -> Report {
    Report::new(
        vec![Run {
            name: HOSTILE.into(),
            notes: vec![HOSTILE.into()],
            checks,
            ..Run::default()
        }],
        BTreeMap::new(),
    )
}

fn check(id: &str, measured: f64) -> Check {
    Check::new(id, measured, Bound::AtMost(1.0), "LSB").on_failure(|| HOSTILE.into())
}

#[test]
fn nothing_checked_never_passes() {
    assert_eq!(
        Report::new(Vec::new(), BTreeMap::new()).verdict,
        Status::Fail
    );
    for checks in [
        vec![],
        vec![Check::skipped("a", "why")],
        vec![check("a", f64::NAN)],
    ] {
        let report = report(checks);
        assert_eq!(report.verdict, Status::Fail);
        assert!(junit::render(&report).unwrap().contains("<failure"));
    }
    assert_eq!(
        report(vec![check("a", 1.0), Check::skipped("b", "why")]).verdict,
        Status::Pass
    );
}

#[test]
fn names_stay_text_in_html_and_xml() {
    let report = report(vec![check("a", 2.0)]);
    let (page, xml) = (html::render(&report, &[]), junit::render(&report).unwrap());
    assert!(!page.contains("<script") && page.contains("&lt;script&gt;"));
    assert!(
        !xml.contains("<script")
            && !xml.contains(['\u{1}', '\u{FFFF}'])
            && xml.contains("&lt;script&gt;")
    );
}

#[test]
fn a_baseline_catches_checks_that_go_missing_and_lists_changes() {
    let mut old = report(vec![
        check("kept", 0.0),
        check("gone", 0.0),
        check("skipped", 0.0),
    ]);
    old.versions.insert("onnxruntime".into(), "1".into());
    old.runs[0].engines_executed = true;
    let mut new = report(vec![check("kept", 1.0), Check::skipped("skipped", "why")]);
    new.compare_with(&old);
    let comparison = new.baseline.unwrap();
    let said: Vec<&str> = comparison
        .regressions
        .iter()
        .map(|line| line.rsplit(": ").next().unwrap())
        .collect();
    assert_eq!(
        said,
        [
            "the engines were executed before, and are not now",
            "the check gone is missing",
            "the check skipped is now skipped"
        ]
    );
    assert_eq!(
        (new.verdict, comparison.changes),
        (Status::Fail, vec!["onnxruntime: 1 -> none".to_owned()])
    );
}

fn regressions(change: impl FnOnce(&mut Run, &mut Run)) -> Vec<String> {
    let error = |level| QuantiserError {
        error_to_signal_db: Some(level),
        dc_lsb: 0.0,
    };
    let mut old = report(vec![Check::new(
        "precision.error",
        -50.0,
        Bound::AtMost(-40.0),
        "dB",
    )]);
    old.runs[0].name = "run".into();
    old.runs[0].quantiser = Some(Quantisers {
        samples: 1,
        truncate: error(-84.0),
        nearest: error(-90.0),
    });
    let mut new = old.clone();
    new.runs[0].emitted_error = Some(error(-90.0));
    change(&mut old.runs[0], &mut new.runs[0]);
    new.compare_with(&old);
    new.baseline.unwrap().regressions
}

#[test]
fn a_change_to_what_was_held_is_a_regression() {
    let changed = regressions(|_, new| {
        (new.suite, new.limiter.ceiling) = ("nightly".into(), "0.5".parse().unwrap());
        new.rounding = crate::audio::quantise::Rounding::Truncate;
        new.checks[0].limit = Some(Bound::AtMost(-30.0));
    });
    let words = [
        "ceiling changed",
        "quantiser changed",
        "suite changed",
        "held to <= -40 dB",
    ];
    assert!(
        changed.len() == 4
            && changed
                .iter()
                .zip(words)
                .all(|(line, word)| line.contains(word)),
        "{changed:?}"
    );
}

#[test]
fn a_rise_in_the_emitted_or_the_precision_error_is_a_regression() {
    let risen = regressions(|_, new| {
        new.emitted_error.as_mut().unwrap().error_to_signal_db = Some(-89.5);
        new.checks[0].measured = Some(-49.0);
    });
    assert_eq!(
        risen,
        [
            "run: the emitted error rose from -90.00 to -89.50 dB",
            "run: the precision error rose from -50.00 to -49.00 dB"
        ]
    );
}

#[test]
fn a_new_check_is_no_regression_against_a_report_without_it() {
    let found = regressions(|old, _| {
        old.checks.clear();
        old.precision_error = Some(PrecisionError {
            error_to_signal_db: Some(-70.0),
            simulated: true,
        });
    });
    assert!(found.is_empty(), "{found:?}");
}

#[test]
fn the_manual_gives_each_check_the_sentence_that_the_report_does() {
    let manual = include_str!("../../docs/verify.md");
    for (name, sentence) in meaning::MEANINGS {
        let is_its_row = |line: &str| line.contains(&format!("{name}`")) && line.contains(sentence);
        assert!(manual.lines().any(is_its_row), "{name}");
    }
    assert_eq!(
        meaning::of("tail.exact-host.profile-1"),
        Some(meaning::MEANINGS[0].1)
    );
}
