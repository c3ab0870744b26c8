//! Headless Chromium, driven over WebDriver.

use std::path::PathBuf;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::daemon::{request, send, try_send};
use crate::support::{Project, Running, inherited_variable, poll, reserve_port};

const TAB: char = '\u{e004}';
pub const ENTER: char = '\u{e007}';

/// Chromium's flags. With these, Chromium reaches nothing but loopback.
const FLAGS: [&str; 9] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/// An expression that stops the page's updates until the next click, since an update could move or
/// replace an element under the mouse. A hidden page fetches nothing, and drops an awaited answer.
const HOLD_UPDATES_UNTIL_CLICK: &str = "(() => {
    const announce = () => document.dispatchEvent(new Event('visibilitychange'));
    const resume = () => { delete document.hidden; announce(); };
    Object.defineProperty(document, 'hidden', {value: true, configurable: true});
    announce();
    addEventListener('click', resume, {once: true, capture: true});
})()";

pub struct Browser {
    session: String,
    _driver: Running,
    _home: Project,
}

fn on_path(program: &str) -> PathBuf {
    let path = inherited_variable("PATH").unwrap_or_default();
    let found =
        std::env::split_paths(&path).map(|dir| dir.join(program)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{program} is not on PATH"))
}

impl Browser {
    pub fn start() -> Self {
        let home = Project::empty();
        // With `--port=0`, chromedriver takes a port that is free on ::1, and exits if the same
        // port is in use on 127.0.0.1.
        let reserved = reserve_port();
        let port = reserved.number;
        let mut driver = home.start(&format!("chromedriver --port={port}"));
        driver.wait_for_output("started successfully");

        let profile = format!("--user-data-dir={}", home.root().display());
        let mut flags = [&FLAGS[..], &[&profile, "--window-size=1000,500"]].concat();
        // Chromium does not start as root with its sandbox on.
        if rustix::process::geteuid().is_root() {
            flags.push("--no-sandbox");
        }
        let wanted = json!({"capabilities": {"alwaysMatch": {
            "goog:chromeOptions": {"binary": on_path("chromium"), "args": flags},
            "goog:loggingPrefs": {"browser": "SEVERE"},
        }}});
        let url = format!("http://127.0.0.1:{port}/session");
        let made = send(request(Method::POST, &url).json(&wanted)).json();
        let session = format!("{url}/{}", made["value"]["sessionId"].as_str().unwrap());
        Self { session, _driver: driver, _home: home }
    }

    #[track_caller]
    fn command(&self, name: &str, body: &Value) -> Value {
        let url = format!("{}/{name}", self.session);
        send(request(Method::POST, &url).json(body)).json()["value"].take()
    }

    pub fn open(&self, url: &str) {
        self.command("url", &json!({"url": url}));
    }

    /// As [`Browser::start`], with the window of a small laptop.
    pub fn start_1280_wide() -> Self {
        let browser = Self::start();
        browser.command("window/rect", &json!({"width": 1280, "height": 1100}));
        browser
    }

    pub fn reload(&self) {
        self.command("refresh", &json!({}));
    }

    pub fn set_latency(&self, milliseconds: u32) {
        let conditions = json!({"latency": milliseconds, "throughput": 1 << 30});
        self.command("chromium/network_conditions", &json!({"network_conditions": conditions}));
    }

    /// Keeps the page as it is between two of its updates, until another is loaded.
    pub fn hold_updates(&self) {
        self.value("void (window.fetch = () => new Promise(() => {}))");
        self.value("document.dispatchEvent(new Event('visibilitychange'))");
    }

    /// Does something in a new tab, closes that, and returns to this one.
    pub fn in_another_tab(&self, action: impl FnOnce()) {
        let url = format!("{}/window", self.session);
        let first = send(request(Method::GET, &url)).json()["value"].take();
        let second = self.command("window/new", &json!({"type": "tab"}));
        self.command("window", &json!({"handle": second["handle"]}));
        action();
        send(request(Method::DELETE, &url)).is(200);
        self.command("window", &json!({"handle": first}));
    }

    /// Clicks an element with the mouse, once the element is shown.
    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.click_times(selector, 1);
    }

    /// Clicks an element several times, as quickly as in a double click.
    #[track_caller]
    pub fn click_times(&self, selector: &str, times: usize) {
        self.wait_until(&format!("document.readyState == 'complete' && {}", shows(selector, "")));
        self.value(HOLD_UPDATES_UNTIL_CLICK);
        let element = format!("document.querySelector({selector:?})");
        self.value(&format!("{element}.scrollIntoView({{block: 'center'}})"));
        let origin = self.value(&element);
        let mut actions = vec![json!({"type": "pointerMove", "origin": origin, "x": 0, "y": 0})];
        for _ in 0..times {
            actions.push(json!({"type": "pause", "duration": 50}));
            actions.extend(
                ["pointerDown", "pointerUp"].map(|kind| json!({"type": kind, "button": 0})),
            );
        }
        let mouse = json!({"type": "pointer", "id": "mouse", "actions": actions});
        self.command("actions", &json!({"actions": [mouse]}));
    }

    /// Whether an element that is shown has these words now.
    #[track_caller]
    pub fn shows(&self, selector: &str, words: &str) -> bool {
        self.value(&shows(selector, words)) == true
    }

    /// Presses each key, wherever the focus is.
    pub fn press(&self, keys: impl IntoIterator<Item = char>) {
        let stroke = |key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        let actions: Vec<_> = keys.into_iter().flat_map(stroke).collect();
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": actions});
        self.command("actions", &json!({"actions": [keyboard]}));
    }

    #[track_caller]
    pub fn tab_to(&self, words: &str) {
        let reached = (0..50).any(|_| {
            self.press([TAB]);
            self.value("document.activeElement.textContent") == words
        });
        assert!(reached, "the keyboard does not reach {words:?}");
    }

    #[track_caller]
    pub fn value(&self, expression: &str) -> Value {
        self.command("execute/sync", &script(expression))
    }

    /// Waits until an element that is shown has these words. The page may be replaced meanwhile.
    #[track_caller]
    pub fn wait_for(&self, selector: &str, words: &str) {
        self.wait_until(&shows(selector, words));
    }

    #[track_caller]
    pub fn wait_until(&self, condition: &str) {
        let url = format!("{}/execute/sync", self.session);
        let holds = || {
            let answer = send(request(Method::POST, &url).json(&script(condition)));
            (answer.code == 200 && answer.json()["value"] == true).then_some(())
        };
        let held = poll(holds).is_some();
        assert!(held, "never {condition}, at {}", self.value("document.body.innerText"));
    }

    /// Errors of scripts, and all that the content security policy has blocked.
    pub fn console_errors(&self) -> Vec<Value> {
        let log = self.command("se/log", &json!({"type": "browser"}));
        log.as_array()
            .unwrap()
            .iter()
            .filter(|entry| entry["source"] != "network")
            .cloned()
            .collect()
    }
}

fn shows(selector: &str, words: &str) -> String {
    format!(
        "[...document.querySelectorAll({selector:?})]
            .some(it => it.checkVisibility() && it.textContent.includes({words:?}))"
    )
}

fn script(expression: &str) -> Value {
    json!({"script": format!("return {expression}"), "args": []})
}

impl Drop for Browser {
    /// The browser would outlive a driver that is only killed.
    fn drop(&mut self) {
        let _ = try_send(request(Method::DELETE, &self.session));
    }
}
