//! `undrift preview` and its route, which need no forge.

use serde_json::{Value, json};

use super::{Repository, preview, wait_until_applied};

/// `ADDRESS ACTION DECISION`, with `existing` after those that the stack has anyway.
fn outline(preview: &Value) -> Vec<String> {
    let line = |change: &Value| {
        let words = ["address", "action", "decision"].map(|it| change[it].as_str().unwrap());
        words.join(" ") + if change["existing"] == true { " existing" } else { "" }
    };
    preview["changes"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn a_preview_gives_each_change_its_decision_beside_drift_and_changes_nothing() {
    let it = Repository::local();
    let files = |names: &[(&str, &str)]| {
        names.iter().map(|(name, text)| it.file(name, text)).collect::<String>()
    };
    let before = files(&[("a", "1"), ("b", "1"), ("c", "1"), ("drifts", "1")]);
    let relative = "resource \"undrift_file\" \"own\" {\npath = \"own.txt\"\ncontent = \"1\"\n}\n";
    it.push("main", &[("web/main.tf", &before), ("web/own.tf", relative)]);
    it.push("edit", &[("web/main.tf", &files(&[("a", "2"), ("c", "2"), ("drifts", "1")]))]);
    // The branch lacks this commit, but its merge would not undo it.
    let later = it.push("main", &[("web/later.tf", &it.file("later", "1"))]);
    let rules =
        "approvals: {scope: change}, rules: [{match: '*.c', actions: [update], then: deny}]";
    it.configure(&[it.stack("web", &Value::Null, rules)]);
    let daemon = it.daemon("");
    wait_until_applied(&daemon, "web", &later);
    it.project.remove("drifts");
    let stored = || {
        ["record.json", "state/terraform.tfstate"]
            .map(|name| it.project.read(it.project.data_dir().join("stacks/web").join(name)))
    };
    let before = (stored(), daemon.status("web"));

    let answer = preview(&daemon, "web", "edit").json();
    let expected = [
        "undrift_file.a update apply",
        "undrift_file.b delete approve",
        "undrift_file.c update deny",
        "undrift_file.drifts create apply existing",
    ];
    assert_eq!(outline(&answer), expected);
    assert_eq!((&answer["baseCommit"], &answer["approvalId"]), (&json!(later), &Value::Null));
    assert_eq!(answer["resource_changes"].as_array().unwrap().len(), 4);
    assert_eq!(it.project.undrift("preview web edit -json").ok().json(), answer);
    it.project
        .undrift("preview web edit")
        .ok()
        .says("\"1\" -> \"2\"")
        .says("denied by rules[0]")
        .says("anyway");

    assert_eq!((stored(), daemon.status("web")), before);
    assert!(it.project.read("a") == "1" && !it.project.exists("drifts"));
    assert_eq!(daemon.metric("undrift_previews_total", &[("result", "planned")]), Some(3.0));
}

#[test]
fn a_preview_works_beside_a_waiting_approval_and_a_broken_commit() {
    let it = Repository::local();
    let first =
        it.push("main", &[("web/a.tf", &it.file("a", "1")), ("web/b.tf", &it.file("b", "1"))]);
    it.configure(&[it.stack("web", &Value::Null, "")]);
    let daemon = it.daemon("");
    wait_until_applied(&daemon, "web", &first);
    it.push("main", &[("web/b.tf", "")]);
    let id = daemon.wait_for_phase("web", "AwaitingApproval")["approvalId"].clone();
    it.push("edit", &[("web/a.tf", &it.file("a", "2"))]);
    let expected = ["undrift_file.a update approve", "undrift_file.b delete approve existing"];
    assert_eq!(outline(&preview(&daemon, "web", "edit").json()), expected);
    assert_eq!(daemon.reconcile("web")["approvalId"], id);

    it.push("main", &[("web/b.tf", "resource {")]);
    daemon.wait_for_phase("web", "Failed");
    drop(daemon);
    let daemon = it.daemon("");
    it.push("mend", &[("web/b.tf", &it.file("b", "2"))]);
    assert_eq!(outline(&preview(&daemon, "web", "mend").json()), ["undrift_file.b update apply"]);
    it.project.undrift("preview web edit").fails("b.tf:1");
}

#[test]
fn what_a_suspended_stack_has_not_planned_yet_is_kept_apart_too() {
    let it = Repository::local();
    let first =
        it.push("main", &[("web/a.tf", &it.file("a", "1")), ("web/b.tf", &it.file("b", "1"))]);
    it.configure(&[it.stack("web", &Value::Null, "")]);
    let daemon = it.daemon("");
    wait_until_applied(&daemon, "web", &first);
    it.project.undrift("suspend web").ok();
    it.push("main", &[("web/b.tf", "")]);
    it.push("edit", &[("web/a.tf", "")]);
    let expected = ["undrift_file.a delete approve", "undrift_file.b delete approve existing"];
    assert_eq!(outline(&preview(&daemon, "web", "edit").json()), expected);
}

#[test]
fn what_cannot_be_previewed_is_refused_with_the_reason() {
    let it = Repository::local();
    it.push("main", &[("web/main.tf", &it.file("a", "1")), ("off/main.tf", "")]);
    it.push("conflict", &[("web/main.tf", &it.file("a", "2"))]);
    let fork = it.push("fork", &[("web/more.tf", "")]);
    it.git("push --quiet origin HEAD:refs/pull/7/head :fork");
    let newest = it.push("main", &[("web/main.tf", &it.file("a", "3"))]);
    it.configure(&[
        it.stack("web", &Value::Null, ""),
        it.stack("off", &Value::Null, "previews: {}"),
    ]);
    let daemon = it.daemon("");
    wait_until_applied(&daemon, "web", &newest);
    for (stack, reference, code, reason) in [
        ("off", "main", 422, "needs previews.enabled"),
        ("nowhere", "main", 404, "no stack"),
        ("web", "", 400, "the body must"),
        ("web", "typo", 422, "no branch, tag or commit"),
        ("web", "--upload-pack=true", 422, "no branch, tag or commit"),
        ("web", "refs/pull/7/head", 422, "from a fork"),
        ("web", fork.as_str(), 422, "from a fork"),
        ("web", "conflict", 422, "conflicts with the branch"),
    ] {
        let answer = preview(&daemon, stack, reference);
        assert!(answer.is(code).text.contains(reason), "{reference}: {}", answer.text);
    }
    assert_eq!(outline(&preview(&daemon, "web", &newest).json()), [""; 0]);
}

#[test]
fn a_terragrunt_unit_is_previewed_without_its_hooks() {
    let it = Repository::local();
    let module = format!("variable \"word\" {{}}\n{}", it.file("a", "${var.word}"));
    let unit = |word: &str, hook: &str| {
        format!(
            "terraform {{\nsource = \"../module\"\n{hook}\n}}\ninputs = {{ word = {word:?} }}\n"
        )
    };
    let first =
        it.push("main", &[("module/main.tf", &module), ("web/terragrunt.hcl", &unit("1", ""))]);
    let hook = "before_hook \"h\" {\ncommands = [\"plan\"]\nexecute = [\"false\"]\n}";
    it.push("edit", &[("web/terragrunt.hcl", &unit("2", hook))]);
    it.configure(&[it.stack("web", &Value::Null, "mode: auto")]);
    let daemon = it.daemon("");
    wait_until_applied(&daemon, "web", &first);
    assert_eq!(outline(&preview(&daemon, "web", "edit").json()), ["undrift_file.a update apply"]);
}
