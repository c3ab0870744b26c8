//! Applying part of a plan loses none of the rest.

use super::Root;

async fn edited(main: &str) -> Root {
    let root = Root::new(&format!("variable \"v\" {{ default = 1 }}\n{main}"));
    root.write("m/main.tf", MODULE);
    root.apply(&[]).await;
    root.write("terraform.tfvars", "v = 2");
    root
}

const MODULE: &str = r#"
    variable "v" {}
    resource "terraform_data" "x" { triggers_replace = var.v }
    resource "terraform_data" "y" { input = terraform_data.x.id }
"#;

#[tokio::test]
async fn what_depends_on_a_held_change_waits_and_keeps_its_outputs() {
    let root = edited(
        r#"
        resource "terraform_data" "held" { triggers_replace = var.v }
        resource "terraform_data" "after" { input = [var.v, terraform_data.held.id] }
        resource "terraform_data" "free" { input = var.v }
        output "after" { value = terraform_data.after.input[0] }
        output "free" { value = terraform_data.free.output }
        "#,
    )
    .await;
    root.apply(&["terraform_data.held"]).await;
    let left = [
        "Update terraform_data.after",
        "DeleteThenCreate terraform_data.held",
        "Update output.after",
    ];
    assert_eq!(root.remaining().await, left);
}

#[tokio::test]
async fn an_update_waits_for_the_replacement_that_it_triggers() {
    let root = edited(
        r#"
        resource "terraform_data" "trigger" { input = var.v }
        resource "terraform_data" "held" {
          lifecycle { replace_triggered_by = [terraform_data.trigger] }
        }
        "#,
    )
    .await;
    let before = root.remaining().await;
    assert_eq!(root.apply(&["terraform_data.held"]).await, [""; 0]);
    assert_eq!(root.remaining().await, before);
}

#[tokio::test]
async fn a_hold_reaches_neither_other_keys_nor_other_instances_of_a_module() {
    let root = edited(
        r#"
        module "m" {
          source = "./m"
          count  = 2
          v      = var.v
        }
        resource "terraform_data" "many" {
          count            = 2
          triggers_replace = var.v
        }
        resource "terraform_data" "first" { input = terraform_data.many[0].id }
        "#,
    )
    .await;
    root.apply(&["module.m[1].terraform_data.x", "terraform_data.many[1]"]).await;
    let left = [
        "DeleteThenCreate terraform_data.many[1]",
        "DeleteThenCreate module.m[1].terraform_data.x",
        "Update module.m[1].terraform_data.y",
    ];
    assert_eq!(root.remaining().await, left);
}

#[tokio::test]
async fn nothing_is_deleted_from_under_a_held_delete() {
    let root = edited(
        r#"
        resource "terraform_data" "base" { count = 2 - var.v }
        resource "terraform_data" "held" {
          count = 2 - var.v
          input = terraform_data.base[0].id
        }
        "#,
    )
    .await;
    assert_eq!(root.apply(&["terraform_data.held[0]"]).await, [""; 0]);
    assert_eq!(root.remaining().await.len(), 2);
}

#[tokio::test]
async fn a_held_move_leaves_its_object_at_the_old_address() {
    let root = Root::new(r#"resource "terraform_data" "old" {}"#);
    root.apply(&[]).await;
    root.write(
        "main.tf",
        r#"
        resource "terraform_data" "new" {}
        resource "terraform_data" "free" {}
        moved {
          from = terraform_data.old
          to   = terraform_data.new
        }
        "#,
    );
    root.apply(&["terraform_data.new"]).await;
    let stored: Vec<_> = root.state().await.resources.keys().map(ToString::to_string).collect();
    assert_eq!(stored, ["terraform_data.free", "terraform_data.old"]);
}

#[tokio::test]
async fn held_drift_is_not_written_into_the_state() {
    let file = |name| {
        format!(
            "resource \"undrift_file\" \"{name}\" {{\npath = \"{name}\"\ncontent = \"right\"\n}}\n"
        )
    };
    let root = Root::new(&(file("held") + &file("free")));
    root.apply(&[]).await;
    root.write("held", "wrong");
    root.write("free", "wrong");
    root.apply(&["undrift_file.held"]).await;
    assert_eq!([root.read("held"), root.read("free")], ["wrong", "right"]);
    let plan = root.plan(&Default::default()).await;
    assert!(plan.changes.iter().any(|change| change.drifted));
}
