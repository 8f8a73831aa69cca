//! The listening page in headless Chromium.

use crate::chromium::Browser;
use crate::support::*;
use serde_json::json;

/// A name that needs escaping, both in HTML and in an address.
const NAME: &str = "<img src=x onerror=alert(1)> & 100% #1.wav";

static PAGE: Shared = Shared::new(|folder| {
    folder.tone(NAME, 0.9, 12 * 44_100, 44_100, 2);
    folder.ok(&format!("listen '{NAME}' --gain-db 9 -o out"))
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
fn with_chromium_switching_tracks_leaves_the_same_sources_running() {
    while_playing(|browser| {
        browser.get("void (window.first = player.sources[0])");
        browser.press("m1");
        browser.wait_until("player.sources[0] === window.first && window.first.gain.gain.value > 0.1 && player.sources[2].gain.gain.value < 1e-4");
    });
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn with_chromium_the_raw_track_plays_just_under_full_scale() {
    while_playing(|browser| {
        browser.press("m1");
        let number = |expression| browser.get(expression).as_f64().unwrap();
        let peak = number("player.tracks[0].reduce((peak, sample) => Math.max(peak, sample))");
        let played = peak * 10f64.powf(number("player.gainsDb().tracks[0]") / 20.0);
        assert!((0.8..1.0).contains(&played), "{played}");
    });
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn with_chromium_the_next_excerpt_keeps_playing() {
    while_playing(|browser| {
        browser.press("n");
        assert_eq!(
            browser.get("[view.excerpt, player.playing]"),
            json!([1, true])
        );
    });
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn with_chromium_an_abx_round_is_level_matched_and_scored() {
    while_playing(|browser| {
        browser.click("#abx-start");
        for trial in 0..10 {
            browser.press("abx");
            assert_eq!(
                browser.get("player.matching && player.track === round.tracks[round.x]"),
                true
            );
            let (x_is_a, answers_rightly) = (browser.get("round.x") == 0, trial < 9);
            browser.press(if x_is_a == answers_rightly { "j" } else { "k" });
        }
        let result = browser.get("byId('abx-result').textContent");
        assert!(
            result
                .as_str()
                .unwrap()
                .starts_with("9 of 10 right, p = 0.0107."),
            "{result}"
        );
    });
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn with_chromium_the_page_fits_a_phone() {
    on_the_page(|browser| {
        browser.set_viewport(340, 700);
        browser.wait_until("document.documentElement.scrollWidth <= 340");
    });
}
