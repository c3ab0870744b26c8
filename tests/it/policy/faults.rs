//! Crashes, signals, failed writes, dead providers and files that are half written.

use std::io::Write;

use reqwest::Method;
use rustix::process::{Pid, Signal, kill_process};

use super::{
    ARGUMENTS, Stack, assert_message, assert_status, discard_disk, file, local_file, write_config,
};
use crate::support::daemon::send;
use crate::support::state_server::StateServer;
use crate::support::{Project, aws, unique, wait_until};

const SLOW_CREATE: &str = r#"
    resource "time_sleep" "slow" {
      create_duration = "1h"
      depends_on      = [undrift_file.first]
    }
"#;

/// Kills the daemon in the middle of a create, and expects the next one to ask before trying again.
fn survives_a_crash(backend: &str, meanwhile: impl FnOnce(&Project)) {
    let main = file("first", "1") + SLOW_CREATE + backend;
    let stack = Stack::start(Project::new(&main), "mode: auto");
    let applies = [("method", "ApplyResourceChange")];
    wait_until("the create", || {
        stack.daemon.metric("undrift_provider_calls_total", &applies).is_some()
    });
    let stack = stack.restart_after_kill(|project| {
        project.edit("main.tf", "1h", "1ms");
        meanwhile(project);
    });

    let status = stack.daemon.wait_for_phase("web", "AwaitingApproval");
    assert_message(&status, "may exist already");
    let unknown = stack.events("OutcomeUnknown");
    assert_eq!(unknown.iter().filter(|event| event["address"] == "time_sleep.slow").count(), 1);
    assert!(stack.events("StateChanged").is_empty());
    stack.approve(super::text(&status["approvalId"]));
    assert_eq!(stack.daemon.status("web")["resources"], 2);
}

#[test]
#[ignore = "needs the lab"]
fn after_a_crash_the_journal_is_replayed_and_the_unfinished_create_waits() {
    survives_a_crash("", |_| ());
}

#[test]
#[ignore = "needs the lab"]
fn a_successor_without_the_journal_takes_over_the_lock() {
    let bucket = unique("successor");
    aws::create_bucket(&bucket);
    let settings = format!("bucket = {bucket:?}\nkey = \"web\"\nuse_lockfile = true");
    survives_a_crash(&format!("terraform {{\nbackend \"s3\" {{\n{settings}\n}}\n}}"), |project| {
        send(aws::call("s3", Method::GET, &format!("{bucket}/web.tflock"))).is(200);
        discard_disk(project);
    });

    let server = StateServer::start();
    survives_a_crash(&server.block(), discard_disk);
    assert_eq!(server.data().lock, None);
}

#[test]
fn results_that_the_backend_refuses_are_kept_and_never_planned_over() {
    let server = StateServer::start();
    let stack = Stack::applied(&(server.block() + &file("a", "1")), "mode: auto");
    server.data().refuses_writes = true;
    stack.append("resource \"terraform_data\" \"once\" {\n provisioner \"local-exec\" { command = \"echo made >> log\" }\n}");
    stack.daemon.wait_for_phase("web", "Failed");
    assert!(!stack.events("ApplyFailed").is_empty());
    let stack = stack.restart_after_kill(|_| ());
    assert_eq!(stack.daemon.reconcile("web")["phase"], "Failed");
    assert!(server.data().lock.is_some(), "others must not plan from the older state");

    server.data().refuses_writes = false;
    stack.reconcile_to("InSync", &[]);
    stack.assert_file("log", "made\n");
    assert_eq!(server.data().lock, None);
    assert!(server.data().state.as_ref().unwrap().contains("once"));
    assert!(stack.events("StateChanged").is_empty());
}

const GATED: &str = r#"
    resource "terraform_data" "gated" {
      provisioner "local-exec" { command = "touch begun; until [ -e go ]; do sleep 0.05; done" }
    }
    resource "undrift_file" "later" {
      path    = "later"
      content = terraform_data.gated.id
    }
"#;

#[test]
fn when_the_grace_period_ends_the_unfinished_object_is_saved() {
    let project = Project::new(GATED);
    let daemon = project.daemon(". --grace-period 100ms");
    wait_until("the apply", || project.exists("begun"));
    assert_eq!(daemon.status("work")["phase"], "Applying");
    daemon.stop().ok();

    let state = project.read_json("terraform.tfstate");
    assert_eq!(state["resources"][0]["instances"][0]["status"], "tainted", "{state}");
    assert!(!project.exists("later") && !project.exists(".terraform.tfstate.lock.info"));
}

#[test]
fn a_slow_apply_starves_no_other_stack_and_can_be_suspended() {
    let project = Project::empty();
    project.write("slow/main.tf", GATED).write("quick/main.tf", file("a", "1"));
    let daemon = project.daemon("slow quick --concurrency 1 --interval 1h");
    wait_until("the apply", || project.exists("slow/begun"));
    assert_status(&daemon.reconcile("quick"), "InSync", &[]);

    project.undrift("suspend slow").ok();
    project.write("slow/go", "");
    assert_eq!(daemon.wait_for_phase("slow", "Suspended")["resources"], 1);
    assert!(!project.exists("slow/later"));
    project.undrift("resume slow").ok();
    daemon.wait_for_phase("slow", "InSync");
}

#[test]
#[ignore = "needs the lab"]
fn a_provider_that_dies_or_freezes_fails_one_cycle() {
    let project = Project::new(&file("first", "1"));
    write_config(&project, "mode: auto", 0);
    let daemon = project.daemon(&format!("{ARGUMENTS} --provider-silence-timeout 3s"));
    let stack = Stack { daemon, project, edition: 0 };
    for (number, signal) in [(1, Signal::KILL), (2, Signal::STOP)] {
        stack.project.write("main.tf", file("first", "1") + SLOW_CREATE);
        if number > 1 {
            let status = stack.daemon.reconcile("web");
            stack.daemon.approve("web", super::text(&status["approvalId"])).json();
        }
        let applies = [("method", "ApplyResourceChange")];
        let begun =
            || stack.daemon.metric("undrift_provider_calls_total", &applies) == Some(number.into());
        wait_until("the create", begun);
        let provider = stack.daemon.children("terraform-prov")[0];
        kill_process(Pid::from_raw(provider as i32).unwrap(), signal).unwrap();

        stack.expect_approval(&["time_sleep.slow create config"]);
        assert_eq!(
            stack.metric("undrift_reconciles_total", &[("result", "error")]),
            f64::from(number)
        );
        assert!(!stack.daemon.children("terraform-prov").contains(&provider));
    }
    assert_eq!(stack.events("ApplyFailed")[0]["address"], "time_sleep.slow");
    stack.project.write("main.tf", file("first", "1") + &local_file("b", "1"));
    stack.reconcile_to("InSync", &[]);
}

#[test]
fn a_file_that_is_broken_missing_or_half_written_causes_no_delete() {
    let stack = Stack::applied(&(file("a", "1") + &file("b", "1")), "mode: auto");
    stack.project.write("main.tf", file("a", "2") + "resource {");
    assert_message(&stack.daemon.wait_for_phase("web", "Failed"), "main.tf:5");
    stack.project.remove("main.tf");
    assert_message(&stack.reconcile_to("Failed", &[]), "no .tf file");

    let mut half = std::fs::File::create(stack.project.path("main.tf")).unwrap();
    half.write_all(file("a", "1").as_bytes()).unwrap();
    assert_message(&stack.daemon.reconcile("web"), "main.tf is still being written");
    half.write_all(file("b", "1").as_bytes()).unwrap();
    drop(half);
    stack.daemon.wait_for_phase("web", "InSync");
    assert!(stack.events("Deleted").is_empty() && stack.events("Updated").is_empty());
}
