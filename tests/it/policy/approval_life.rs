//! Approving a part, by several people or too late, and how an approval ends.

use serde_json::{Value, json};

use super::{Stack, file, says};
use crate::support::wait_until;

const GUARD: &str = "rules: [{actions: [update], then: approve}]";
const WAITS: [&str; 1] = ["undrift_file.db update drift"];

/// With the id that correcting `db` waits under.
fn waiting(fields: &str) -> (Stack, String) {
    let stack = Stack::applied(&file("db", "1"), &format!("{GUARD}, {fields}"));
    stack.tamper("db");
    let id = stack.awaits(&WAITS);
    (stack, id)
}

#[track_caller]
fn ended(status: &Value, id: &str, result: &str) {
    let last = &status["lastApproval"];
    assert!(
        last["id"] == id && last["result"] == result && status["approved"].is_null(),
        "{status}"
    );
}

#[test]
fn a_part_is_applied_and_the_rest_keeps_waiting_under_a_new_id() {
    let main = |it| file("a", it) + &file("b", "${undrift_file.a.content}") + &file("c", it);
    let stack = Stack::applied(&(main("1") + &file("old", "1")), "");
    stack.project.write("main.tf", main("2"));
    let [a, b, c] = ["a", "b", "c"].map(|name| format!("undrift_file.{name} update config"));
    let id = stack.awaits(&[&a, &b, &c, "undrift_file.old delete config"]);
    let approve = |only| stack.project.undrift(&format!("approve web {id} --wait --only {only}"));
    approve("undrift_file.b").fails("cannot be applied without undrift_file.a");
    approve("undrift_file.typo").fails("fits none");
    stack.daemon.post("/api/v1/stacks/web/approve", &json!({"id": id, "only": "c"})).is(400);
    approve("undrift_file.c undrift_file.old").ok();
    approve("undrift_file.a").fails("already been used");

    // No rule or mode would hold these by themselves.
    let stack = stack.crash(|_| ());
    let rest = stack.awaits(&[&a, &b]);
    ended(&stack.daemon.status("web"), &id, "applied");
    stack.has("c", "2");
    stack.approve(&rest);
}

#[test]
fn an_approval_is_shown_on_a_suspended_stack_until_it_is_withdrawn() {
    let (stack, id) = waiting("");
    stack.project.undrift("unapprove web").fails("no approval");
    stack.project.undrift("suspend web").ok();
    assert_eq!(stack.daemon.approve("web", &id).json()["approved"]["by"], "admin");
    let stack = stack.crash(|_| ());
    assert_eq!(stack.daemon.reconcile("web")["approved"]["id"], id);
    stack.project.undrift("status web").says("undrift unapprove web");

    ended(&stack.project.undrift("unapprove web -json").json(), &id, "withdrawn");
    stack.project.undrift("resume web").ok();
    assert_ne!(stack.awaits(&WAITS), id);
    stack.has("db", "tampered");
}

#[test]
fn an_approval_of_a_plan_that_has_changed_ends_as_stale() {
    let (stack, id) = waiting("");
    std::fs::write(stack.project.path("db"), "again").unwrap();
    stack.project.undrift(&format!("approve web {id} --wait")).fails("went stale");
    ended(&stack.daemon.status("web"), &id, "stale");
    says(&stack.event("ApprovalStale"), "the plan has changed");
    stack.has("db", "again");
}

#[test]
fn an_approved_apply_that_fails_ends_as_failed() {
    let main = r#"resource "terraform_data" "a" {
      provisioner "local-exec" { command = "false" }
    }"#;
    let stack = Stack::start(crate::support::Project::new(main), "mode: manual");
    let id = stack.awaits(&["terraform_data.a create config"]);
    stack.project.undrift(&format!("approve web {id} --wait")).fails("not all of its changes");
    ended(&stack.daemon.status("web"), &id, "failed");
}

#[test]
fn the_token_and_the_field_are_two_people() {
    let (mut stack, id) = waiting("approvals: {count: 2}");
    for _ in 0..2 {
        assert_eq!(stack.daemon.approve("web", &id).json()["approved"]["missing"], 1);
    }
    says(&stack.settles("AwaitingApproval", &WAITS), "it needs 2 people");
    stack.set(&format!("{GUARD}, approvals: {{count: 2}}, approve: {id}"));
    ended(&stack.settles("InSync", &[]), &id, "applied");
}

#[test]
fn an_id_in_the_spec_expires_and_the_field_is_called_stale() {
    let (mut stack, id) = waiting("");
    let fields = format!("{GUARD}, approvals: {{expiry: 200ms}}, approve: {id}");
    stack.set(&format!("{fields}, suspend: true"));
    wait_until("the expiry", || stack.daemon.reconcile("web")["lastApproval"].is_object());
    says(&stack.events("ApprovalStale")[0], "expired");
    stack.set(&fields);
    let status = stack.settles("AwaitingApproval", &WAITS);
    ended(&status, &id, "stale");
    says(&status, "the field `approve` is stale");
    stack.has("db", "tampered");
}

#[test]
fn an_object_is_not_deleted_while_the_update_of_its_user_waits() {
    let applied = file("a", "${undrift_file.used.content}") + &file("used", "1");
    let stack = Stack::applied(&applied, "");
    stack.project.write("main.tf", file("a", "2"));
    let id = stack.awaits(&["undrift_file.a update config", "undrift_file.used delete config"]);
    let approve = format!("approve web {id} --only undrift_file.used");
    stack.project.undrift(&approve).fails("cannot be applied without undrift_file.a");
    stack.has("used", "1");
}
