//! `engine-build compare`.

use super::console::{self, table_under};
use super::flags::Flags;
use crate::Compare;
use crate::audio::decibels;
use crate::measure::compare::Comparison;
use crate::measure::rows::Row;
use crate::report::Status;
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Arguments {
    /// A graph or a plan
    #[arg(value_name = "A")]
    a: PathBuf,
    /// A graph, a plan, or saved outputs (.npz, .npy) [default: A, with A on the CPU and B on the
    /// GPU]
    #[arg(value_name = "B")]
    b: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Flags<Compare>,
}

pub fn run(arguments: &Arguments) -> Result<Status> {
    let comparison = arguments
        .options
        .0
        .run(&arguments.a, arguments.b.as_deref())?
        .0;
    console::print_as(arguments.json, &comparison, |it| lines(arguments, it))?;
    Ok(comparison.verdict)
}

fn lines(Arguments { a, b, options, .. }: &Arguments, comparison: &Comparison) -> Vec<String> {
    const SIDES: [&str; 2] = ["A", "B"];
    let Comparison {
        ran_by,
        tensors,
        unmatched,
        first_apart,
        ..
    } = comparison;
    let mut lines = [0, 1]
        .map(|side| {
            format!(
                "{}: {} ({})",
                SIDES[side],
                [a, b.as_ref().unwrap_or(a)][side].display(),
                ran_by[side]
            )
        })
        .to_vec();
    lines.extend(
        options
            .0
            .inputs
            .is_none()
            .then(|| "The inputs are seeded noise.".into()),
    );
    let head = [
        "",
        "tensor",
        "largest error",
        "error to signal",
        "values apart",
    ];
    lines.extend(table_under(head, tensors.iter().map(cells)));
    for (side, names) in SIDES.iter().zip(unmatched) {
        lines.extend(
            names
                .first()
                .map(|first| format!("Only in {side}: {} tensors, from {first:?}", names.len())),
        );
    }
    match first_apart {
        None => lines.push(format!("PASS ({} tensors agree)", tensors.len())),
        Some(name) => {
            lines.push(format!("FAIL they first part at {name:?}"));
            let largest = tensors
                .iter()
                .try_fold(0f64, |largest, row| Some(largest.max(row.largest_error?)));
            lines
                .extend(largest.map(|largest| format!("--atol {:.2e} would pass", 1.01 * largest)));
        }
    }
    lines
}

fn cells(row: &Row) -> [String; 5] {
    let [a, b] = &row.shapes;
    let largest = match row.largest_error {
        Some(error) => format!("{error:.3e}"),
        None if a == b => "not finite".into(),
        None => format!("shapes {a:?} and {b:?}"),
    };
    [
        Status::of(row.agrees).to_string(),
        row.name.clone(),
        largest,
        decibels(row.error_to_signal_db),
        row.values_apart.to_string(),
    ]
}
