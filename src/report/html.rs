//! The report as one HTML file that needs no network.

use super::plot::{Line, figure};
use super::{Report, Run, Status, Study, StudyLevel, Trace};
use crate::audio::decibels;
use maud::{DOCTYPE, Markup, PreEscaped, html};

/// A page in the project's style.
pub fn page(title: &str, extra_style: &'static str, body: &Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) (PreEscaped(extra_style)) }
            }
            body { (body) }
        }
    };
    page.into_string()
}

pub fn table<const N: usize>(
    head: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Markup {
    let status = |cell: &str| {
        ["PASS", "FAIL", "SKIP"]
            .into_iter()
            .find(|&status| status == cell)
    };
    html! {
        .scroll { table {
            tr { @for cell in head { th { (cell) } } }
            @for row in rows { tr { @for cell in &row { td class=[status(cell)] { (cell) } } } }
        } }
    }
}

pub fn render(report: &Report) -> String {
    let count = |status| report.count(status);
    let body = html! {
        h1 class=(report.verdict) { (report.verdict) }
        p { (count(Status::Pass)) " checks passed, " (count(Status::Fail)) " failed, " (count(Status::Skip)) " skipped." }
        p.soft { (report.created) @for (name, version) in &report.versions { " · " (name) " " (version) } }
        @if let Some(baseline) = &report.baseline {
            h2 { "Against the baseline of " (baseline.created) }
            @for regression in &baseline.regressions { p.FAIL { (regression) } }
            @if baseline.regressions.is_empty() { p.PASS { "No regression." } }
            @for change in &baseline.changes { p.soft { "Changed: " (change) } }
        }
        @for run in &report.runs { (run_section(run)) }
    };
    page(&format!("{} · engine-build", report.verdict), "", &body)
}

fn run_section(run: &Run) -> Markup {
    let status = Status::of(run.passed());
    let checks = run.checks.iter().map(|check| {
        [
            check.status.to_string(),
            check.id.clone(),
            check.measured_text(),
            check.limit_text(),
        ]
    });
    let cases = run.cases.iter().map(|case| {
        let [calls, samples, limited, differing] = [
            case.calls,
            case.samples,
            case.limited_samples,
            case.differing_samples,
        ]
        .map(|count| count.to_string());
        [
            case.name.clone(),
            case.route.clone(),
            calls,
            samples,
            format!("{:.4}", case.raw_peak),
            case.pcm_peak.to_string(),
            limited,
            differing,
        ]
    });
    html! {
        h2 { span class=(status) { (status) } " " (run.name) }
        p { strong { (run.execution()) } }
        @for note in &run.notes { p.soft { "Note: " (note) } }
        @for check in run.checks.iter().filter(|check| check.detail.is_some() || check.mismatch.is_some()) {
            h3 class=(check.status) { (check.status) " " (check.id) }
            pre { (check.explanation().join("\n")) }
        }
        (table(["Result", "Check", "Measured", "Limit"], checks))
        .plots {
            @if let Some(trace) = &run.trace { (trace_plots(trace)) }
            @if !run.study.is_empty() { (study_plots(&run.study)) }
        }
        @if let Some(figures) = &run.quantiser {
            h3 { "Quantisers on the decoder's audio" }
            @let rows = [("truncate", figures.truncate), ("nearest", figures.nearest)];
            (table(["Tail", "Error to signal", "DC"], rows.map(|(name, error)| [name.into(), decibels(error.error_to_signal_db), format!("{:+.5} LSB", error.dc_lsb)])))
        }
        @let precision = run.precision_lines();
        @if !precision.is_empty() {
            h3 { "Precision" }
            pre { (precision.join("\n")) }
        }
        details { summary { "Quantiser study" } (study_table(&run.study)) }
        details {
            summary { "Cases" }
            (table(["Case", "Route", "Calls", "Samples", "Raw peak", "PCM peak", "Limited", "Differing"], cases))
        }
        details {
            summary { "Files" }
            (table(["File", "Bytes", "SHA-256"], run.files.iter().map(|file| [file.path.clone(), file.bytes.to_string(), file.sha256.clone()])))
        }
    }
}

fn study_table(studies: &[Study]) -> Markup {
    let rows = studies.iter().flat_map(|study| {
        study.levels.iter().map(|level| {
            let figures = [
                level.error.error_to_signal_db,
                Some(level.theory_error_to_signal_db),
                level.thd_n_db,
                Some(level.theory_thd_n_db),
            ];
            let [error, theory_error, thd_n, theory_thd_n] = figures.map(decibels);
            let name = format!("{} ({})", study.quantiser, study.measured_on);
            [
                name,
                format!("{} dBFS", level.level_db),
                error,
                theory_error,
                thd_n,
                theory_thd_n,
                format!("{:+.5} LSB", level.error.dc_lsb),
            ]
        })
    });
    table(
        [
            "Quantiser",
            "Tone",
            "Error to signal",
            "Theory",
            "THD+N",
            "Theory",
            "DC (theory: 0)",
        ],
        rows,
    )
}

fn trace_plots(trace: &Trace) -> Markup {
    let line = |values: &[f32], colour| {
        let points = (0..).zip(values).map(|(step, &value)| {
            [
                trace.start_seconds + f64::from(step) * trace.step_seconds,
                value.into(),
            ]
        });
        [Line {
            label: String::new(),
            colour,
            dashed: false,
            points: points.collect(),
        }]
    };
    html! {
        (figure(&format!("Limiter gain: {}", trace.case), "seconds", "dB", &line(&trace.gain_db, 0)))
        (figure("Error against float64 (rounding gives 0.5)", "seconds", "LSB", &line(&trace.error_lsb, 1)))
    }
}

fn study_plots(studies: &[Study]) -> Markup {
    let over_level = |measured: fn(&StudyLevel) -> Option<f64>,
                      theory: fn(&StudyLevel) -> Option<f64>| {
        let lines = studies.iter().enumerate().flat_map(|(colour, study)| {
            [(measured, false), (theory, true)].map(|(value, dashed)| Line {
                label: if dashed {
                    String::new()
                } else {
                    study.quantiser.clone()
                },
                colour,
                dashed,
                points: study
                    .levels
                    .iter()
                    .filter_map(|level| Some([level.level_db, value(level)? + level.level_db]))
                    .collect(),
            })
        });
        lines.collect::<Vec<_>>()
    };
    let spectrum = |(colour, study): (usize, &Study)| {
        let points = study
            .error_spectrum
            .iter()
            .map(|&[hertz, level]| [hertz / 1000.0, level])
            .collect();
        Line {
            label: study.quantiser.clone(),
            colour,
            dashed: false,
            points,
        }
    };
    let errors = over_level(
        |level| level.error.error_to_signal_db,
        |level| Some(level.theory_error_to_signal_db),
    );
    html! {
        (figure("Quantiser error (dotted: theory)", "tone level, dBFS", "dBFS", &errors))
        (figure("THD+N (dotted: theory)", "tone level, dBFS", "dBFS", &over_level(|level| level.thd_n_db, |level| Some(level.theory_thd_n_db))))
        (figure("Error spectrum, tone at −60 dBFS", "kHz", "dBFS", &studies.iter().enumerate().map(spectrum).collect::<Vec<_>>()))
    }
}
