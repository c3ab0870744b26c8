//! Records among several replicas.

use std::collections::BTreeSet;

use base64::prelude::*;
use regex::Regex;
use serde_json::json;

use super::{ALICE, TOKEN, events_counted, post, record};
use crate::kubernetes::inline;
use crate::kubernetes::installation::{CHART, Installation, stack};
use crate::support::daemon::Daemon;
use crate::support::{Project, wait_for, wait_until};

const STACKS: usize = 12;

#[test]
#[ignore = "needs the lab"]
fn a_record_that_a_standby_gets_reaches_the_shard_that_runs_its_stack() {
    let cluster = Installation::new("--set shards=2,interval=24h");
    cluster.project.write("feed-token", TOKEN);
    cluster.project.write("feeds.yaml", "cloudEvents: [{http: {tokenFile: feed-token}}]");
    let replica = |name: &str| {
        let mut pod = cluster.pod(name, &cluster.server);
        Daemon::start(pod.arg("--config").arg(cluster.project.path("feeds.yaml")))
    };
    let active = ["one", "two"].map(replica);
    cluster.wait_for_two_shards(&active);
    let standby = replica("three");
    let names = [0, 1].map(|shard| cluster.names_in_shard(shard, STACKS / 2)).concat();
    let object = |name: &String| {
        let main = format!(
            "resource \"undrift_file\" \"f\" {{\npath = \"{name}\"\ncontent = \"right\"\n}}"
        );
        stack(name, &inline(&main, "rules: [{cause: drift, then: approve}]"))
    };
    cluster.apply(&names.iter().map(object).collect::<Vec<_>>()).ok();
    wait_until("both shards to have stacks", || {
        let owner = |name: &String| cluster.wait_for_phase(name, "InSync")["replica"].to_string();
        names.iter().map(owner).collect::<BTreeSet<_>>().len() == 2
    });

    for owner in ["one", "two"] {
        for entry in walkdir::WalkDir::new(cluster.data_dir(owner)).into_iter().flatten() {
            let is_managed = names.iter().any(|name| entry.file_name() == name.as_str());
            if is_managed && entry.file_type().is_file() {
                std::fs::write(entry.path(), "wrong").unwrap();
            }
        }
    }
    let records = json!(names.iter().map(|name| record(ALICE, name)).collect::<Vec<_>>());
    let answer = wait_for("the standby to know the shards", || {
        Some(post(&standby, &records)).filter(|answer| answer.code == 202)
    });
    assert_eq!(answer.text, json!({"matched": STACKS}).to_string());
    assert_eq!(events_counted(&standby, "matched"), STACKS as f64);
    for name in &names {
        cluster.wait_for_status(name, |status| {
            status["changes"][0]["changedBy"]["principal"] == ALICE
        });
    }

    // A replica that is killed keeps its Lease for a while, and the sender is told to try again.
    let [_survivor, mut killed] = active;
    killed.process.signal(rustix::process::Signal::KILL);
    wait_until("its end", || !killed.process.is_running());
    post(&standby, &records).is(503);
}

#[test]
#[ignore = "needs the lab"]
fn the_chart_configures_both_kinds_of_feed() {
    let project = Project::empty();
    let values = "cloudEvents.queueUrls={https://sqs.test/1/q},cloudEvents.tokenSecret=feed";
    let rendered = project.run(&format!("helm template {CHART} --set '{values}'"));
    let directory = "/var/run/secrets/undrift/cloud-events";
    rendered.ok().says("secretName: \"feed\"").says(&format!("mountPath: {directory},"));
    let encoded =
        Regex::new(r#"undrift.yaml: "(.*)""#).unwrap().captures(&rendered.stdout).unwrap();
    project.write("undrift.yaml", BASE64_STANDARD.decode(&encoded[1]).unwrap());
    project.undrift("config check --kubernetes undrift.yaml").ok();
    let config: serde_json::Value = serde_yaml::from_str(&project.read("undrift.yaml")).unwrap();
    let expected = json!([
        {"sqs": {"queueUrl": "https://sqs.test/1/q"}},
        {"http": {"tokenFile": format!("{directory}/token")}},
    ]);
    assert_eq!(config["cloudEvents"], expected);
}
