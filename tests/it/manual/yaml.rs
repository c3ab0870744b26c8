//! The manual's YAML: `undrift.yaml`, the chart's values, and objects for a cluster.

use std::path::Path;

use serde_json::{Value, json};

use super::{all, blocks, pages};
use crate::kubernetes::installation::{CHART, Installation};
use crate::support::{Project, read_shipped};

/// Where Argo CD's ConfigMap holds the script that tells a Stack's health.
const ARGO_CD_KEY: &str = "resource.customizations.health.undrift.dev_Stack";

#[derive(PartialEq)]
enum Kind {
    /// A whole `undrift.yaml`, or some of a stack's fields.
    DaemonConfig,
    ChartValues,
    Object,
    ArgoCdConfig,
}

/// Every block of YAML in the manual.
fn examples() -> Vec<(Kind, Value)> {
    let mut examples = Vec::new();
    for page in pages() {
        for text in blocks("yaml", &read_shipped(&page)) {
            let example: Value = serde_yaml::from_str(&text).unwrap();
            examples.push((kind_of(&page, &example), example));
        }
    }
    examples
}

fn kind_of(page: &Path, example: &Value) -> Kind {
    if example["kind"].is_string() {
        Kind::Object
    } else if example["data"][ARGO_CD_KEY].is_string() {
        Kind::ArgoCdConfig
    } else if page.ends_with("kubernetes.md") || page.ends_with("security.md") {
        Kind::ChartValues
    } else {
        Kind::DaemonConfig
    }
}

fn examples_of(kind: Kind) -> Vec<Value> {
    let found = examples().into_iter().filter(|example| example.0 == kind);
    let found: Vec<_> = found.map(|example| example.1).collect();
    assert!(!found.is_empty());
    found
}

/// The daemon does not get to run, since it is given a data directory that cannot be made. That is
/// the next thing it looks at after its configuration.
#[track_caller]
fn assert_daemon_loads(config: &str) {
    let project = Project::empty();
    for name in ["slack-url", "audit-token", "file"] {
        project.write(name, "http://127.0.0.1/");
    }
    project.write("undrift.yaml", config);
    project
        .undrift("run --once --config undrift.yaml --data-dir file/data")
        .fails("cannot use the data directory");
}

#[test]
fn every_example_of_undrift_yaml_is_valid() {
    for mut file in examples_of(Kind::DaemonConfig) {
        let top_level_keys = ["stacks", "notifications", "discover", "tls", "auth"];
        let is_whole_file = top_level_keys.iter().any(|key| !file[key].is_null());
        if is_whole_file {
            file.as_object_mut().unwrap().entry("stacks").or_insert(json!([]));
        } else {
            let source = file.get("source").cloned().unwrap_or(json!({"path": "a"}));
            file = json!({"defaults": file, "stacks": [{"name": "a", "source": source}]});
        }
        assert_daemon_loads(&file.to_string());
    }
}

#[test]
#[ignore = "needs the lab"]
fn the_chart_takes_every_example_of_its_values() {
    let project = Project::empty();
    for mut values in examples_of(Kind::ChartValues) {
        project.write("values.yaml", values.to_string());
        project.run(&format!("helm template {CHART} --values values.yaml")).ok();
        if let Some(config) = values.get_mut("config") {
            config["stacks"] = json!([]);
            assert_daemon_loads(&config.to_string());
        }
    }
}

#[test]
#[ignore = "needs the lab"]
fn the_api_server_takes_every_example_of_an_object() {
    let cluster = Installation::new("");
    let mut objects = examples_of(Kind::Object);
    for object in &mut objects {
        object["metadata"]["namespace"] = json!(cluster.namespace);
    }
    cluster.apply(&objects).ok().never_says("Warning");
}

#[test]
fn the_health_check_for_argo_cd_names_only_what_a_status_has() {
    let crd: Value = serde_yaml::from_str(&Project::empty().undrift("crd").text()).unwrap();
    let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    let fields = &schema["properties"]["status"]["properties"];
    let phases = fields["phase"]["enum"].as_array().unwrap();

    let config = &examples_of(Kind::ArgoCdConfig)[0];
    let script = config["data"][ARGO_CD_KEY].as_str().unwrap();
    let named_fields = all(r"\bstatus\.(\w+)", script);
    let named_phases = all(r#"(\w+) = ""#, script);
    assert!(!named_fields.is_empty() && !named_phases.is_empty());
    for field in named_fields {
        assert!(fields[&field].is_object(), "a status has no {field}");
    }
    for phase in named_phases {
        assert!(phases.contains(&json!(phase)), "{phase} is no phase");
    }
}
