//! The listening page in headless Chromium.

use crate::chromium::Browser;
use crate::support::*;
use serde_json::json;

const RATE: usize = 44_100;
/// A name that needs escaping, both in HTML and in an address.
const NAME: &str = "<img src=x onerror=alert(1)> & 100% #1.wav";
/// WebDriver's codes for those keys.
const LEFT: &str = "\u{E012}";
const TAB: &str = "\u{E004}";

/// The first input reaches 6 dB over the ceiling at 15 s, and 3 dB over at 8 s. The second stays
/// under it, and the third lasts 0.3 s.
static PAGE: Shared = Shared::new(|folder| {
    let peak = |frame: usize| match frame * 5 / RATE {
        75 => 2.0 * 0.977,
        40 => 1.41 * 0.977,
        _ => 0.6,
    };
    folder.shaped_tone(NAME, peak, 20 * RATE, 44_100, 2);
    folder.tone("quiet.wav", 0.5, 12 * RATE, 44_100, 2);
    folder.tone("short.wav", 4.0, 3 * RATE / 10, 44_100, 2);
    folder.ok(&format!("listen '{NAME}' quiet.wav short.wav -o out"))
});

/// Whatever `act` does, the page must log no error.
fn on_the_page(act: impl FnOnce(&Browser)) {
    let folder = PAGE.folder();
    let browser = Browser::start(&folder);
    browser.open(&folder.path("out/index.html"));
    act(&browser);
    browser.assert_no_console_errors();
}

fn while_playing(act: impl FnOnce(&Browser)) {
    on_the_page(|browser| {
        browser.press(" ");
        browser.wait_until("player.level() > 0.1");
        act(browser);
    });
}

#[track_caller]
fn assert_shows(browser: &Browser, selector: &str, words: &[&str]) {
    let text = browser.text(selector);
    for word in words {
        assert!(text.contains(word), "{word:?} is not in: {text}");
    }
}

/// The gain that a track's source has come to, once it is the only one that sounds.
fn played_gain(browser: &Browser, track: usize) -> f64 {
    browser.press(&(track + 1).to_string());
    let settled = format!(
        "(source, at) => Math.abs(source.gain.gain.value - (at === {track} ? source.target : 0)) < 1e-4"
    );
    browser.wait_until(&format!(
        "player.playing && player.sources.every({settled})"
    ));
    browser.number(&format!("player.sources[{track}].gain.gain.value"))
}

/// Of the samples that a track's source plays.
fn rms_db(browser: &Browser, track: usize) -> f64 {
    browser.number(&format!(
        "rmsDb(player.sources[{track}].source.buffer.getChannelData(0))"
    ))
}

/// Presses the key of the right answer or of the wrong one, once it counts.
fn answer(browser: &Browser, rightly: bool) {
    browser.wait_until("hasHeardX()");
    let (x_is_a, done) = (
        browser.get("state.round.x") == 0,
        browser.get("state.round.done"),
    );
    while browser.get("state.round?.done") == done {
        browser.press(if x_is_a == rightly { "j" } else { "k" });
    }
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn with_chromium_a_files_name_is_escaped_in_text_and_in_links() {
    on_the_page(|browser| {
        assert_eq!(browser.text("h2"), NAME);
        assert_eq!(browser.get("document.images.length"), 0);
        let link = browser.get("decodeURIComponent(document.querySelector('a').pathname)");
        assert!(
            std::path::Path::new(link.as_str().unwrap()).is_file(),
            "{link}"
        );
    });
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn with_chromium_the_page_agrees_with_its_controls_after_back() {
    on_the_page(|browser| {
        let link = "section.per-take:not([hidden]) a";
        browser.choose("#take", 1);
        browser.press("lm");
        // As a browser does that is told to open every link in the same tab.
        browser.get(&format!("document.querySelector('{link}').target = ''"));
        browser.click(link);
        browser.wait_until("location.pathname.endsWith('/quiet/raw.wav')");
        browser.post("/back", json!({}));
        browser.post("/se/log", json!({ "type": "browser" }));
        for _ in ["after Back", "after a reload"] {
            let shown = format!(
                "[byId('take').value, document.querySelector('{link}').pathname.split('/').at(-2),
                  byId('loop').checked, state.looping, byId('match').checked, isMatching()]"
            );
            assert_eq!(
                browser.get(&shown),
                json!(["1", "quiet", false, false, false, false])
            );
            assert_shows(browser, "#overview", &["Nothing was limited"]);
            browser.post("/refresh", json!({}));
        }
    });
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn with_chromium_a_link_leaves_the_page_and_its_round_in_place() {
    on_the_page(|browser| {
        browser.click("#abx-start");
        answer(browser, true);
        browser.click(".files a");
        assert_shows(browser, "#abx-result", &["Trial 2 of 10"]);
    });
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn with_chromium_a_dips_time_and_depth_can_be_read() {
    on_the_page(|browser| {
        assert_shows(browser, "#overview .times", &["0:00", "0:10", "0:20"]);
        assert_shows(browser, "#overview .gain .scale", &["0 dB", "−"]);
        assert_shows(
            browser,
            "#moments",
            &["0:15.", "−6.0 dB", "0:08.", "−3.0 dB"],
        );
        browser.point("mouse", "#overview .area", 15.1 / 20.0, 0);
        assert_shows(browser, "#overview .readout", &["0:15.", "gain −"]);
        let marks = "all('#overview .moment-lines i').map(mark => Math.floor(parseFloat(mark.style.left) / 5))";
        assert_eq!(browser.get(marks), json!([8, 15]));
        assert_eq!(
            browser.get("all('.ceiling').filter(line => line.offsetWidth > 0).length"),
            4
        );

        browser.point("mouse", "#spectrogram-0 .area", 0.5, 0);
        assert_shows(browser, "#spectrogram-0", &["20 kHz", "0:15", " kHz · −"]);
        assert_shows(browser, "#colour-key", &["−100 dB", "0 dB"]);
        let playheads = "new Set(all('#waveform .playhead, .spectrogram .playhead').map(line => line.style.left)).size";
        assert_eq!(browser.get(playheads), 1);

        browser.choose("#take", 1);
        assert_eq!(browser.text("#overview .gain .scale"), "0 dB");
    });
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn with_chromium_a_click_on_the_overview_goes_there_or_says_why_not() {
    on_the_page(|browser| {
        assert_shows(browser, "#coverage", &["only excerpts"]);
        let before = browser.text("#position");
        browser.point("mouse", "#overview .area", 2.0 / 20.0, 1);
        assert_shows(browser, "#missed", &["0:02.0 is not in this page"]);
        assert_eq!(browser.text("#position"), before);
        browser.point("mouse", "#overview .area", 9.05 / 20.0, 1);
        assert_shows(browser, "#position", &["0:09.0"]);
        assert_eq!(
            browser.get("[state.excerpt, byId('missed').hidden]"),
            json!([1, true])
        );
    });
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn with_chromium_the_keys_work_after_picking_and_space_presses_a_button() {
    on_the_page(|browser| {
        browser.choose("#take", 1);
        browser.choose("#take", 0);
        browser.get("byId('take').focus()");
        browser.press(&format!("2nlk{LEFT} "));
        let now = "[state.take, state.track, state.excerpt, byId('loop').checked, player.playing]";
        assert_eq!(browser.get(now), json!([0, 1, 1, false, true]));
        browser.press("p");
        browser.get("byId('match').focus()");
        browser.press(TAB);
        browser.press(" ");
        assert_eq!(browser.get(now), json!([0, 0, 1, false, false]));
    });
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn with_chromium_switching_tracks_leaves_the_same_sources_running() {
    while_playing(|browser| {
        browser.get("void (window.first = player.sources[0])");
        assert!(played_gain(browser, 0) > 0.1);
        assert_eq!(browser.get("player.sources[0] === window.first"), true);
        browser.press("n");
        assert_eq!(
            browser.get("[state.excerpt, player.playing]"),
            json!([1, true])
        );
    });
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn with_chromium_the_raw_track_plays_just_under_full_scale() {
    while_playing(|browser| {
        browser.press("m");
        let played = played_gain(browser, 0) * browser.number("largest(player.tracks[0])");
        assert!((0.8..1.0).contains(&played), "{played}");
    });
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn with_chromium_the_quantiser_errors_play_at_their_levels() {
    while_playing(|browser| {
        // In steps: rounding leaves 1/√12, truncation twice that, and dither 1/2.
        for (track, steps) in [(5, 0.2887f64), (6, 0.5774), (7, 0.5)] {
            let wanted = 60.0 + 20.0 * (steps / 32767.0).log10();
            assert!((rms_db(browser, track) - wanted).abs() < 0.2, "{track}");
            assert!(played_gain(browser, track) > 0.1);
        }
    });
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn with_chromium_a_clip_too_short_for_loudness_is_matched_by_level() {
    while_playing(|browser| {
        browser.choose("#take", 2);
        assert_shows(browser, "#match-note", &["RMS"]);
        let [clipped, limited] = [1, 2].map(|track| {
            (
                rms_db(browser, track),
                20.0 * played_gain(browser, track).log10(),
            )
        });
        assert!(clipped.0 - limited.0 > 2.0);
        assert!((clipped.0 + clipped.1 - limited.0 - limited.1).abs() < 0.1);
    });
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn with_chromium_a_double_click_is_one_answer() {
    on_the_page(|browser| {
        browser.click("#abx-start");
        browser.wait_until("hasHeardX()");
        browser.point("mouse", ".abx-answer", 0.5, 2);
        assert_shows(browser, "#abx-result", &["Trial 2 of 10"]);
    });
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn with_chromium_an_abx_round_is_matched_and_its_score_names_its_subject() {
    on_the_page(|browser| {
        browser.press("m");
        browser.click("#abx-start");
        for trial in 0..10 {
            browser.press("abx");
            let sounds_x = "player.sources[[state.a, state.b][state.round.x]].target > 0";
            assert_eq!(
                browser.get(&format!("byId('match').checked && {sounds_x}")),
                true
            );
            answer(browser, trial < 9);
        }
        let score = [
            "9 of 10 right, p = 0.0107.",
            "Clipped against Limited",
            NAME,
        ];
        browser.choose("#take", 1);
        browser.choose("#abx-a", 0);
        browser.click("#abx-start");
        browser.post("/refresh", json!({}));
        assert_shows(browser, "#abx-scores", &score);
    });
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn with_chromium_the_page_is_readable_on_a_phone() {
    on_the_page(|browser| {
        for width in [390, 320] {
            browser.set_viewport(width, 800);
            browser.wait_until(&format!("document.documentElement.scrollWidth === {width}"));
            let boxes = |selector| {
                format!(
                    "all('{selector}').map(part => part.getBoundingClientRect()).filter(box => box.height > 0)"
                )
            };
            let (labels, targets) = (
                boxes(".scale span, .times span"),
                boxes("a, button, select"),
            );
            browser.wait_until(&format!(
                "{labels}.every(box => box.left >= 0 && box.right <= {width})"
            ));
            browser.wait_until(&format!("{targets}.every(box => box.height >= 44)"));
            let gap = "byId('position').getBoundingClientRect().top - byId('waveform').getBoundingClientRect().bottom";
            assert!(browser.number(gap) < 30.0);
            let key = boxes("#colour-key .times span");
            browser.wait_until(&format!(
                "{key}.every((box, at, all) => at === 0 || box.left > all[at - 1].right)"
            ));
        }
        for (touched, is_shown) in [("#waveform .area", true), ("#excerpt-title", false)] {
            browser.point("touch", touched, 0.5, 1);
            browser.wait_until(&format!(
                "all('.readout').some(it => !it.hidden) === {is_shown}"
            ));
        }
        assert_shows(browser, ".files a", &["raw.wav", "7.1 MB"]);
    });
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn with_chromium_space_after_a_click_plays_and_presses_nothing() {
    on_the_page(|browser| {
        browser.click("#abx-start");
        browser.wait_until("hasHeardX() && player.elapsed > 0.6");
        browser.press(" ");
        assert_eq!(
            browser.get("[state.round?.done, state.playing]"),
            json!([0, false])
        );
        browser.click(".abx-answer");
        browser.wait_until("hasHeardX() && player.elapsed > 0.6");
        browser.press(" ");
        assert_eq!(
            browser.get("[state.round?.done, state.playing]"),
            json!([1, false])
        );
    });
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn with_chromium_the_level_axis_and_the_gain_note_are_true_at_any_level() {
    while_playing(|browser| {
        let lane = "document.querySelector('#overview .wave')";
        let ticks = format!(
            "(drawWave({lane}, takeCurves(take()), 1.1 * 1.05 ** at), all('span', {lane}).length)"
        );
        assert_eq!(
            browser.get(&format!(
                "Array.from({{ length: 99 }}, (_, at) => {ticks}).every(count => count >= 3)"
            )),
            true
        );
        for track in 0..3 {
            let down = -20.0 * played_gain(browser, track).log10();
            assert_shows(
                browser,
                "#headroom",
                &[&format!("This track plays {down:.1} dB down")],
            );
        }
    });
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn with_chromium_two_clips_have_their_own_names_their_deepest_dips_and_a_small_page() {
    let folder = Folder::new();
    let peak = |frame: usize| match frame * 20 / RATE {
        200..204 => 4.0,
        240..244 => 3.0,
        100..104 => 1.5,
        499 => 2.0,
        _ => 0.2,
    };
    for name in ["a/mix.wav", "b/mix.wav"] {
        folder.write(name, "");
        folder.shaped_tone(name, peak, 25 * RATE, 44_100, 2);
    }
    folder.ok("listen a/mix.wav b/mix.wav -o out --ceiling -12dB");
    assert!(folder.read("out/index.html").len() < 21_000_000);
    let browser = Browser::start(&folder);
    browser.open(&folder.path("out/index.html"));
    assert_eq!(
        browser.get("all('#take option').map(it => it.text)"),
        json!(["a/mix.wav", "b/mix.wav"])
    );
    assert_eq!(
        browser.get("take().excerpts.map(it => Math.round(it.moment))"),
        json!([10, 12, 25])
    );
    assert_shows(&browser, ".legend", &["ceiling -12dB"]);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn with_chromium_play_is_in_view_a_round_keeps_its_excerpt_and_a_file_stops_it() {
    on_the_page(|browser| {
        browser.set_viewport(1280, 800);
        assert!(browser.number("byId('play').getBoundingClientRect().bottom") <= 800.0);
        assert_shows(browser, "#waveform .wave .scale", &["1 FS"]);
        browser.click("#abx-start");
        browser.press("n");
        browser.click("#moments button:last-child");
        assert_eq!(
            browser.get("[state.excerpt, take().excerpts.length]"),
            json!([0, 2])
        );
        browser.wait_until("player.playing");
        browser.click(".files a");
        assert_eq!(browser.get("player.playing"), false);
    });
}

#[test]
#[ignore = "needs Xvfb, Chromium and chromedriver"]
fn with_xvfb_space_still_plays_after_a_visit_to_another_tab() {
    let folder = PAGE.folder();
    let browser = Browser::start_in_a_window(&folder);
    browser.open(&folder.path("out/index.html"));
    browser.click("#abx-start");
    browser.wait_until("hasHeardX() && player.elapsed > 0.6");
    browser.click(".abx-answer");
    browser.wait_until("hasHeardX() && player.elapsed > 0.6");
    browser.press(" ");
    browser.get("addEventListener('focusin', () => (window.isBack = true))");
    browser.visit_another_tab();
    browser.wait_until("window.isBack === true");
    browser.press(" ");
    assert_eq!(
        browser.get("[state.round?.done, state.playing]"),
        json!([1, true])
    );
}
