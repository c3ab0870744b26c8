//! What a merge approves, and what it does not.

use serde_json::{Value, json};

use super::stand_in::{Kind, StandIn, TOKEN};
use super::{Repository, wait_until_applied};
use crate::support::daemon::Daemon;
use crate::support::wait_until;

/// The stack `web`, with the files `a`, `b` and `c`, whose removal needs approval.
struct Scene {
    it: Repository,
    forge: StandIn,
    daemon: Daemon,
}

impl Scene {
    fn new(kind: Kind, fields: &str, auth: &Value) -> Self {
        let (it, forge) = (Repository::local(), StandIn::start(kind));
        it.project.write("forge-token", TOKEN);
        let files = ["a", "b", "c"].map(|name| (format!("web/{name}.tf"), it.file(name, "1")));
        let first = it.push("main", &files.each_ref().map(|(path, text)| (&**path, &**text)));
        let fields = format!("previews: {{enabled: true, approveOnMerge: true}}, {fields}");
        let config = json!({"auth": auth, "stacks": [it.stack("web", &forge.source(), &fields)]});
        it.project.write("undrift.yaml", config.to_string());
        let daemon = it.daemon("");
        wait_until_applied(&daemon, "web", &first);
        Self { it, forge, daemon }
    }

    /// Pushes to a pull request of `ann`'s, and waits for its preview.
    fn propose(&self, number: u64, files: &[(&str, &str)]) {
        let commit = self.it.push(&format!("pull-{number}"), files);
        self.forge.set_head(number, "ann", &commit);
        self.forge.wait_for_status(&commit, "success");
    }

    fn merge(&self, number: u64) -> String {
        let commit = self.it.squash(&format!("pull-{number}"));
        self.forge.merge(number, &commit);
        commit
    }

    /// Gives the addresses that wait, once the daemon has given up on the pull request for `reason`.
    #[track_caller]
    fn waiting_after(&self, number: u64, reason: &str) -> Vec<String> {
        let line = format!("#{number} approves nothing more: {reason}");
        wait_until(&line, || self.daemon.log().contains(&line));
        let status = self.daemon.reconcile("web");
        assert_eq!(status["phase"], "AwaitingApproval");
        let changes = status["changes"].as_array().unwrap().iter();
        changes.map(|it| it["address"].as_str().unwrap().to_owned()).collect()
    }

    fn approvers(&self) -> Vec<Value> {
        self.daemon.events("web", "ApprovalGiven").iter().map(|it| it["actor"].clone()).collect()
    }
}

#[test]
fn a_merge_approves_only_what_was_previewed_and_only_once() {
    let mut scene = Scene::new(Kind::Gitlab, "env: {TIER: prod}", &json!({}));
    let provisioned = |command: &str| {
        format!(
            "resource \"terraform_data\" \"p\" {{\nprovisioner \"local-exec\" {{ command = {command:?} }}\n}}"
        )
    };
    let other = provisioned("true").replace("\"p\"", "\"q\"");
    scene.propose(1, &[("web/a.tf", ""), ("web/p.tf", &provisioned("true")), ("web/q.tf", &other)]);
    scene.forge.approve(1, "bob");
    scene.daemon.process.signal(rustix::process::Signal::KILL).wait().never_says(TOKEN);
    scene.merge(1);
    scene.it.push("main", &[("web/b.tf", ""), ("web/p.tf", &provisioned("echo unreviewed"))]);
    scene.daemon = scene.it.daemon("");
    wait_until("the reviewed change", || !scene.it.project.exists("a"));
    assert_eq!(scene.waiting_after(1, ""), ["terraform_data.p", "undrift_file.b"]);
    assert_eq!(scene.approvers(), ["bob"]);
}

#[test]
fn only_reviewers_of_the_merged_commit_who_may_approve_count() {
    for kind in [Kind::Github, Kind::Gitlab] {
        let grants = json!({"grants": [
            {"role": "approver", "users": ["ann", "bob", "guest"]},
            {"role": "approver", "users": ["cyd"], "stacks": ["other"]},
        ]});
        let scene = Scene::new(kind, "", &grants);
        scene.propose(1, &[("web/a.tf", "")]);
        scene.forge.approve(1, "bob");
        scene.propose(1, &[("web/b.tf", "")]);
        // The author, someone without the grant, and someone without write access.
        for reviewer in ["ann", "cyd", "guest"] {
            scene.forge.approve(1, reviewer);
        }
        scene.merge(1);
        assert_eq!(scene.waiting_after(1, "nobody who may approve").len(), 2);
        assert!(scene.approvers().is_empty());
    }
}

#[test]
fn too_few_reviewers_leave_it_waiting_and_a_withdrawn_approval_stays_withdrawn() {
    let scene = Scene::new(Kind::Gitlab, "approvals: {count: 2}", &json!({}));
    scene.propose(1, &[("web/a.tf", "")]);
    scene.forge.approve(1, "bob");
    scene.merge(1);
    let status = scene.daemon.wait_for_status("web", |it| it["approved"]["by"] == "bob");
    assert_eq!(status["approved"]["missing"], 1);
    scene.it.project.undrift("unapprove web").ok();
    assert_eq!(scene.waiting_after(1, "its approval has ended"), ["undrift_file.a"]);
    assert_eq!(scene.daemon.status("web")["approved"], Value::Null);

    // What waited before is not this pull request's to approve.
    scene.propose(2, &[("web/b.tf", "")]);
    scene.forge.approve(2, "bob");
    scene.forge.approve(2, "cyd");
    scene.merge(2);
    assert_eq!(scene.waiting_after(2, ""), ["undrift_file.a"]);
    assert_eq!(scene.approvers(), ["bob", "bob", "cyd"]);
}
