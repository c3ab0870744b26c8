//! Units whose states are encrypted.

use super::commands::NETWORK_AND_APP;
use super::{APPLY, output, project};

const GENERATED: &str = r#"
remote_state {
  backend    = "local"
  config     = { path = "${get_terragrunt_dir()}/state" }
  generate   = { path = "backend.tf", if_exists = "overwrite" }
  encryption = { key_provider = "pbkdf2", passphrase = "a passphrase of the unit" }
}
"#;

const IN_MODULE: &str = r#"
variable "pass" { sensitive = true }
terraform {
  encryption {
    key_provider "pbkdf2" "k" {
      passphrase = var.pass
      iterations = 200000
    }
    method "aes_gcm" "k" { keys = key_provider.pbkdf2.k }
    state { method = method.aes_gcm.k }
  }
}
"#;

#[test]
fn a_dependency_is_read_with_the_key_of_its_remote_state() {
    let it = project(NETWORK_AND_APP);
    it.write("network/terragrunt.hcl", it.read("network/terragrunt.hcl") + GENERATED);
    it.undrift(&format!("-chdir=network {APPLY}")).ok();
    assert!(it.read_json("network/state")["encrypted_data"].is_string());
    it.undrift("run network app --mode auto --once").ok();
    assert_eq!(output(&it, "app", "word"), "in net-1");
}

#[test]
fn each_unit_has_the_key_that_its_inputs_give() {
    let it = project(NETWORK_AND_APP);
    it.write("modules/word/keys.tf", IN_MODULE);
    for unit in ["network", "app"] {
        let inputs = format!("inputs = {{ pass = \"the passphrase of {unit}\",");
        it.edit(format!("{unit}/terragrunt.hcl"), "inputs = {", &inputs);
        it.undrift(&format!("-chdir={unit} {APPLY}")).ok();
    }
    assert_eq!(output(&it, "app", "word"), "in net-1");
    it.edit("network/terragrunt.hcl", "of network", "of another");
    it.undrift("-chdir=app plan").fails("the key is wrong");
}
