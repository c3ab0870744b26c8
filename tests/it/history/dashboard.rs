//! The timelines, and the page of a run.

use serde_json::json;

use super::{Store, file, newest, tamper, text};
use crate::dashboard::visitor::{Page, Visitor};
use crate::support::Project;

/// Where the first link with these words leads.
#[track_caller]
fn link(page: &Page, words: &str) -> String {
    let found = page.all(&format!(r#"href="([^"]*)"[^>]*>(?:<\w+>)?{words}<"#));
    found.into_iter().next().unwrap_or_else(|| panic!("no link {words:?} in {}", page.html))
}

#[test]
fn one_click_shows_what_changed_why_and_who_approved_it() {
    let project = Project::new(&(file("a", "a.txt") + &file("calm", "calm.txt")));
    let daemon = Store::Sqlite.daemon(&project, "");
    daemon.wait_for_phase("work", "InSync");
    tamper(&project, "a.txt");
    daemon.reconcile("work");
    project.edit("main.tf", "a.txt", "<i>b.txt");
    let id = daemon.reconcile("work")["approvalId"].clone();
    let approval = json!({"id": id, "comment": "<script>as agreed"});
    daemon.post("/api/v1/stacks/work/approve", &approval).json();
    daemon.wait_for_phase("work", "InSync");

    let visitor = Visitor::signed_in(&daemon);
    let timeline = visitor.get(&link(&visitor.get("/"), "History"));
    timeline.is(200).says("Approved by admin").says("<script>as agreed").lacks("<script>as");
    timeline.says("replace undrift_file.a path Cause: the configuration changed applied");
    timeline.says("update undrift_file.a content Cause: drift applied");

    let path = link(&timeline, "Applied</b></a> in <a href=\"[^\"]*\">work");
    assert!(path.contains(text(&newest(&daemon)["id"])), "{path}");
    let run = visitor.get(&path);
    run.says(r#""a.txt" -> "<i>b.txt" # forces replacement"#).lacks("<i>").says("as agreed");
    assert_eq!(
        Visitor::unknown(&daemon).get(&path).is(401).all(r#"name="next" value="([^"]*)""#),
        [path]
    );

    let stack = visitor.get("/stacks/work");
    visitor
        .get(&link(&stack, "History of this stack"))
        .says("History of work")
        .says("Waiting in work");
    let drift = visitor.get(&link(&stack, "undrift_file.a"));
    drift.says("Past drift of undrift_file.a").says("Cause: drift").lacks("as agreed");
    visitor.get(&link(&stack, "undrift_file.calm")).says("No run fits");

    visitor.get("/history?stack=wrok").is(404);
    visitor.get("/runs/0123").is(404);
    visitor.get("/history?since=soon").is(400).says("is not a duration");
}
