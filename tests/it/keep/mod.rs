//! `undrift keep`: drift as a patch that `git apply` takes, and as a pull request.
//!
//! Stacks here are checked hourly, so a cycle runs only for an edit or because the test asks.

mod aws;
mod pull_requests;
mod refusals;
mod sharing;
mod tracing;

use serde_json::{Value, json};

use crate::support::Project;
use crate::support::daemon::Daemon;

const ARGUMENTS: &str = "--config undrift.yaml --interval 1h --mode auto";

/// A git working tree, and a daemon that has applied its stacks.
struct WorkingTree {
    daemon: Daemon,
    project: Project,
}

/// The block of an `undrift_file` that is named as its file. `content` is an expression.
fn file(name: &str, content: &str) -> String {
    format!(
        "resource \"undrift_file\" \"{name}\" {{\n  path    = \"{name}\"\n  content = {content}\n}}\n"
    )
}

impl WorkingTree {
    /// A tree whose top directory is the only stack, `web`.
    fn of(files: &[(&str, &str)]) -> Self {
        Self::with_stacks("[{name: web, source: {path: .}}]", files)
    }

    fn with_stacks(stacks: &str, files: &[(&str, &str)]) -> Self {
        let project = Project::empty();
        project.run("git init --quiet").ok();
        project.write("undrift.yaml", format!("stacks: {stacks}"));
        for (name, content) in files {
            project.write(name, content);
        }
        let tree = Self { daemon: project.daemon(ARGUMENTS), project };
        for status in tree.daemon.get("/api/v1/stacks").json().as_array().unwrap() {
            tree.assert_in_sync(status["name"].as_str().unwrap());
        }
        tree
    }

    #[track_caller]
    fn assert_in_sync(&self, stack: &str) {
        let status = self.daemon.reconcile(stack);
        assert_eq!(status["phase"], "InSync", "{status:#}");
    }

    /// Overwrites a file in place. Its mode stays, so that only its content drifts.
    fn tamper(&self, name: &str, content: &str) {
        std::fs::write(self.project.path(name), content).unwrap();
    }

    #[track_caller]
    fn keep(&self, stack: &str) -> Value {
        self.daemon.post(&format!("/api/v1/stacks/{stack}/keep"), &json!({})).json()
    }

    /// Applies the patch as one change of the source, after which the stack must have nothing to do.
    #[track_caller]
    fn apply(&self, stack: &str, patch: &str) {
        let changes = || self.daemon.metric("undrift_changes_applied_total", &[("stack", stack)]);
        let before = changes();
        self.project.undrift(&format!("suspend {stack}")).ok();
        self.project.write("../keep.patch", patch).run("git apply ../keep.patch").ok();
        self.project.undrift(&format!("resume {stack}")).ok();
        self.assert_in_sync(stack);
        assert_eq!(changes(), before, "{patch}");
    }

    /// Keeps all of the stack's drift, and applies the patch.
    #[track_caller]
    fn keep_all(&self, stack: &str) {
        let kept = self.keep(stack);
        assert_eq!(kept["notKept"], json!([]), "{}", patch(&kept));
        self.apply(stack, patch(&kept));
    }
}

#[track_caller]
fn patch(kept: &Value) -> &str {
    kept["patch"].as_str().unwrap()
}

/// The lines that a patch removes and adds, with their signs.
fn changed_lines(kept: &Value) -> Vec<&str> {
    let is_change = |line: &&str| {
        line.starts_with(['-', '+']) && !line.starts_with("--- a/") && !line.starts_with("+++ b/")
    };
    patch(kept).lines().filter(is_change).collect()
}

/// Asserts the whole list of drift that is not kept. Each entry is an address, an attribute and
/// some words of the reason.
#[track_caller]
fn assert_not_kept(kept: &Value, expected: &[[&str; 3]]) {
    let found = kept["notKept"].as_array().unwrap();
    let fits = |(found, [address, attribute, words]): (&Value, &[&str; 3])| {
        found["address"] == *address
            && found["attribute"] == *attribute
            && found["reason"].as_str().unwrap().contains(words)
    };
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(fits), "{kept:#}");
}

#[test]
fn keep_starts_no_cycle_when_the_first_plan_has_read_another_file() {
    let project = Project::empty();
    project.write("undrift.yaml", "stacks: [{name: web, source: {path: web}}]");
    project.write("web/main.tf", file("fixed", "\"old\"") + &file("copy", "file(\"it.txt\")"));
    project.write("web/it.txt", "text");
    let tree = WorkingTree { daemon: project.daemon(ARGUMENTS), project };
    tree.daemon.wait_for_phase("web", "InSync");
    tree.tamper("web/fixed", "new");

    // A cycle that one request had started would run before a later request, and undo the drift.
    for _ in 0..3 {
        let kept = tree.keep("web");
        assert_eq!(changed_lines(&kept), ["-  content = \"old\"", "+  content = \"new\""]);
    }
    assert_eq!(tree.project.read("web/fixed"), "new");
}
