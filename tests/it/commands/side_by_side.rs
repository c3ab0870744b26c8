//! What undrift prints against what OpenTofu does, on the way from each case's `before.tf` to its
//! `after.tf`. Each tool has its own prose; the rest must be equal.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Finished, Project, lab, unique};

/// `before.tf` as applied by tofu, with `after.tf` in its place.
fn case(name: &str) -> Project {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/commands/cases").join(name);
    let mut project = Project::empty();
    project.set_env("TF_VAR_name", unique("cli-")).set_env("TF_CLI_ARGS", "-no-color");
    project.run(&format!("cp -R '{}/.' .", dir.display())).ok();
    let after = project.read("after.tf");
    project.remove("after.tf").tofu("init").ok();
    project.tofu("apply -auto-approve").ok();
    project.remove("before.tf").write("after.tf", after);
    project
}

/// Asserts that the two plans agree, and returns tofu's and undrift's, as printed.
fn plans_agree(project: &Project) -> (String, String) {
    let theirs = project.tofu("plan -out=theirs").text();
    let ours = project.undrift("plan -out=ours");
    ours.never_says("canary");
    assert_same(&actions(&theirs), &actions(&ours.text()));
    assert!(ours.stdout.contains(&project.undrift("show ours").text()));
    let expected = project.tofu("show -json theirs");
    let found = project.undrift("show -json ours");
    assert_same(&document(&expected), &document(&found));
    (theirs, ours.text())
}

fn states_agree(project: &Project) {
    let lines = |ran: Finished| ran.text().replace("\n\n\n", "\n\n");
    assert_same(&lines(project.tofu("show")), &lines(project.undrift("show")));
    assert_same(&document(&project.tofu("show -json")), &document(&project.undrift("show -json")));
    print_the_same(project, &["state list"]);
}

fn print_the_same(project: &Project, commands: &[&str]) {
    for command in commands {
        assert_same(&project.tofu(command).text(), &project.undrift(command).text());
    }
}

#[track_caller]
fn assert_same(theirs: &str, ours: &str) {
    let theirs = Vec::from_iter(theirs.lines());
    let ours = Vec::from_iter(ours.lines());
    assert!(!theirs.is_empty());
    let at = theirs.iter().zip(&ours).take_while(|(one, other)| one == other).count();
    let around = |lines: &[&str]| lines[at.saturating_sub(12)..lines.len().min(at + 6)].join("\n");
    assert!(theirs == ours, "tofu:\n{}\n\nundrift:\n{}", around(&theirs), around(&ours));
}

/// The comparable part of a printed plan: the resources' blocks, the summary and the outputs.
fn actions(plan: &str) -> String {
    let (_, body) = plan.split_once("will perform the following actions:").unwrap();
    let mut kept = String::new();
    let mut block = "";
    for line in body.lines().take_while(|line| !line.starts_with(['─', 'S', 'W'])) {
        if line.contains(" resource \"") {
            block = line;
        }
        let line = match line {
            _ if line.is_empty() || line.starts_with("  # (because") => continue,
            _ if line.starts_with("  # (config") || line.starts_with("  # (depends") => continue,
            // tofu alone shows a write-only attribute as changing, and hides one fewer.
            _ if block.contains("aws_ssm_parameter") && line.contains("value_wo") => continue,
            _ if block.contains("aws_ssm_parameter") && line.contains("hidden)") => continue,
            _ if line.contains("replace_triggered_by") || line.contains("forgotten will") => {
                line.split(" will be").next().unwrap()
            }
            // tofu does not indent a forgotten object, nor say why `terraform_data` is replaced.
            _ if block.starts_with("  .") => line.trim(),
            _ if line.contains("triggers_replace") => {
                line.trim_end_matches(" # forces replacement")
            }
            _ => line,
        };
        kept = kept + line + "\n";
    }
    kept
}

/// A command's JSON output, without what docs/command-line.md lists as different.
fn document(ran: &Finished) -> String {
    let mut document = ran.ok().json();
    for field in ["timestamp", "applyable", "checks", "relevant_attributes"] {
        document.as_object_mut().unwrap().remove(field);
    }
    let planned = document.pointer_mut("/planned_values/root_module/resources");
    if let Some(planned) = planned.and_then(Value::as_array_mut) {
        planned.retain(|entry| entry["name"] != "forgotten");
        // undrift flags a sensitive attribute that is still unknown, as `after_sensitive` does.
        for entry in planned.iter_mut().filter(|entry| entry["type"] == "random_password") {
            entry["sensitive_values"] = json!(null);
        }
    }
    format!("{document:#}")
}

#[test]
#[ignore = "needs the lab"]
fn values_of_every_shape() {
    let project = case("values");
    plans_agree(&project);
    states_agree(&project);
    print_the_same(
        &project,
        &[
            "output",
            "output edited",
            "output secret",
            "output -raw text",
            "output -json",
            "output -json edited",
            "output -show-sensitive",
            "state show terraform_data.shapes",
            "state show -show-sensitive terraform_data.hidden",
        ],
    );
    for expression in [
        "terraform_data.shapes",
        "type(terraform_data.shapes.input)",
        "[var.secret, terraform_data.new.id, 1 / 3, toset([]), tostring(null)]",
    ] {
        let answer = |line| project.start(line).type_in(expression).wait().text();
        assert_same(&answer("tofu console"), &answer("undrift console"));
    }
}

#[test]
#[ignore = "needs the lab"]
fn moves_imports_and_every_reason() {
    let project = case("actions");
    plans_agree(&project);
    states_agree(&project);

    let messages = |ran: Finished, kinds: &[&str]| {
        let text = ran.text();
        let all = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let all = all.filter(|message| kinds.iter().any(|kind| message["type"] == *kind));
        let gist = |message: Value| {
            let hook = [&message["hook"]["resource"], &message["hook"]["action"]];
            json!([
                message["type"],
                message["change"],
                message["changes"],
                message["outputs"],
                hook
            ])
        };
        Vec::from_iter(all.map(|message| gist(message).to_string()).collect::<BTreeSet<_>>())
            .join("\n")
    };
    let planning = ["planned_change", "resource_drift", "change_summary", "outputs"];
    assert_same(
        &messages(project.tofu("plan -json"), &planning),
        &messages(project.undrift("plan -json"), &planning),
    );
    let state = project.read("terraform.tfstate");
    let applying = ["apply_start", "apply_complete", "provision_start"];
    let theirs = messages(project.tofu("apply -json theirs"), &applying);
    project.write("terraform.tfstate", state);
    assert_same(&theirs, &messages(project.undrift("apply -json ours"), &applying));
}

#[test]
#[ignore = "needs the lab"]
fn nested_blocks_deferred_reads_and_a_deleted_object() {
    let project = case("providers");
    project.remove("drifted.txt");
    let (theirs, ours) = plans_agree(&project);
    for text in ["Note: Objects have changed outside of", "# local_file.drifted has been deleted"] {
        assert!(theirs.contains(text) && ours.contains(text), "{ours}");
    }
    states_agree(&project);
}

#[test]
#[ignore = "needs the lab"]
fn sets_of_blocks_policies_and_tags_on_aws() {
    let project = case("aws");
    project.share_provider_cache();
    let edit = "import boto3, os; boto3.client('ssm').put_parameter(Name=os.environ['TF_VAR_name'], \
                Value='canary-3', Description='by hand', Overwrite=True, Type='String')";
    project.run(&format!("{}/venv/bin/python -c \"{edit}\"", lab("UNDRIFT_LAB"))).ok();
    let (_, ours) = plans_agree(&project);
    // The other resources differ only in tags that were null and read back as empty.
    let outside = Vec::from_iter(ours.lines().filter(|line| line.ends_with(" has changed")));
    assert_eq!(outside, ["  # aws_ssm_parameter.a has changed"]);
    assert!(ours.contains(r#"~ description  = "as written" -> "by hand""#), "{ours}");
}
