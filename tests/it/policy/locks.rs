//! Whose lock and whose write it is, on a backend that cannot be asked and that loses answers.

use serde_json::json;

use super::{ANSWER, Stack, discard_disk, expect, file, set_answer};
use crate::support::state_server::{Kept, StateServer};
use crate::support::{Project, wait_until};

/// A stack in `safe` mode that keeps the file `a`, once its first plan has been approved.
fn adopted(server: &StateServer) -> Stack {
    let main = server.block()
        + &file("a", "${var.size} ${local.answer}")
        + ANSWER
        + "variable \"size\" { default = \"small\" }\n";
    let project = Project::new(&main);
    set_answer(&project, "1");
    project.undrift("init").ok();
    let stack = Stack::start(project, "mode: safe");
    stack.approve(&stack.holds(&["undrift_file.a create"]));
    stack
}

/// Kills the daemon while it holds the lock, does `meanwhile`, and starts one without its disk.
fn succeeded(server: &StateServer, meanwhile: impl FnOnce(&Project)) -> Stack {
    let stack = adopted(server);
    stack.project.write("hold", "");
    stack.append(
        r#"resource "terraform_data" "slow" {
          provisioner "local-exec" { command = "touch begun; while [ -e hold ]; do sleep 0.05; done" }
        }"#,
    );
    wait_until("the apply to store its object", || {
        stack.project.exists("begun") && server.kept().state.as_ref().unwrap().contains("slow")
    });
    stack.crash(|project| {
        project.remove("hold");
        discard_disk(project);
        meanwhile(project);
    })
}

/// A colleague ends the dead run's lock, and applies other variables.
fn hotfix(server: &StateServer, project: &Project) {
    server.kept().lock = None;
    project.undrift("apply -auto-approve -var size=large").ok();
}

#[track_caller]
fn expect_hotfix_reported_and_held(stack: &Stack) {
    stack.holds(&["undrift_file.a update"]);
    stack.has("a", "large 1");
    assert!(!stack.events("StateChanged").is_empty());
}

#[test]
fn a_successor_leaves_a_colleagues_lock_alone() {
    let server = StateServer::start();
    server.kept().unlocks_for_any_id = true;
    let theirs = json!({"ID": "theirs", "Who": "colleague@laptop", "Operation": "OperationTypeApply",
        "Created": "2026-01-01T00:00:00Z"});
    let stack = succeeded(&server, |project| {
        hotfix(&server, project);
        server.kept().lock = Some(theirs.to_string());
    });
    stack.confirmed();
    let lock = server.kept().lock.take();
    assert_eq!(lock, Some(theirs.to_string()), "the colleague's lock was ended");
    expect_hotfix_reported_and_held(&stack);
}

#[test]
fn a_successor_does_not_take_a_colleagues_write_for_the_dead_runs() {
    let server = StateServer::start();
    let stack = succeeded(&server, |project| hotfix(&server, project));
    expect_hotfix_reported_and_held(&stack);
}

#[test]
fn a_successor_ends_the_dead_runs_own_lock_and_knows_its_write() {
    let server = StateServer::start();
    server.kept().unlocks_for_any_id = true;
    let stack = succeeded(&server, |_| ());
    stack.holds(&["terraform_data.slow replace"]);
    assert!(server.kept().lock.is_none());
    assert!(stack.events("StateChanged").is_empty());
}

#[test]
fn a_stack_is_not_blocked_by_its_own_lock_whose_answer_was_lost() {
    let server = StateServer::start();
    let stack = adopted(&server);
    server.kept().loses_answer_to = Some("LOCK");
    stack.tamper("a");
    stack.daemon.reconcile("web");
    assert!(server.kept().loses_answer_to.is_none(), "no lock was asked for");

    stack.daemon.reconcile("web");
    expect(&stack.confirmed(), "InSync", &[]);
    stack.has("a", "small 1");
    assert!(server.kept().lock.is_none());
}

/// Applies one change while the server misbehaves, and expects the next to go without approval.
fn expect_own_write_to_be_known(misbehave: impl FnOnce(&mut Kept)) {
    let server = StateServer::start();
    let stack = adopted(&server);
    misbehave(&mut server.kept());
    set_answer(&stack.project, "2");
    stack.daemon.reconcile("web");
    stack.has("a", "small 2");

    set_answer(&stack.project, "3");
    server.kept().refuses_unlocks = false;
    let status = stack.confirmed();
    assert_eq!(stack.events("StateChanged").first(), None, "{status:#}");
    expect(&status, "InSync", &[]);
    stack.has("a", "small 3");
    assert!(server.kept().lock.is_none());
}

#[test]
fn a_write_is_still_the_stacks_own_when_the_answer_to_its_unlock_is_lost() {
    expect_own_write_to_be_known(|kept| kept.loses_answer_to = Some("UNLOCK"));
}

#[test]
fn a_write_is_still_the_stacks_own_when_its_unlock_fails() {
    expect_own_write_to_be_known(|kept| kept.refuses_unlocks = true);
}
