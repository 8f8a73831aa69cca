//! Chromium, driven through chromedriver on loopback.

use crate::support::Folder;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

pub struct Browser {
    driver: Child,
    /// Xvfb, for a browser that is not headless.
    screen: Option<Child>,
    agent: ureq::Agent,
    address: String,
}

impl Browser {
    /// Downloads go to `downloads` in the folder.
    pub fn start(folder: &Folder) -> Self {
        Self::start_on(folder, None)
    }

    /// A headless page never loses the focus.
    pub fn start_in_a_window(folder: &Folder) -> Self {
        let mut xvfb = Command::new("Xvfb");
        xvfb.args("-displayfd 1 -nolisten tcp -screen 0 1400x1100x24".split(' '));
        Self::start_on(folder, Some(xvfb.stdout(Stdio::piped()).spawn().unwrap()))
    }

    fn start_on(folder: &Folder, mut screen: Option<Child>) -> Self {
        let display = screen.as_mut().map(|screen| {
            let mut lines = BufReader::new(screen.stdout.as_mut().unwrap()).lines();
            ("DISPLAY", format!(":{}", lines.next().unwrap().unwrap()))
        });
        let headless = screen.is_none().then_some("--headless");
        let mut driver = Command::new("chromedriver")
            .envs(display)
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
            screen,
            agent,
            address: format!("http://127.0.0.1:{port}/session"),
        };
        let flags = "--window-size=1280,1000 --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --disable-dev-shm-usage";
        let is_root = folder.path("").metadata().unwrap().uid() == 0;
        let flags: Vec<&str> = flags
            .split(' ')
            .chain(headless)
            .chain(is_root.then_some("--no-sandbox"))
            .collect();
        let prefs = json!({ "download.default_directory": folder.path("downloads") });
        let wanted = json!({ "goog:chromeOptions": { "args": flags, "prefs": prefs }, "goog:loggingPrefs": { "browser": "ALL" } });
        let started = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.address += &format!("/{}", started["sessionId"].as_str().unwrap());
        browser
    }

    pub fn open(&self, file: &Path) {
        self.post(
            "/url",
            json!({ "url": format!("file://{}", file.display()) }),
        );
    }

    /// And comes back.
    pub fn visit_another_tab(&self) {
        self.devtools(
            "Emulation.setFocusEmulationEnabled",
            json!({ "enabled": false }),
        );
        self.wait_until("document.hasFocus()");
        self.devtools("Target.createTarget", json!({ "url": "about:blank" }));
        self.wait_until("!document.hasFocus()");
        self.devtools("Page.bringToFront", json!({}));
    }

    /// A WebDriver command, by its path within the session.
    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Value {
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

    /// A DevTools command, for what WebDriver cannot do.
    #[track_caller]
    pub fn devtools(&self, command: &str, params: Value) -> Value {
        self.post(
            "/goog/cdp/execute",
            json!({ "cmd": command, "params": params }),
        )
    }

    /// The value of a JavaScript expression in the page.
    #[track_caller]
    pub fn get(&self, expression: &str) -> Value {
        self.post(
            "/execute/sync",
            json!({ "script": format!("return {expression}"), "args": [] }),
        )
    }

    #[track_caller]
    pub fn number(&self, expression: &str) -> f64 {
        self.get(expression).as_f64().unwrap()
    }

    /// Picks an option of a `select`, counting from 0.
    #[track_caller]
    pub fn choose(&self, select: &str, option: usize) {
        let selector = format!("{select} option:nth-child({})", option + 1);
        let found = self.post(
            "/element",
            json!({ "using": "css selector", "value": selector }),
        );
        let id = found.as_object().unwrap().values().next().unwrap();
        self.post(
            &format!("/element/{}/click", id.as_str().unwrap()),
            json!({}),
        );
    }

    /// The visible text of the first element that matches.
    #[track_caller]
    pub fn text(&self, selector: &str) -> String {
        let text = self.get(&format!(
            "document.querySelector({}).innerText",
            json!(selector)
        ));
        text.as_str().unwrap().into()
    }

    pub fn press(&self, keys: &str) {
        let actions: Vec<Value> = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })))
            .collect();
        self.post(
            "/actions",
            json!({ "actions": [{ "type": "key", "id": "keys", "actions": actions }] }),
        );
    }

    /// With real pointer events, in the middle of the element.
    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.point("mouse", selector, 0.5, 1);
    }

    /// Moves a "mouse" or a "touch" to a share of the element's width, and clicks that many times.
    #[track_caller]
    pub fn point(&self, device: &str, selector: &str, share: f64, clicks: usize) {
        let place = self.get(&format!(
            "(element => {{
                element.scrollIntoView({{ block: 'center' }});
                const box = element.getBoundingClientRect();
                return [box.left + {share} * box.width, box.top + box.height / 2].map(Math.round);
            }})(document.querySelector({}))",
            json!(selector)
        ));
        let click = ["pointerDown", "pointerUp"].map(|kind| json!({ "type": kind, "button": 0 }));
        let mut actions =
            vec![json!({ "type": "pointerMove", "x": place[0], "y": place[1], "duration": 0 })];
        actions.extend(std::iter::repeat_n(click, clicks).flatten());
        let pointer = json!({ "type": "pointer", "id": device, "parameters": { "pointerType": device }, "actions": actions });
        self.post("/actions", json!({ "actions": [pointer] }));
    }

    #[track_caller]
    pub fn wait_until(&self, condition: &str) {
        let holds = |_| {
            std::thread::sleep(Duration::from_millis(50));
            self.get(condition) == true
        };
        assert!((0..600).any(holds), "never true: {condition}");
    }

    /// In CSS pixels. A narrow one behaves as a phone's.
    pub fn set_viewport(&self, width: u32, height: u32) {
        self.devtools(
            "Emulation.setDeviceMetricsOverride",
            json!({ "width": width, "height": height, "deviceScaleFactor": 2, "mobile": width < 600 }),
        );
    }

    #[track_caller]
    pub fn assert_no_console_errors(&self) {
        assert_eq!(
            self.post("/se/log", json!({ "type": "browser" })),
            json!([])
        );
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.agent.delete(&self.address).call();
        for process in [&mut self.driver].into_iter().chain(&mut self.screen) {
            let _ = process.kill().and_then(|()| process.wait());
        }
    }
}
