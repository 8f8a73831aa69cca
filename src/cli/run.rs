//! The two commands that end in a report: the whole pipeline, and `engine-build verify`.

use super::console::{self, table_under};
use super::flags::Flags;
use crate::api::report_text;
use crate::report::{Destinations, Run, Status};
use crate::{Pipeline, Report, files};
use anyhow::Result;
use clap::Args;
use std::ffi::OsStr;
use std::path::PathBuf;

#[derive(Args)]
pub struct Arguments {
    /// List the plans that would be built, and stop
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    pub options: Flags<Pipeline>,
}

#[derive(Args)]
pub struct Verify {
    /// A pipeline's output folder [default: engines/out]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
    #[command(flatten)]
    options: Flags<crate::Verify>,
}

pub fn pipeline(arguments: Arguments) -> Result<Status> {
    let mut pipeline = arguments.options.0;
    if arguments.list {
        let head = ["variant", "kind", "precision", "plan", "source"];
        console::print_lines(&table_under(head, pipeline.list()?))?;
        return Ok(Status::Pass);
    }
    describe_run(&mut pipeline.reports);
    let report = pipeline.run()?;
    let status = print(&report, &pipeline.reports)?;
    if status == Status::Pass && report.0.runs.iter().any(Run::has_decoders) {
        let folder = quoted(pipeline.out.as_os_str()).unwrap_or("DIR".into());
        log::info!(
            "to decode your latents, run `engine-build decode LATENTS.npy OUT.wav --engines {folder}`"
        );
    }
    Ok(status)
}

pub fn verify(arguments: Verify) -> Result<Status> {
    let mut verify = arguments.options.0;
    describe_run(&mut verify.reports);
    print(&verify.run(arguments.folder.as_deref())?, &verify.reports)
}

fn quoted(word: &OsStr) -> Option<String> {
    Some(shlex::try_quote(word.to_str()?).ok()?.into_owned())
}

/// Adds what only the command line knows.
fn describe_run(reports: &mut Destinations) {
    let words = std::env::args_os().skip(1).map(|word| quoted(&word));
    let folder = std::env::current_dir()
        .ok()
        .and_then(|it| quoted(it.as_os_str()));
    let both = folder.zip(words.collect::<Option<Vec<_>>>());
    reports.command =
        both.map(|(folder, words)| format!("cd {folder} && engine-build {}", words.join(" ")));
    reports.warnings = Some(console::warnings);
}

/// A report on standard output takes the table's place.
fn print(Report(report): &Report, written: &Destinations) -> Result<Status> {
    if !written.paths().into_iter().flatten().any(files::is_stdout) {
        console::print_lines(&report_text::lines(report))?;
    }
    Ok(report.verdict)
}
