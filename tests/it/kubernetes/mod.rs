//! The controller, installed with Helm and run as its Deployment says, with its own account's token.

mod chart;
mod confinement;
mod dashboard;
mod deletion;
mod encryption;
mod failover;
mod inputs;
pub mod installation;
mod keep;
mod large_records;
mod lifecycle;
mod pauses;
mod people;
mod proxy;
mod repairs;
mod requests;
mod sets;
mod shards;
mod sharing;
mod terragrunt;
mod unmanaged;
mod workload_identity;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::aws;
use crate::support::daemon::{HttpResponse, send};

const AWS: &str = "provider \"aws\" { region = \"us-west-2\" }\n";
/// Helm's arguments that let providers reach the lab's AWS.
const LAB_AWS: &str = "--set 'stacks.passEnv={AWS_*,HTTP_PROXY,NO_PROXY}'";

/// A spec with this `main.tf`, and more fields as YAML.
pub fn inline(main: &str, fields: &str) -> Value {
    let mut spec: Value = serde_yaml::from_str(&format!("{{{fields}}}")).unwrap();
    spec["source"] = json!({"inline": {"main.tf": main}});
    spec
}

/// A configuration that stores the variable `word`, and has it as an output.
const ECHO: &str = r#"
variable "word" { default = "none" }
resource "terraform_data" "word" { input = var.word }
output "word" {
  value     = terraform_data.word.output
  sensitive = true
}
"#;

fn s3(method: Method, path: &str) -> HttpResponse {
    send(aws::call("s3", method, path))
}
