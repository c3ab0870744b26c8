//! A leader that dies, is cut off or is busy, and an API server that stands still.

use std::collections::BTreeSet;
use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};

use super::installation::{Installation, leads, stack};
use super::proxy::Proxy;
use super::{AWS, ECHO, LAB_AWS, inline};
use crate::support::aws::ssm;
use crate::support::daemon::{Daemon, try_send};
use crate::support::{lab, unique, wait_until};

/// Three creates in a row, of which the second takes as long as the variable says.
const SLOW: &str = r#"
variable "time" {}
resource "terraform_data" "before" {}
resource "time_sleep" "slow" {
  create_duration = var.time
  depends_on      = [terraform_data.before]
}
resource "terraform_data" "after" { depends_on = [time_sleep.slow] }
"#;

/// A configuration whose apply evaluates expressions for minutes without yielding.
const LONG_EVALUATION: &str = r#"
resource "terraform_data" "hashes" {
  input = [for index in range(100) : bcrypt("text ${index}", 18)]
}
"#;

fn leader(cluster: &Installation, server: &str) -> Daemon {
    let leader = Daemon::start(&mut cluster.pod("leader", server));
    wait_until("a leader", || leads(&leader));
    leader
}

/// Returns once the slow create is under way, and the one before it is in the stored state.
fn begin_slow_create(cluster: &Installation, leader: &Daemon, name: &str, time: &str) {
    cluster
        .apply(&[stack(name, &inline(SLOW, &format!("mode: auto, vars: {{time: {time}}}")))])
        .ok();
    wait_until("the slow create to begin", || {
        let words = [&cluster.key(name), "creating", "time_sleep.slow"];
        leader.log().lines().any(|line| words.iter().all(|word| line.contains(word)))
    });
    wait_until("the first create to be stored", || !cluster.resources(name).is_empty());
}

fn set_state_lock(cluster: &Installation, name: &str, holder: &Value) {
    let patch = json!({"spec": {"holderIdentity": holder}});
    cluster
        .kubectl(&format!(
            "patch lease lock-tfstate-default-{name}-state --type merge -p '{patch}'"
        ))
        .ok();
}

#[test]
#[ignore = "needs the lab"]
fn the_standby_corrects_drift_once_the_leader_is_killed() {
    let cluster = Installation::new(LAB_AWS);
    let leader = leader(&cluster, &cluster.server);
    let standby = cluster.replica("standby");
    let name = unique("parameter-");
    let parameter = format!(
        "{AWS}resource \"aws_ssm_parameter\" \"a\" {{\n\
         name = {name:?}\ntype = \"String\"\nvalue = \"right\"\n}}"
    );
    cluster.apply(&[stack("a", &inline(&parameter, ""))]).ok();
    assert_eq!(cluster.wait_for_phase("a", "InSync")["replica"], "leader");
    assert!(!leads(&standby));
    standby.get("/readyz").is(200);
    // The Lease's duration is most of the time that a failover takes.
    let lease =
        cluster.kubectl(&format!("get lease undrift-0 -n {} -o json", cluster.system)).json();
    assert_eq!(lease["spec"]["leaseDurationSeconds"], 15);

    drop(leader);
    let killed = std::time::Instant::now();
    ssm("PutParameter", &json!({"Name": name, "Value": "wrong", "Overwrite": true}));
    assert_eq!(standby.status(&cluster.key("a"))["resources"], 1);
    assert_eq!(cluster.wait_for_event("a", "DriftCorrected")["reportingInstance"], "standby");
    eprintln!("corrected {:.1?} after the leader's death", killed.elapsed());
    assert_eq!(ssm("GetParameter", &json!({"Name": name}))["Parameter"]["Value"], "right");
    cluster.wait_for_status("a", |status| {
        status["replica"] == "standby" && status["phase"] == "InSync"
    });

    standby.stop().ok();
    assert_eq!(cluster.holder(&cluster.system, "undrift-0"), None);
}

#[test]
#[ignore = "needs the lab"]
fn a_successor_without_the_leader_s_disk_ends_only_its_locks_and_names_its_creates() {
    let cluster = Installation::new("");
    let leader = leader(&cluster, &cluster.server);
    let _standby = cluster.replica("standby");
    for name in ["slow", "taken"] {
        begin_slow_create(&cluster, &leader, name, "1h");
        assert!(cluster.state_lock(name).is_some());
    }
    let before = cluster.state("slow").unwrap()["resources"][0].clone();

    // As if a colleague had forced the lock and begun a run.
    set_state_lock(&cluster, "taken", &json!("colleague"));
    drop(leader);
    cluster.project.remove(cluster.data_dir("leader"));
    let wait_until_named = |name| {
        cluster.wait_for_phase(name, "AwaitingApproval");
        wait_until("the slow create to be named", || {
            json!(cluster.events(name, "OutcomeUnknown")).to_string().contains("time_sleep.slow")
        });
        assert_eq!(
            (cluster.state_lock(name), cluster.resources(name)),
            (None, vec!["before".into()])
        );
    };
    wait_until_named("slow");
    assert_eq!(cluster.wait_for_phase("taken", "Blocked")["replica"], "standby");
    assert_eq!(cluster.state_lock("taken").unwrap(), "colleague");
    set_state_lock(&cluster, "taken", &Value::Null);
    wait_until_named("taken");

    cluster.patch("slow", &json!({"vars": {"time": "1ms"}}));
    let id = cluster.wait_for_phase("slow", "AwaitingApproval")["approvalId"].clone();
    cluster.patch("slow", &json!({"approve": id}));
    assert_eq!(cluster.wait_for_phase("slow", "InSync")["resources"], 3);
    assert!(cluster.state("slow").unwrap()["resources"].as_array().unwrap().contains(&before));
}

#[test]
#[ignore = "needs the lab"]
fn a_leader_that_is_told_to_stop_finishes_its_create_and_leaves_the_rest() {
    let cluster = Installation::new("");
    let leader = leader(&cluster, &cluster.server);
    let _standby = cluster.replica("standby");
    begin_slow_create(&cluster, &leader, "slow", "5s");

    leader.stop().ok();
    assert!(cluster.resources("slow").contains(&"slow".into()));
    cluster.wait_for_status("slow", |status| {
        status["replica"] == "standby" && status["phase"] == "InSync"
    });
    assert_eq!(cluster.resources("slow"), ["after", "before", "slow"]);
    wait_until("the events", || cluster.events("slow", "Created").len() == 3);
    assert!(cluster.events("slow", "OutcomeUnknown").is_empty());
}

#[test]
#[ignore = "needs the lab"]
fn a_leader_that_is_cut_off_starts_nothing_more_and_overwrites_nothing() {
    let cluster = Installation::new("");
    let proxy = Proxy::to(&cluster.server);
    let leader = leader(&cluster, &proxy.url);
    let standby = cluster.replica("standby");
    begin_slow_create(&cluster, &leader, "slow", "20s");

    proxy.pause();
    wait_until("the standby to lead", || leads(&standby));
    assert!(!leads(&leader));
    cluster.wait_for_phase("slow", "AwaitingApproval");
    proxy.resume();
    wait_until("the old leader to let go", || leader.log().contains("no longer running here"));
    assert!(!leads(&leader) && !leader.log().contains("terraform_data.after"));
    assert_eq!(cluster.wait_for_phase("slow", "AwaitingApproval")["replica"], "standby");
    assert_eq!(cluster.resources("slow"), ["before"]);

    // The old leader's journal still has the result, and nobody has written the state since.
    standby.stop().ok();
    wait_until("the result to be stored", || cluster.resources("slow") == ["before", "slow"]);
}

#[test]
#[ignore = "needs the lab"]
fn a_pause_of_the_api_server_costs_neither_the_lead_nor_a_change() {
    let cluster = Installation::new("");
    let proxy = Proxy::to(&cluster.server);
    let leader = leader(&cluster, &proxy.url);
    let standby = Daemon::start(&mut cluster.pod("standby", &proxy.url));
    cluster.apply(&[stack("a", &inline(ECHO, "interval: 1s, outputsTo: {secret: out}"))]).ok();
    cluster.wait_for_phase("a", "InSync");
    let term = cluster.holder(&cluster.system, "undrift-0");

    proxy.pause();
    cluster.patch("a", &json!({"vars": {"word": "meanwhile"}}));
    // Three rounds without an answer take longer than the Lease lasts.
    wait_until("the Lease's time to pass", || {
        standby.log().matches("does not answer").count() >= 3
    });
    assert!(!leads(&leader));
    leader.get("/healthz").is(200);

    proxy.resume();
    cluster.wait_for_secret("out", "word", "meanwhile");
    cluster.wait_for_phase("a", "InSync");
    assert_eq!(cluster.holder(&cluster.system, "undrift-0"), term);
    assert!(leads(&leader) && !leads(&standby));
}

#[test]
#[ignore = "needs the lab"]
fn the_lease_is_renewed_while_every_worker_thread_is_evaluating() {
    let cluster = Installation::new("");
    let leader =
        Daemon::start(cluster.pod("leader", &cluster.server).env("TOKIO_WORKER_THREADS", "1"));
    wait_until("a leader", || leads(&leader));
    let term = cluster.holder(&cluster.system, "undrift-0");
    // HTTP is served by the worker thread, so silence shows that the evaluation occupies it.
    let is_busy = || {
        let request = leader.request(Method::GET, "/healthz").timeout(Duration::from_secs(2));
        try_send(request).is_err_and(|error| error.is_timeout())
    };
    cluster.apply(&[stack("a", &inline(LONG_EVALUATION, "mode: auto"))]).ok();
    wait_until("the evaluation to begin", is_busy);

    let path =
        format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/undrift-0", cluster.system);
    let mut renewals = BTreeSet::new();
    wait_until("three more renewals", || {
        renewals.insert(cluster.get(&path).unwrap()["spec"]["renewTime"].to_string());
        renewals.len() > 3
    });
    assert!(is_busy(), "the Lease was renewed only after the evaluation");
    assert_eq!(cluster.holder(&cluster.system, "undrift-0"), term);
}

#[test]
#[ignore = "needs the lab"]
fn a_successor_keeps_to_the_providers_that_were_first_selected() {
    let cluster = Installation::new("");
    let time = "registry.opentofu.org/hashicorp/time";
    let versions = std::fs::read_dir(format!("{}/{time}", lab("UNDRIFT_PLUGIN_DIR"))).unwrap();
    let real = versions.flatten().next().unwrap().path();
    let mirror = cluster.project.path("mirror");
    std::fs::create_dir_all(mirror.join(time)).unwrap();
    let release = |version| std::os::unix::fs::symlink(&real, mirror.join(time).join(version));
    let start =
        |name| Daemon::start(cluster.pod(name, &cluster.server).env("UNDRIFT_PLUGIN_DIR", &mirror));
    let pins = || {
        let record = cluster.secret("undrift-record-a", "record").unwrap();
        serde_json::from_str::<Value>(&record).unwrap()["pins"].to_string()
    };
    release("1.0.0").unwrap();
    let first = start("first");
    let main = "resource \"time_static\" \"a\" {}\n";
    cluster.apply(&[stack("a", &inline(main, ""))]).ok();
    cluster.wait_for_phase("a", "InSync");
    first.stop().ok();

    release("2.0.0").unwrap();
    let _second = start("second");
    cluster.wait_for_status("a", |status| {
        status["replica"] == "second" && status["phase"] == "InSync"
    });
    assert!(pins().contains("1.0.0"), "{}", pins());
    let wish = "terraform {\nrequired_providers {\ntime = { version = \">= 2\" }\n}\n}";
    cluster.patch("a", &inline(&format!("{main}{wish}"), ""));
    cluster.wait_for_phase("a", "InSync");
    assert!(pins().contains("2.0.0"), "{}", pins());
}
