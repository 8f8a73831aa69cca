//! The listening page in headless Chromium, through chromedriver on loopback.

use crate::support::*;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

struct Browser {
    driver: Child,
    agent: ureq::Agent,
    address: String,
}

impl Browser {
    fn start(folder: &Folder) -> Self {
        let mut driver = Command::new("chromedriver")
            .arg("--port=0")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(driver.stdout.as_mut().unwrap())
            .lines()
            .map_while(Result::ok);
        let port = lines
            .find_map(|line| {
                line.split_once("successfully on port ")?
                    .1
                    .trim_end_matches('.')
                    .parse::<u16>()
                    .ok()
            })
            .unwrap();
        let agent = ureq::Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .build()
            .into();
        let mut browser = Self {
            driver,
            agent,
            address: format!("http://127.0.0.1:{port}/session"),
        };
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --disable-dev-shm-usage";
        let is_root = folder.path("").metadata().unwrap().uid() == 0;
        let flags: Vec<&str> = flags
            .split(' ')
            .chain(is_root.then_some("--no-sandbox"))
            .collect();
        let wanted = json!({ "goog:chromeOptions": { "args": flags }, "goog:loggingPrefs": { "browser": "ALL" } });
        let started = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.address += &format!("/{}", started["sessionId"].as_str().unwrap());
        browser
    }

    fn post(&self, path: &str, body: Value) -> Value {
        let mut response = self
            .agent
            .post(format!("{}{path}", self.address))
            .content_type("application/json")
            .send(body.to_string())
            .unwrap();
        let answer: Value =
            serde_json::from_str(&response.body_mut().read_to_string().unwrap()).unwrap();
        assert!(response.status().is_success(), "{path}: {answer}");
        answer["value"].clone()
    }

    fn get(&self, expression: &str) -> Value {
        self.post(
            "/execute/sync",
            json!({ "script": format!("return {expression}"), "args": [] }),
        )
    }

    fn press(&self, keys: &str) {
        let actions: Vec<Value> = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })))
            .collect();
        self.post(
            "/actions",
            json!({ "actions": [{ "type": "key", "id": "keys", "actions": actions }] }),
        );
    }

    #[track_caller]
    fn wait_until(&self, condition: &str) {
        let holds = |_| {
            std::thread::sleep(Duration::from_millis(50));
            self.get(condition) == true
        };
        assert!((0..600).any(holds), "never true: {condition}");
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.agent.delete(&self.address).call();
        let _ = self.driver.kill().and_then(|()| self.driver.wait());
    }
}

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
    let address = format!("file://{}", folder.path("out/index.html").display());
    browser.post("/url", json!({ "url": address }));
    act(&browser);
    assert_eq!(
        browser.post("/se/log", json!({ "type": "browser" })),
        json!([])
    );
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
        assert_eq!(
            browser.get("document.querySelector('h2').textContent"),
            NAME
        );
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
        browser.get("byId('abx-start').click()");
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
        let phone = json!({ "width": 340, "height": 700, "deviceScaleFactor": 2, "mobile": true });
        browser.post(
            "/goog/cdp/execute",
            json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": phone }),
        );
        browser.wait_until("document.documentElement.scrollWidth <= 340");
    });
}
