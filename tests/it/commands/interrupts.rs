//! Ctrl-C and SIGTERM: what has begun is finished and stored, and nothing is left behind.

use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal, kill_process_group};

use super::{TWO_RESOURCES, applied, hold_lock_at_prompt};
use crate::support::{Project, Running, freeze, wait_until};

/// A project whose resource `first` is not created until the file `go` exists.
fn held_up(kind: &str) -> Project {
    Project::new(&format!(
        r#"
        resource "{kind}" "first" {{
          provisioner "local-exec" {{ command = "touch begun; until [ -e go ]; do sleep 0.1; done" }}
        }}
        resource "{kind}" "second" {{ depends_on = [{kind}.first] }}
        "#
    ))
}

/// Starts an apply in a process group of its own, as a shell does.
fn in_the_foreground(project: &Project) -> Running {
    Running::start(project.command("undrift apply -auto-approve").process_group(0))
}

/// A terminal signals the whole group.
fn press_ctrl_c(run: &Running) {
    kill_process_group(Pid::from_raw(run.id().cast_signed()).unwrap(), Signal::INT).unwrap();
}

/// The programs that work in the project's directory, as providers and provisioners do.
fn programs_in(project: &Project) -> Vec<(Pid, String)> {
    let described = |entry: std::fs::DirEntry| {
        let link = |name| entry.path().join(name).read_link().ok();
        let id = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        (link("cwd")? == project.root()).then_some((id, link("exe")?.display().to_string()))
    };
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(described).collect()
}

fn providers_in(project: &Project) -> Vec<Pid> {
    let programs = programs_in(project).into_iter();
    programs.filter(|(_, name)| name.contains("terraform-provider")).map(|(id, _)| id).collect()
}

fn stops_gracefully(kind: &str, interrupt: fn(&mut Running)) {
    let project = held_up(kind);
    let mut run = in_the_foreground(&project);
    wait_until("the provisioner", || project.exists("begun"));
    assert_eq!(providers_in(&project).is_empty(), kind == "terraform_data");
    interrupt(&mut run);
    run.wait_for_output("Interrupted.");
    project.write("go", "");
    run.wait().exits(1).says("first: Creation complete").never_says("second: Creating");
    assert_eq!(programs_in(&project), []);
    assert!(!project.exists(".terraform.tfstate.lock.info"));
    project.undrift("plan").ok().says("1 to add, 0 to change, 0 to destroy");
}

#[test]
fn ctrl_c_lets_a_running_operation_finish_and_starts_no_other() {
    stops_gracefully("terraform_data", |run| press_ctrl_c(run));
}

#[test]
#[ignore = "needs the lab"]
fn neither_ctrl_c_nor_sigterm_leaves_a_provider() {
    stops_gracefully("null_resource", |run| press_ctrl_c(run));
    stops_gracefully("null_resource", |run| _ = run.signal(Signal::TERM));
}

#[test]
fn a_second_ctrl_c_ends_a_provisioner_and_leaves_its_object_tainted() {
    let project = held_up("terraform_data");
    let mut run = in_the_foreground(&project);
    wait_until("the provisioner", || project.exists("begun"));
    press_ctrl_c(&run);
    press_ctrl_c(run.wait_for_output("Interrupted."));
    run.wait().exits(1);
    wait_until("the provisioner's end", || programs_in(&project).is_empty());
    project.undrift("plan").ok().says("terraform_data.first is tainted");
}

const SLOW: &str = r#"resource "time_sleep" "a" { create_duration = "1h" }"#;

#[test]
#[ignore = "needs the lab"]
fn a_slow_create_is_mentioned_again_and_a_second_signal_cancels_it() {
    let project = Project::new(SLOW);
    let mut run = in_the_foreground(&project);
    run.wait_for_output("time_sleep.a: Still creating... [").signal(Signal::TERM);
    run.wait_for_output("Interrupted.").signal(Signal::TERM).wait().exits(1);
    assert_eq!(programs_in(&project), []);
    project.undrift("plan").ok().says("1 to add");
}

#[test]
fn an_interrupt_at_the_prompt_or_in_the_wait_for_a_lock_changes_nothing() {
    let project = applied(TWO_RESOURCES);
    let before = project.read("terraform.tfstate");
    let mut holder = hold_lock_at_prompt(&project);
    let mut waiter = project.start("undrift plan -lock-timeout=1h");
    waiter
        .wait_for_output("Waiting for the state's lock")
        .signal(Signal::INT)
        .wait()
        .fails("interrupted");
    holder.signal(Signal::INT).wait_for_output("error: interrupted").wait().exits(1);
    assert!(!project.exists(".terraform.tfstate.lock.info"));
    assert_eq!(project.read("terraform.tfstate"), before);
}

#[test]
#[ignore = "needs the lab"]
fn a_third_signal_leaves_a_frozen_provider_and_its_create_is_not_repeated_unasked() {
    let project = Project::new(SLOW);
    let mut run = in_the_foreground(&project);
    run.wait_for_output("time_sleep.a: Still creating...");
    providers_in(&project).into_iter().for_each(freeze);
    run.signal(Signal::TERM).wait_for_output("Interrupted.");
    run.signal(Signal::TERM).wait_for_output("Cancelling");
    run.signal(Signal::TERM).wait().exits(1);
    wait_until("the provider's end", || programs_in(&project).is_empty());

    project.edit("main.tf", "1h", "0s");
    project.undrift("plan").ok().says("time_sleep.a may exist already");
    project.undrift("apply -auto-approve").fails("undrift import time_sleep.a ID");
    project.start("undrift apply").type_in("yes\n").wait().ok().says("1 added");
}
