//! What the running daemon applies, holds and reports, and how it bears faults.
//!
//! Stacks here are checked hourly, so a cycle runs only for an edit or because the test asks.

mod actions;
mod approval_ids;
mod approval_lifecycle;
mod approvals;
mod aws;
mod causes;
mod checks;
mod checks_while_failing;
mod commits;
mod dependencies;
mod destinations;
mod drift_grace;
mod faults;
mod fields;
mod hints;
mod holds;
mod locks;
mod pauses;
mod replacements;
mod restored_states;
mod rollbacks;
mod rules;
mod secrets;
mod state;
mod status_accuracy;
mod watching;

use serde_json::{Value, json};

use crate::support::daemon::Daemon;
use crate::support::{Project, wait_until};

/// The stack `web`, whose directory also holds the `undrift.yaml` that describes it.
struct Stack {
    daemon: Daemon,
    project: Project,
    /// How many times the stack's fields have been set. It is also a label, which shows when a
    /// reload is done.
    edition: u32,
}

const ARGUMENTS: &str = "--config undrift.yaml --interval 1h";

/// Writes the `undrift.yaml` of the stack `web`. `fields` are entries of a YAML flow mapping.
fn write_config(project: &Project, fields: &str, edition: u32) {
    let own = format!("name: web, source: {{path: .}}, labels: {{edition: {edition}}}");
    project.write("undrift.yaml", format!("stacks: [{{{own}, {fields}}}]"));
}

/// The block of an `undrift_file` that is named as its file.
fn file(name: &str, content: &str) -> String {
    format!(
        "resource \"undrift_file\" \"{name}\" {{\n  path = \"{name}\"\n  content = \"{content}\"\n}}\n"
    )
}

/// As [`file`], for a `local_file`, which reads as gone when its content differs.
fn local_file(name: &str, content: &str) -> String {
    file(name, content).replace("undrift_file", "local_file").replace("path =", "filename =")
}

/// The block of a `terraform_data` that adds its name to the file `log` each time it is created.
fn logging_resource(name: &str, log: &str, arguments: &str) -> String {
    let provisioner =
        format!("provisioner \"local-exec\" {{ command = \"echo {name} >> {log}\" }}");
    format!("resource \"terraform_data\" \"{name}\" {{\n{arguments}\n{provisioner}\n}}\n")
}

/// A data source outside the stack's directory, whose answer is `local.answer`. It needs no provider.
const ANSWER: &str = r#"
    data "terraform_remote_state" "outside" {
      backend = "local"
      config  = { path = "../outside.tfstate" }
    }
    locals { answer = data.terraform_remote_state.outside.outputs.answer }
"#;

/// Sets what the data source in [`ANSWER`] reads.
fn set_answer(project: &Project, answer: &str) {
    let outputs = json!({"answer": {"value": answer, "type": "string"}});
    let state = json!({"version": 4, "terraform_version": "1.9.0", "serial": 1,
        "lineage": "outside", "outputs": outputs, "resources": []});
    project.write("../outside.tfstate", state.to_string());
}

/// Leaves only the stack's record, which is all that a successor on another node has.
fn discard_disk(project: &Project) {
    project.remove(project.data_dir().join("journals")).remove(project.data_dir().join("id"));
}

/// Asserts the phase, and each remaining change as `ADDRESS ACTION CAUSE`.
#[track_caller]
fn assert_status(status: &Value, phase: &str, changes: &[&str]) {
    let line =
        |change: &Value| ["address", "action", "cause"].map(|key| text(&change[key])).join(" ");
    let found: Vec<_> = status["changes"].as_array().unwrap().iter().map(line).collect();
    assert!(status["phase"] == phase && found == changes, "not {phase} {changes:?}: {status:#}");
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

/// Asserts that the message of a status or an event contains these words.
#[track_caller]
fn assert_message(report: &Value, words: &str) {
    assert!(text(&report["message"]).contains(words), "no {words:?} in {report:#}");
}

impl Stack {
    fn start(project: Project, fields: &str) -> Self {
        write_config(&project, fields, 0);
        Self { daemon: project.daemon(ARGUMENTS), project, edition: 0 }
    }

    /// Starts the stack, and returns once all of `main` has been applied.
    #[track_caller]
    fn applied(main: &str, fields: &str) -> Self {
        let stack = Self::start(Project::new(main), fields);
        stack.reconcile_to("InSync", &[]);
        stack
    }

    /// As [`Self::applied`], for a configuration with the AWS provider.
    #[track_caller]
    fn applied_on_aws(main: &str, fields: &str) -> Self {
        let stack = Self::start(Project::for_aws(main), fields);
        stack.reconcile_to("InSync", &[]);
        stack
    }

    /// Runs a cycle, and asserts the status after it.
    #[track_caller]
    fn reconcile_to(&self, phase: &str, changes: &[&str]) -> Value {
        let status = self.daemon.reconcile("web");
        assert_status(&status, phase, changes);
        status
    }

    /// Runs a cycle, asserts that these changes wait for approval, and returns the approval id.
    #[track_caller]
    fn expect_approval(&self, changes: &[&str]) -> String {
        text(&self.reconcile_to("AwaitingApproval", changes)["approvalId"]).to_owned()
    }

    /// The status after a cycle, or after two if the first has a finding to confirm.
    #[track_caller]
    fn reconcile_and_confirm(&self) -> Value {
        let status = self.daemon.reconcile("web");
        if status["phase"] == "Pending" { self.daemon.reconcile("web") } else { status }
    }

    /// As [`Self::expect_approval`], for changes given as `ADDRESS ACTION`, whatever their causes.
    #[track_caller]
    fn expect_held(&self, changes: &[&str]) -> String {
        let status = self.reconcile_and_confirm();
        let line = |change: &Value| ["address", "action"].map(|key| text(&change[key])).join(" ");
        let found: Vec<_> = status["changes"].as_array().unwrap().iter().map(line).collect();
        let is_held = status["phase"] == "AwaitingApproval" && found == changes;
        assert!(is_held, "{changes:?} should wait for approval: {status:#}");
        text(&status["approvalId"]).to_owned()
    }

    /// Approves what waits, after which nothing may remain.
    #[track_caller]
    fn approve(&self, id: &str) {
        self.daemon.approve("web", id).json();
        self.reconcile_to("InSync", &[]);
    }

    /// Replaces the stack's fields in `undrift.yaml`, and waits for the reload.
    fn set_fields(&mut self, fields: &str) {
        self.edition += 1;
        write_config(&self.project, fields, self.edition);
        let label = [("edition", &*self.edition.to_string())];
        wait_until("the reload", || self.daemon.metric("undrift_stack_info", &label).is_some());
    }

    fn append(&self, blocks: &str) {
        self.project.write("main.tf", self.project.read("main.tf") + blocks);
    }

    /// Kills the daemon, does `meanwhile`, and starts another.
    fn restart_after_kill(self, meanwhile: impl FnOnce(&Project)) -> Self {
        let Self { daemon, project, edition } = self;
        drop(daemon);
        meanwhile(&project);
        Self { daemon: project.daemon(ARGUMENTS), project, edition }
    }

    fn events(&self, reason: &str) -> Vec<Value> {
        self.daemon.events("web", reason)
    }

    /// The only event with this reason.
    #[track_caller]
    fn only_event(&self, reason: &str) -> Value {
        let mut events = self.events(reason);
        assert_eq!(events.len(), 1, "{reason}: {}", self.daemon.get("/api/v1/events").text);
        events.remove(0)
    }

    #[track_caller]
    fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.daemon.metric(name, labels).unwrap_or_else(|| panic!("no {name} {labels:?}"))
    }

    #[track_caller]
    fn assert_file(&self, name: &str, content: &str) {
        assert_eq!(self.project.try_read(name).as_deref(), Some(content), "{name}");
    }

    /// Overwrites a file in place. Its mode stays, so that only its content drifts.
    fn tamper(&self, name: &str) {
        std::fs::write(self.project.path(name), "tampered").unwrap();
    }
}
