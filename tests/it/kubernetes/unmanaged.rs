//! Unmanaged objects where other replicas, or other namespaces, have states that may hold them.

use serde_json::{Value, json};

use super::installation::{Installation, stack};
use super::{LAB_AWS, inline};
use crate::support::wait_until;
use crate::unmanaged::{log_group, names, provider_of_new_account};

#[test]
#[ignore = "needs the lab"]
fn each_replica_gives_the_objects_that_no_shard_s_state_holds() {
    let cluster = Installation::new(&format!("--set shards=2,mode=auto,interval=24h {LAB_AWS}"));
    let replicas = ["one", "two"].map(|name| cluster.replica(name));
    cluster.wait_for_two_shards(&replicas);
    let provider = provider_of_new_account();
    let owner = inline(&format!("{provider}{}", log_group("kept")), "");
    cluster.apply(&[stack("owner", &owner)]).ok();
    let owner_replica = cluster.wait_for_phase("owner", "InSync")["replica"].clone();

    // A name decides its shard, so names are tried until one is on the other replica.
    let lands_elsewhere = |name: &String| {
        cluster.apply(&[stack(name, &inline("locals {}", ""))]).ok();
        cluster.wait_for_phase(name, "InSync")["replica"] != owner_replica
    };
    let lister = (0..40).map(|number| format!("lister-{number}")).find(lands_elsewhere).unwrap();
    cluster.patch(&lister, &inline(&provider, "unmanaged: {types: [aws_cloudwatch_log_group]}"));
    let route = format!("/api/v1/stacks/{}/unmanaged", cluster.key(&lister).replace('/', "%2F"));
    let is_whole = || {
        let mut gauges =
            replicas.iter().map(|replica| replica.metric("undrift_unmanaged_partial", &[]));
        gauges.any(|partial| partial == Some(0.0))
    };
    wait_until("a whole answer", is_whole);
    for replica in &replicas {
        assert!(names(&replica.get(&route).json()).is_empty());
    }

    cluster.kubectl("delete stack owner").ok();
    cluster.wait_until_gone("owner");
    wait_until("the object to be unmanaged", || {
        replicas[0]
            .post(&route.replace("/unmanaged", "/reconcile?wait=true"), &Value::Null)
            .is(200);
        names(&replicas[0].get(&route).json()) == ["kept"]
    });
    assert_eq!(names(&replicas[1].get(&route).json()), ["kept"]);
    cluster.wait_for_event(&lister, "UnmanagedFound");
}

#[test]
#[ignore = "needs the lab"]
fn the_answer_is_partial_until_the_stacks_of_every_namespace_are_listed() {
    let other = Installation::prepare();
    let cluster = Installation::prepare();
    let namespaces = format!("namespaces={{{},{}}}", cluster.namespace, other.namespace);
    cluster.install(&format!("--set '{namespaces}' --set interval=24h {LAB_AWS}"));
    let role = cluster.revoke_access_to_stacks_of(&other);
    let replica = cluster.replica("one");
    let spec = inline(&provider_of_new_account(), "unmanaged: {types: [aws_cloudwatch_log_group]}");
    cluster.apply(&[stack("lister", &spec)]).ok();

    let partial = || replica.metric("undrift_unmanaged_partial", &[]);
    let is_listed = || replica.metric("undrift_unmanaged_resources", &[]).is_some();
    wait_until("the type to be listed", is_listed);
    assert_eq!(partial(), Some(1.0));
    let route = format!("/api/v1/stacks/{}", cluster.key("lister").replace('/', "%2F"));
    let report = replica.get(&format!("{route}/unmanaged/report")).json();
    let unnamed = json!({"problem": "cannot be read just now"});
    assert!(report["gaps"].as_array().unwrap().contains(&unnamed), "{report}");

    other.apply(&[role]).ok();
    wait_until("a whole answer", || partial() == Some(0.0));
}
