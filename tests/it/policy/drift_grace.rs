//! Without a lock, drift may be a colleague's running apply, so its correction waits for a while.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::{ARGUMENTS, Stack, assert_message, assert_status, file, text, write_config};
use crate::support::state_server::StateServer;
use crate::support::{Project, aws, unique, wait_for, wait_until};

const GRACE: Duration = Duration::from_secs(2);
const WITH_GRACE: &str = "mode: safe, driftGrace: 2s";
const DRIFT: [&str; 1] = ["undrift_file.a update drift"];

/// A stack that keeps the file `a`, once its first plan has been approved.
fn adopted(backend: &str, fields: &str) -> Stack {
    let stack = Stack::start(Project::new(&(file("a", "1") + backend)), fields);
    stack.approve(&stack.expect_held(&["undrift_file.a create"]));
    stack
}

fn s3(settings: &str) -> String {
    let bucket = unique("grace");
    aws::create_bucket(&bucket);
    format!(
        "terraform {{\nbackend \"s3\" {{\nbucket = {bucket:?}\nkey = \"web\"\n{settings}\n}}\n}}"
    )
}

#[track_caller]
fn expect_drift_left_alone(stack: &Stack) {
    stack.tamper("a");
    for _ in 0..2 {
        let status = stack.reconcile_and_confirm();
        assert_status(&status, "Drifted", &DRIFT);
        assert_message(&status, "driftGrace");
        assert_message(&status, "no lock");
    }
    stack.only_event("DriftDetected");
    stack.assert_file("a", "tampered");
}

#[track_caller]
fn expect_drift_corrected_at_once(stack: &Stack) -> Value {
    stack.tamper("a");
    let status = stack.reconcile_to("InSync", &[]);
    stack.assert_file("a", "1");
    status
}

fn is_corrected(stack: &Stack) -> bool {
    stack.project.read("a") == "1"
}

#[test]
fn a_stack_without_a_lock_says_so_and_in_auto_mode_corrects_at_once() {
    let server = StateServer::start();
    let stack = Stack::applied(&(file("a", "1") + &server.block_without_lock()), "mode: auto");
    assert_message(&expect_drift_corrected_at_once(&stack), "no lock");
}

#[test]
fn safe_mode_only_reports_drift_on_http_without_a_lock() {
    let server = StateServer::start();
    expect_drift_left_alone(&adopted(&server.block_without_lock(), "mode: safe"));
}

#[test]
#[ignore = "needs the lab"]
fn safe_mode_only_reports_drift_on_s3_without_a_lock() {
    let stack = adopted(&s3(""), "mode: safe");
    let in_sync = stack.daemon.status("web");
    expect_drift_left_alone(&stack);
    assert_message(&in_sync, "no lock");
}

#[test]
#[ignore = "needs the lab"]
fn safe_mode_corrects_drift_at_once_where_there_is_a_lock() {
    let server = StateServer::start();
    for backend in [server.block(), s3("use_lockfile = true")] {
        let status = expect_drift_corrected_at_once(&adopted(&backend, "mode: safe"));
        assert!(!text(&status["message"]).contains("no lock"), "{status:#}");
    }
}

#[test]
fn a_grace_of_zero_is_accepted_and_corrects_at_once() {
    let fields = "mode: safe, driftGrace: 0s";
    let project = Project::new(&file("a", "1"));
    write_config(&project, fields, 0);
    project.undrift(&format!("run {ARGUMENTS} --once")).ok();

    let server = StateServer::start();
    expect_drift_corrected_at_once(&adopted(&server.block_without_lock(), fields));
}

#[test]
fn drift_is_corrected_unasked_when_the_grace_has_passed() {
    let server = StateServer::start();
    let stack = adopted(&server.block_without_lock(), WITH_GRACE);
    let drifted_at = Instant::now();
    stack.tamper("a");
    stack.reconcile_and_confirm();
    wait_until("the correction", || is_corrected(&stack));
    assert!(drifted_at.elapsed() >= GRACE, "corrected after {:?}", drifted_at.elapsed());
}

#[test]
fn someone_elses_write_starts_the_grace_again() {
    let server = StateServer::start();
    // The long grace keeps the drift until the last write, however slow the cycles are.
    let mut stack = adopted(&server.block_without_lock(), "mode: safe, driftGrace: 1h");
    let write_state = || {
        let mut data = server.data();
        let mut state: Value = serde_json::from_str(data.state.as_ref().unwrap()).unwrap();
        state["serial"] = (state["serial"].as_u64().unwrap() + 1).into();
        data.state = Some(state.to_string());
    };
    stack.tamper("a");
    assert_status(&stack.reconcile_and_confirm(), "Drifted", &DRIFT);

    // A colleague's apply goes on writing for longer than the short grace.
    let mut first_write_seen = None;
    let written_at = wait_for("a write after the short grace", || {
        let written_at = Instant::now();
        write_state();
        stack.reconcile_and_confirm();
        let first_seen = *first_write_seen.get_or_insert_with(Instant::now);
        (written_at > first_seen + GRACE).then_some(written_at)
    });
    stack.set_fields(WITH_GRACE);
    wait_until("the correction", || is_corrected(&stack));
    assert!(written_at.elapsed() >= GRACE, "corrected {:?} after a write", written_at.elapsed());
}
