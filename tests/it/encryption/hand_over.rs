//! OpenTofu and undrift take turns on one encrypted state, with each kind of key.

use reqwest::Method;
use serde_json::json;

use super::*;
use crate::support::daemon::{request, send};
use crate::support::{aws, lab, unique};

#[track_caller]
fn take_turns(project: &Project) {
    project.tofu("apply -auto-approve").ok();
    let theirs = project.read_json("terraform.tfstate");
    project.undrift("apply -auto-approve -var word=2").ok().says("1 changed");
    let ours = project.read_json("terraform.tfstate");
    assert_eq!(providers_of(&ours), providers_of(&theirs));
    assert_eq!(ours["lineage"], theirs["lineage"]);
    assert_eq!(project.tofu("output -raw a").text(), format!("{CANARY} 2"));
    assert_no_plain_text(project);
}

#[test]
#[ignore = "needs the lab"]
fn with_a_passphrase_from_variables_and_locals() {
    let arguments = "passphrase = local.passphrase\niterations = 200001\nhash_function = \"sha256\"\n\
                     key_length = 24\nsalt_length = 8\nencrypted_metadata_alias = \"mine\"";
    let keys = method("k", "pbkdf2", arguments).replace("{ keys", "{\naad = [1, 2]\nkeys");
    let mut project = project(&(keys.replace(".k }", ".k\n}") + &state(&["aes_gcm.k"])));
    let names = "variable \"pass\" { sensitive = true }\nlocals { passphrase = upper(var.pass) }";
    project.set_env("TF_VAR_pass", "sixteen letters, é").write("names.tf", names);
    take_turns(&project);
}

#[test]
#[ignore = "needs the lab"]
fn with_a_chain_in_json_in_the_environment() {
    let mut project = project("state { enforced = true }");
    project.undrift("plan").fails("has no method");
    let command: Value = serde_json::from_str(&program("keys")).unwrap();
    let content = json!({
        "key_provider": {
            "external": {"e": {"command": command}},
            "pbkdf2": {"k": {"chain": "${key_provider.external.e}", "iterations": 200_000}},
        },
        "method": {"aes_gcm": {"k": {"keys": "key_provider.pbkdf2.k"}}},
        "state": {"method": "method.aes_gcm.k"},
    });
    take_turns(project.set_env("TF_ENCRYPTION", content.to_string()));
}

#[test]
#[ignore = "needs the lab"]
fn with_an_external_method() {
    let encrypt = program("encrypt");
    let decrypt = program("decrypt");
    let own = format!(
        "method \"external\" \"x\" {{\nkeys = key_provider.external.e\n\
         encrypt_command = {encrypt}\ndecrypt_command = {decrypt}\n}}\n"
    );
    take_turns(&project(&(external("e") + &own + &state(&["external.x"]))));
}

#[test]
#[ignore = "needs the lab"]
fn with_aws_kms() {
    let created = aws::call_json("kms", "TrentService.CreateKey", &json!({}));
    let id = &created["KeyMetadata"]["KeyId"];
    let arguments = format!("kms_key_id = {id}\nkey_spec = \"AES_256\"\nregion = \"us-west-2\"");
    let project = project(&(method("k", "aws_kms", &arguments) + &state(&["aes_gcm.k"])));
    take_turns(&project);
    project.edit("keys.tf", id.as_str().unwrap(), "alias/absent");
    project.undrift("apply -auto-approve").fails("NotFoundException");
}

#[test]
#[ignore = "needs the lab"]
fn with_gcp_kms() {
    let arguments = "kms_encryption_key = \"projects/p/locations/l/keyRings/r/cryptoKeys/k\"\n\
                     key_length = 32\naccess_token = \"lab\"";
    let mut project = project(&(method("k", "gcp_kms", arguments) + &state(&["aes_gcm.k"])));
    let proxy = lab("UNDRIFT_LAB_KMS_PROXY");
    project.set_env("HTTPS_PROXY", &proxy).set_env("SSL_CERT_FILE", lab("UNDRIFT_LAB_CA"));
    take_turns(project.set_env("GCE_METADATA_HOST", proxy.trim_start_matches("http://")));

    project.edit("keys.tf", "\"lab\"", "\"user\"").undrift("output").fails("Permission denied");
    project.set_env("GOOGLE_IMPERSONATE_SERVICE_ACCOUNT", "keys@p.iam.gserviceaccount.com");
    project.undrift("output -raw a").ok().says(CANARY);
}

/// A fake Azure CLI. The lab accepts its vault's domain name as a token.
const AZ: &str = r#"#!/bin/sh
token=other
for word; do [ "$word" = https://azure.test ] && token=$word; done
echo "{\"id\": \"lab\", \"accessToken\": \"$token\", \"expires_on\": 4000000000}"
"#;

#[test]
#[ignore = "needs the lab"]
fn with_azure_key_vault() {
    for kind in ["", "symmetric = true\nsymmetric_key_size = 256"] {
        let arguments = format!(
            "vault_uri = \"https://lab.azure.test\"\nvault_key_name = \"k\"\nkey_length = 32\n{kind}"
        );
        let mut project =
            project(&(method("k", "azure_vault", &arguments) + &state(&["aes_gcm.k"])));
        project.write_executable("../home/az", AZ);
        let path = format!("{}:{}", project.home().display(), lab("PATH"));
        project.set_env("PATH", path).set_env("HTTPS_PROXY", lab("UNDRIFT_LAB_KMS_PROXY"));
        take_turns(project.set_env("SSL_CERT_FILE", lab("UNDRIFT_LAB_CA")));
    }
}

#[test]
#[ignore = "needs the lab"]
fn with_vault_through_a_rotation_of_its_key() {
    let address = lab("UNDRIFT_LAB_VAULT");
    let name = unique("key-");
    let vault = |path: &str, body: Value| {
        let call = request(Method::POST, &format!("{address}/v1/transit/keys/{name}{path}"));
        send(call.header("x-vault-token", "lab-root").json(&body)).is(200);
    };
    vault("", json!({}));
    let arguments = format!("key_name = {name:?}\naddress = {address:?}");
    let mut project = project(&(method("k", "openbao", &arguments) + &state(&["aes_gcm.k"])));
    take_turns(project.set_env("BAO_TOKEN", "lab-root"));

    // A daemon that went on with the data key that it has would write what nobody else can read.
    project.write("terraform.tfvars", "word = 3");
    let daemon = project.daemon(". --mode auto --interval 1h");
    daemon.wait_for_phase("work", "InSync");
    vault("/rotate", json!({}));
    vault("/config", json!({"min_decryption_version": 2}));
    project.write("terraform.tfvars", "word = 4");
    assert_eq!(daemon.reconcile("work")["phase"], "InSync");
    assert_eq!(project.tofu("output -raw a").text(), format!("{CANARY} 4"));

    project.set_env("BAO_TOKEN", "a-wrong-token");
    project.undrift("output").fails("permission denied").never_says("a-wrong-token");
}

#[test]
#[ignore = "needs the lab"]
fn a_remote_state_is_read_with_the_method_of_its_data_source() {
    let theirs = project(&(passphrase("k") + &state(&["aes_gcm.k"])));
    theirs.tofu("apply -auto-approve").ok();
    let reader = format!(
        "data \"terraform_remote_state\" \"r\" {{\ncount = 1\nbackend = \"local\"\n\
         config = {{ path = {:?} }}\n}}\n\
         output \"a\" {{ value = data.terraform_remote_state.r[0].outputs.a }}",
        theirs.path("terraform.tfstate")
    );
    let ours =
        Project::new("module \"m\" { source = \"./m\" }\noutput \"a\" { value = module.m.a }");
    ours.write("m/main.tf", reader).undrift("plan").fails("remote_state_data_sources");

    let sources = "remote_state_data_sources {\ndefault { method = method.aes_gcm.other }\n\
                   remote_state_data_source \"m.r[0]\" { method = method.aes_gcm.k }\n}";
    ours.write("keys.tf", block(&(passphrase("k") + &passphrase("other") + sources)));
    ours.undrift("apply -auto-approve").ok().says(CANARY);
    ours.tofu("init").ok();
    ours.tofu("plan -detailed-exitcode").ok();
    ours.edit("keys.tf", "m.r[0]", "absent").undrift("plan").fails("method.aes_gcm.other");
}
