//! An edit must change nothing in the other stacks that read the same file.

use super::{ARGUMENTS, WorkingTree, assert_not_kept, changed_lines, file, patch};
use crate::support::Project;
use crate::support::daemon::Daemon;

const MODULE: &str = "variable \"text\" {}\n";
const SHARED: [&str; 3] = ["undrift_file.fixed", "content", "shared with the stack b,"];
const UNPLANNED: &str = "the stack b, which cannot be planned";

fn stacks(more: &str) -> String {
    format!("[{{name: a, source: {{path: a}}}}, {{name: b, source: {{path: b}}, {more}}}]")
}

#[test]
fn a_literal_in_a_shared_module_is_kept_only_if_every_stack_has_drifted_alike() {
    let module = MODULE.to_owned() + &file("fixed", "\"old\"") + &file("own", "var.text");
    let root = "module \"m\" {\n  source = \"../module\"\n  text   = \"old\"\n}\n";
    let files = [("module/main.tf", &*module), ("a/main.tf", root), ("b/main.tf", root)];
    let tree = WorkingTree::with_stacks(&stacks(""), &files);
    tree.tamper("a/fixed", "new");
    tree.tamper("a/own", "new");

    let kept = tree.keep("a");
    assert_not_kept(
        &kept,
        &[["module.m.undrift_file.fixed", "content", "shared with the stack b"]],
    );
    assert!(patch(&kept).starts_with("diff --git a/a/main.tf b/a/main.tf\n"), "{kept:#}");
    assert_eq!(changed_lines(&kept).len(), 2);

    // A stack that cannot be planned blocks an edit, but only to a file that this stack may read.
    tree.project.write("b/broken.tf", "resource {");
    tree.daemon.reconcile("b");
    let unproven = tree.keep("a");
    assert_not_kept(&unproven, &[["module.m.undrift_file.fixed", "content", "cannot be planned"]]);
    assert_eq!(patch(&unproven), patch(&kept));
    tree.project.undrift("suspend b").ok();
    tree.project.remove("b/broken.tf");

    tree.tamper("b/fixed", "new");
    tree.keep_all("a");
    tree.project.undrift("resume b").ok();
    tree.assert_in_sync("b");
    assert_eq!(
        (tree.project.read("b/fixed"), tree.project.read("b/own")),
        ("new".into(), "old".into())
    );
}

#[test]
fn a_broken_stack_holds_back_an_edit_to_a_module_that_it_has_not_been_seen_to_call() {
    let call = "module \"m\" { source = \"./module\" }\n";
    for (own, other, module) in [(".", "b", "module"), ("a", "b", "a/module"), ("a", "a/b", "a")] {
        let stacks = format!(
            "[{{name: a, source: {{path: {own}}}}}, {{name: b, source: {{path: {other}}}}}]"
        );
        let main = |dir: &str| format!("{dir}/main.tf");
        let fixed = file("fixed", "\"old\"");
        // Where the module is the stack's own directory, its file replaces the call.
        let files = [(main(own), call), (main(module), &*fixed), (main(other), "locals {}")];
        let files = files.each_ref().map(|(name, text)| (name.as_str(), *text));
        let tree = WorkingTree::with_stacks(&stacks, &files);
        tree.project.undrift("suspend a").ok();
        tree.tamper(&format!("{own}/fixed"), "new");
        assert_not_kept(&tree.keep("a"), &[]);

        tree.project.write(main(other), "module {");
        assert_eq!(tree.daemon.reconcile("b")["phase"], "Failed");
        let kept = tree.keep("a");
        assert_eq!(patch(&kept), "", "{own}, {other}");
        let reason = kept["notKept"][0]["reason"].as_str().unwrap();
        assert!(reason.contains(UNPLANNED), "{reason}");
    }
}

#[test]
fn a_default_that_workspaces_share_is_overridden_in_the_stacks_own_file() {
    let main = "variable \"name\" {}\nvariable \"text\" { default = \"old\" }\n".to_owned()
        + &file("it", "var.text").replace("path    = \"it\"", "path    = var.name");
    let stack = |name| {
        format!(
            "{{name: {name}, source: {{path: .}}, workspace: {name}, varFiles: [{name}.tfvars]}}"
        )
    };
    let files = [("main.tf", &*main), ("a.tfvars", "name = \"a\""), ("b.tfvars", "name = \"b\"")];
    let tree = WorkingTree::with_stacks(&format!("[{}, {}]", stack("a"), stack("b")), &files);
    tree.tamper("a", "new");
    tree.keep_all("a");
    assert_eq!(tree.project.read("a.tfvars"), "name = \"a\"\ntext = \"new\"\n");
    assert_eq!(tree.project.read("main.tf"), main);
}

#[test]
fn an_output_may_follow_a_kept_value_unless_another_stack_depends_on_it() {
    let main = file("it", "\"old\"") + "output \"text\" { value = undrift_file.it.content }\n";
    let user = main.clone() + MODULE;
    let files = [("a/main.tf", &*main), ("b/main.tf", &*user)];
    let tree = WorkingTree::with_stacks(&stacks("varsFrom: [{stack: a}]"), &files);
    tree.tamper("a/it", "new");
    tree.tamper("b/it", "new");
    assert_not_kept(&tree.keep("a"), &[["undrift_file.it", "content", "output.text"]]);
    let kept = tree.keep("b");
    assert_not_kept(&kept, &[]);
    assert_eq!(kept["outputs"], serde_json::json!(["text"]));
}

#[test]
fn a_broken_stack_holds_back_an_edit_to_a_module_outside_a_git_working_tree() {
    let fixed = file("fixed", "\"old\"");
    let call = "module \"m\" { source = \"./module\" }\n";
    let files = [("a/main.tf", call), ("a/module/main.tf", &*fixed), ("b/main.tf", "locals {}")];
    let tree = WorkingTree::with_stacks(&stacks(""), &files);
    std::fs::remove_dir_all(tree.project.path(".git")).unwrap();
    tree.project.undrift("suspend a").ok();
    tree.tamper("a/fixed", "new");
    assert_not_kept(&tree.keep("a"), &[]);

    tree.project.write("b/main.tf", "module {");
    assert_eq!(tree.daemon.reconcile("b")["phase"], "Failed");
    assert_not_kept(&tree.keep("a"), &[["module.m.undrift_file.fixed", "content", UNPLANNED]]);
}

fn git(project: &Project, arguments: &str) {
    project.run(&format!("git -C repo -c user.name=t -c user.email=t@t {arguments}")).ok();
}

fn commit_first(project: &Project) {
    for arguments in ["init -q -b main", "add .", "commit -q -m one"] {
        git(project, arguments);
    }
}

/// A stack that follows the directory of its own name in `repo`.
fn git_stack(name: &str, more_source: &str, more: &str) -> String {
    let source = format!("{{git: {{url: repo, path: {name}, interval: 1h, {more_source}}}}}");
    format!("{{name: {name}, source: {source}, {more}}}")
}

/// Changes the file `fixed` that the git stack `a` manages.
fn in_checkout(project: &Project, name: &str) -> std::path::PathBuf {
    let files = walkdir::WalkDir::new(project.data_dir()).into_iter().flatten();
    let ending = format!("checkout/{name}");
    files.map(|entry| entry.into_path()).find(|path| path.ends_with(&ending)).unwrap()
}

fn tamper(project: &Project) {
    std::fs::write(in_checkout(project, "a/fixed"), "new").unwrap();
}

fn tamper_and_keep(project: &Project) -> serde_json::Value {
    tamper(project);
    project.undrift("keep a -json").json()
}

#[test]
fn a_stack_that_cannot_check_out_the_newest_commit_holds_back_an_edit_to_a_module() {
    let project = Project::empty();
    project.write("repo/a/main.tf", "module \"m\" { source = \"../module\" }\n");
    project.write("repo/module/main.tf", file("fixed", "\"old\"")).write("repo/b/main.tf", "");
    commit_first(&project);
    let stacks = [git_stack("a", "", ""), git_stack("b", "", "")];
    project.write("undrift.yaml", format!("stacks: [{}]", stacks.join(", ")));
    let daemon = project.daemon(ARGUMENTS);
    for name in ["a", "b"] {
        assert_eq!(daemon.reconcile(name)["phase"], "InSync");
    }
    project.undrift("suspend a").ok();
    assert_not_kept(&tamper_and_keep(&project), &[]);

    git(&project, "mv b elsewhere");
    git(&project, "commit -q -m two");
    project.undrift("resume a").ok();
    assert_eq!(daemon.reconcile("a")["phase"], "InSync");
    project.undrift("suspend a").ok();
    let kept = tamper_and_keep(&project);
    assert_not_kept(&kept, &[["module.m.undrift_file.fixed", "content", UNPLANNED]]);
}

#[test]
fn a_broken_stack_whose_directory_is_a_link_to_this_one_holds_back_an_edit() {
    let project = Project::empty();
    project.write("repo/a/main.tf", file("fixed", "\"old\""));
    std::os::unix::fs::symlink("a", project.path("repo/b")).unwrap();
    commit_first(&project);
    // `b` waits for the outputs of a stack that fails, and so never loads its files.
    let failing = "{name: failing, source: {path: failing}}".to_owned();
    project.write("failing/main.tf", "module {");
    let waiting = git_stack("b", "", "workspace: b, varsFrom: [{stack: failing}]");
    let stacks = [git_stack("a", "", ""), waiting, failing];
    project.write("undrift.yaml", format!("stacks: [{}]", stacks.join(", ")));
    let daemon = project.daemon(ARGUMENTS);
    assert_eq!(daemon.reconcile("a")["phase"], "InSync");
    assert_ne!(daemon.reconcile("b")["phase"], "InSync");

    project.undrift("suspend a").ok();
    assert_not_kept(&tamper_and_keep(&project), &[["undrift_file.fixed", "content", UNPLANNED]]);
}

#[test]
fn a_stack_on_the_same_branch_is_asked_however_it_names_that_and_even_if_it_is_behind() {
    let project = Project::empty();
    let call = "module \"m\" { source = \"../module\" }\n";
    project.write("repo/module/main.tf", file("fixed", "\"old\"")).write("repo/a/main.tf", call);
    project.write("repo/b/main.tf", "").write("repo/apart/main.tf", call);
    commit_first(&project);
    git(&project, "branch release");
    let stack = |name, reference| git_stack(name, reference, "");
    let stacks =
        [stack("a", ""), stack("apart", "ref: release"), stack("b", "ref: refs/heads/main")];
    project.write("undrift.yaml", format!("stacks: [{}]", stacks.join(", ")));
    let daemon = project.daemon(ARGUMENTS);
    for name in ["a", "apart", "b"] {
        assert_eq!(daemon.reconcile(name)["phase"], "InSync");
    }

    project.undrift("suspend a").ok();
    project.undrift("suspend b").ok();
    project.write("repo/b/main.tf", call);
    git(&project, "commit -q -a -m two");
    assert_not_kept(
        &tamper_and_keep(&project),
        &[["module.m.undrift_file.fixed", "content", "shared with the stack b,"]],
    );
}

/// Two suspended git stacks. `a` takes a value from `a/terraform.tfvars.json`.
fn suspended_pair() -> (Project, Daemon) {
    let project = Project::empty();
    project.write("repo/a/main.tf", MODULE.to_owned() + &file("fixed", "var.text"));
    project.write("repo/a/terraform.tfvars.json", r#"{"text": "old"}"#);
    project.write("repo/b/main.tf", file("other", "\"old\""));
    commit_first(&project);
    let stacks = [git_stack("a", "", ""), git_stack("b", "", "")];
    project.write("undrift.yaml", format!("stacks: [{}]", stacks.join(", ")));
    let daemon = project.daemon(ARGUMENTS);
    for name in ["a", "b"] {
        assert_eq!(daemon.reconcile(name)["phase"], "InSync");
        project.undrift(&format!("suspend {name}")).ok();
    }
    (project, daemon)
}

fn commit_all(project: &Project) {
    git(project, "add .");
    git(project, "commit -q -m more");
}

#[test]
fn a_suspended_stack_is_planned_to_learn_which_files_its_expressions_read() {
    let (project, daemon) = suspended_pair();
    assert_not_kept(&tamper_and_keep(&project), &[]);

    let read = r#"jsondecode(file("../a/terraform.tfvars.json")).text"#;
    project.write("repo/b/main.tf", file("other", read));
    commit_all(&project);
    assert_not_kept(&tamper_and_keep(&project), &[SHARED]);

    drop(daemon);
    let _restarted = project.daemon(ARGUMENTS);
    assert_not_kept(&tamper_and_keep(&project), &[SHARED]);
}

#[test]
fn a_suspended_stack_is_planned_again_when_only_its_template_has_changed() {
    let (project, _daemon) = suspended_pair();
    let read = r#"templatefile("it.tpl", { path = "../a/terraform.tfvars.json" })"#;
    project.write("repo/b/main.tf", file("other", read)).write("repo/b/it.tpl", "${path}");
    commit_all(&project);
    assert_not_kept(&tamper_and_keep(&project), &[]);

    project.write("repo/b/it.tpl", "${jsondecode(file(path)).text}");
    commit_all(&project);
    assert_not_kept(&tamper_and_keep(&project), &[SHARED]);
}

#[test]
fn a_suspended_stack_that_reads_outside_its_partial_checkout_is_planned_in_the_whole_tree() {
    let read = r#"jsondecode(file(file("which.txt"))).text"#;
    for read in [read.to_owned(), format!("try({read}, \"old\")")] {
        let (project, _daemon) = suspended_pair();
        project.write("repo/b/main.tf", file("other", &read));
        project.write("repo/b/which.txt", "../a/terraform.tfvars.json");
        commit_all(&project);
        assert_not_kept(&tamper_and_keep(&project), &[SHARED]);
    }
}

#[test]
fn a_file_counts_as_shared_while_the_object_that_uses_it_cannot_be_read() {
    let (project, daemon) = suspended_pair();
    let read = r#"jsondecode(file("../a/terraform.tfvars.json")).text"#;
    project.write("repo/b/main.tf", file("other", read));
    commit_all(&project);
    project.undrift("resume b").ok();
    assert_eq!(daemon.reconcile("b")["phase"], "InSync");

    let object = in_checkout(&project, "b/other");
    std::fs::remove_file(&object).unwrap();
    std::fs::create_dir(&object).unwrap();
    assert_ne!(daemon.reconcile("b")["phase"], "InSync");
    assert_not_kept(&tamper_and_keep(&project), &[SHARED]);

    drop(daemon);
    let _restarted = project.daemon(ARGUMENTS);
    assert_not_kept(&tamper_and_keep(&project), &[SHARED]);
}

#[test]
fn the_keeping_stack_is_planned_in_the_whole_tree_if_it_reads_outside_its_partial_checkout() {
    let read = r#"file(file("which.txt"))"#;
    for read in [read.to_owned(), format!("try({read}, \"none\")")] {
        let (project, _daemon) = suspended_pair();
        project.write("repo/a/more.tf", file("more", &read));
        project.write("repo/a/which.txt", "../c/it.txt").write("repo/c/it.txt", "text");
        commit_all(&project);
        let kept = tamper_and_keep(&project);
        assert_eq!(changed_lines(&kept), [r#"-{"text": "old"}"#, r#"+{"text": "new"}"#]);
    }
}

#[test]
fn nothing_is_kept_while_the_remote_does_not_answer() {
    let (project, _daemon) = suspended_pair();
    tamper(&project);
    // git blocks when it opens this pipe, until somebody else has opened it too.
    let pipe = "repo/.git/packed-refs";
    project.run(&format!("mkfifo {pipe}")).ok();
    let refused = project.undrift("keep a");
    let release = std::fs::File::options().read(true).write(true).open(project.path(pipe));
    project.remove(pipe);
    drop(release.unwrap());
    refused.fails("has not answered in time");
}

#[test]
fn a_stack_that_has_no_checkout_holds_back_every_edit() {
    let project = Project::empty();
    project.write("repo/a/main.tf", file("fixed", "\"old\""));
    std::os::unix::fs::symlink("a", project.path("repo/b")).unwrap();
    commit_first(&project);
    let lacking = git_stack("b", "", "workspace: b, envFrom: [{file: missing.env}]");
    project.write("undrift.yaml", format!("stacks: [{}, {lacking}]", git_stack("a", "", "")));
    let daemon = project.daemon(ARGUMENTS);
    assert_eq!(daemon.reconcile("a")["phase"], "InSync");
    assert_eq!(daemon.reconcile("b")["phase"], "Failed");

    project.undrift("suspend a").ok();
    assert_not_kept(&tamper_and_keep(&project), &[["undrift_file.fixed", "content", UNPLANNED]]);
}

#[test]
fn nothing_is_kept_while_the_newest_commit_cannot_be_fetched_or_used() {
    let project = Project::empty();
    project.write("repo/a/main.tf", file("fixed", "\"old\""));
    commit_first(&project);
    project.write("undrift.yaml", format!("stacks: [{}]", git_stack("a", "", "")));
    let daemon = project.daemon(ARGUMENTS);
    assert_eq!(daemon.reconcile("a")["phase"], "InSync");
    project.undrift("suspend a").ok();
    tamper(&project);
    let refusal = "the stack's newest files cannot be planned";

    project.run("mv repo away").ok();
    project.undrift("keep a").fails(refusal);
    project.run("mv away repo").ok();
    assert_not_kept(&tamper_and_keep(&project), &[]);

    git(&project, "mv a elsewhere");
    git(&project, "commit -q -m two");
    project.undrift("keep a").fails(refusal);
}
