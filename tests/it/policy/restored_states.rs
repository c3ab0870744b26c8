//! An earlier state is put back: what it has forgotten exists, and must not be made a second time.

use super::{Stack, file, logged};
use crate::support::Project;

const FORGOTTEN: [&str; 1] = ["terraform_data.server create"];

/// A stack that has made `server`, and its state from before that.
fn with_earlier_state(fields: &str) -> (Stack, String) {
    let stack = Stack::applied(&file("other", "1"), fields);
    let earlier = stack.project.read("terraform.tfstate");
    stack.append(&logged("server", "made", "input = null"));
    stack.settles("InSync", &[]);
    stack.has("made", "server\n");
    (stack, earlier)
}

fn restored_while_running(fields: &str) -> Stack {
    let (stack, earlier) = with_earlier_state(fields);
    stack.project.write("terraform.tfstate", earlier);
    stack
}

fn restored_while_down(fields: &str) -> Stack {
    let (stack, earlier) = with_earlier_state(fields);
    stack.crash(|project| _ = project.write("terraform.tfstate", earlier))
}

fn edit_other(project: &Project) {
    project.edit("main.tf", "\"1\"", "\"2\"");
}

fn edit_server(project: &Project) {
    project.edit("main.tf", "input = null", "input = \"edited\"");
}

fn expect_held_until_approved(stack: Stack) {
    stack.holds(&FORGOTTEN);
    edit_other(&stack.project);
    stack.holds(&FORGOTTEN);
    edit_server(&stack.project);
    stack.holds(&FORGOTTEN);
    let stack = stack.crash(|_| ());
    let id = stack.holds(&FORGOTTEN);
    stack.has("made", "server\n");

    stack.approve(&id);
    stack.has("made", "server\nserver\n");
}

#[test]
fn a_forgotten_object_waits_in_auto_mode() {
    expect_held_until_approved(restored_while_running("mode: auto"));
}

#[test]
fn a_forgotten_object_waits_in_auto_mode_if_the_daemon_was_down() {
    expect_held_until_approved(restored_while_down("mode: auto"));
}

#[test]
fn a_forgotten_object_waits_through_edits_in_safe_mode() {
    expect_held_until_approved(restored_while_running("mode: safe"));
}

#[test]
fn a_forgotten_object_waits_through_edits_in_safe_mode_if_the_daemon_was_down() {
    expect_held_until_approved(restored_while_down("mode: safe"));
}

#[test]
fn a_forgotten_object_waits_though_its_own_arguments_are_edited() {
    let stack = restored_while_running("mode: safe");
    stack.holds(&FORGOTTEN);
    edit_server(&stack.project);
    stack.holds(&FORGOTTEN);
    stack.has("made", "server\n");
}

#[test]
fn a_forgotten_object_waits_no_longer_once_it_is_imported() {
    for fields in ["mode: safe", "mode: auto"] {
        let stack = restored_while_running(fields);
        stack.holds(&FORGOTTEN);
        stack.project.undrift("import terraform_data.server existing").ok();
        stack.settles("InSync", &[]);
        edit_server(&stack.project);
        stack.settles("InSync", &[]);
        stack.has("made", "server\n");
    }
}
