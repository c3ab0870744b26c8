//! Finding the server, the token and the workspace; and moving a state there and back.

use serde_json::json;

use super::{APP, CLOUD, REMOTE, main_tf};
use crate::backends::test_backend::{APPLY, PLAN};
use crate::support::cloud_server::CloudServer;

#[test]
fn variables_fill_in_an_empty_block() {
    let cloud = CloudServer::start();
    let mut project = cloud.signed_in(&main_tf(), "ann");
    project.write("backend.tf", "terraform {\ncloud {}\n}");
    project
        .set_env("TF_CLOUD_HOSTNAME", &cloud.tls_proxy.host)
        .set_env("TF_CLOUD_ORGANIZATION", "acme");
    project.undrift("init").fails("needs a name or tags, or else TF_WORKSPACE");
    project.set_env("TF_WORKSPACE", "app").undrift("init").fails("it does not exist on");
    cloud.with_workspace("app", |_| ());
    project.undrift("init").ok();
    project.undrift(APPLY).ok().says("workspace = \"app\"");

    project.write("backend.tf", cloud.block(CLOUD, "name = \"new\""));
    project.undrift("init -reconfigure").fails("so the workspace \"app\" cannot be used");
    project.unset_env("TF_WORKSPACE").set_env("TF_CLOUD_PROJECT", "shop");
    project.undrift("init -reconfigure").ok();
    assert_eq!(project.undrift("workspace list").text(), "* new\n");
    assert_eq!(
        cloud.with_workspace("new", |workspace| workspace.project.clone()).as_deref(),
        Some("shop")
    );
}

#[test]
fn the_token_is_the_blocks_then_the_variables_then_the_files() {
    let cloud = CloudServer::start();
    cloud.organization().tokens.push("carol".into());
    let mut project = cloud.project(CLOUD, APP);
    let user = |project: &crate::support::Project| {
        project.undrift("init -reconfigure").ok();
        cloud.server.requests().pop().unwrap().header("authorization").to_owned()
    };
    assert_eq!(user(&project), "Bearer ann");
    let variable = format!("TF_TOKEN_{}", cloud.tls_proxy.host.replace('.', "_"));
    assert_eq!(user(project.set_env(&variable, "bob")), "Bearer bob");
    project.edit("backend.tf", "organization", "token = \"carol\"\norganization");
    assert_eq!(user(&project), "Bearer carol");
    project.edit("backend.tf", "carol", "hush");
    project.undrift("init -reconfigure").fails("refuses the token").never_says("hush");

    let project = cloud.project(CLOUD, APP);
    project.remove("../home/.terraform.d").undrift("init").fails(&format!("set {variable}"));

    let helper = "../home/.terraform.d/plugins/terraform-credentials-test";
    project.write_executable(helper, "#!/bin/sh\necho '{\"token\": \"bob\"}'\n");
    project.write("../home/.terraformrc", "credentials_helper \"test\" {}\n");
    assert_eq!(user(&project), "Bearer bob");
}

#[test]
fn what_the_token_cannot_see_is_never_an_empty_state() {
    let cloud = CloudServer::start();
    let project = cloud.initialised();
    project.undrift(APPLY).ok();
    cloud.with_workspace("app", |workspace| workspace.hides_state = true);
    project.undrift(APPLY).fails("the token may not read it");
    cloud.organization().workspaces.clear();
    project.undrift(APPLY).fails("or the token has no access to it");

    cloud.with_workspace("untagged", |_| ());
    let mut project = cloud.project(CLOUD, "tags = [\"web\"]");
    project.undrift("init").ok();
    project.undrift(APPLY).fails("choose one with");
    project.set_env("TF_WORKSPACE", "untagged").undrift(APPLY).fails("it lacks the tags");
}

#[test]
fn a_state_migrates_to_the_server_and_back() {
    let cloud = CloudServer::start();
    let project = cloud.signed_in(crate::backends::test_backend::WORD, "ann");
    project.undrift(APPLY).ok();
    for block in
        [cloud.block(CLOUD, APP), cloud.block(REMOTE, APP), cloud.block(CLOUD, "name = \"new\"")]
    {
        project.write("backend.tf", block).undrift("init -migrate-state").ok();
        project.undrift(PLAN).exits(0);
    }
    assert_eq!(cloud.with_workspace("app", |workspace| workspace.versions.len()), 1);
    cloud.with_workspace("new", |workspace| workspace.runs_remotely = true);
    project.remove("backend.tf").undrift("init -migrate-state").ok();
    assert_eq!(project.undrift("workspace show").text(), "default\n");
    project.undrift(PLAN).exits(0);

    project.write("backend.tf", cloud.block(REMOTE, "prefix = \"web-\""));
    project.undrift("init -migrate-state").fails("where workspaces go by tags or a prefix");
    assert!(project.read("terraform.tfstate").contains("terraform_data"));
}

#[test]
fn remote_state_reads_a_workspace_by_name_or_prefix() {
    let cloud = CloudServer::start();
    cloud.initialised().undrift(APPLY).ok();
    cloud.with_workspace("app", |workspace| workspace.runs_remotely = true);
    for (workspaces, workspace) in
        [(json!({"name": "app"}), "default"), (json!({"prefix": "a"}), "pp")]
    {
        let config = json!({"hostname": cloud.tls_proxy.host, "organization": "acme", "workspaces": workspaces});
        let backend = crate::backends::test_backend::TestBackend::new("remote", config);
        let reader =
            cloud.signed_in(&crate::backends::remote_state::reader(&backend, workspace), "bob");
        reader.undrift(APPLY).ok().says("seen = \"one\"");
    }
}

#[test]
fn the_daemon_applies_and_follows_a_renewed_token() {
    let cloud = CloudServer::start();
    cloud.with_workspace("app", |_| ());
    let project = cloud.project(CLOUD, APP);
    let daemon = project.daemon(". --mode auto");
    daemon.wait_for_phase("work", "InSync");
    cloud.log_in(&project, "bob");
    cloud.organization().tokens = vec!["bob".into()];
    assert_eq!(daemon.reconcile("work")["phase"], "InSync");
    daemon.stop().ok();
    project.undrift("init").ok();
    project.undrift(PLAN).exits(0);
    assert_eq!(project.undrift("output -raw workspace").text(), "app");
}

#[test]
fn going_from_a_prefix_to_tags_makes_no_second_workspace() {
    let cloud = CloudServer::start();
    cloud.with_workspace("web-dev", |workspace| workspace.tags.insert("web".into(), String::new()));
    let project = cloud.project(REMOTE, "prefix = \"web-\"");
    project.undrift("init").ok();
    project.undrift(APPLY).ok();
    project.write("backend.tf", cloud.block(CLOUD, "tags = [\"web\"]"));
    project
        .undrift("init -migrate-state")
        .ok()
        .says("none of the backend's workspaces is selected");
    assert_eq!(project.undrift("workspace list").text(), "  web-dev\n");
    project.undrift("workspace select web-dev").ok();
    assert_eq!(project.undrift("output -raw word").text(), "one");
}
