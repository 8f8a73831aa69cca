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
    let (page, xml) = (html::render(&report), junit::render(&report).unwrap());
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
