//! What the tests share: a project directory, programs run in it, and waiting.

pub mod cloud_server;
pub mod daemon;
pub mod gitea;
mod process;
mod project;
#[path = "../../../src/core/install/tests/registry.rs"]
pub mod registry;
pub mod server;
mod shipped;
pub mod state_server;
pub mod tls;

use std::net::TcpListener;
use std::time::{Duration, Instant};

pub use process::{Ran, Running};
pub use project::Project;
pub use shipped::{read_shipped, shipped};

/// Generous, since all tests share two cores in CI. Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(240);

/// Asks until `found` has an answer, and fails the test if it never has.
#[track_caller]
pub fn wait_for<T>(what: &str, found: impl FnMut() -> Option<T>) -> T {
    poll(found).unwrap_or_else(|| panic!("gave up waiting for {what}"))
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// As [`wait_for`], for callers that have more to say about a failure.
pub fn poll<T>(mut found: impl FnMut() -> Option<T>) -> Option<T> {
    let (started, mut pause) = (Instant::now(), Duration::from_millis(5));
    while started.elapsed() < PATIENCE {
        if let Some(answer) = found() {
            return Some(answer);
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(200));
    }
    None
}

/// `prefix` and some lower-case letters: a fit name for a bucket, a namespace or an SQL schema.
pub fn unique(prefix: &str) -> String {
    prefix.chars().chain((0..10).map(|_| rand::random_range('a'..='z'))).collect()
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A variable that `tests/lab/lab` exports.
#[track_caller]
pub fn lab(name: &str) -> String {
    inherited(name)
        .unwrap_or_else(|| panic!("{name} is not set: run this under `tests/lab/lab with`"))
}

#[expect(clippy::disallowed_methods, reason = "the lab describes itself in the environment")]
pub fn inherited(name: &str) -> Option<String> {
    std::env::var(name).ok()
}
