//! What an audit record makes a stack do, and who is named as the author of its drift.

use serde_json::{Value, json};

use super::{
    ALICE, ARGUMENTS, BOB, FILES, HTTP_FEED, events_counted, post, record, start, wait_for_changes,
    with,
};
use crate::dashboard::visitor::Visitor;
use crate::support::daemon::Daemon;
use crate::support::server::{Server, answer};
use crate::support::{wait_for, wait_until};

fn cycles(daemon: &Daemon) -> f64 {
    daemon.metric("undrift_reconciles_total", &[]).unwrap()
}

fn author(status: &Value) -> &Value {
    &status["changes"][0]["changedBy"]["principal"]
}

#[test]
fn only_the_named_instance_is_read_and_its_author_is_shown_everywhere() {
    let slack = Server::start(|_| answer(200, "ok"));
    let (project, daemon) = start(FILES, "mode: observe", HTTP_FEED);
    let receiver = format!("notifications: [{{url: '{}', format: slack}}]\nstacks:", slack.url);
    daemon.stop().ok();
    project.edit("undrift.yaml", "stacks:", &receiver);
    let daemon = project.daemon(ARGUMENTS);
    daemon.wait_for_phase("web", "InSync");

    project.write("a", "wrong").write("b", "wrong");
    let sent = record("<b>alice</b>", "a");
    post(&daemon, &sent).is(202);
    let expected = json!({"principal": "<b>alice</b>", "operation": "PutParameter", "time": sent["eventTime"]});
    assert_eq!(wait_for_changes(&daemon, 1)[0]["changedBy"], expected);
    assert_eq!(daemon.wait_for_event("web", "DriftDetected")["changedBy"], expected);
    let run = wait_for("the run", || daemon.get("/api/v1/runs").json().get(0).cloned());
    assert_eq!(run["trigger"], "cloud-event");
    assert_eq!(run["changes"][0]["changedBy"], expected);
    project.undrift("status web").says("changed by <b>alice</b> (PutParameter at ");
    let escaped = "&lt;b&gt;alice&lt;/b&gt;";
    wait_until("Slack", || slack.requests().iter().any(|request| request.body.contains(escaped)));
    let page = Visitor::signed_in(&daemon).get("/stacks/web").html;
    assert!(page.contains(&format!("Changed by <strong>{escaped}</strong>")), "{page}");

    let changes = &daemon.reconcile("web")["changes"];
    assert_eq!(changes[0]["changedBy"], expected);
    assert!(changes[1]["drifted"] == true && changes[1]["changedBy"].is_null(), "{changes}");
}

#[test]
fn a_change_that_shows_late_is_corrected_and_a_repeat_blames_nobody() {
    let (project, daemon) = start(FILES, "mode: auto", HTTP_FEED);
    let before = cycles(&daemon);
    let sent = record(ALICE, "a");
    post(&daemon, &sent).is(202);
    wait_until("the first read", || cycles(&daemon) > before);
    project.write("a", "wrong");
    daemon.wait_for_event("web", "DriftCorrected");
    assert_eq!(project.read("a"), "right");
    daemon.wait_for_phase("web", "InSync");

    project.write("a", "wrong again");
    post(&daemon, &sent).is(202);
    wait_until("the second correction", || daemon.events("web", "DriftCorrected").len() == 2);
    let events = daemon.events("web", "DriftDetected");
    assert_eq!(events[0]["changedBy"]["principal"], ALICE);
    assert!(events[1]["changedBy"].is_null(), "{events:?}");
}

#[test]
fn an_author_outlasts_a_restart_and_a_wait_for_approval_but_not_a_second_author() {
    let (project, daemon) = start(FILES, "mode: manual", HTTP_FEED);
    project.write("a", "wrong");
    let alice_s = record(ALICE, "a");
    let id = daemon.reconcile("web")["approvalId"].clone();
    post(&daemon, &alice_s).is(202);
    let status = daemon.wait_for_status("web", |status| author(status) == ALICE);
    assert!(id.is_string() && status["approvalId"] == id, "{status:#}");

    daemon.stop().ok();
    let daemon = project.daemon(ARGUMENTS);
    assert_eq!(author(&daemon.reconcile("web")), ALICE);
    post(&daemon, &record(BOB, "a")).is(202);
    let status = daemon.wait_for_status("web", |status| author(status).is_null());
    assert_eq!(status["phase"], "AwaitingApproval");
    assert_eq!(project.read("a"), "wrong");
}

#[test]
fn a_late_record_causes_a_read_and_names_nobody_also_beside_a_broken_edit() {
    let (project, daemon) = start(FILES, "mode: observe, skipCheck: ['undrift_file.*']", HTTP_FEED);
    project.write("broken.tf", "resource {");
    daemon.wait_for_phase("web", "Failed");
    project.write("a", "wrong");
    post(&daemon, &with(record(ALICE, "a"), "eventTime", "2020-01-01T00:00:00Z")).is(202);
    let change = &wait_for_changes(&daemon, 1)[0];
    assert!(change["drifted"] == true && change["changedBy"].is_null(), "{change}");
}

#[test]
fn a_stream_of_records_does_not_put_off_the_periodic_check() {
    let (project, daemon) = start(FILES, "mode: observe, interval: 3s", HTTP_FEED);
    project.write("b", "wrong");
    wait_until("the drift that no record names", || {
        post(&daemon, &record(ALICE, "a")).is(202);
        daemon.status("web")["phase"] == "Drifted"
    });
    assert!(author(&daemon.status("web")).is_null());
}

#[test]
#[ignore = "needs the lab"]
fn ten_thousand_records_cost_a_few_reads() {
    let main = r#"
        resource "local_file" "f" {
          count    = 60
          filename = "out/${count.index}"
          content  = "right ${count.index}"
        }"#;
    let (project, daemon) = start(main, "mode: observe", HTTP_FEED);
    let reads = || daemon.metric("undrift_provider_calls_total", &[("method", "ReadResource")]);
    let reads_before = reads().unwrap();
    let cycles_before = cycles(&daemon);
    project.write("out/7", "wrong");
    let burst: Vec<_> = (0..10_000).map(|_| record(ALICE, "out/7")).collect();
    post(&daemon, &json!({"Records": burst})).is(202);
    assert_eq!(wait_for_changes(&daemon, 1)[0]["changedBy"]["principal"], ALICE);
    assert_eq!(events_counted(&daemon, "matched"), 10_000.0);
    let made = reads().unwrap() - reads_before;
    let checks = cycles(&daemon) - cycles_before + 1.0;
    assert!(made <= 2.0 * checks && made < 60.0, "{made} reads in {checks} checks");
}

#[test]
fn a_check_of_one_instance_does_not_count_as_a_check_of_the_stack() {
    let (project, daemon) = start(FILES, "mode: observe", HTTP_FEED);
    let before = daemon.reconcile("web");
    project.write("a", "wrong").write("b", "wrong");
    post(&daemon, &record(ALICE, "a")).is(202);
    wait_for_changes(&daemon, 1);
    let after = daemon.status("web");
    assert_eq!(after["lastCheck"], before["lastCheck"]);
    assert_eq!(after["lastSuccess"], before["lastSuccess"]);

    // Whichever cycle takes this edit up, every instance is read after it.
    post(&daemon, &record(ALICE, "a")).is(202);
    project.write("more.tf", "locals { unused = 1 }");
    wait_for_changes(&daemon, 2);
}
