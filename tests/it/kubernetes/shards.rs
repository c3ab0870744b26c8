//! Several active replicas.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::installation::{Installation, leads, stack};
use super::{ECHO, inline};
use crate::support::daemon::Daemon;
use crate::support::wait_until;

const STACKS: usize = 60;
/// How many of the Stacks form a chain, in which each takes its variable from the Stack before it.
const CHAIN: usize = 16;

fn name(index: usize) -> String {
    format!("stack-{index}")
}

/// The stacks that a replica runs, by its own metrics.
fn run_by(replica: &Daemon) -> BTreeSet<String> {
    let metrics = replica.metrics();
    let series = metrics.lines().filter(|line| line.starts_with("undrift_stack_info{"));
    series
        .map(|line| line.split("stack=\"").nth(1).unwrap().split('"').next().unwrap().into())
        .collect()
}

/// Waits until the `active` replicas have divided all Stacks among them. Their names, and no other
/// replica's, start with `prefix`.
fn wait_until_divided(cluster: &Installation, prefix: &str, active: &[&Daemon]) {
    // This wait comes first, since asking the replicas over and over would slow them down.
    for index in 0..STACKS {
        cluster.wait_for_status(&name(index), |status| {
            status["phase"] == "InSync" && status["replica"].as_str().unwrap().starts_with(prefix)
        });
    }
    wait_until("each stack to be in sync on one replica", || {
        let parts: Vec<_> = active.iter().map(|replica| run_by(replica)).collect();
        let in_sync = active
            .iter()
            .filter_map(|replica| replica.metric("undrift_stack_phase", &[("phase", "InSync")]));
        parts.iter().all(|part| !part.is_empty())
            && parts.iter().map(BTreeSet::len).sum::<usize>() == STACKS
            && parts.iter().flatten().collect::<BTreeSet<_>>().len() == STACKS
            && in_sync.sum::<f64>() == STACKS as f64
    });
}

/// Asserts from the replicas' logs that none began a stack before the previous replica had ended
/// it.
fn assert_never_two_on_one_stack(logs: &[String]) {
    let mut turns = BTreeMap::<String, Vec<(String, bool)>>::new();
    for line in logs.iter().flat_map(|log| log.lines()).filter(|line| line.contains("running here"))
    {
        let entry: Value = serde_json::from_str(line).unwrap();
        let turn = (entry["timestamp"].as_str().unwrap().to_owned(), line.contains("now running"));
        turns.entry(entry["stack"].as_str().unwrap().to_owned()).or_default().push(turn);
    }
    assert_eq!(turns.len(), STACKS);
    for (stack, mut turns) in turns {
        turns.sort();
        let alternate = turns.iter().enumerate().all(|(at, (_, begins))| *begins == (at % 2 == 0));
        assert!(alternate && turns.len() > 2, "{stack}: {turns:?}");
    }
}

#[test]
#[ignore = "needs the lab"]
fn sixty_stacks_are_each_run_by_one_replica_also_while_the_shards_change() {
    let cluster = Installation::new("--set shards=3,interval=24h");
    let old = ["old-1", "old-2", "old-3"].map(|name| cluster.replica(name));
    wait_until("three leaders", || old.iter().all(leads));
    let spec = |index: usize| match index {
        1..CHAIN => format!(
            "varsFrom: [{{stack: {}}}], outputsTo: {{secret: out-{index}}}",
            name(index - 1)
        ),
        _ => String::new(),
    };
    cluster
        .apply(&(0..STACKS).map(|i| stack(&name(i), &inline(ECHO, &spec(i)))).collect::<Vec<_>>())
        .ok();
    wait_until_divided(&cluster, "old", &old.each_ref());

    let links = (0..CHAIN)
        .map(|index| cluster.wait_for_phase(&name(index), "InSync")["replica"].to_string());
    assert!(links.collect::<BTreeSet<_>>().len() > 1);
    let end = format!("out-{}", CHAIN - 1);
    cluster.patch("stack-0", &json!({"vars": {"word": "three"}}));
    cluster.wait_for_secret(&end, "word", "three");

    cluster.helm("upgrade", "--reuse-values --set shards=2");
    let new = ["new-1", "new-2"].map(|name| cluster.replica(name));
    cluster.patch("stack-0", &json!({"vars": {"word": "two"}}));
    let mut logs = Vec::from(old.map(|replica| replica.stop().stderr));
    wait_until_divided(&cluster, "new", &new.each_ref());
    cluster.wait_for_secret(&end, "word", "two");

    cluster.helm("upgrade", "--reuse-values --set shards=3");
    let third = cluster.replica("new-3");
    wait_until_divided(&cluster, "new", &[&new[0], &new[1], &third]);
    logs.extend(new.iter().chain([&third]).map(Daemon::log));
    assert_never_two_on_one_stack(&logs);
    let created =
        logs.iter().flat_map(|log| log.lines()).filter(|line| line.contains("\"Created\""));
    assert_eq!(created.count(), STACKS);
}

#[test]
#[ignore = "needs the lab"]
fn any_replica_answers_for_every_stack_and_none_shares_another_s_state() {
    let cluster = Installation::new("--set shards=2,mode=manual");
    let active = ["one", "two"].map(|name| cluster.replica(name));
    cluster.wait_for_two_shards(&active);
    let standby = cluster.replica("standby");
    let names: Vec<_> = (0..24).map(name).collect();
    cluster
        .apply(&names.iter().map(|name| stack(name, &inline(ECHO, ""))).collect::<Vec<_>>())
        .ok();
    wait_until("both to have stacks", || {
        let counts = active.each_ref().map(|replica| run_by(replica).len());
        counts.iter().sum::<usize>() == names.len() && !counts.contains(&0)
    });
    let [first, second] = active.each_ref().map(|replica| run_by(replica).pop_first().unwrap());

    for asked in active.iter().chain([&standby]) {
        wait_until("all to be shown waiting", || {
            let all = asked.get("/api/v1/stacks").json();
            let waiting = all
                .as_array()
                .unwrap()
                .iter()
                .filter(|status| status["phase"] == "AwaitingApproval");
            waiting.count() == names.len()
        });
        for key in [&first, &second] {
            assert!(asked.plan(key)["text"].as_str().unwrap().contains("terraform_data.word"));
            asked.wait_for_event(key, "ApprovalRequired");
        }
        asked.get("/api/v1/stacks/nowhere%2Fnothing").is(404);
    }
    standby.approve(&first, "a00000000000").is(409);
    standby.approve(&first, standby.status(&first)["approvalId"].as_str().unwrap()).is(200);
    assert_eq!(active[1].reconcile(&first)["phase"], "InSync");

    let [first, second] = [&first, &second].map(|key| key.split_once('/').unwrap().1);
    let copied =
        format!("terraform {{\nbackend \"kubernetes\" {{ secret_suffix = \"{first}-state\" }}\n}}");
    cluster.kubectl(&format!("delete stack {second}")).ok();
    cluster.apply(&[stack(second, &inline(&copied, "mode: auto"))]).ok();
    cluster.wait_for_message(second, "Failed", "has the same state");
    assert_eq!(cluster.resources(first), ["word"]);

    // The Stack that owns the state keeps it when both Stacks come to run on one replica.
    let [one, two] = active;
    standby.stop().ok();
    one.stop().ok();
    cluster
        .wait_for_status(first, |status| status["replica"] == "two" && status["phase"] == "InSync");
    assert_eq!(two.reconcile(&cluster.key(second))["phase"], "Failed");
}

#[test]
#[ignore = "needs the lab"]
fn a_second_installation_keeps_off_a_stack_until_it_is_freed_as_its_log_says() {
    let cluster = Installation::new("");
    let other = Installation::prepare();
    let first = cluster.replica("first");
    cluster.apply(&[stack("a", &inline(ECHO, ""))]).ok();
    cluster.wait_for_phase("a", "InSync");

    other.install(&format!("--set 'namespaces={{{}}}'", cluster.namespace));
    let second = other.replica("second");
    let command = format!("kubectl -n {} annotate secret undrift-record-a", cluster.namespace);
    let command = format!("{command} undrift.dev/claim-");
    wait_until("the advice", || second.log().contains(&command));
    assert!(run_by(&second).is_empty());

    drop(first);
    cluster.project.run(&command).ok();
    cluster.wait_for_status("a", |status| {
        status["replica"] == "second" && status["phase"] == "InSync"
    });
}
