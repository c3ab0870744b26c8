//! What the status, the events and the metrics say is what has happened.

use serde_json::Value;

use super::{Stack, assert_message, file, text};
use crate::support::{Project, unique};

#[test]
fn a_failed_replacement_stays_in_the_status_with_what_it_destroyed() {
    let main = r#"
        resource "terraform_data" "db" {
          triggers_replace = "first"
          provisioner "local-exec" {
            when    = destroy
            command = "test ! -e refuse"
          }
        }
        resource "terraform_data" "app" { triggers_replace = terraform_data.db.id }
    "#;
    let stack = Stack::applied(&(file("other", "1") + main), "");
    stack.project.write("refuse", "").edit("main.tf", "first", "second");
    let id = stack.expect_approval(&[
        "terraform_data.app replace config",
        "terraform_data.db replace config",
    ]);
    stack.daemon.approve("web", &id).json();
    let left = ["terraform_data.app create config", "terraform_data.db replace config"];
    stack.daemon.wait_for_event("web", "ApplyFailed");
    stack.expect_approval(&left);
    assert_message(
        &stack.only_event("Deleted"),
        "terraform_data.app was deleted, but its replace was not completed",
    );
    assert_eq!(stack.metric("undrift_changes_applied_total", &[("action", "delete")]), 1.0);

    // Neither a restart nor a correction of something else makes it a success.
    let stack = stack
        .restart_after_kill(|project| std::fs::write(project.path("other"), "tampered").unwrap());
    let status = stack.reconcile_to("AwaitingApproval", &left);
    stack.assert_file("other", "1");
    assert_message(&status["lastFailure"], "exit status 1");
    assert_message(&status, "the last apply failed");
    assert_eq!(stack.metric("undrift_apply_failed", &[]), 1.0);
    stack.project.undrift("status web").says("Failed:");

    stack.project.remove("refuse");
    stack.approve(text(&status["approvalId"]));
    assert_eq!(stack.daemon.status("web")["lastFailure"], Value::Null);
    assert_eq!(stack.metric("undrift_apply_failed", &[]), 0.0);
}

const IGNORING: &str = "mode: auto, ignoreDrift: [{match: '*.a', attributes: [content]}]";

#[test]
fn an_edit_of_an_ignored_attribute_waits_for_approval() {
    let stack = Stack::applied(&(file("a", "first") + &file("b", "1")), IGNORING);
    let applied = stack.daemon.status("web")["appliedRevision"].clone();
    stack.tamper("a");
    stack.project.edit("main.tf", "first", "second");
    let id = stack.expect_approval(&["undrift_file.a update config"]);
    assert_message(&stack.only_event("ApprovalRequired"), "under ignoreDrift");

    let stack =
        stack.restart_after_kill(|project| std::fs::write(project.path("b"), "tampered").unwrap());
    assert_eq!(stack.expect_approval(&["undrift_file.a update config"]), id);
    assert_eq!(stack.daemon.status("web")["appliedRevision"], applied);
    stack.approve(&id);
    stack.assert_file("a", "second");

    stack.tamper("a");
    stack.append(&file("c", "1"));
    stack.reconcile_to("InSync", &[]);
    stack.assert_file("a", "tampered");
}

#[test]
fn an_ignored_value_that_moves_without_an_edit_stays_ignored() {
    let data = r#"data "terraform_remote_state" "other" {
        backend = "local"
        config  = { path = "../other.tfstate" }
    }
    "#;
    let project =
        Project::new(&(file("a", "${data.terraform_remote_state.other.outputs.v}") + data));
    let answer = |value: &str| {
        let outputs = serde_json::json!({"v": {"type": "string", "value": value}});
        serde_json::json!({"version": 4, "serial": 1, "lineage": "l", "outputs": outputs})
            .to_string()
    };
    project.write("../other.tfstate", answer("first"));
    let stack = Stack::start(project, IGNORING);
    stack.reconcile_to("InSync", &[]);
    stack.project.write("../other.tfstate", answer("second"));
    stack.append("# A comment.\n");
    stack.reconcile_to("InSync", &[]);
    stack.assert_file("a", "first");
}

#[test]
#[ignore = "needs the lab"]
fn an_edit_of_default_tags_is_not_drift() {
    let main = r#"
        provider "aws" {
          region = "us-west-2"
          default_tags { tags = { Team = "web", Old = "yes" } }
        }
        resource "aws_ssm_parameter" "a" {
          name  = "NAME"
          type  = "String"
          value = "1"
          tags  = { Own = "yes" }
        }"#;
    let rules = "rules: [{cause: drift, then: approve}]";
    let stack = Stack::applied_on_aws(&main.replace("NAME", &unique("tags")), rules);
    stack.project.edit("main.tf", r#"Team = "web", Old = "yes""#, r#"Team = "shop""#);
    stack.reconcile_to("InSync", &[]);
    assert_message(&stack.only_event("Updated"), "cause: config");
    assert!(stack.events("DriftDetected").is_empty() && stack.events("DriftCorrected").is_empty());
}

#[test]
fn drift_is_named_without_the_attributes_that_only_an_edit_changes() {
    let stack = Stack::applied(&file("a", "1"), "rules: [{actions: [update], then: approve}]");
    stack.project.edit("main.tf", "content =", "mode = \"0600\"\ncontent =");
    stack.expect_approval(&["undrift_file.a update config"]);
    stack.tamper("a");
    stack.expect_approval(&["undrift_file.a update config"]);
    assert_message(&stack.only_event("DriftDetected"), "outside of undrift (content)");
}

#[test]
fn suspend_and_resume_are_events_and_a_suspended_stack_keeps_its_figures() {
    let mut stack = Stack::applied(&(file("a", "1") + &file("b", "1")), "");
    stack.project.write("main.tf", file("a", "1"));
    stack.expect_approval(&["undrift_file.b delete config"]);
    for _ in 0..2 {
        stack.project.undrift("suspend web").ok();
    }
    stack = stack.restart_after_kill(|_| ());
    let status = stack.reconcile_to("Suspended", &["undrift_file.b delete config"]);
    assert!(status["resources"] == 2 && status["checked"] == false, "{status}");
    stack.project.undrift("resume web").ok();
    stack.only_event("Suspended");
    stack.only_event("Resumed");

    stack.set_fields("suspend: true");
    stack.set_fields("");
    assert_eq!([stack.events("Suspended").len(), stack.events("Resumed").len()], [2, 2]);
}

#[test]
fn drift_that_recurs_every_few_cycles_is_not_converging() {
    let stack = Stack::applied(&file("fought", "1"), "");
    for _ in 0..5 {
        stack.tamper("fought");
        for _ in 0..3 {
            stack.reconcile_to("InSync", &[]);
        }
    }
    assert_message(
        &stack.only_event("NotConverging"),
        "undrift_file.fought needs the same update (content)",
    );
    assert_eq!(stack.metric("undrift_not_converging_resources", &[]), 1.0);
}

#[test]
fn an_attribute_that_holds_the_time_is_named_and_fails_nothing() {
    let main = file("a", "${local.stamp}") + "locals { stamp = \"at ${timestamp()}\" }\n";
    let stack = Stack::start(Project::new(&main), "");
    for _ in 0..4 {
        stack.daemon.reconcile("web");
    }
    let words = "content of undrift_file.a holds timestamp()";
    assert_message(&stack.reconcile_to("Drifted", &["undrift_file.a update data"]), words);
    assert_message(&stack.only_event("NotConverging"), words);
}

#[test]
fn an_edit_of_an_ignored_attribute_waits_although_its_resource_moves() {
    let fields = "mode: auto, ignoreDrift: [{match: 'undrift_file.*', attributes: [content]}]";
    let stack = Stack::applied(&file("a", "first"), fields);
    let moved = "moved {\nfrom = undrift_file.a\nto = undrift_file.b\n}\n";
    stack.project.write("main.tf", file("a", "second").replacen("\"a\"", "\"b\"", 1) + moved);
    stack.approve(&stack.expect_approval(&["undrift_file.b update config"]));
    stack.assert_file("a", "second");
}
