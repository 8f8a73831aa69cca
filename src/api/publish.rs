//! The files that a run's report goes to, and the earlier report that it is held to.

use super::error::{Classify, Error};
use super::options::advice;
use super::report::Report;
use crate::artifacts::{FileKind, Output, Outputs};
use crate::files;
use crate::report::{self, Destinations};
use anyhow::{Context, Result};
use std::io::{ErrorKind, Write};

/// With the warnings that a page starts with.
type Render = fn(&Report, &[String]) -> String;

const JSON: FileKind = FileKind {
    name: "a JSON report",
    extensions: &["json"],
    starts: &[b"{\n  \"format\": 1,\n  \"created\""],
};
const JUNIT: FileKind = FileKind {
    name: "a JUnit report",
    extensions: &["xml"],
    starts: &[b"<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites"],
};
const FORMS: [(FileKind, Render); 3] = [
    (JSON, |report, _| report.to_json() + "\n"),
    (JUNIT, |report, _| report.to_junit()),
    (FileKind::PAGE, Report::to_html),
];

/// A report that was asked for.
struct Wanted {
    file: Output,
    render: Render,
    warnings: Option<fn() -> Vec<String>>,
    /// Whether the file holds an earlier one.
    is_earlier: bool,
    /// Whether it is a page that replaces nothing, which even a run that fails at once leaves.
    is_new_page: bool,
    command: Option<String>,
}

/// Publishes the report of `run`, which gets the claimed outputs and the baseline. From here on no
/// earlier report says PASS in its place, however the run ends.
pub fn published(
    to: &Destinations,
    offered: &[&str],
    mut outputs: Outputs,
    run: impl FnOnce(Outputs, Option<report::Report>) -> Result<Report, Error>,
) -> Result<Report, Error> {
    let (mut wanted, mut refusal) = (Vec::new(), Ok(()));
    for (path, (kind, render)) in to.paths().into_iter().zip(FORMS) {
        match path.map(|path| outputs.claim(path, kind)) {
            Some(Ok(file)) => wanted.push(Wanted {
                is_earlier: !files::is_stdout(&file)
                    && (kind.fills(&file) || file.is_file() && report::Report::load(&file).is_ok()),
                is_new_page: kind == FileKind::PAGE && (files::is_stdout(&file) || !file.exists()),
                command: to.command.clone(),
                file,
                render,
                warnings: to.warnings,
            }),
            Some(Err(error)) => refusal = refusal.and(Err(error)),
            None => {}
        }
    }
    let publish = || {
        // Tonight's JSON may become tomorrow's baseline; any other form would destroy it.
        let old = to.baseline.iter();
        let old = old.filter(|old| !to.json.iter().any(|new| files::is_same_file(new, old)));
        let outputs = refusal.and_then(|()| outputs.reading(old));
        let outputs = outputs.or_else_is(Error::Input)?;
        let baseline = to.baseline.as_ref().map(Report::load).transpose()?;
        wanted.iter().for_each(|it| it.withdraw(None));
        let mut report = run(outputs, baseline.map(|old| old.0))?;
        for check in report.0.runs.iter_mut().flat_map(|run| &mut run.checks) {
            let advised = |fact: &String| advice::added_to(fact, check.remedy, offered);
            check.detail = check.detail.as_ref().map(advised);
        }
        let written = wanted.iter().try_for_each(|it| it.write(&report));
        written.or_else_is(Error::Input).map(|()| report)
    };
    publish().inspect_err(|error: &Error| {
        let reason = advice::added_to(&error.to_string(), error.remedy(), offered);
        wanted.iter().for_each(|it| it.withdraw(Some(&reason)));
    })
}

impl Wanted {
    fn text(&self, report: &Report) -> String {
        (self.render)(report, &self.warnings.map_or(Vec::new(), |so_far| so_far()))
    }

    fn write(&self, report: &Report) -> Result<()> {
        if !files::is_stdout(&self.file) {
            return files::write(&self.file, self.text(report));
        }
        log::logger().flush();
        match writeln!(std::io::stdout(), "{}", self.text(report).trim_end()) {
            // A closed pipe is the reader's choice.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            written => written.context("cannot write to standard output"),
        }
    }

    /// Makes an earlier report, or a new page, say that the latest run did not finish.
    fn withdraw(&self, error: Option<&str>) {
        let unfinished = || {
            Report(report::Report::unfinished(
                &self.file,
                error,
                self.command.clone(),
            ))
        };
        if self.is_new_page && error.is_some() {
            // The run's own error says more than this one would.
            _ = self.write(&unfinished());
        } else if self.is_earlier {
            let report = unfinished();
            // In a full or read-only folder, the file itself may still be writable.
            let in_place = |_| std::fs::write(&*self.file, self.text(&report));
            if let Err(cause) = self.write(&report).or_else(in_place) {
                log::warn!(
                    "{} is an earlier run's report, and cannot be rewritten: {cause}",
                    self.file.display()
                );
            }
        }
    }
}
