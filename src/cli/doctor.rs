//! `engine-build doctor`.

use super::console;
use super::flags::Flags;
use crate::{Doctor, Finding};
use anyhow::Result;
use clap::Args;

#[derive(Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Flags<Doctor>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let findings = arguments.options.0.run()?;
    if arguments.json {
        return console::print_json(&serde_json::json!({ "format": 1, "findings": findings }));
    }
    let row = |finding: Finding| {
        [
            if finding.present { "ok" } else { "missing" }.into(),
            finding.name.into(),
            finding.detail,
        ]
    };
    console::print_lines(&console::table(findings.into_iter().map(row)))
}
