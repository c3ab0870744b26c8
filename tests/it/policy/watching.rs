//! Changes that no plan undoes, and `check` blocks that fail.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use reqwest::Method;
use serde_json::{Value, json};

use super::{ANSWER, Stack, assert_message, file, set_answer};
use crate::support::aws::call;
use crate::support::daemon::send;
use crate::support::server::{Server, answer};
use crate::support::state_server::StateServer;
use crate::support::{Project, unique};

const WATCH: &str = "watch: [{match: undrift_file.key, attributes: [content]}]";

/// A file whose content no plan puts back.
fn left_alone(name: &str) -> String {
    file(name, "first").replace("\n}", "\nlifecycle { ignore_changes = [content] }\n}")
}

/// The addresses in the status's `field`, after a cycle that leaves nothing to do.
#[track_caller]
fn listed(stack: &Stack, field: &str) -> Vec<String> {
    let status = stack.reconcile_to("InSync", &[]);
    let address = |entry: &Value| entry["address"].as_str().unwrap().to_owned();
    status[field].as_array().unwrap().iter().map(address).collect()
}

#[test]
fn a_change_that_no_plan_undoes_is_listed_without_an_alert_until_it_is_stored() {
    let stack = Stack::applied(&(left_alone("note") + &file("other", "a")), "mode: auto");
    assert!(listed(&stack, "changedOutside").is_empty());
    stack.tamper("note");
    assert_eq!(listed(&stack, "changedOutside"), ["undrift_file.note"]);
    assert!(listed(&stack, "watchedChanges").is_empty());
    assert_eq!(stack.only_event("ChangedOutside")["type"], "Normal");
    assert_eq!(stack.metric("undrift_watched_changes", &[]), 0.0);
    for command in ["diff web", "status web"] {
        let shown = stack.project.undrift(command);
        shown.ok().says("undrift_file.note").says("content").never_says("tampered");
    }

    stack.tamper("other");
    assert!(listed(&stack, "changedOutside").is_empty());
    stack.only_event("ChangedOutside");
}

#[test]
fn a_watched_change_outlasts_a_correction_and_a_restart_until_it_is_put_back_or_accepted() {
    let stack = Stack::applied(&(left_alone("key") + &file("other", "a")), WATCH);
    stack.tamper("other");
    stack.tamper("key");
    let expected = json!([{"address": "undrift_file.key", "attributes": ["content"]}]);
    assert_eq!(stack.reconcile_to("InSync", &[])["watchedChanges"], expected);
    stack.assert_file("other", "a");
    assert_eq!(stack.only_event("ChangedOutside")["type"], "Warning");

    let stack = stack.restart_after_kill(|_| ());
    assert_eq!(listed(&stack, "watchedChanges"), ["undrift_file.key"]);
    assert_eq!(stack.metric("undrift_watched_changes", &[("stack", "web")]), 1.0);
    let record = stack.project.read(stack.project.data_dir().join("stacks/web/record.json"));
    assert!(!record.contains("tampered"));
    std::fs::write(stack.project.path("key"), "first").unwrap();
    assert!(listed(&stack, "watchedChanges").is_empty());

    std::fs::write(stack.project.path("key"), "second").unwrap();
    assert_eq!(listed(&stack, "watchedChanges"), ["undrift_file.key"]);
    stack.project.undrift("status").ok().says("undrift accept web");
    stack.project.undrift("accept web").ok();
    assert!(listed(&stack, "changedOutside").is_empty());
    stack.tamper("key");
    assert_eq!(listed(&stack, "watchedChanges"), ["undrift_file.key"]);
}

#[test]
#[ignore = "needs the lab"]
fn a_value_that_moves_at_every_read_is_left_out() {
    let requests = AtomicUsize::new(0);
    let ssm = Server::start(move |_| {
        let version = requests.fetch_add(1, SeqCst) + 1;
        let parameter = json!({"Name": "a", "Type": "String", "Value": "same", "Tier": "Standard",
            "DataType": "text", "Version": version, "ARN": "arn:aws:ssm:us-west-2:1:parameter/a"});
        let all = json!({"Parameter": parameter, "Parameters": [parameter], "TagList": []});
        answer(200, all.to_string())
    });
    let main = r#"
        provider "aws" {
          region = "us-west-2"
          endpoints { ssm = "URL" }
        }
        resource "aws_ssm_parameter" "a" {
          name  = "a"
          type  = "String"
          value = "same"
        }"#;
    let mut stack = Stack::applied_on_aws(&main.replace("URL", &ssm.url), "");
    for fields in ["mode: safe", "watch: [{match: '*'}]"] {
        stack.set_fields(fields);
        for _ in 0..3 {
            assert!(listed(&stack, "changedOutside").is_empty());
        }
    }
    assert!(stack.events("ChangedOutside").is_empty());
}

#[test]
fn a_misspelt_attribute_is_refused() {
    let mut stack = Stack::applied(&left_alone("key"), "");
    stack.set_fields("watch: [{match: '*undrift_file.*', attributes: [contents]}]");
    assert_message(
        &stack.reconcile_to("Failed", &[]),
        "watch: undrift_file has no attribute \"contents\"",
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_policy_attached_by_hand_alerts_and_one_attached_by_an_apply_does_not() {
    let role = unique("role-");
    let main = r#"
        provider "aws" { region = "us-west-2" }
        variable "attached" { default = 1 }
        resource "aws_iam_role" "app" {
          name = "ROLE"
          assume_role_policy = jsonencode({ Version = "2012-10-17", Statement = [{
            Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ec2.amazonaws.com" } }] })
        }
        resource "aws_iam_policy" "all" {
          count  = 3
          name   = "ROLE-${count.index}"
          policy = jsonencode({ Version = "2012-10-17", Statement = [{
            Effect = "Allow", Action = "s3:GetObject", Resource = "*" }] })
        }
        resource "aws_iam_role_policy_attachment" "own" {
          count      = var.attached
          role       = aws_iam_role.app.name
          policy_arn = aws_iam_policy.all[count.index].arn
        }"#;
    let project = Project::for_aws(&main.replace("ROLE", &role));
    project.undrift("init").ok();
    project.undrift("apply -auto-approve").ok();
    let fields =
        "mode: auto, watch: [{match: '*aws_iam_role.*', attributes: [managed_policy_arns]}]";
    let mut stack = Stack::start(project, fields);
    assert!(listed(&stack, "watchedChanges").is_empty());
    let by_hand = |action: &str| {
        let policy = format!("arn:aws:iam::123456789012:policy/{role}-2");
        let form = [
            ("Action", action),
            ("Version", "2010-05-08"),
            ("RoleName", &role),
            ("PolicyArn", &policy),
        ];
        send(call("iam", Method::POST, "").form(&form)).is(200);
    };

    by_hand("AttachRolePolicy");
    let expected = json!([{"address": "aws_iam_role.app", "attributes": ["managed_policy_arns"]}]);
    assert_eq!(stack.reconcile_to("InSync", &[])["watchedChanges"], expected);
    stack.set_fields(&format!("{fields}, vars: {{attached: 2}}"));
    assert_eq!(stack.reconcile_to("InSync", &[])["watchedChanges"], expected);
    by_hand("DetachRolePolicy");
    assert!(listed(&stack, "watchedChanges").is_empty());

    stack.set_fields(&format!("{fields}, vars: {{attached: 0}}"));
    assert!(listed(&stack, "watchedChanges").is_empty());
    let stack = stack.restart_after_kill(|_| ());
    assert!(listed(&stack, "changedOutside").is_empty());
}

const HEALTH: &str = r#"
    variable "password" {
      default   = "hunter2-hunter2"
      sensitive = true
    }
    check "health" {
      assert {
        condition     = local.answer == "up"
        error_message = "the service is ${local.answer}"
      }
      assert {
        condition     = local.answer == "up"
        error_message = "log in with ${var.password}"
      }
    }
"#;

#[test]
fn a_failing_check_is_reported_once_holds_nothing_up_and_is_stored_when_it_changes() {
    let server = StateServer::start();
    let project = Project::new(&(server.block() + ANSWER + HEALTH + &file("a", "1")));
    set_answer(&project, "up");
    let mut stack = Stack::start(project, "mode: auto");
    let stored = || {
        let state: Value = serde_json::from_str(server.data().state.as_ref().unwrap()).unwrap();
        state["check_results"][0]["status"].clone()
    };
    assert!(listed(&stack, "failedChecks").is_empty());
    assert_eq!(stored(), "pass");

    set_answer(&stack.project, "down");
    assert_eq!(listed(&stack, "failedChecks"), ["check.health"]);
    assert_eq!(stored(), "fail");
    let locks = server.data().locks;
    assert_eq!(listed(&stack, "failedChecks"), ["check.health"]);
    assert_eq!(server.data().locks, locks);
    assert_eq!(stack.metric("undrift_failed_checks", &[("stack", "web")]), 1.0);
    stack.tamper("a");
    stack.reconcile_to("InSync", &[]);
    stack.assert_file("a", "1");
    assert_message(&stack.only_event("CheckFailed"), "the service is down");
    for command in ["status", "status web -json", "events"] {
        stack.project.undrift(command).ok().says("check.health").never_says("hunter2");
    }
    assert!(!server.data().state.as_ref().unwrap().contains("hunter2"));

    stack.set_fields("mode: observe");
    let locks = server.data().locks;
    set_answer(&stack.project, "up");
    assert!(listed(&stack, "failedChecks").is_empty());
    assert_eq!((stored(), server.data().locks), ("fail".into(), locks));
}

#[test]
#[ignore = "needs the lab"]
fn an_apply_stores_the_check_results_that_tofu_stores() {
    let rule = |kind: &str, condition: &str| {
        format!("{kind} {{\ncondition = {condition}\nerror_message = \"it is ${{var.v}}\"\n}}\n")
    };
    let variable =
        format!("variable \"v\" {{\ndefault = 1\n{}}}\n", rule("validation", "var.v > 0"));
    let resource = |name: &str, count: u8, rule: String| {
        format!(
            "resource \"terraform_data\" \"{name}\" {{\ncount = {count}\nlifecycle {{\n{rule}}}\n}}\n"
        )
    };
    let check = |name: &str, rule: String| format!("check \"{name}\" {{\n{rule}}}\n");
    let main = [
        variable.clone(),
        resource("some", 2, rule("postcondition", "self.id != \"\"")),
        resource("none", 0, rule("precondition", "var.v == 1")),
        format!("output \"o\" {{\nvalue = 1\n{}}}\n", rule("precondition", "var.v == 1")),
        check("late", rule("assert", "terraform_data.some[0].id == \"\"")),
        "module \"m\" {\nsource = \"./m\"\nfor_each = toset([\"x\"])\n}\n".to_owned(),
    ];
    let results = |program: &str| {
        let project = Project::new(&main.concat());
        project.write("m/main.tf", variable.clone() + &check("fine", rule("assert", "var.v == 1")));
        project.run(&format!("{program} init")).ok();
        project.run(&format!("{program} apply -auto-approve")).ok();
        let mut blocks = project.read_json("terraform.tfstate")["check_results"].take();
        project.tofu("init").ok();
        project.tofu("plan -detailed-exitcode").ok();
        for block in blocks.as_array_mut().unwrap() {
            if let Some(objects) = block["objects"].as_array_mut() {
                objects.sort_by_key(Value::to_string);
            }
        }
        blocks.as_array_mut().unwrap().sort_by_key(|block| block["config_addr"].to_string());
        blocks
    };
    assert_eq!(results("undrift"), results("tofu"));
}
