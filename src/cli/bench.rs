//! `engine-build bench`.

use super::console::{self, or_dash, size, table, table_under};
use super::flags::Flags;
use crate::Bench;
use crate::artifacts::USUAL_FOLDER;
use crate::measure::bench::{Timing, Timings};
use crate::measure::streams::StreamTiming;
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;

const MOST_KERNELS: usize = 10;

#[derive(Args)]
pub struct Arguments {
    /// An encoder or decoder, as a graph or a plan, or a pipeline's output folder
    #[arg(value_name = "MODEL", default_value = USUAL_FOLDER)]
    model: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Flags<Bench>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let bench = &arguments.options.0;
    let measured = bench.run(&arguments.model)?.0;
    console::print_as(arguments.json, &measured, |it| {
        lines(it, bench.timed_calls())
    })
}

fn lines(measured: &Timings, runs: u32) -> Vec<String> {
    let head = [
        "model",
        "profile",
        "latents",
        "p50 ms",
        "p90 ms",
        "p99 ms",
        "end to end",
        "in windows",
        "x real time",
        "scratch",
    ];
    let mut lines = vec![format!(
        "Timed with {}, {runs} calls each.",
        measured.backend
    )];
    lines.extend(measured.notes.iter().map(|note| format!("Note: {note}")));
    if !measured.streams.is_empty() {
        return [
            lines,
            measured.streams.iter().flat_map(stream_lines).collect(),
        ]
        .concat();
    }
    lines.extend(table_under(head, measured.timings.iter().map(cells)));
    for Timing {
        model,
        latents,
        kernels,
        ..
    } in measured
        .timings
        .iter()
        .filter(|timing| !timing.kernels.is_empty())
    {
        lines.push(format!(
            "\nThe costliest kernels of {model} at {latents} latents:"
        ));
        lines.extend(table(
            kernels
                .iter()
                .take(MOST_KERNELS)
                .map(|kernel| [format!("{:.3} ms", kernel.ms), kernel.name.clone()]),
        ));
    }
    lines
}

fn stream_lines(timing: &StreamTiming) -> Vec<String> {
    let StreamTiming {
        model,
        chunk,
        streams,
        ..
    } = timing;
    let how = if timing.has_step_graph {
        "in steps"
    } else {
        "with no step graph"
    };
    let rows = [
        (
            "a step",
            format!("{:.2} ms (p99 {:.2} ms)", timing.p50_ms, timing.p99_ms),
        ),
        (
            "first audio",
            format!(
                "{:.2} ms, after {} latents",
                timing.first_audio_ms, timing.first_audio_latents
            ),
        ),
        (
            "in real time",
            format!("{:.1} streams at that pace", timing.streams_in_real_time),
        ),
    ];
    let head = format!("{model} {how}: {streams} x {chunk} latents at a time");
    [
        vec![head],
        table(rows.map(|(name, value)| [name.into(), value])),
    ]
    .concat()
}

fn cells(timing: &Timing) -> [String; 10] {
    let [p50, p90, p99, end_to_end, factor] = [
        timing.p50_ms,
        timing.p90_ms,
        timing.p99_ms,
        timing.end_to_end_ms,
        timing.real_time_factor,
    ]
    .map(|value| format!("{value:.2}"));
    [
        timing.model.clone(),
        or_dash(timing.profile),
        timing.latents.to_string(),
        p50,
        p90,
        p99,
        end_to_end,
        or_dash(timing.in_windows_ms.map(|ms| format!("{ms:.2}"))),
        factor,
        size(timing.scratch_bytes),
    ]
}
