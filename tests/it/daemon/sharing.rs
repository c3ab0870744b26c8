//! How long provider processes live, and which stacks share one.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::wait_for_file;
use crate::support::daemon::Daemon;
use crate::support::{Project, aws, unique, wait_until};

fn local_file(content: &str) -> String {
    format!(
        "resource \"local_file\" \"out\" {{\nfilename = \"out.txt\"\ncontent = {content:?}\n}}\n\
         data \"local_file\" \"input\" {{ filename = \"input.txt\" }}\n\
         output \"input\" {{ value = data.local_file.input.content }}\n"
    )
}

/// Each entry is a stack's name, which is also its directory, and its other fields.
fn list_stacks(project: &Project, stacks: &[(&str, &str)]) {
    let entry = |(name, fields): &(&str, &str)| {
        format!("{{name: {name}, source: {{path: {name}}}, {fields}}}")
    };
    let entries: Vec<_> = stacks.iter().map(entry).collect();
    project.write("undrift.yaml", format!("stacks: [{}]", entries.join(", ")));
}

/// The id and the working directory of each provider process, ordered by the directory.
fn processes(daemon: &Daemon) -> Vec<(PathBuf, u32)> {
    let with_directory = |id| Some((std::fs::read_link(format!("/proc/{id}/cwd")).ok()?, id));
    let mut found: Vec<_> =
        daemon.children("terraform-prov").into_iter().filter_map(with_directory).collect();
    found.sort();
    found
}

/// Waits until the processes are those of these stacks, where `/` stands for a shared process.
#[track_caller]
fn wait_for_processes(daemon: &Daemon, owners: &[&str]) {
    wait_until(&format!("processes for {owners:?}"), || {
        let found = processes(daemon);
        found.len() == owners.len()
            && found.iter().zip(owners).all(|((directory, _), owner)| directory.ends_with(owner))
    });
}

#[test]
#[ignore = "needs the lab"]
fn like_stacks_share_a_process_for_checks_and_each_sees_only_its_own_files() {
    let project = Project::empty();
    for name in ["a", "b", "c", "other"] {
        project.write(format!("{name}/main.tf"), local_file("wanted"));
        project.write(format!("{name}/input.txt"), "1");
    }
    list_stacks(&project, &[("a", ""), ("b", ""), ("c", ""), ("other", "env: {TEAM: x}")]);
    let daemon = project.daemon("--config undrift.yaml --mode auto --interval 300ms");
    wait_for_processes(&daemon, &["/", "other"]);

    // The other stacks' files of the same name are still right.
    project.write("b/out.txt", "tampered");
    wait_for_file(&project, "b/out.txt", "wanted");
    project.write("c/input.txt", "2");
    wait_until("the new output", || {
        project.read_json("c/terraform.tfstate")["outputs"]["input"]["value"] == "2"
    });
    wait_for_processes(&daemon, &["/", "other"]);
    assert_eq!(daemon.events("b", "DriftCorrected").len(), 1);
    assert!(["a", "c"].iter().all(|name| daemon.events(name, "DriftDetected").is_empty()));
    assert!(!Path::new("/out.txt").exists());
    let state = project.read_json("b/terraform.tfstate").to_string();
    assert!(!state.contains("b/out.txt") && !state.contains("b/input.txt"), "{state}");

    // A shared process that dies fails no stack.
    let shared = processes(&daemon)[0].clone();
    let pid = rustix::process::Pid::from_raw(shared.1.cast_signed()).unwrap();
    rustix::process::kill_process(pid, rustix::process::Signal::KILL).unwrap();
    wait_until("a new shared process", || {
        processes(&daemon).iter().any(|found| found.0 == shared.0 && found.1 != shared.1)
    });
    assert_eq!(daemon.metric("undrift_reconciles_total", &[("result", "error")]), Some(0.0));

    list_stacks(&project, &[("a", "")]);
    wait_for_processes(&daemon, &["a"]);
    list_stacks(&project, &[]);
    wait_for_processes(&daemon, &[]);
}

#[test]
#[ignore = "needs the lab"]
fn a_request_or_an_edit_renews_only_the_providers_that_may_cache() {
    let project = Project::new(&(local_file("wanted") + "resource \"time_static\" \"a\" {}\n"));
    project.write("input.txt", "1");
    let daemon = project.daemon(". --mode auto --interval 1h");
    assert_eq!(daemon.reconcile("work")["phase"], "InSync");
    daemon.reconcile("work");
    let calls = |method| {
        ["hashicorp/local", "hashicorp/time"].map(|provider| {
            let labels = [("provider", provider), ("method", method)];
            daemon.metric("undrift_provider_calls_total", &labels).unwrap()
        })
    };

    let [local_starts, time_starts] = calls("ConfigureProvider");
    daemon.reconcile("work");
    assert_eq!(calls("ConfigureProvider"), [local_starts, time_starts + 1.0]);
    project.write("more.tf", "resource \"terraform_data\" \"a\" {}");
    daemon.wait_for_status("work", |status| status["resources"] == 3);
    let [local_now, time_now] = calls("ConfigureProvider");
    assert!(local_now == local_starts && time_now > time_starts + 1.0);
}

#[test]
#[ignore = "needs the lab"]
fn a_check_on_a_new_process_only_reads_and_a_request_plans_what_may_have_changed() {
    let project = Project::new(&(local_file("wanted") + "resource \"time_static\" \"a\" {}\n"));
    project.write("input.txt", "1");
    let daemon = project.daemon(". --mode auto --interval 300ms --provider-max-age 0s");
    assert_eq!(daemon.reconcile("work")["phase"], "InSync");
    daemon.reconcile("work");
    let calls = |provider, method| {
        let labels = [("provider", provider), ("method", method)];
        daemon.metric("undrift_provider_calls_total", &labels).unwrap()
    };
    let plans = || ["hashicorp/local", "hashicorp/time"].map(|it| calls(it, "PlanResourceChange"));

    let [local_plans, time_plans] = plans();
    let starts = calls("hashicorp/local", "ConfigureProvider");
    wait_until("three restarts", || calls("hashicorp/local", "ConfigureProvider") >= starts + 3.0);
    assert_eq!(plans(), [local_plans, time_plans]);
    daemon.reconcile("work");
    assert_eq!(plans(), [local_plans, time_plans + 1.0]);
}

#[test]
#[ignore = "needs the lab"]
fn aws_stacks_of_one_account_share_a_process_until_its_settings_change() {
    let project = Project::empty();
    project.share_provider_cache();
    let name = unique("/sharing/");
    for stack in ["a", "b"] {
        let arguments = format!("name = \"{name}/{stack}\"\ntype = \"String\"\nvalue = \"wanted\"");
        let resource = format!("resource \"aws_ssm_parameter\" \"p\" {{\n{arguments}\n}}\n");
        let provider = "provider \"aws\" { region = \"us-west-2\" }\n";
        project.write(format!("{stack}/main.tf"), provider.to_owned() + &resource);
    }
    project.write("aws-config", "");
    let env = format!("env: {{AWS_CONFIG_FILE: {:?}}}", project.path("aws-config"));
    list_stacks(&project, &[("a", &env), ("b", &env)]);
    let daemon = project.daemon("--config undrift.yaml --mode auto --interval 150ms");
    wait_for_processes(&daemon, &["/"]);

    // Together the two stacks read 800 times a minute.
    let warning = daemon.wait_for_event("a", "QuotaAtRisk");
    assert!(warning["message"].as_str().unwrap().contains("2 stacks make 800 reads"), "{warning}");
    assert!(project.undrift("status").text().contains("an interval of 1s for each would fit"));
    assert_eq!(daemon.metric("undrift_quota_warnings", &[("stack", "a")]), Some(1.0));

    let before = processes(&daemon);
    project.write("aws-config", "[default]\n");
    wait_until("a process with the new settings", || {
        let now = processes(&daemon);
        now.len() == 1 && now != before
    });

    aws::ssm("DeleteParameter", &json!({"Name": format!("{name}/b")}));
    daemon.wait_for_event("b", "DriftCorrected");
    assert!(daemon.events("a", "DriftDetected").is_empty());
}

#[test]
#[ignore = "needs the lab"]
fn no_process_is_left_behind_while_stacks_come_and_go() {
    let project = Project::empty();
    let names: Vec<_> = (0..8).map(|number| format!("stack-{number}")).collect();
    for name in &names {
        project.write(format!("{name}/main.tf"), "resource \"time_static\" \"a\" {}");
    }
    list_stacks(&project, &[]);
    let daemon = project.daemon("--config undrift.yaml --mode auto --interval 1h");
    for pair in names.windows(2) {
        list_stacks(&project, &[(&pair[0], ""), (&pair[1], "")]);
        daemon.wait_for_phase(&pair[1], "InSync");
    }
    wait_for_processes(&daemon, &["stack-6", "stack-7"]);
}
