//! The listening page: one file that works from disk.

use super::excerpt::{self, ERROR_STEPS, SPECTROGRAM_RANGE_DB, SPECTROGRAM_SIZE};
use super::tracks::{ERROR_GAIN, ERROR_GAIN_DB, OUTLINE_FRAMES, Rendered, TRACKS};
use crate::audio::Format;
use crate::limiter::{BLOCK, Ceiling, LimiterParams};
use crate::report::html::{page, table};
use anyhow::Result;
use bytesize::ByteSize;
use maud::{Markup, PreEscaped, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use std::hash::{DefaultHasher, Hash, Hasher};

/// The page holds at most this much audio, about 20 MB, however long the inputs are.
const EMBEDDED_SAMPLES: usize = 22 * 44_100 * 2;
const EXCERPT_SECONDS: usize = 3;
const MOST_MOMENTS: usize = 6;
const OVERVIEW_POINTS: usize = 1200;

// The playable tracks, in the script's order.
const RESULTS: [&str; 3] = ["Raw", "Clipped", "Limited"];
const DIFFERENCES: [&str; 2] = ["Clip removed", "Limiter removed"];
const ERRORS: [&str; 3] = ["Rounding", "Truncation", "TPDF dither"];

/// They share one scope, and the last one starts the page.
const SCRIPTS: [&str; 10] = [
    include_str!("script/data.js"),
    include_str!("script/format.js"),
    include_str!("script/loudness.js"),
    include_str!("script/player.js"),
    include_str!("script/state.js"),
    include_str!("script/abx.js"),
    include_str!("script/axes.js"),
    include_str!("script/charts.js"),
    include_str!("script/view.js"),
    include_str!("script/input.js"),
];

pub fn render(
    takes: &[Rendered],
    about: &[String],
    format: Format,
    params: &LimiterParams,
) -> Result<String> {
    let data = data(takes, format, params)?.to_string();
    let mut digest = DefaultHasher::new();
    data.hash(&mut digest);
    // `autocomplete="off"` keeps a browser from restoring controls: the script restores its state.
    let body = html! {
        h1 { "Listening check" }
        @for line in about { p.soft { (line) } }
        noscript { p.notice { "Playing and the charts need JavaScript. The links to the whole files do not." } }
        p hidden[takes.len() == 1] {
            label { "Input " select #take autocomplete="off" { @for (at, take) in takes.iter().enumerate() { option value=(at) { (take.name) } } } }
        }
        @for take in takes { h2.per-take { (take.name) } }
        (overview(params.ceiling))
        (player())
        (blind_test())
        (spectrograms())
        @for take in takes { (whole_files(take)?) }
        script #data type="application/json" data-digest=(digest.finish()) { (PreEscaped(data)) }
        script { (PreEscaped(SCRIPTS.join("\n"))) }
    };
    Ok(page("Listening check", include_str!("page.css"), &body))
}

/// Only numbers and base64 go in here. Names stay in the markup, which escapes them.
fn data(takes: &[Rendered], format: Format, params: &LimiterParams) -> Result<Value> {
    let frames_each = EMBEDDED_SAMPLES / format.channels / takes.len().max(1);
    let length = frames_each.min(EXCERPT_SECONDS * format.rate as usize);
    let count = (frames_each / length).min(MOST_MOMENTS);
    let seconds = |frames: usize| frames as f64 / f64::from(format.rate);
    let describe = |take: &Rendered| {
        let merged = take.outline.len().div_ceil(OVERVIEW_POINTS);
        let (peaks, gains): (Vec<f32>, Vec<f32>) = take
            .outline
            .chunks(merged)
            .map(|points| {
                points.iter().fold((0f32, 1f32), |(peak, gain), point| {
                    (peak.max(point.peak), gain.min(point.gain))
                })
            })
            .unzip();
        Ok(json!({
            "seconds": seconds(take.frames),
            "step": seconds(merged * OUTLINE_FRAMES),
            "peaks": peaks,
            "gains": gains,
            "excerpts": excerpt::choose(take, count, length, format, params)?,
        }))
    };
    Ok(json!({
        "rate": format.rate,
        "channels": format.channels,
        "block": BLOCK,
        "ceiling": (!params.ceiling.is_off()).then(|| params.ceiling.linear()),
        "errorSteps": ERROR_STEPS,
        "errorGain": ERROR_GAIN,
        "spectrogramSize": SPECTROGRAM_SIZE,
        "spectrogramRangeDb": SPECTROGRAM_RANGE_DB,
        "takes": takes.iter().map(describe).collect::<Result<Vec<_>>>()?,
    }))
}

fn overview(ceiling: Ceiling) -> Markup {
    html! {
        p #coverage {}
        (levels_chart("overview", "The whole input"))
        p.legend {
            span.of-gain { "gain" }
            span.of-raw { "raw" }
            span { "limited" }
            @if !ceiling.is_off() { span.of-ceiling { "ceiling " (ceiling) } }
            "FS is full scale."
        }
        div role="status" { .row.notice #missed hidden { span #missed-why {} button #nearest {} } }
        h3 { "Moments with the most gain reduction" }
        .row #moments {}
        p.soft { "The first is the deepest in the whole input. Each next one is the deepest outside the excerpts before it." }
    }
}

fn levels_chart(id: &str, subject: &str) -> Markup {
    html! {
        .chart id=(id) {
            .marks { canvas aria-hidden="true" {} }
            .area {
                .lane.gain { canvas role="img" aria-label={ (subject) ": the limiter's gain" } {} .scale {} span.idle hidden { "Nothing was limited" } }
                .lane.wave { canvas role="img" aria-label={ (subject) ": the waveform" } {} .scale {} i.ceiling {} i.ceiling {} }
                .stretches {}
                .moment-lines {}
                (pointers())
            }
            .times {}
        }
    }
}

fn pointers() -> Markup {
    html! { i.playhead {} i.cursor hidden {} span.readout hidden {} }
}

fn player() -> Markup {
    let tracks = |group: &str, first_key: usize, names: &[&str], suffix: &str| {
        html! {
            .row role="group" aria-label=(group) {
                span.group { (group) }
                @for (key, name) in (first_key..).zip(names) { button.track { kbd { (key) } " " span.name { (name) } (suffix) } }
            }
        }
    };
    html! {
        h3 #excerpt-title {}
        (levels_chart("waveform", "The excerpt"))
        .row #transport {
            button #play { "Play" }
            span #position role="timer" {}
            label { input #loop type="checkbox" autocomplete="off"; "Loop" }
            label { input #match type="checkbox" autocomplete="off"; "Match loudness" }
            meter #level min="0" max="1" aria-label="Output level" {}
        }
        p.notice #match-note role="status" {}
        (tracks("Audio", 1, &RESULTS, ""))
        (tracks("Differences", 4, &DIFFERENCES, ""))
        (tracks("Quantiser errors", 6, &ERRORS, &format!(" +{ERROR_GAIN_DB} dB")))
        p.soft { span #headroom {} " Keys: Space or P plays, 1 to 8 switch, ← and → seek, N is the next moment, L loops, M matches." }
    }
}

fn blind_test() -> Markup {
    let choice = |id: &str| html! { select id=(id) autocomplete="off" { @for (at, name) in RESULTS.iter().enumerate() { option value=(at) { (name) } } } };
    html! {
        h3 { "Blind ABX test" }
        p.soft { "In each trial X is A or B, at random and at the same loudness. Say which." }
        .row {
            label { "A " (choice("abx-a")) }
            label { "B " (choice("abx-b")) }
            label { "Trials " select #abx-trials autocomplete="off" { @for trials in [10, 16, 24] { option { (trials) } } } }
            button #abx-start { "Start" }
        }
        .row {
            .row { @for name in ["A", "B", "X"] { button.abx-play { "Play " kbd { (name) } } } }
            .row { @for (name, key) in [("A", "J"), ("B", "K")] { button.abx-answer { "X is " (name) " " kbd { (key) } } } }
        }
        p #abx-result role="status" {}
        ol #abx-scores aria-live="polite" aria-label="Finished tests" {}
    }
}

fn spectrograms() -> Markup {
    let titles = [
        "Clipped",
        "Limited",
        "What the clip removed",
        "What the limiter removed",
    ];
    html! {
        h3 { "Spectrograms of the excerpt" }
        #colour-key { canvas role="img" aria-label="The colour for each level, from dark to bright" {} .times {} }
        .spectrograms {
            @for (at, title) in titles.iter().enumerate() {
                figure {
                    figcaption { (title) }
                    .chart.spectrogram id={ "spectrogram-" (at) } {
                        .area { .lane { canvas role="img" aria-label=(title) {} .scale {} } (pointers()) }
                        .times {}
                    }
                }
            }
        }
    }
}

fn whole_files(take: &Rendered) -> Result<Markup> {
    let levels = TRACKS
        .iter()
        .zip(take.levels)
        .map(|(track, levels)| levels.row(track.title));
    let folder = utf8_percent_encode(&take.folder, NON_ALPHANUMERIC);
    Ok(html! {
        section.per-take {
            h3 { "The whole files" }
            p { (take.reduction) }
            @for note in &take.notes { p.soft { "Note: " (note) "." } }
            (table(["Track", "Peak", "True peak", "Loudness"], levels))
            p.soft { "They are in the folder “" (take.folder) "” beside this page, and open in a new tab." }
            // A page on disk may not use `download`, and a plain link would replace it.
            .files {
                @for (at, track) in TRACKS.iter().enumerate() {
                    a href={ "./" (folder) "/" (track.file) } target="_blank" {
                        (track.title)
                        small { (track.file) " · " (ByteSize(take.file_bytes(at)?).display().si()) }
                    }
                }
            }
        }
    })
}
