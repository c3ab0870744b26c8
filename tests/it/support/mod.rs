//! What the tests share: a project directory, programs run in it, and waiting.

pub mod aws;
pub mod cloud_server;
pub mod daemon;
pub mod forge;
pub mod gitea;
mod port;
mod process;
mod project;
#[path = "../../../src/core/install/tests/registry.rs"]
pub mod registry;
pub mod server;
mod shipped;
pub mod state_server;
pub mod tls;

use std::time::{Duration, Instant};

pub use port::{ReservedPort, reserve_port};
pub use process::{Finished, Running, freeze};
pub use project::Project;
pub use shipped::{read_shipped, shipped};

/// How long any wait may last. It is generous because all tests share two cores in CI, and only a
/// failing test waits this long.
const WAIT_TIMEOUT: Duration = Duration::from_secs(240);

/// Calls `found` until it returns a value, and fails the test after [`WAIT_TIMEOUT`].
#[track_caller]
pub fn wait_for<T>(what: &str, found: impl FnMut() -> Option<T>) -> T {
    poll(found).unwrap_or_else(|| panic!("gave up waiting for {what}"))
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// As [`wait_for`], but returns `None` on a timeout, so that the caller can describe the failure.
pub fn poll<T>(mut found: impl FnMut() -> Option<T>) -> Option<T> {
    let started = Instant::now();
    let mut pause = Duration::from_millis(5);
    while started.elapsed() < WAIT_TIMEOUT {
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

/// Creates a database in the lab's PostgreSQL, and returns its connection string. Tests cannot share
/// a database, because Terraform locks all of a database while it creates a state in any schema.
pub fn new_database() -> String {
    let name = unique("db");
    let server = lab("PG_CONN_STR");
    Project::empty().run(&format!("psql {server} -c 'CREATE DATABASE {name}'")).ok();
    server.replace("/postgres?", &format!("/{name}?"))
}

/// A variable that `tests/lab/lab` exports. Outside the lab, it could name someone's real cluster.
#[track_caller]
pub fn lab(name: &str) -> String {
    assert!(inherited_variable("UNDRIFT_LAB").is_some(), "run this under `tests/lab/lab with`");
    inherited_variable(name)
        .unwrap_or_else(|| panic!("{name} is not set: run this under `tests/lab/lab with`"))
}

#[expect(clippy::disallowed_methods, reason = "the lab describes itself in the environment")]
pub fn inherited_variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}
