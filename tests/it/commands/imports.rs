//! `import` blocks against the AWS provider: by identity, and with a generated block.

use serde_json::json;

use crate::support::{Project, unique};

const PROVIDER: &str = "provider \"aws\" { region = \"us-west-2\" }\n";

#[test]
#[ignore = "needs the lab"]
fn an_object_is_imported_by_its_identity_into_a_generated_block() {
    let name = unique("imported");
    let maker = Project::for_aws(&format!(
        r#"{PROVIDER}resource "aws_cloudwatch_log_group" "g" {{
          name              = "{name}"
          retention_in_days = 7
          tags              = {{ "a b" = "$${{c}}" }}
        }}"#
    ));
    maker.undrift("init").ok();
    maker.undrift("apply -auto-approve").ok();

    let import = |identity: &str| {
        format!("{PROVIDER}import {{\nto = aws_cloudwatch_log_group.g\nidentity = {identity}\n}}")
    };
    let project = Project::for_aws(&import("{ region = \"us-west-2\" }"));
    project.undrift("init").ok();
    project.undrift("plan -generate-config-out=g.tf").fails("invalid import identity");
    project.write("main.tf", import(&format!("{{ name = {name:?} }}")));
    let planned = project.undrift("plan -generate-config-out=g.tf -out=saved");
    planned.ok().says("1 to import, 0 to add, 0 to change, 0 to destroy");
    let shown = project.undrift("show -json saved").json();
    assert_eq!(
        shown["resource_changes"][0]["change"]["importing"]["identity"]["name"],
        json!(name)
    );
    project.undrift("apply saved").ok();

    project.remove(".terraform").remove(".terraform.lock.hcl");
    project.terraform("init").ok();
    project.terraform("plan -detailed-exitcode").ok();
}
