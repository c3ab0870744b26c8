//! Drift through real providers.

use std::path::Path;

use reqwest::Method;
use serde_json::json;

use super::wait_for_file;
use crate::support::aws::call;
use crate::support::daemon::{HttpResponse, send};
use crate::support::{Project, unique, wait_until};

fn aws(service: &str, method: Method, path: &str, body: &str) -> HttpResponse {
    send(call(service, method, path).body(body.to_owned()))
}

fn name_tag(bucket: &str) -> Option<String> {
    let tags = aws("s3", Method::GET, &format!("{bucket}?tagging"), "").text;
    Some(tags.split_once("<Value>")?.1.split_once('<')?.0.to_owned())
}

const PROVIDER: &str = r#"provider "aws" { region = "us-west-2" }"#;

const INSTANCE: &str = r#"
data "aws_ami" "ubuntu" {
  most_recent = true
  owners      = ["099720109477"]
  filter {
    name   = "name"
    values = ["ubuntu/images/hvm-ssd/ubuntu-*-amd64-server-*"]
  }
}
resource "aws_instance" "web" {
  ami           = data.aws_ami.ubuntu.id
  instance_type = "t3.micro"
}
output "ami" { value = data.aws_ami.ubuntu.id }
output "instance" { value = aws_instance.web.id }
"#;

#[test]
#[ignore = "needs the lab"]
fn a_bucket_and_an_instance_are_kept_in_line_from_creation_to_removal() {
    let bucket = unique("logs-");
    let renamed = unique("archive-");
    let address = "aws_s3_bucket.logs";
    let arguments = format!("bucket = {bucket:?}\ntags = {{ Name = \"wanted\" }}");
    let project = Project::new(&format!(
        "{PROVIDER}\nresource \"aws_s3_bucket\" \"logs\" {{\n{arguments}\n}}\n"
    ));
    project.write("undrift.yaml", "stacks: [{name: aws, source: {path: .}, mode: auto}]");
    let daemon = project.daemon("--config undrift.yaml --interval 1h");
    let metric = |name, labels: &[_]| daemon.metric(name, labels).unwrap_or(0.0);
    let cycle = |phase: &str| {
        let status = daemon.reconcile("aws");
        assert_eq!(status["phase"], phase, "{status}");
        status
    };

    cycle("InSync");
    assert_eq!(name_tag(&bucket).as_deref(), Some("wanted"));
    let written = || project.path("terraform.tfstate").metadata().unwrap().modified().unwrap();
    let state = written();
    let providers = daemon.children("terraform-prov");
    for _ in 0..3 {
        cycle("InSync");
    }
    assert_eq!((written(), metric("undrift_changes_applied_total", &[])), (state, 1.0));
    assert!(!providers.is_empty() && daemon.children("terraform-prov") == providers);

    project.edit("undrift.yaml", "auto", "observe");
    daemon.wait_for_status("aws", |status| status["mode"] == "observe");
    let tags =
        "<Tagging><TagSet><Tag><Key>Name</Key><Value>tampered</Value></Tag></TagSet></Tagging>";
    aws("s3", Method::PUT, &format!("{bucket}?tagging"), tags).is(204);
    let change = cycle("Drifted")["changes"][0].clone();
    assert_eq!(
        json!([change["address"], change["cause"], change["drifted"]]),
        json!([address, "drift", true])
    );
    assert_eq!((name_tag(&bucket).as_deref(), written()), (Some("tampered"), state));
    assert_eq!(metric("undrift_resource_drifted", &[("address", address)]), 1.0);
    assert_eq!(daemon.wait_for_event("aws", "DriftDetected")["address"], address);

    project.edit("undrift.yaml", "observe", "auto");
    assert_eq!(daemon.wait_for_event("aws", "DriftCorrected")["address"], address);
    cycle("InSync");
    assert_eq!(name_tag(&bucket).as_deref(), Some("wanted"));
    assert_eq!(
        metric("undrift_changes_applied_total", &[("action", "update"), ("cause", "drift")]),
        1.0
    );
    assert_eq!(
        [metric("undrift_drift_detected_total", &[]), metric("undrift_drifted_resources", &[])],
        [1.0, 0.0]
    );

    aws("s3", Method::DELETE, &bucket, "").is(204);
    cycle("InSync");
    assert_eq!(name_tag(&bucket).as_deref(), Some("wanted"));
    assert_eq!(
        metric("undrift_changes_applied_total", &[("action", "create"), ("cause", "drift")]),
        1.0
    );

    project.edit("main.tf", &bucket, &renamed);
    daemon.wait_for_event("aws", "Replaced");
    aws("s3", Method::HEAD, &bucket, "").is(404);
    assert_eq!(name_tag(&renamed).as_deref(), Some("wanted"));

    project.write("instance.tf", INSTANCE);
    // tofu is initialised while the instance starts, to save time.
    project.tofu("init -no-color").ok();
    daemon.wait_for_status("aws", |status| status["phase"] == "InSync" && status["resources"] == 2);
    let outputs = project.read_json("terraform.tfstate")["outputs"].clone();
    let [ami, instance] = ["ami", "instance"].map(|name| outputs[name]["value"].as_str().unwrap());
    let query = format!("?Action=DescribeInstances&Version=2016-11-15&InstanceId.1={instance}");
    let described = || aws("ec2", Method::GET, &query, "").text;
    assert!(described().contains(&format!("<imageId>{ami}<")), "{}", described());
    cycle("InSync");
    project.tofu("plan -no-color -detailed-exitcode -lock-timeout=2m").ok();

    project.write("main.tf", PROVIDER).remove("instance.tf");
    daemon.wait_for_status("aws", |status| status["phase"] == "InSync" && status["resources"] == 0);
    aws("s3", Method::HEAD, &renamed, "").is(404);
    assert!(described().contains("terminated"), "{}", described());
    assert_eq!(daemon.events("aws", "Deleted").len(), 2);
}

#[test]
#[ignore = "needs the lab"]
fn a_local_file_is_put_back_on_the_timer_and_no_provider_outlives_the_daemon() {
    let project = Project::new(
        "resource \"local_file\" \"a\" {\nfilename = \"a.txt\"\ncontent = \"wanted\"\n}\n",
    );
    let daemon = project.daemon(". --mode auto --interval 300ms");
    daemon.wait_for_phase("work", "InSync");
    project.write("a.txt", "tampered");
    wait_for_file(&project, "a.txt", "wanted");
    assert_eq!(daemon.wait_for_event("work", "DriftCorrected")["address"], "local_file.a");
    let providers = daemon.children("terraform-prov");
    assert_eq!(providers.len(), 1);
    daemon.stop().ok();
    assert!(!Path::new(&format!("/proc/{}", providers[0])).exists());
}

#[test]
#[ignore = "needs the lab"]
fn a_config_map_is_put_back_over_protocol_6() {
    let name = unique("settings-");
    let arguments = format!("metadata {{ name = {name:?} }}\ndata = {{ level = \"wanted\" }}");
    let project =
        Project::new(&format!("resource \"kubernetes_config_map_v1\" \"a\" {{\n{arguments}\n}}\n"));
    let daemon = project.daemon(". --mode auto --interval 1h");
    let level =
        || project.run(&format!("kubectl get configmap {name} -o jsonpath={{.data.level}}")).stdout;
    assert_eq!(daemon.reconcile("work")["phase"], "InSync");
    let patch = r#"--patch '{"data": {"level": "tampered"}}'"#;
    for tamper in [format!("patch configmap {name} {patch}"), format!("delete configmap {name}")] {
        project.run(&format!("kubectl {tamper}")).ok();
        assert_eq!(
            (daemon.reconcile("work")["phase"].as_str(), &*level()),
            (Some("InSync"), "wanted")
        );
    }
    wait_until("both corrections", || daemon.events("work", "DriftCorrected").len() == 2);
}
