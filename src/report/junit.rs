//! The report as JUnit XML, for CI systems.

use super::{Report, Status};
use anyhow::Result;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

pub fn render(report: &Report) -> Result<String> {
    let mut junit = quick_junit::Report::new("engine-build");
    for run in &report.runs {
        let mut suite = TestSuite::new(text(&run.name));
        suite.add_property(("execution", text(&run.execution()).as_str()));
        for check in &run.checks {
            let summary = match check.status {
                Status::Skip => check.explanation().join("; "),
                _ => format!(
                    "measured {}, limit {}",
                    check.measured_text(),
                    check.limit_text()
                ),
            };
            suite.add_test_case(case(
                &run.name,
                &check.id,
                check.status,
                &summary,
                &check.explanation(),
            ));
        }
        if run.checks.iter().all(|check| check.status == Status::Skip) {
            suite.add_test_case(case(
                &run.name,
                "anything-checked",
                Status::Fail,
                "no check ran",
                &[],
            ));
        }
        junit.add_test_suite(suite);
    }
    if let Some(baseline) = &report.baseline {
        let (status, summary) = (
            Status::of(baseline.regressions.is_empty()),
            format!("{} regressions", baseline.regressions.len()),
        );
        let mut suite = TestSuite::new("baseline");
        suite.add_test_case(case(
            "baseline",
            "no-regression",
            status,
            &summary,
            &baseline.regressions,
        ));
        junit.add_test_suite(suite);
    }
    Ok(junit.to_string()?)
}

/// XML cannot hold these two, and `quick-junit` removes only control characters.
fn text(text: &str) -> String {
    text.replace(['\u{FFFE}', '\u{FFFF}'], "\u{FFFD}")
}

fn case(class: &str, name: &str, status: Status, summary: &str, lines: &[String]) -> TestCase {
    let mut outcome = match status {
        Status::Pass => TestCaseStatus::success(),
        Status::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Status::Skip => TestCaseStatus::skipped(),
    };
    outcome
        .set_message(text(summary))
        .set_description(text(&lines.join("\n")));
    let mut case = TestCase::new(name, outcome);
    case.set_classname(text(class))
        .set_system_out(text(summary));
    case
}
