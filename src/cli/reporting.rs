//! A report's way out: the table of checks, its files, and the exit code.

use super::console::{self, table};
use crate::audio::decibels;
use crate::files;
use crate::report::{Report, Run, Status, html, junit};
use anyhow::{Result, ensure};
use clap::Args;
use std::path::{Path, PathBuf};

type Render = fn(&Report) -> Result<String>;

#[derive(Args)]
#[command(next_help_heading = "Report")]
pub struct Reporting {
    /// Write the report as JSON; with no FILE, or `-`, to standard output in place of the table
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    json: Option<PathBuf>,
    /// Write the report as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write the report as one HTML file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Fail on any regression against this earlier report
    #[arg(long, value_name = "OLD.json")]
    baseline: Option<PathBuf>,
}

impl Reporting {
    /// Read before the run, which may well overwrite it.
    pub fn baseline(&self) -> Result<Option<Report>> {
        self.baseline.as_deref().map(Report::load).transpose()
    }

    /// The report files asked for. One that could not be written is refused, before the run.
    pub fn checked_files(&self) -> Result<Vec<&Path>> {
        let paths: Vec<&Path> = [&self.json, &self.junit, &self.html]
            .into_iter()
            .flatten()
            .map(PathBuf::as_path)
            .collect();
        for (at, path) in paths.iter().enumerate() {
            files::refuse_folder(path)?;
            let is_taken =
                |other: &&Path| other == path || path.is_file() && files::is_same_file(path, other);
            ensure!(
                !paths[..at].iter().any(is_taken),
                "two reports cannot both go to {}",
                path.display()
            );
        }
        // Tonight's JSON may become tomorrow's baseline; any other form would destroy it.
        files::refuse_overwriting(
            &[&self.junit, &self.html]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>(),
            &self.baseline,
        )?;
        Ok(paths
            .into_iter()
            .filter(|path| !files::is_stdout(path))
            .collect())
    }

    pub fn publish(&self, report: &Report) -> Result<Status> {
        let forms: [(_, Render); 3] = [
            (&self.json, |report| {
                Ok(serde_json::to_string_pretty(report)? + "\n")
            }),
            (&self.junit, junit::render),
            (&self.html, |report| {
                Ok(html::render(report, &console::warnings()))
            }),
        ];
        if !forms
            .iter()
            .any(|(path, _)| path.as_deref().is_some_and(files::is_stdout))
        {
            console::print_lines(&lines(report))?;
        }
        for (path, render) in forms {
            match path {
                Some(path) if files::is_stdout(path) => console::print(&render(report)?)?,
                Some(path) => files::write(path, render(report)?)?,
                None => {}
            }
        }
        Ok(report.verdict)
    }
}

fn lines(report: &Report) -> Vec<String> {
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
    lines.extend(run.notes.iter().map(|note| format!("Note: {note}")));
    let rows = table(run.checks.iter().map(|check| {
        [
            check.status.to_string(),
            check.id.clone(),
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
    if let Some(figures) = &run.quantiser {
        let [truncate, nearest] = [figures.truncate, figures.nearest].map(|error| {
            format!(
                "{}, DC {:+.5} LSB",
                decibels(error.error_to_signal_db),
                error.dc_lsb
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
