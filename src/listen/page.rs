//! The listening page: one file that works from disk.

use super::excerpt::{self, SPECTROGRAM_SIZE};
use super::tracks::{Rendered, TRACKS};
use crate::audio::Format;
use crate::limiter::LimiterParams;
use crate::report::html::{page, table};
use anyhow::Result;
use maud::{Markup, PreEscaped, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

/// The page holds at most this much audio, about 35 MB, however long the inputs are.
const EMBEDDED_SAMPLES: usize = 50 * 44_100 * 2;
const EXCERPT_SECONDS: usize = 5;
const MOST_MOMENTS: usize = 6;
const OVERVIEW_POINTS: usize = 1200;
const PLAYABLE: [&str; 5] = [
    "Raw",
    "Clipped",
    "Limited",
    "Clip removed",
    "Limiter removed",
];

pub fn render(
    takes: &[Rendered],
    about: &[String],
    format: Format,
    params: &LimiterParams,
) -> Result<String> {
    let frames_each = EMBEDDED_SAMPLES / format.channels / takes.len().max(1);
    let length = frames_each.min(EXCERPT_SECONDS * format.rate as usize);
    let describe = |take: &Rendered| {
        let points = take
            .outline
            .chunks(take.outline.len().div_ceil(OVERVIEW_POINTS));
        let (peaks, gains): (Vec<f32>, Vec<f32>) = points
            .map(|points| {
                points.iter().fold((0f32, 1f32), |(peak, gain), point| {
                    (peak.max(point.peak), gain.min(point.gain))
                })
            })
            .unzip();
        let excerpts = excerpt::choose(
            take,
            (frames_each / length).min(MOST_MOMENTS),
            length,
            format,
            params,
        )?;
        Ok(
            json!({ "seconds": take.frames as f64 / f64::from(format.rate), "peaks": peaks, "gains": gains, "excerpts": excerpts }),
        )
    };
    // Only numbers and base64 go in here. Names stay in the markup, which escapes them.
    let data = json!({
        "rate": format.rate,
        "channels": format.channels,
        "ceiling": params.ceiling,
        "spectrogramSize": SPECTROGRAM_SIZE,
        "takes": takes.iter().map(describe).collect::<Result<Vec<_>>>()?,
    });
    let body = html! {
        h1 { "Listening check" }
        @for line in about { p.soft { (line) } }
        p hidden[takes.len() == 1] { label { "Input " select #take { @for take in takes { option { (take.name) } } } } }
        @for take in takes { h2.per-take { (take.name) } }
        canvas #overview role="img" aria-label="The whole input: its peak level and the limiter's gain" {}
        (player())
        (blind_test())
        h3 { "Spectrograms of the excerpt" }
        p.soft { "0 to " (format.rate / 2) " Hz upwards, over 110 dB." }
        .plots {
            @for title in ["Clipped", "Limited", "What the clip removed", "What the limiter removed"] {
                figure { figcaption { (title) } canvas.spectrogram role="img" aria-label=(title) {} }
            }
        }
        @for take in takes { (whole_files(take)) }
        script #data type="application/json" { (PreEscaped(data.to_string())) }
        script { (PreEscaped([include_str!("player.js"), include_str!("draw.js"), include_str!("page.js")].concat())) }
    };
    Ok(page("Listening check", include_str!("page.css"), &body))
}

fn player() -> Markup {
    html! {
        h3 { "Moments with the most gain reduction" }
        .row #moments {}
        canvas #waveform role="img" aria-label="The excerpt's waveform and gain curve; click to seek" {}
        p.soft { span.key.c0 { "limited" } " " span.key.c1 { "raw, over it" } " " span.key.c2 { "gain" } }
        .row {
            button #play { "Play" }
            @for (number, title) in (1..).zip(PLAYABLE) { button.track aria-pressed="false" { kbd { (number) } " " (title) } }
        }
        .row {
            label { input #loop type="checkbox" checked; " Loop" }
            label { input #match type="checkbox" checked; " Match loudness" }
            meter #level min="0" max="1" aria-label="Output level" {}
            output #position {}
        }
        p.soft { span #headroom {} " Keys: space plays, 1 to 5 switch, ← and → seek, N is the next moment, L loops, M matches." }
    }
}

fn blind_test() -> Markup {
    let choice = |id: &str, chosen: usize| html! { select id=(id) { @for (at, title) in PLAYABLE[..3].iter().enumerate() { option selected[at == chosen] { (title) } } } };
    html! {
        h3 { "Blind ABX test" }
        .row {
            label { "A " (choice("abx-a", 1)) }
            label { "B " (choice("abx-b", 2)) }
            label { "Trials " select #abx-trials { option { "10" } option { "16" } option { "24" } } }
            button #abx-start { "Start" }
        }
        .row #abx-round hidden {
            @for name in ["A", "B", "X"] { button.abx-play aria-pressed="false" { "Play " kbd { (name) } } }
            @for (name, key) in [("A", "J"), ("B", "K")] { button.abx-answer { "X is " (name) " " kbd { (key) } } }
        }
        p #abx-result aria-live="polite" {}
    }
}

fn whole_files(take: &Rendered) -> Markup {
    let levels = TRACKS
        .iter()
        .zip(take.levels)
        .map(|(track, levels)| levels.row(track.title));
    html! {
        section.per-take {
            h3 { "The whole files" }
            p { (take.reduction) }
            @for note in &take.notes { p.soft { "Note: " (note) "." } }
            (table(["Track", "Peak", "True peak", "Loudness"], levels))
            .row { @for track in TRACKS { a href={ "./" (utf8_percent_encode(&take.folder, NON_ALPHANUMERIC)) "/" (track.file) } { (track.title) } } }
        }
    }
}
