//! Tags, nested blocks and sets of rules, changed through the service's own API.

use reqwest::Method;
use serde_json::json;

use super::{WorkingTree, assert_not_kept, patch};
use crate::support::aws::{call, ssm};
use crate::support::daemon::send;
use crate::support::unique;

const BEFORE: &str = r#"provider "aws" {
  region = "us-west-2"
  default_tags { tags = { Site = "lab" } }
}
locals {
  common = { Team = "web" }
}
resource "aws_ssm_parameter" "own" {
  name  = "PREFIX-own"
  type  = "String"
  value = "canary-old"
  tags = {
    Owner = "ann" # on call
    Stale = "yes"
  }
}
resource "aws_ssm_parameter" "bare" {
  name  = "PREFIX-bare"
  type  = "String"
  value = "1"
}
resource "aws_ssm_parameter" "common" {
  count = 2
  name  = "PREFIX-common-${count.index}"
  type  = "String"
  value = "1"
  tags  = count.index == 0 ? local.common : merge(local.common, { Kind = "second" })
}
resource "aws_ssm_parameter" "plain" {
  name  = "PREFIX-plain"
  type  = "String"
  value = "1"
  tags  = local.common
}
resource "aws_s3_bucket" "it" { bucket = "PREFIX" }
resource "aws_s3_bucket_versioning" "it" {
  bucket = aws_s3_bucket.it.id
  versioning_configuration { status = "Enabled" }
}
resource "aws_security_group" "it" {
  name = "PREFIX"

  ingress {
    from_port   = 443
    to_port     = 443
    protocol    = "tcp"
    cidr_blocks = ["10.0.0.0/8"]
  }

  egress {
    from_port   = 53
    to_port     = 53
    protocol    = "udp"
    cidr_blocks = ["10.0.0.0/8"]
  }

  dynamic "egress" {
    for_each = [80, 8080]
    content {
      from_port   = egress.value
      to_port     = egress.value
      protocol    = "tcp"
      cidr_blocks = ["10.0.0.0/8"]
    }
  }
}
output "group" { value = aws_security_group.it.id }
"#;

/// What the patch replaces, and with what.
const EDITS: [(&str, &str); 9] = [
    ("= local.common\n", "= merge(local.common, { Ticket = \"42\" })\n"),
    ("\"ann\" # on call\n    Stale = \"yes\"\n", "\"bob\" # on call\n    \"a:b\" = \"new\"\n"),
    (
        "-bare\"\n  type  = \"String\"\n  value = \"1\"\n",
        "-bare\"\n  type  = \"String\"\n  value = \"1\"\n  tags  = {\n    One = \"1\"\n    Two = \"2\"\n  }\n",
    ),
    (
        "= count.index == 0 ? local.common : merge(local.common, { Kind = \"second\" })",
        "= count.index == 0 ? local.common : merge(local.common, { Kind = \"second\", Extra = \"x\" })",
    ),
    ("\"Enabled\"", "\"Suspended\""),
    (
        "443\n    protocol    = \"tcp\"\n    cidr_blocks = [\"10.0.0.0/8\"",
        "443\n    protocol    = \"tcp\"\n    cidr_blocks = [\"192.0.2.0/24\"",
    ),
    (
        "\n  egress {\n    from_port   = 53\n    to_port     = 53\n    protocol    = \"udp\"\n    cidr_blocks = [\"10.0.0.0/8\"]\n  }\n",
        "",
    ),
    ("[80, 8080]", "[80]"),
    (
        "  }\n}\noutput",
        "  }\n\n  ingress {\n    cidr_blocks = [\"192.0.2.7/32\"]\n    from_port   = 22\n    protocol    = \"tcp\"\n    to_port     = 22\n  }\n}\noutput",
    ),
];

fn tag(parameter: &str, tags: &[(&str, &str)]) {
    let tags: Vec<_> =
        tags.iter().map(|(key, value)| json!({"Key": key, "Value": value})).collect();
    ssm(
        "AddTagsToResource",
        &json!({"ResourceType": "Parameter", "ResourceId": parameter, "Tags": tags}),
    );
}

fn change_rule(action: &str, group: &str, [protocol, port, range]: [&str; 3]) {
    let form = [
        ("Action", action),
        ("Version", "2016-11-15"),
        ("GroupId", group),
        ("IpPermissions.1.IpProtocol", protocol),
        ("IpPermissions.1.FromPort", port),
        ("IpPermissions.1.ToPort", port),
        ("IpPermissions.1.IpRanges.1.CidrIp", range),
    ];
    send(call("ec2", Method::POST, "").form(&form)).is(200);
}

#[test]
#[ignore = "needs the lab"]
fn tags_blocks_and_rules_are_changed_added_and_removed() {
    let prefix = unique("keep-");
    let before = BEFORE.replace("PREFIX", &prefix);
    let tree = WorkingTree::of(&[("main.tf", &before)]);
    let own = format!("{prefix}-own");
    let set_value = |value| {
        ssm(
            "PutParameter",
            &json!({"Name": own, "Type": "String", "Value": value, "Overwrite": true}),
        )
    };
    set_value("canary-new");
    tag(&own, &[("Owner", "bob"), ("a:b", "new")]);
    ssm(
        "RemoveTagsFromResource",
        &json!({"ResourceType": "Parameter", "ResourceId": own, "TagKeys": ["Stale"]}),
    );
    tag(&format!("{prefix}-bare"), &[("One", "1"), ("Two", "2")]);
    tag(&format!("{prefix}-common-1"), &[("Extra", "x")]);
    tag(&format!("{prefix}-plain"), &[("Team", "db"), ("Ticket", "42")]);
    let suspended = "<VersioningConfiguration><Status>Suspended</Status></VersioningConfiguration>";
    send(
        call("s3", Method::PUT, &format!("{prefix}?versioning"))
            .header("content-type", "text/xml")
            .body(suspended),
    )
    .is(200);
    let state = tree.project.read_json("terraform.tfstate");
    let group = state["outputs"]["group"]["value"].as_str().unwrap();
    change_rule("RevokeSecurityGroupIngress", group, ["tcp", "443", "10.0.0.0/8"]);
    change_rule("AuthorizeSecurityGroupIngress", group, ["tcp", "443", "192.0.2.0/24"]);
    change_rule("AuthorizeSecurityGroupIngress", group, ["tcp", "22", "192.0.2.7/32"]);
    change_rule("RevokeSecurityGroupEgress", group, ["udp", "53", "10.0.0.0/8"]);
    change_rule("RevokeSecurityGroupEgress", group, ["tcp", "8080", "10.0.0.0/8"]);

    let kept = tree.keep("web");
    let secret = ["aws_ssm_parameter.own", "value", "sensitive"];
    let shared = ["aws_ssm_parameter.plain", "tags[\"Team\"]", "shared with other instances"];
    assert_not_kept(&kept, &[secret, shared]);
    assert!(!kept.to_string().contains("canary"), "{}", patch(&kept));
    set_value("canary-old");
    tag(&format!("{prefix}-plain"), &[("Team", "web")]);
    tree.apply("web", patch(&kept));
    let after = EDITS.iter().fold(before, |text, (old, new)| text.replace(old, new));
    assert_eq!(tree.project.read("main.tf"), after);
}
