//! A rule that holds a cause goes on holding the change, whatever happens around it.

use super::{ANSWER, Stack, file, set_answer};
use crate::support::{Project, aws};

/// Drift of `a` is accepted, and so calls for a change of `b`.
const CHAIN: &str = r#"
    resource "undrift_file" "a" {
      path    = "a"
      content = "1"
      lifecycle { ignore_changes = [content] }
    }
    resource "undrift_file" "b" {
      path    = "b"
      content = undrift_file.a.content
      mode    = "0644"
    }
"#;
const HOLD_DRIFT: &str = "rules: [{match: undrift_file.b, cause: drift, then: approve}]";
const HOLD_DATA: &str = "rules: [{match: undrift_file.b, cause: data, then: approve}]";
const B_DRIFTED: [&str; 1] = ["undrift_file.b update drift"];
const B: [&str; 1] = ["undrift_file.b update"];

/// Edits an argument of `b` that has nothing to do with its content.
fn edit_b(project: &Project) {
    project.edit("main.tf", "0644", "0600");
}

fn drift_a(project: &Project) {
    std::fs::write(project.path("a"), "tampered").unwrap();
}

/// Expects `b` to wait with its old content, and to get `content` once that is approved.
#[track_caller]
fn expect_b_held(stack: &Stack, content: &str) {
    stack.expect_held(&B);
    let id = stack.expect_held(&B);
    stack.assert_file("b", "1");
    stack.approve(&id);
    stack.assert_file("b", content);
}

#[test]
fn a_change_held_for_drift_keeps_its_cause_when_another_object_is_corrected() {
    let stack = Stack::applied(&(file("c", "1") + CHAIN), HOLD_DRIFT);
    drift_a(&stack.project);
    let id = stack.expect_approval(&B_DRIFTED);

    stack.tamper("c");
    assert_eq!(stack.expect_approval(&B_DRIFTED), id);
    stack.assert_file("c", "1");
    assert_eq!(stack.expect_approval(&B_DRIFTED), id);

    let stack = stack.restart_after_kill(|_| ());
    assert_eq!(stack.expect_approval(&B_DRIFTED), id);
    expect_b_held(&stack, "tampered");
}

#[test]
#[ignore = "needs the lab"]
fn a_change_whose_cause_cannot_be_found_takes_the_strictest_rule() {
    // The condition holds for the objects as they are, and fails for those in the state.
    let condition = r#"mode = "0644"
      lifecycle {
        postcondition {
          condition     = self.content == data.local_file.actual.content
          error_message = "b must be a copy of a."
        }
      }"#;
    let actual = r#"data "local_file" "actual" { filename = undrift_file.a.path }"#;
    let main = CHAIN.replace(r#"mode    = "0644""#, condition) + actual;
    let stack = Stack::applied(&main, HOLD_DRIFT);
    drift_a(&stack.project);
    expect_b_held(&stack, "tampered");
}

#[test]
fn a_change_held_for_drift_stays_held_when_its_object_is_edited() {
    let stack = Stack::applied(CHAIN, HOLD_DRIFT);
    drift_a(&stack.project);
    stack.expect_approval(&B_DRIFTED);
    edit_b(&stack.project);
    expect_b_held(&stack, "tampered");
}

#[test]
fn drift_that_is_found_together_with_an_edit_takes_the_stricter_rule() {
    let stack = Stack::applied(CHAIN, HOLD_DRIFT).restart_after_kill(|project| {
        drift_a(project);
        edit_b(project);
    });
    expect_b_held(&stack, "tampered");
}

#[test]
fn a_rule_on_drift_lets_an_edit_alone_go() {
    let stack = Stack::applied(CHAIN, HOLD_DRIFT);
    edit_b(&stack.project);
    stack.reconcile_to("InSync", &[]);
    assert_eq!(stack.project.mode("b"), 0o600);
}

/// An applied stack in which `b` has its content from a data source.
fn reading_an_answer() -> Stack {
    let main = CHAIN.replace("undrift_file.a.content", "local.answer") + ANSWER;
    let project = Project::new(&main);
    set_answer(&project, "1");
    let stack = Stack::start(project, HOLD_DATA);
    stack.reconcile_to("InSync", &[]);
    stack
}

#[test]
fn a_change_held_for_data_stays_held_when_its_object_is_edited() {
    let stack = reading_an_answer();
    set_answer(&stack.project, "2");
    stack.expect_approval(&["undrift_file.b update data"]);
    edit_b(&stack.project);
    expect_b_held(&stack, "2");
}

#[test]
fn a_new_answer_that_is_found_together_with_an_edit_takes_the_stricter_rule() {
    let stack = reading_an_answer().restart_after_kill(|project| {
        set_answer(project, "2");
        edit_b(project);
    });
    expect_b_held(&stack, "2");
}

#[test]
fn a_new_answer_is_held_though_it_is_found_together_with_a_comment() {
    let stack = reading_an_answer().restart_after_kill(|project| {
        set_answer(project, "2");
        project.write("main.tf", project.read("main.tf") + "# A comment.\n");
    });
    expect_b_held(&stack, "2");
}

#[test]
fn a_rule_on_data_lets_an_edit_alone_go() {
    let stack = reading_an_answer();
    edit_b(&stack.project);
    stack.reconcile_to("InSync", &[]);
    assert_eq!(stack.project.mode("b"), 0o600);
}

#[test]
fn a_change_that_follows_drift_is_still_held_after_its_object_could_not_be_read() {
    let stack = Stack::applied(&(file("c", "1") + CHAIN), HOLD_DRIFT);
    std::fs::rename(stack.project.path("b"), stack.project.path("aside")).unwrap();
    std::fs::create_dir(stack.project.path("b")).unwrap();
    drift_a(&stack.project);
    stack.tamper("c");
    assert_eq!(stack.daemon.reconcile("web")["unknown"][0], "undrift_file.b");
    stack.assert_file("c", "1");
    stack.project.remove("b");
    std::fs::rename(stack.project.path("aside"), stack.project.path("b")).unwrap();
    expect_b_held(&stack, "tampered");
}

#[test]
fn a_change_keeps_its_cause_through_a_move_that_is_reverted() {
    let stack = Stack::applied(&(file("c", "1") + CHAIN), HOLD_DRIFT);
    drift_a(&stack.project);
    stack.tamper("c");
    stack.expect_approval(&B_DRIFTED);
    let main = stack.project.read("main.tf");
    let moved = "moved {\nfrom = undrift_file.b\nto = undrift_file.b2\n}\n";
    stack.project.write("main.tf", main.replace("_file\" \"b\"", "_file\" \"b2\"") + moved);
    stack.expect_held(&["undrift_file.b2 update"]);
    stack.project.write("main.tf", main);
    expect_b_held(&stack, "tampered");
}

#[test]
#[ignore = "needs the lab"]
fn an_edit_of_an_argument_that_the_provider_reads_as_empty_is_not_drift() {
    let bucket = crate::support::unique("blank");
    aws::create_bucket(&bucket);
    let main = format!(
        "provider \"aws\" {{ region = \"us-west-2\" }}\n\
         resource \"aws_s3_object\" \"a\" {{\nbucket = {bucket:?}\nkey = \"a\"\ncontent = \"1\"\n}}\n"
    );
    let stack = Stack::applied_on_aws(&main, "rules: [{cause: drift, then: approve}]");
    stack.project.edit("main.tf", "content =", "metadata = { team = \"web\" }\ncontent =");
    stack.reconcile_to("InSync", &[]);
    assert!(stack.events("DriftDetected").is_empty());
}
