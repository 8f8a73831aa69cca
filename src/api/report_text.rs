//! A report as the table of its checks.

use crate::audio::decibels;
use crate::columns::table;
use crate::report::{Report, Run, Status};

const LEGEND: &str = "\
The checks compare two decoders: \"limited\", which you ship, and \"noclip\", its twin with no limiter.
A \"codec\" check runs the whole decoder, and a \"tail\" check the limiter alone. An LSB is one step of the PCM.";

pub fn lines(report: &Report) -> Vec<String> {
    let mut lines: Vec<String> = report.runs.iter().flat_map(run_lines).collect();
    if let Some(baseline) = &report.baseline {
        lines.push(format!(
            "Against the baseline of {}: {} regressions",
            baseline.created,
            baseline.regressions.len()
        ));
        lines.extend(
            baseline
                .regressions
                .iter()
                .map(|regression| format!("  regression: {regression}")),
        );
        lines.extend(
            baseline
                .changes
                .iter()
                .map(|change| format!("  changed: {change}")),
        );
    }
    let [passed, failed, skipped] =
        [Status::Pass, Status::Fail, Status::Skip].map(|status| report.count(status));
    lines.push(format!(
        "{} ({passed} checks passed, {failed} failed, {skipped} skipped)",
        report.verdict
    ));
    lines
}

fn run_lines(run: &Run) -> Vec<String> {
    let limiter = format!(
        "ceiling {}, quantiser {}, ",
        run.limiter.ceiling,
        run.quantiser_name()
    );
    let limiter = if run.has_decoders() { &limiter } else { "" };
    let mut lines = vec![
        format!("{}: {limiter}{} suite", run.name, run.suite),
        run.execution(),
    ];
    lines.extend(run.has_decoders().then(|| LEGEND.into()));
    lines.extend(run.scope.iter().cloned());
    lines.extend(run.notes.iter().map(|note| format!("Note: {note}")));
    let rows = table(run.checks.iter().map(|check| {
        [
            check.status.to_string(),
            check.id.to_string(),
            check.measured_text(),
            check.limit_text(),
        ]
    }));
    for (row, check) in rows.into_iter().zip(&run.checks) {
        lines.push(format!("  {row}"));
        lines.extend(
            check
                .explanation()
                .into_iter()
                .map(|line| format!("          {line}")),
        );
    }
    lines.extend(run.claims.iter().map(ToString::to_string));
    if let Some(figures) = &run.quantiser {
        let [truncate, nearest] = [figures.truncate, figures.nearest].map(|error| {
            format!(
                "{}, DC {:+.5} LSB",
                decibels(error.error_to_signal_db),
                crate::audio::rounded(error.dc_lsb, 5)
            )
        });
        lines.push(format!(
            "Quantiser error to signal: truncation {truncate}; round-to-nearest {nearest}"
        ));
    }
    lines.extend(run.precision_lines());
    lines.push(String::new());
    lines
}
