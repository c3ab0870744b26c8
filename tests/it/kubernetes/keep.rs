//! `keep` for a Stack, whichever replica is asked, and whichever runs the Stacks that share its files.

use rustix::process::{Pid, Signal};
use serde_json::json;
use walkdir::WalkDir;

use super::installation::{Installation, config_map, leads, secret, stack};
use crate::support::daemon::Daemon;
use crate::support::forge::Forge;
use crate::support::{freeze, wait_until};

const MAIN: &str = r#"
variable "name" {}
resource "undrift_file" "shared" {
  path    = "${var.name}.shared"
  content = "old"
}
resource "undrift_file" "own" {
  path    = "${var.name}.own"
  content = lookup({}, var.name, "old")
}
"#;

const UNASKED: &str = "a Stack with the same source is with no replica that answers";

fn installation_that_also_watches(other: &Installation, values: &str) -> Installation {
    let cluster = Installation::prepare();
    let namespaces = format!("namespaces={{{},{}}}", cluster.namespace, other.namespace);
    cluster.install(&format!("--set '{namespaces}' --set interval=24h,mode=auto {values}"));
    cluster
}

/// Creates the Stack `web-NUMBER` on the shared files. Returns its name and the replica that runs it.
fn add_stack(cluster: &Installation, number: usize) -> (String, String) {
    let name = format!("web-{number}");
    let spec = json!({"source": {"configMap": {"name": "files"}}, "vars": {"name": name}});
    cluster.apply(&[stack(&name, &spec)]).ok();
    let owner = cluster.wait_for_phase(&name, "InSync")["replica"].as_str().unwrap().to_owned();
    (name, owner)
}

/// Changes both files of a Stack behind its back.
fn cause_drift(cluster: &Installation, name: &str, owner: &str) {
    for file in WalkDir::new(cluster.data_dir(owner)).into_iter().flatten() {
        if ["shared", "own"].iter().any(|end| file.path().ends_with(format!("{name}.{end}"))) {
            std::fs::write(file.path(), "new").unwrap();
        }
    }
}

fn keep_route(cluster: &Installation, name: &str) -> String {
    format!("/api/v1/stacks/{}/keep", cluster.key(name).replace('/', "%2F"))
}

#[test]
#[ignore = "needs the lab"]
fn an_edit_is_proven_in_the_stacks_of_other_replicas_too() {
    let cluster = Installation::new("--set shards=2,interval=24h,mode=auto");
    let replicas = ["one", "two"].map(|name| cluster.replica(name));
    cluster.wait_for_two_shards(&replicas);
    cluster.apply(&[config_map("files", &json!({"main.tf": MAIN}))]).ok();

    // The last Stack is alone on its replica, so all that share its files are on the other.
    let (_, first_owner) = add_stack(&cluster, 0);
    let mut stacks = (1..).map(|number| add_stack(&cluster, number));
    let (name, owner) = &stacks.find(|(_, owner)| *owner != first_owner).unwrap();
    cause_drift(&cluster, name, owner);

    let route = keep_route(&cluster, name);
    for replica in &replicas {
        let kept = replica.post(&route, &json!({})).json();
        let added = format!("+  content = lookup({{ {name} = \"new\" }}, var.name, \"old\")");
        assert!(kept["patch"].as_str().unwrap().contains(&added), "{kept:#}");
        let reason = kept["notKept"][0]["reason"].as_str().unwrap();
        assert!(
            reason.contains(&format!("shared with the stack {}", cluster.key("web-"))),
            "{reason}"
        );
    }
}

#[test]
#[ignore = "needs the lab"]
fn no_patch_is_given_while_a_stack_is_with_a_replica_that_is_not_known_yet() {
    let cluster = Installation::new("--set shards=2,interval=24h,mode=auto");
    cluster.apply(&[config_map("files", &json!({"main.tf": MAIN}))]).ok();
    // With so long a Lease, this replica does not read the Leases again before the test ends.
    let mut one = Daemon::start(cluster.pod("one", &cluster.server).arg("--lease-duration=1h"));
    let (name, owner) = add_stack(&cluster, 0);

    let two = cluster.replica("two");
    wait_until("a second leader", || leads(&two));
    // Both replicas would claim a Stack of the second shard, so the first is kept from doing so.
    freeze(Pid::from_raw(one.process.id().cast_signed()).unwrap());
    let elsewhere = &cluster.names_in_shard(1, 1)[0];
    let spec = json!({"source": {"configMap": {"name": "files"}}, "vars": {"name": elsewhere}});
    cluster.apply(&[stack(elsewhere, &spec)]).ok();
    assert_eq!(cluster.wait_for_phase(elsewhere, "InSync")["replica"], "two");
    one.process.signal(Signal::CONT);
    let route = format!("/api/v1/stacks/{}", cluster.key(elsewhere).replace('/', "%2F"));
    wait_until("the first replica to see that Stack", || one.get(&route).code == 200);

    cause_drift(&cluster, &name, &owner);
    let answer = one.post(&keep_route(&cluster, &name), &json!({}));
    assert!(answer.is(503).text.contains(UNASKED), "{}", answer.text);
    assert!(!answer.text.contains(elsewhere), "{}", answer.text);
    one.process.wait_for_output("holds up keep");
    let log = one.log();
    let warning = log.lines().find(|line| line.contains("holds up keep")).unwrap();
    assert!(warning.contains(&cluster.key(elsewhere)), "{warning}");
}

#[test]
#[ignore = "needs the lab"]
fn a_stack_that_another_installation_has_claimed_holds_up_only_those_with_its_source() {
    let cluster = Installation::new("--set interval=24h,mode=auto");
    let replica = cluster.replica("one");
    cluster.apply(&[config_map("files", &json!({"main.tf": MAIN}))]).ok();
    let (name, owner) = add_stack(&cluster, 0);
    cause_drift(&cluster, &name, &owner);

    let mut record = secret("undrift-record-stuck", &json!({}));
    record["metadata"]["annotations"] = json!({"undrift.dev/claim": "elsewhere/undrift-0/pod"});
    cluster.apply(&[record]).ok();
    let keep = || replica.post(&keep_route(&cluster, &name), &json!({}));
    let source = |files: &str| json!({"source": {"configMap": {"name": files}}});
    cluster.apply(&[stack("stuck", &source("others"))]).ok();
    let route = format!("/api/v1/stacks/{}", cluster.key("stuck").replace('/', "%2F"));
    wait_until("the replica to see that Stack", || replica.get(&route).code == 200);
    assert_eq!(keep().is(200).json()["notKept"], json!([]));

    cluster.patch("stuck", &source("files"));
    wait_until("a refusal", || keep().text.contains(UNASKED));
}

#[test]
#[ignore = "needs the lab"]
fn no_patch_is_given_until_the_stacks_of_every_namespace_are_listed() {
    let other = Installation::prepare();
    let cluster = installation_that_also_watches(&other, "");
    cluster.revoke_access_to_stacks_of(&other);
    let replica = cluster.replica("one");
    cluster.apply(&[config_map("files", &json!({"main.tf": MAIN}))]).ok();
    let (name, owner) = add_stack(&cluster, 0);
    cause_drift(&cluster, &name, &owner);

    let answer = replica.post(&keep_route(&cluster, &name), &json!({}));
    assert!(answer.is(503).text.contains("have not been listed yet"), "{}", answer.text);
}

#[test]
#[ignore = "needs the lab"]
fn a_shared_file_is_not_edited_while_a_stack_of_another_namespace_cannot_be_planned() {
    let other = Installation::prepare();
    let cluster = installation_that_also_watches(&other, "--set stacks.passEnv={GIT_SSL_CAINFO}");
    let forge = Forge::new();
    forge.commit("infra", "main.tf", MAIN);
    let (_server, url) = forge.serve_https("token");
    let mut pod = cluster.pod("one", &cluster.server);
    let replica = Daemon::start(pod.env("GIT_SSL_CAINFO", forge.project.path("tls.crt")));
    wait_until("both namespaces to be listed", || replica.get("/readyz").code == 200);
    let git = json!({"url": format!("{url}/infra"), "secretRef": {"name": "git"}});
    let spec = json!({"source": {"git": git}, "vars": {"name": "web"}});
    let keys = secret("git", &json!({"username": "git", "password": "token"}));
    cluster.apply(&[keys, stack("web", &spec)]).ok();
    cluster.wait_for_phase("web", "InSync");
    cause_drift(&cluster, "web", "one");
    let keep = || replica.post(&keep_route(&cluster, "web"), &json!({})).json();
    assert_eq!(keep()["notKept"], json!([]));

    other.apply(&[stack("broken", &spec)]).ok();
    let unproven = format!("the stack {}, which cannot be planned", other.key("broken"));
    let mistake = json!({"source": {"git": {"interval": "0s"}}});
    for (change, cause) in [(json!({}), "Secret"), (mistake, "spec.source.git.interval")] {
        other.patch("broken", &change);
        other.wait_for_message("broken", "Failed", cause);
        let kept = keep();
        assert_eq!(kept["patch"], "", "{kept}");
        assert!(kept["notKept"][0]["reason"].as_str().unwrap().contains(&unproven), "{kept}");
    }
}
