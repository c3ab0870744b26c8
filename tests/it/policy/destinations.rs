//! Which account a provider works in: what an approval covers, and when objects are really gone.
//!
//! Each daemon serves several scenarios, since the AWS provider is slow to start.

use regex::Regex;
use reqwest::Method;
use serde_json::json;

use super::Stack;
use crate::support::aws::{call, ssm};
use crate::support::daemon::send;
use crate::support::{Project, unique};

/// The account in which the lab puts a request that names no other.
const OWN_ACCOUNT: &str = "123456789012";
const OTHER_ACCOUNT: &str = "222222222222";
const ENV_FROM: &str = "envFrom: [{file: ../credentials.env}]";
const PROVIDER: &str = "provider \"aws\" {\n  region = \"us-west-2\"\n}\n";

fn role_in(account: &str) -> String {
    format!("arn:aws:iam::{account}:role/deploy")
}

/// Gives the stack the credentials of a new session in this account.
fn sign_in(project: &Project, account: &str) {
    let role = role_in(account);
    let name = unique("deploy");
    let form = [
        ("Action", "AssumeRole"),
        ("Version", "2011-06-15"),
        ("RoleArn", &role),
        ("RoleSessionName", &name),
    ];
    let answer = send(call("sts", Method::POST, "").form(&form));
    let line = |(variable, element): (&str, &str)| {
        let pattern = Regex::new(&format!("<{element}>([^<]+)<")).unwrap();
        format!("{variable}={}\n", &pattern.captures(&answer.is(200).text).unwrap()[1])
    };
    let variables = [
        ("AWS_ACCESS_KEY_ID", "AccessKeyId"),
        ("AWS_SECRET_ACCESS_KEY", "SecretAccessKey"),
        ("AWS_SESSION_TOKEN", "SessionToken"),
    ];
    project.write("../credentials.env", variables.map(line).concat());
}

fn assume_role_in(project: &Project, account: &str) {
    let block = format!("assume_role {{ role_arn = {:?} }}\n}}", role_in(account));
    project.write("provider.tf", PROVIDER.replace('}', &block));
}

/// The parameters `PREFIX-0` and so on, with credentials for the lab's own account.
fn parameters(prefix: &str, count: usize) -> Project {
    let project = Project::for_aws(&format!(
        r#"resource "aws_ssm_parameter" "p" {{
          count = {count}
          name  = "{prefix}-${{count.index}}"
          type  = "String"
          value = "1"
        }}"#
    ));
    project.write("provider.tf", PROVIDER);
    sign_in(&project, OWN_ACCOUNT);
    project
}

#[test]
#[ignore = "needs the lab"]
fn an_id_changes_with_the_account_but_not_with_a_sessions_credentials() {
    let project = parameters(&unique("account"), 1);
    let stack = Stack::start(project, &format!("mode: manual, {ENV_FROM}"));
    let current_id = || stack.expect_approval(&["aws_ssm_parameter.p[0] create config"]);
    let id = current_id();
    sign_in(&stack.project, OWN_ACCOUNT);
    assert_eq!(current_id(), id, "new credentials for the same account ended the id");

    assume_role_in(&stack.project, OTHER_ACCOUNT);
    let by_role = current_id();
    stack.project.write("provider.tf", PROVIDER);
    sign_in(&stack.project, OTHER_ACCOUNT);
    let by_credentials = current_id();
    assert!(
        by_role != id && by_credentials != id,
        "{id} is {by_role} with another account's role, and {by_credentials} with its credentials"
    );
    stack.daemon.approve("web", &id).is(409);

    sign_in(&stack.project, OTHER_ACCOUNT);
    stack.approve(&by_credentials);
    assert!(stack.project.read("terraform.tfstate").contains(OTHER_ACCOUNT));
}

#[test]
#[ignore = "needs the lab"]
fn objects_that_read_as_gone_are_made_again_only_in_the_same_account() {
    let prefix = unique("gone");
    let stack = Stack::start(parameters(&prefix, 3), &format!("mode: auto, {ENV_FROM}"));
    stack.reconcile_to("InSync", &[]);
    let name = |index: usize| json!({"Name": format!("{prefix}-{index}")});
    ssm("DeleteParameter", &name(0));
    stack.reconcile_to("InSync", &[]);
    ssm("GetParameter", &name(0));

    ssm("DeleteParameter", &name(1));
    sign_in(&stack.project, OWN_ACCOUNT);
    stack.reconcile_to("InSync", &[]);
    ssm("GetParameter", &name(1));

    let state = stack.project.read("terraform.tfstate");
    let creates = [0, 1, 2].map(|index| format!("aws_ssm_parameter.p[{index}] create"));
    let creates = creates.each_ref().map(String::as_str);
    sign_in(&stack.project, OTHER_ACCOUNT);
    stack.expect_held(&creates);
    let stack = stack.restart_after_kill(|_| ());
    stack.expect_held(&creates);
    stack.assert_file("terraform.tfstate", &state);

    sign_in(&stack.project, OWN_ACCOUNT);
    stack.reconcile_to("InSync", &[]);
}

#[test]
#[ignore = "needs the lab"]
fn one_object_that_reads_as_gone_waits_if_the_providers_configuration_has_changed() {
    let stack = Stack::start(parameters(&unique("role"), 1), "mode: auto");
    stack.reconcile_to("InSync", &[]);
    assume_role_in(&stack.project, OTHER_ACCOUNT);
    let id = stack.expect_held(&["aws_ssm_parameter.p[0] create"]);
    assert!(!stack.project.read("terraform.tfstate").contains(OTHER_ACCOUNT));

    stack.approve(&id);
    assert!(stack.project.read("terraform.tfstate").contains(OTHER_ACCOUNT));
}

#[test]
#[ignore = "needs the lab"]
fn each_instance_of_a_provider_has_a_destination_of_its_own() {
    let name = unique("instances");
    let project = Project::for_aws(&format!(
        r#"variable "far" {{ default = "{OTHER_ACCOUNT}" }}
        provider "aws" {{
          alias    = "by"
          for_each = {{ near = "{OWN_ACCOUNT}", far = var.far }}
          region   = "us-west-2"
          assume_role {{ role_arn = "arn:aws:iam::${{each.value}}:role/deploy" }}
        }}
        resource "aws_ssm_parameter" "p" {{
          for_each = toset(["near", "far"])
          provider = aws.by[each.key]
          name     = "{name}"
          type     = "String"
          value    = "1"
        }}"#
    ));
    let mut stack = Stack::start(project, "mode: auto");
    stack.reconcile_to("InSync", &[]);
    assert!(stack.project.read("terraform.tfstate").contains(OTHER_ACCOUNT));
    ssm("DeleteParameter", &json!({"Name": name}));
    stack.reconcile_to("InSync", &[]);
    ssm("GetParameter", &json!({"Name": name}));

    let far = [r#"aws_ssm_parameter.p["far"] create"#];
    stack.set_fields("mode: auto, vars: {far: '333333333333'}");
    let id = stack.expect_held(&far);
    stack.set_fields("mode: auto, vars: {far: '444444444444'}");
    assert_ne!(stack.expect_held(&far), id);
    stack.set_fields("mode: auto");
    stack.reconcile_to("InSync", &[]);
}
