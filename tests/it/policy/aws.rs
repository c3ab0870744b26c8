//! Policy with the AWS provider, against objects that are changed through the service's own API.

use reqwest::Method;
use serde_json::{Value, json};

use super::{Stack, assert_message};
use crate::support::aws::{call, ssm};
use crate::support::daemon::send;
use crate::support::unique;

fn set_tag(parameter: &str, key: &str, value: &str) {
    let tags = json!([{"Key": key, "Value": value}]);
    ssm(
        "AddTagsToResource",
        &json!({"ResourceType": "Parameter", "ResourceId": parameter, "Tags": tags}),
    );
}

fn tag(parameter: &str, key: &str) -> Value {
    let all =
        ssm("ListTagsForResource", &json!({"ResourceType": "Parameter", "ResourceId": parameter}));
    all["TagList"].as_array().unwrap().iter().find(|tag| tag["Key"] == key).unwrap()["Value"]
        .clone()
}

fn register_image(name: &str) {
    let form = [("Action", "RegisterImage"), ("Version", "2016-11-15"), ("Name", name)];
    send(call("ec2", Method::POST, "").form(&form)).is(200);
}

const MAIN: &str = r#"
    provider "aws" { region = "us-west-2" }
    resource "aws_ssm_parameter" "tagged" {
      name  = "PREFIX-tagged"
      type  = "String"
      value = "1"
      tags  = { Team = "web" }
    }
    resource "aws_ssm_parameter" "renamed" {
      name  = "PREFIX-old"
      type  = "String"
      value = "1"
    }
    data "aws_ami" "newest" {
      most_recent = true
      owners      = ["self"]
      name_regex  = "^PREFIX"
    }
    resource "terraform_data" "server" { triggers_replace = data.aws_ami.newest.id }
"#;

/// One daemon serves several scenarios, since the AWS provider is slow to start.
#[test]
#[ignore = "needs the lab"]
fn tags_are_corrected_and_edits_applied_around_replacements_that_wait() {
    let prefix = unique("policy");
    register_image(&format!("{prefix}-1"));
    let ignore =
        "ignoreDrift: [{match: 'aws_ssm_parameter.*', attributes: [tags.Owner, tags_all.Owner]}]";
    let stack = Stack::applied_on_aws(&MAIN.replace("PREFIX", &prefix), ignore);
    let tagged = format!("{prefix}-tagged");

    // Writing the same value again moves `version`, which is noise, and the tag is ignored.
    ssm(
        "PutParameter",
        &json!({"Name": tagged, "Type": "String", "Value": "1", "Overwrite": true}),
    );
    set_tag(&tagged, "Owner", "finance");
    let state = stack.project.read("terraform.tfstate");
    stack.reconcile_to("InSync", &[]);
    stack.assert_file("terraform.tfstate", &state);
    assert!(stack.events("DriftDetected").is_empty());

    stack.project.edit("main.tf", "-old", "-new");
    let replacement = ["aws_ssm_parameter.renamed replace config"];
    let id = stack.expect_approval(&replacement);
    set_tag(&tagged, "Team", "nobody");
    assert_eq!(stack.expect_approval(&replacement), id);
    assert_eq!((tag(&tagged, "Team"), tag(&tagged, "Owner")), ("web".into(), "finance".into()));
    assert_message(
        &stack.only_event("DriftCorrected"),
        "aws_ssm_parameter.tagged was updated (tags",
    );
    stack.project.undrift("diff web").says("# forces replacement").never_says("parameter.tagged");
    stack.project.undrift(&format!("approve web {id}")).ok();
    stack.reconcile_to("InSync", &[]);
    ssm("GetParameter", &json!({"Name": format!("{prefix}-new")}));

    // An image's date is in whole seconds, and the second image must be the newer.
    std::thread::sleep(std::time::Duration::from_secs(1));
    register_image(&format!("{prefix}-2"));
    let newer = ["terraform_data.server replace data"];
    let id = stack.expect_approval(&newer);
    stack.project.edit("main.tf", "\"web\"", "\"shop\"");
    assert_eq!(stack.expect_approval(&newer), id);
    assert_eq!(tag(&tagged, "Team"), "shop");
}
