//! An edit must change nothing in the other stacks that read the same file.

use super::{ARGUMENTS, WorkingTree, assert_not_kept, changed_lines, file, patch};
use crate::support::Project;

const MODULE: &str = "variable \"text\" {}\n";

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
        assert!(reason.contains("the stack b, which cannot be planned"), "{reason}");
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
fn a_stack_on_the_same_branch_is_asked_however_it_names_that_and_even_if_it_is_behind() {
    let project = Project::empty();
    let git = |arguments: &str| {
        project.run(&format!("git -C repo -c user.name=t -c user.email=t@t {arguments}")).ok();
    };
    let call = "module \"m\" { source = \"../module\" }\n";
    project.write("repo/module/main.tf", file("fixed", "\"old\"")).write("repo/a/main.tf", call);
    project.write("repo/b/main.tf", "").write("repo/apart/main.tf", call);
    for arguments in ["init -q -b main", "add .", "commit -q -m one", "branch release"] {
        git(arguments);
    }
    let stack = |name, reference| {
        format!(
            "{{name: {name}, source: {{git: {{url: repo, path: {name}, interval: 1h, {reference}}}}}}}"
        )
    };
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
    git("commit -q -a -m two");
    let files = walkdir::WalkDir::new(project.data_dir()).into_iter().flatten();
    let fixed =
        files.map(|entry| entry.into_path()).find(|path| path.ends_with("checkout/a/fixed"));
    std::fs::write(fixed.unwrap(), "new").unwrap();
    let kept = project.undrift("keep a -json").json();
    assert_not_kept(
        &kept,
        &[["module.m.undrift_file.fixed", "content", "shared with the stack b,"]],
    );
}
