//! What a merge approves, and what it does not.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::stand_in::{Kind, Pull, StandIn, TOKEN};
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

    /// Approves, and lets that second pass, since a review covers all that is shown within it.
    fn approve_early(&self, number: u64, by: &'static str) {
        self.forge.approve(number, by);
        let reviewed = Timestamp::now().as_second();
        wait_until("the next second", || Timestamp::now().as_second() > reviewed);
    }

    fn edit_pull(&self, number: u64, edit: impl FnOnce(&mut Pull)) {
        edit(self.forge.state().pulls.get_mut(&number).unwrap());
    }

    /// Has `main` make the file `db`, but only while `web/flag` does not exist.
    fn add_db(&self) {
        let count = "count = fileexists(\"${path.module}/flag\") ? 0 : 1\npath =";
        let db = self.it.file("db", "1").replace("path =", count);
        wait_until_applied(&self.daemon, "web", &self.it.push("main", &[("web/db.tf", &db)]));
    }

    /// Opens #1, which updates `a` and adds `web/flag`, and has `bob` approve it. Gives its head.
    fn review_an_update(&self) -> String {
        self.propose(1, &[("web/a.tf", &self.it.file("a", "2")), ("web/flag", "")]);
        assert!(!self.forge.comments(1)[0].contains("**delete**"));
        self.approve_early(1, "bob");
        self.it.git("rev-parse HEAD")
    }

    /// Merges #1 once a new preview of `head` is up, and sees that the deletion of `db` waits.
    #[track_caller]
    fn assert_merge_keeps_db(&self, head: &str) {
        self.forge.wait_for_status(head, "success");
        assert!(self.forge.comments(1)[0].contains("**delete** `undrift_file.db[0]`"));
        self.merge(1);
        let waiting = self.waiting_after(1, "the changes that wait were first shown after");
        assert!(waiting.contains(&"undrift_file.db[0]".to_owned()), "{waiting:?}");
        assert!(self.approvers().is_empty() && self.it.project.exists("db"));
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

#[test]
fn reopening_does_not_stretch_a_review_over_later_changes() {
    let scene = Scene::new(Kind::Gitlab, "", &json!({}));
    let head = scene.review_an_update();
    scene.edit_pull(1, |pull| pull.is_closed = true);
    wait_until("the close", || scene.daemon.log().contains("nothing more: it was closed"));
    scene.add_db();
    scene.forge.state().statuses.clear();
    scene.edit_pull(1, |pull| pull.is_closed = false);
    scene.assert_merge_keeps_db(&head);
}

#[test]
fn pushing_the_reviewed_commit_again_does_not_stretch_its_review() {
    let scene = Scene::new(Kind::Github, "", &json!({}));
    let head = scene.review_an_update();
    scene.propose(1, &[("README.md", "")]);
    scene.add_db();
    scene.it.git(&format!("push --quiet --force origin {head}:refs/heads/pull-1"));
    scene.forge.state().statuses.clear();
    scene.forge.set_head(1, "ann", &head);
    scene.assert_merge_keeps_db(&head);
}

#[test]
fn a_review_for_another_branch_approves_nothing_after_retargeting() {
    let scene = Scene::new(Kind::Github, "", &json!({}));
    scene.add_db();
    let head = scene.it.push("pull-1", &[("web/flag", "")]);
    let heads = vec![(head.clone(), Timestamp::now())];
    let pull = Pull { author: "ann", base: Some("staging"), heads, ..Pull::default() };
    scene.forge.state().pulls.insert(1, pull);
    scene.approve_early(1, "bob");
    scene.edit_pull(1, |pull| pull.base = None);
    scene.assert_merge_keeps_db(&head);
}

#[test]
fn a_review_from_before_the_stack_was_touched_approves_nothing_in_it() {
    let mut scene = Scene::new(Kind::Gitlab, "", &json!({}));
    scene.it.push("main", &[("shared/main.tf", "output \"count\" { value = 1 }")]);
    scene.propose(1, &[("shared/main.tf", "output \"count\" { value = 0 }")]);
    let head = scene.it.git("rev-parse HEAD");
    assert!(scene.forge.comments(1).is_empty());
    scene.approve_early(1, "bob");
    let db = scene.it.file("db", "1").replace("path =", "count = module.m.count\npath =");
    let db = db + "module \"m\" { source = \"../shared\" }";
    wait_until_applied(&scene.daemon, "web", &scene.it.push("main", &[("web/db.tf", &db)]));
    scene.daemon.stop().ok();
    scene.forge.state().statuses.clear();
    scene.daemon = scene.it.daemon("");
    scene.assert_merge_keeps_db(&head);
}

#[test]
fn after_a_failed_preview_only_a_review_of_the_mended_one_counts() {
    let scene = Scene::new(Kind::Github, "", &json!({}));
    let head = scene.it.push("pull-1", &[("web/a.tf", "locals { a = local.later }")]);
    scene.forge.set_head(1, "ann", &head);
    scene.forge.wait_for_status(&head, "failure");
    scene.approve_early(1, "bob");
    scene.it.push("main", &[("web/later.tf", "locals { later = 1 }")]);
    scene.forge.wait_for_status(&head, "success");
    scene.forge.approve(1, "cyd");
    wait_until_applied(&scene.daemon, "web", &scene.merge(1));
    assert_eq!(scene.approvers(), ["cyd"]);
}

#[test]
fn a_direct_push_that_the_stack_has_not_planned_is_not_the_pull_request_s_to_approve() {
    let scene = Scene::new(Kind::Github, "", &json!({}));
    scene.it.project.undrift("suspend web").ok();
    scene.it.push("main", &[("web/b.tf", "")]);
    scene.propose(1, &[("web/a.tf", "")]);
    let comment = scene.forge.comments(1).remove(0);
    let (own, existing) = comment.split_once("exist without this pull request").expect(&comment);
    assert!(own.contains("undrift_file.a") && !own.contains("undrift_file.b"), "{comment}");
    assert!(existing.contains("undrift_file.b"), "{comment}");
    scene.forge.approve(1, "bob");
    scene.merge(1);
    scene.it.project.undrift("resume web").ok();
    wait_until("the reviewed change", || !scene.it.project.exists("a"));
    assert_eq!(scene.waiting_after(1, ""), ["undrift_file.b"]);
}

#[test]
fn mending_a_branch_that_cannot_be_planned_approves_nothing_and_the_comment_says_so() {
    let scene = Scene::new(Kind::Github, "", &json!({}));
    scene.it.push("main", &[("web/b.tf", ""), ("web/broken.tf", "resource {")]);
    scene.daemon.wait_for_phase("web", "Failed");
    scene.propose(1, &[("web/broken.tf", "")]);
    let comment = scene.forge.comments(1).remove(0);
    assert!(comment.contains("Merging approves none of these changes"), "{comment}");
    assert!(comment.contains("cannot be planned without this merge"), "{comment}");
    scene.forge.approve(1, "bob");
    scene.merge(1);
    assert_eq!(scene.waiting_after(1, "none of its previewed changes"), ["undrift_file.b"]);
    assert!(scene.approvers().is_empty());
}
