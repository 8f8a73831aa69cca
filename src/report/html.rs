//! The report as one HTML file that needs no network.

use super::plot::{Line, figure};
use super::{Check, Report, Run, Status, Study, StudyLevel, Trace, failure};
use crate::audio::{decibels, rounded};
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
    html! {
        .scroll { table {
            tr { @for cell in head { th { (cell) } } }
            @for row in rows { tr { @for (head, cell) in head.iter().zip(&row) { td data-head=(head) { (cell) } } } }
        } }
    }
}

/// `warnings` are those that the run has printed.
pub fn render(report: &Report, warnings: &[String]) -> String {
    let count = |status| report.count(status);
    let body = html! {
        h1 class=(report.verdict) { (report.verdict) }
        p { (count(Status::Pass)) " checks passed, " (count(Status::Fail)) " failed, " (count(Status::Skip)) " skipped." }
        (summary(report))
        p.soft { (report.created) @for (name, version) in &report.versions { " · " (name) " " (version) } }
        @for warning in warnings { p.warning { strong { "Warning: " } (warning) } }
        @if let Some(baseline) = &report.baseline {
            h2 #baseline { "Against the baseline of " (baseline.created) }
            @for regression in &baseline.regressions { p.FAIL { (regression) } }
            @if baseline.regressions.is_empty() { p.PASS { "No regression." } }
            @for change in &baseline.changes { p.soft { "Changed: " (change) } }
        }
        @for (number, run) in report.runs.iter().enumerate() { (run_section(number, run)) }
        @if report.runs.iter().flat_map(|run| &run.checks).any(Check::failed) {
            script { (PreEscaped(include_str!("report.js"))) }
        }
    };
    let title = format!("{} · engine-build", report.verdict);
    page(&title, include_str!("report.css"), &body)
}

/// What failed, what was left out, and the quantiser's result, for every run.
fn summary(report: &Report) -> Markup {
    let regressions = report
        .baseline
        .iter()
        .flat_map(|baseline| &baseline.regressions);
    let name = |run: &Run| html! { @if report.runs.len() > 1 { (run.name) ": " } };
    html! {
        ul.summary {
            @for (number, run) in report.runs.iter().enumerate() {
                @for check in failure::in_order(run) {
                    li {
                        (name(run)) a.FAIL href={ "#" (failure::anchor(number, check)) } { (check.id) }
                        @if let Some(cause) = &check.follows_from { span.soft { " follows from " (cause) } }
                    }
                }
            }
            @for regression in regressions { li { a.FAIL href="#baseline" { "Regression" } " in " (regression) } }
            @for run in report.runs.iter().filter(|run| run.is_finished()) {
                @if !run.engines_executed { li { (name(run)) strong { "No engine ran. " } "Only the graphs were checked, in " (run.backend) "." } }
                @let skipped = run.checks.iter().filter(|check| check.status == Status::Skip);
                @let skipped = Vec::from_iter(skipped.map(|check| check.id.to_string()));
                @if !skipped.is_empty() { li { (name(run)) "Skipped: " (skipped.join(", ")) "." } }
                @for line in &run.scope { li { (name(run)) strong { (line) } } }
                @if let Some(sentence) = run.quantiser_sentence() { li { (name(run)) (sentence) } }
            }
            @if report.runs.iter().any(|run| run.suite == "quick") {
                li.soft { "The quick suite leaves out the longest signals through the codec, and each profile's largest shapes." }
            }
        }
    }
}

/// What the run was held to. An encoder alone has no limiter.
fn settings(run: &Run) -> Markup {
    let (limiter, mut rows) = (&run.limiter, vec![("Suite", run.suite.clone())]);
    if run.has_decoders() {
        let ceiling = limiter.ceiling;
        let is_linear = !ceiling.is_true_peak() && !ceiling.is_off();
        let level = is_linear.then(|| format!(" ({:.2} dBFS)", rounded(ceiling.decibels(), 2)));
        rows.extend([
            ("Ceiling", format!("{ceiling}{}", level.unwrap_or_default())),
            ("Quantiser", run.quantiser_name().into()),
            (
                "Output",
                format!("{} at {} Hz", run.sample_format, limiter.sample_rate()),
            ),
        ]);
        rows.extend(
            limiter
                .streaming
                .then(|| ("Streaming", format!("a latency of {}", limiter.delay()))),
        );
    }
    rows.push(("Back end", run.backend.clone()));
    rows.retain(|(_, value)| !value.is_empty());
    html! { dl.settings { @for (name, value) in rows { dt { (name) } dd { (value) } } } }
}

fn check_table(checks: &[Check]) -> Markup {
    html! {
        table.checks {
            tr { th { "Result" } th { "Check" } th { "Measured" } th { "Limit" } }
            @for check in checks {
                @let is_skipped = check.status == Status::Skip;
                tr {
                    td class=(check.status) { (check.status) }
                    td.about colspan=[is_skipped.then_some(3)] {
                        span.id { (check.id) }
                        span.soft { (check.meaning()) }
                        @if let Some(reason) = check.detail.as_ref().filter(|_| !check.failed()) {
                            span.soft { @if is_skipped { "Not checked: " } (reason) "." }
                        }
                    }
                    @if !is_skipped {
                        td.figure data-head="Measured" { (check.measured_text()) }
                        td.figure data-head="Limit" { (check.limit_with_unit()) }
                    }
                }
            }
        }
    }
}

fn run_section(number: usize, run: &Run) -> Markup {
    let status = Status::of(run.passed());
    let cases = run
        .cases
        .iter()
        .filter(|case| case.samples > 0)
        .map(|case| {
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
        (settings(run))
        p { (run.execution()) }
        @for note in &run.notes { p.warning { "Note: " (note) } }
        (failure::sections(number, run))
        @if !run.claims.is_empty() {
            h3 { "Claims" }
            ul.claims { @for claim in &run.claims { li { span class=(claim.status) { (claim.status) } " " (claim) } } }
        }
        @if !run.checks.is_empty() { h3 { "All checks" } (check_table(&run.checks)) }
        @if run.trace.is_some() || !run.study.is_empty() {
            .plots {
                @if let Some(trace) = &run.trace { (trace_plots(trace)) }
                @if !run.study.is_empty() { (study_plots(&run.study)) }
            }
        }
        @if let Some(figures) = &run.quantiser {
            h3 { "Quantisers on the decoder's audio" }
            @let rows = [("truncate", figures.truncate), ("nearest", figures.nearest)];
            (table(["Tail", "Error to signal", "DC"], rows.map(|(name, error)| [name.into(), decibels(error.error_to_signal_db), format!("{:+.5} LSB", rounded(error.dc_lsb, 5))])))
        }
        @let precision = run.precision_lines();
        @if !precision.is_empty() {
            h3 { "Precision" }
            pre { (precision.join("\n")) }
        }
        @if !run.study.is_empty() { details { summary { "Quantiser study" } (study_table(&run.study)) } }
        @if !run.cases.is_empty() { details {
            summary { "Cases" }
            (table(["Case", "Route", "Calls", "Samples", "Raw peak", "PCM peak", "Limited", "Differ from the host limiter"], cases))
        } }
        @if !run.files.is_empty() { details {
            summary { "Files" }
            (table(["File", "Bytes", "SHA-256"], run.files.iter().map(|file| [file.path.clone(), file.bytes.to_string(), file.sha256.clone()])))
        } }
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
                format!("{:+.5} LSB", rounded(level.error.dc_lsb, 5)),
            ]
        })
    });
    table(
        [
            "Quantiser",
            "Tone",
            "Error to signal",
            "In theory",
            "THD+N",
            "In theory",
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
        [Line::new("", colour, points)]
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
            let points = |value: fn(&StudyLevel) -> Option<f64>| {
                let levels = study.levels.iter();
                levels
                    .filter_map(move |level| Some([level.level_db, value(level)? + level.level_db]))
            };
            [
                Line::new(&study.quantiser, colour, points(measured)),
                Line::new("", colour, points(theory)).dashed(),
            ]
        });
        lines.collect::<Vec<_>>()
    };
    let spectrum = |(colour, study): (usize, &Study)| {
        let bands = study.error_spectrum.iter();
        let points = bands.map(|&[hertz, level]| [hertz / 1000.0, level]);
        Line::new(&study.quantiser, colour, points)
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
