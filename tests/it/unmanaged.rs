//! Objects that no state holds, with the AWS provider.
//!
//! Each test has an account of its own in the lab, so that it lists no other test's objects.

use serde_json::{Value, json};

use crate::people::ApiClient;
use crate::support::daemon::Daemon;
use crate::support::{Project, unique, wait_until};

const ROUTE: &str = "/api/v1/stacks/web/unmanaged";
const SECRET: &str = "canary-in-a-parameter";

const STRAYS: &str = r#"
resource "aws_s3_bucket" "stray" {
  bucket = "BUCKET"
  tags   = { "Cost centre" = "$${not} \"code\"" }
}
resource "aws_iam_role" "stray" {
  for_each    = toset(["stray-role", "AWSServiceRoleForTests"])
  name        = each.key
  description = "made by hand"
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ec2.amazonaws.com" } }]
  })
}
resource "aws_ssm_parameter" "stray" {
  name  = "/stray/password"
  type  = "SecureString"
  value = "SECRET"
}
"#;

/// A provider block for a new, empty account.
pub fn provider_of_new_account() -> String {
    let account = rand::random_range(200_000_000_000_u64..900_000_000_000);
    let role = format!("assume_role {{ role_arn = \"arn:aws:iam::{account}:role/lab\" }}");
    format!("provider \"aws\" {{\nregion = \"us-west-2\"\n{role}\n}}\n")
}

pub fn log_group(name: &str) -> String {
    format!("resource \"aws_cloudwatch_log_group\" \"{name}\" {{ name = \"{name}\" }}\n")
}

/// Makes objects in a state that the daemon does not know.
fn make_elsewhere(main: &str) {
    let project = Project::for_aws(main);
    project.undrift("init").ok();
    project.undrift("apply -auto-approve").ok();
}

#[track_caller]
pub fn names(objects: &Value) -> Vec<&str> {
    objects.as_array().unwrap().iter().map(|object| object["name"].as_str().unwrap()).collect()
}

fn count(daemon: &Daemon, type_name: &str) -> Option<f64> {
    daemon.metric("undrift_unmanaged_resources", &[("stack", "web"), ("type", type_name)])
}

#[test]
#[ignore = "needs the lab"]
fn the_printed_blocks_plan_as_imports_without_changes_in_undrift_and_in_terraform() {
    let provider = provider_of_new_account();
    let bucket = unique("stray-");
    let strays = STRAYS.replace("BUCKET", &bucket).replace("SECRET", SECRET);
    make_elsewhere(&format!("{provider}{strays}"));
    let project = Project::empty();
    project.share_provider_cache();
    project.write("web/main.tf", &provider).write(
        "undrift.yaml",
        "stacks:\n- {name: web, source: {path: web}, mode: auto, interval: 1h, unmanaged: \
         {types: [aws_s3_bucket, aws_iam_role, aws_ssm_parameter], ignore: ['AWSServiceRole*']}}",
    );
    let daemon = project.daemon("--config undrift.yaml");
    wait_until("the first listing", || count(&daemon, "aws_s3_bucket").is_some());

    let objects = daemon.get(ROUTE).json();
    assert_eq!(names(&objects), ["stray-role", bucket.as_str(), "/stray/password"]);
    assert_eq!(objects[1]["type"], "aws_s3_bucket");
    assert_eq!(objects[1]["identity"]["bucket"], json!(bucket));
    assert_eq!(project.undrift("unmanaged web -json").ok().json(), objects);
    project.undrift("unmanaged web").ok().says("stray-role").says("3 unmanaged, listed");
    assert_eq!(count(&daemon, "aws_iam_role"), Some(1.0));
    assert_eq!(daemon.events("web", "UnmanagedFound").len(), 3);
    let visitor = ApiClient::new(&daemon, &daemon.token).visit();
    visitor.get("/stacks/web").is(200).says("Objects that no state holds");
    visitor.get("/unmanaged/web").is(200).says(&bucket).lacks("partial");

    let printed = project.undrift("unmanaged web --import-blocks");
    printed.ok().never_says(SECRET).never_says("needs an edit");
    let copy = Project::for_aws(&provider);
    copy.write("imports.tf", &printed.stdout);
    let only_imports = "3 to import, 0 to add, 0 to change, 0 to destroy";
    copy.terraform("init").ok();
    copy.terraform("fmt -check -diff imports.tf").ok();
    copy.terraform("plan -no-color").ok().says(only_imports).never_says("Warning");
    copy.undrift("plan").ok().says(only_imports);
    assert_eq!(daemon.status("web")["resources"], 0, "nothing is adopted unasked");

    project.write("web/imports.tf", &printed.stdout);
    daemon.wait_for_status("web", |status| status["resources"] == 3);
    wait_until("an empty list", || daemon.get(ROUTE).json() == json!([]));
    assert_eq!(count(&daemon, "aws_s3_bucket"), Some(0.0));
    assert!(!daemon.log().contains(SECRET));
}

#[test]
#[ignore = "needs the lab"]
fn every_state_is_subtracted_and_one_that_cannot_be_read_makes_the_answer_partial() {
    let provider = provider_of_new_account();
    make_elsewhere(&format!("{provider}{}", log_group("stray")));
    let project = Project::empty();
    project.share_provider_cache();
    project.write("web/main.tf", format!("{provider}{}", log_group("own")));
    project.write("treasury/main.tf", format!("{provider}{}", log_group("others")));
    project.write("viewer.token", "token-of-viewer").write(
        "undrift.yaml",
        "auth:\n  tokens: [{name: viewer, file: viewer.token}]\n  \
         grants: [{role: viewer, users: [viewer], stacks: [web]}]\n\
         defaults: {mode: auto, interval: 1h}\n\
         stacks:\n- {name: treasury, source: {path: treasury}}\n\
         - {name: web, source: {path: web}, unmanaged: {types: [aws_cloudwatch_log_group]}}\n",
    );
    let daemon = project.daemon("--config undrift.yaml");
    let wait_for_whole_answer = |daemon: &Daemon| {
        let is_partial = || daemon.metric("undrift_unmanaged_partial", &[("stack", "web")]);
        wait_until("a whole answer", || is_partial() == Some(0.0));
    };
    daemon.wait_for_phase("treasury", "InSync");
    wait_for_whole_answer(&daemon);
    assert_eq!(names(&daemon.get(ROUTE).json()), ["stray"]);
    project.undrift("unmanaged treasury").fails("does not look for unmanaged objects");

    daemon.stop().ok();
    let daemon = project.daemon("--config undrift.yaml");
    wait_for_whole_answer(&daemon);
    assert_eq!(daemon.events("web", "UnmanagedFound").len(), 1, "a restart repeats no event");

    project.write("treasury/terraform.tfstate", "not a state");
    daemon.reconcile("treasury");
    project.edit("undrift.yaml", "types: [", "types: [terraform_data, aws_s3_buckit, ");
    daemon.wait_for_event("web", "ListFailed");
    let listed = project.undrift("unmanaged web");
    listed.fails("the state of treasury cannot be read").says("stray").never_says("others");
    listed.says("cannot list terraform_data").says("aws_s3_bucket");

    let viewer = ApiClient::new(&daemon, "token-of-viewer");
    assert_eq!(viewer.get(ROUTE).json()[0]["partial"], true);
    let report = viewer.get(&format!("{ROUTE}/report")).json().to_string();
    assert!(report.contains("cannot be read") && !report.contains("treasury"), "{report}");
    viewer.visit().get("/unmanaged/web").says("the state of another stack").lacks("treasury");
    viewer.get("/api/v1/stacks/web/import-blocks").is(403);
}

#[test]
fn a_field_without_valid_types_is_refused() {
    let project = Project::empty();
    for (types, reason) in [("[]", "needs 1 to 100"), ("['aws_*']", "is not a resource type")] {
        let stack = format!("{{name: web, source: {{path: .}}, unmanaged: {{types: {types}}}}}");
        project.write("undrift.yaml", format!("stacks: [{stack}]"));
        project.undrift("config check undrift.yaml").fails(reason);
    }
}
