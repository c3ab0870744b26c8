//! `undrift run` in a project, on a free port, and its HTTP routes.

use std::path::PathBuf;
use std::sync::LazyLock;

use regex::Regex;
use reqwest::{Method, RequestBuilder};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::{Finished, Project, Running, WAIT_TIMEOUT, poll};

/// A running `undrift run`. Dropping it sends SIGKILL, and prints its log if the test is failing.
pub struct Daemon {
    pub process: Running,
    pub url: String,
    pub token: String,
}

impl Project {
    /// Where the daemon keeps its data unless told otherwise.
    pub fn data_dir(&self) -> PathBuf {
        self.home().join(".local/state/undrift")
    }

    /// Starts `undrift run ARGUMENTS`, which must log at the level `info` or finer. The stack of
    /// the directory `.` is named `work`. Commands such as `self.undrift("status")` find this
    /// daemon.
    #[track_caller]
    pub fn daemon(&self, arguments: &str) -> Daemon {
        let mut command = self.command(&format!("undrift run {arguments}"));
        Daemon::start(command.env("UNDRIFT_LISTEN", "127.0.0.1:0"))
    }
}

impl Daemon {
    /// Starts a daemon from a command that [`Project::daemon`] cannot make. The command must let
    /// the daemon choose its own port.
    #[track_caller]
    pub fn start(command: &mut std::process::Command) -> Self {
        static URL: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"listening on (https?://[\d.:]+)\D"#).unwrap());
        static DATA_DIR: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"data_dir"?[=:]"?([^"\n]+)["\n]"#).unwrap());
        let mut process = Running::start(command);
        let found = |process: &Running| {
            let log = process.output();
            Some((URL.captures(&log)?[1].to_owned(), DATA_DIR.captures(&log)?[1].to_owned()))
        };
        poll(|| (!process.is_running() || found(&process).is_some()).then_some(()));
        let (url, data_dir) = found(&process).expect("the daemon did not start");
        let given = command.get_envs().find(|(name, _)| *name == "UNDRIFT_TOKEN");
        let token = match given.and_then(|(_, token)| token) {
            Some(token) => token.to_string_lossy().into_owned(),
            None => std::fs::read_to_string(format!("{data_dir}/token")).unwrap(),
        };
        let daemon = Self { process, url, token: token.trim().to_owned() };
        // The daemon answers only once it knows its stacks.
        daemon.get("/healthz");
        daemon
    }

    pub fn log(&self) -> String {
        self.process.output()
    }

    /// A request that carries the daemon's token.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        request(method, &format!("{}{path}", self.url)).bearer_auth(&self.token)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> HttpResponse {
        send(self.request(Method::GET, path))
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> HttpResponse {
        send(self.request(Method::POST, path).json(body))
    }

    #[track_caller]
    pub fn status(&self, stack: &str) -> Value {
        self.get(&route(stack, "")).json()
    }

    #[track_caller]
    pub fn plan(&self, stack: &str) -> Value {
        self.get(&route(stack, "/plan")).json()
    }

    /// The status after a cycle that began after this call.
    #[track_caller]
    pub fn reconcile(&self, stack: &str) -> Value {
        self.post(&route(stack, "/reconcile?wait=true"), &Value::Null).json()
    }

    #[track_caller]
    pub fn approve(&self, stack: &str, id: &str) -> HttpResponse {
        self.post(&route(stack, "/approve"), &json!({"id": id}))
    }

    /// Waits for a status for which `holds` is true. The stack need not exist yet.
    #[track_caller]
    pub fn wait_for_status(&self, stack: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let current = || Some(self.get(&route(stack, ""))).filter(|answer| answer.code == 200);
        let found = poll(|| current().map(|answer| answer.json()).filter(&holds));
        found.unwrap_or_else(|| panic!("gave up waiting, at {}", self.get(&route(stack, "")).text))
    }

    #[track_caller]
    pub fn wait_for_phase(&self, stack: &str, phase: &str) -> Value {
        self.wait_for_status(stack, |status| status["phase"] == phase)
    }

    /// A stack's events with this reason, oldest first.
    #[track_caller]
    pub fn events(&self, stack: &str, reason: &str) -> Vec<Value> {
        let all = self.get("/api/v1/events").json().as_array().unwrap().clone();
        all.into_iter()
            .filter(|event| event["stack"] == stack && event["reason"] == reason)
            .collect()
    }

    /// Waits for an event with this reason, and returns the latest.
    #[track_caller]
    pub fn wait_for_event(&self, stack: &str, reason: &str) -> Value {
        let found = poll(|| self.events(stack, reason).pop());
        found.unwrap_or_else(|| panic!("no {reason} in {}", self.get("/api/v1/events").text))
    }

    #[track_caller]
    pub fn metrics(&self) -> String {
        self.get("/metrics").is(200).text.clone()
    }

    /// The sum of the series that have these labels, if there are any.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let value = |line: &str| {
            let (series, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            let labelled =
                labels.iter().all(|(key, text)| series.contains(&format!("{key}={text:?}")));
            (labelled && (series.is_empty() || series.starts_with('{')))
                .then(|| value.parse().unwrap())
        };
        self.metrics().lines().filter_map(value).reduce(|sum: f64, value| sum + value)
    }

    /// The ids of the daemon's child processes whose names contain `name`, such as
    /// `terraform-prov`.
    pub fn children(&self, name: &str) -> Vec<u32> {
        let child = |entry: std::fs::DirEntry| {
            let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
            // The line reads `PID (NAME) STATE PARENT ...`.
            let (id_and_name, rest) = stat.rsplit_once(") ")?;
            let is_child = rest.split(' ').nth(1)?.parse() == Ok(self.process.id());
            if !is_child || !id_and_name.contains(name) {
                return None;
            }
            id_and_name.split(' ').next()?.parse().ok()
        };
        std::fs::read_dir("/proc").unwrap().flatten().filter_map(child).collect()
    }

    /// Sends SIGTERM, and waits for the end.
    #[track_caller]
    pub fn stop(mut self) -> Finished {
        self.process.signal(Signal::TERM).wait()
    }
}

fn route(stack: &str, rest: &str) -> String {
    format!("/api/v1/stacks/{}{rest}", stack.replace('/', "%2F"))
}

pub struct HttpResponse {
    pub code: u16,
    pub text: String,
}

impl HttpResponse {
    #[track_caller]
    pub fn is(&self, code: u16) -> &Self {
        assert_eq!(self.code, code, "{}", self.text);
        self
    }

    /// The body of a request that must have succeeded.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.is(200).text).unwrap()
    }
}

/// A request to a server that the test has started. The server's certificate is not checked.
pub fn request(method: Method, url: &str) -> RequestBuilder {
    static HTTP: LazyLock<reqwest::Client> = LazyLock::new(|| {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let builder = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0);
        builder.tls_danger_accept_invalid_certs(true).timeout(WAIT_TIMEOUT).build().unwrap()
    });
    HTTP.request(method, url)
}

#[track_caller]
pub fn send(request: RequestBuilder) -> HttpResponse {
    try_send(request).unwrap()
}

pub fn try_send(request: RequestBuilder) -> reqwest::Result<HttpResponse> {
    runtime().block_on(async {
        let response = request.send().await?;
        Ok(HttpResponse { code: response.status().as_u16(), text: response.text().await? })
    })
}

/// The runtime of the tests' own clients and servers.
pub fn runtime() -> &'static Runtime {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    &RUNTIME
}
