//! A record that outgrows its Secret.

use serde_json::{Value, json};

use super::inline;
use super::installation::{Installation, stack};
use crate::support::daemon::Daemon;
use crate::support::wait_until;

/// With long keys, 140 addresses are as large as tens of thousands of usual ones, and do
/// not compress. The first create lasts until the test ends.
const MAIN: &str = r#"
resource "terraform_data" "first" {
  provisioner "local-exec" { command = "while [ -d $PWD ]; do sleep 0.1; done" }
}
locals {
  noise = [for i in range(4) : join("", [for j in range(120) : base64sha512("${i} ${j}")])]
}
resource "terraform_data" "many" {
  for_each   = toset([for i in range(140) : "${100 + i}${local.noise[i % 4]}"])
  depends_on = [terraform_data.first]
}
"#;

fn parts(cluster: &Installation) -> usize {
    cluster.kubectl("get secrets -l undrift.dev/part-of -o name").text().lines().count()
}

#[test]
#[ignore = "needs the lab"]
fn the_creates_of_a_large_apply_are_kept_in_parts_that_a_successor_reads() {
    let cluster = Installation::new("--set mode=auto,stacks.allowProvisioners=true");
    let mut pod = cluster.pod("one", &cluster.server);
    let first = Daemon::start(pod.env("UNDRIFT_LEASE_DURATION", "45s"));
    cluster.apply(&[stack("web", &inline(MAIN, ""))]).ok();
    cluster.wait_for_phase("web", "Applying");
    assert!(parts(&cluster) > 1);
    let index: Value =
        serde_json::from_str(&cluster.secret("undrift-record-web", "record").unwrap()).unwrap();
    assert!(index["version"].as_u64() > Some(1), "the first release would misread {index}");
    drop(first);
    // Ending the dead leader's term, as a standby would, saves the wait for its Lease to expire.
    let release = json!({"spec": {"holderIdentity": null}});
    let lease = format!("lease undrift-0 -n {}", cluster.system);
    cluster.kubectl(&format!("get {lease} -o yaml")).ok().says("leaseDurationSeconds: 45");
    cluster.kubectl(&format!("patch {lease} --type merge -p '{release}'")).ok();

    // The successor has no journal, so only the record tells it what may exist.
    let _second = cluster.replica("two");
    let status = cluster.wait_for_message("web", "AwaitingApproval", "may exist already");
    assert_eq!(status["pendingChanges"], 141);

    cluster.patch("web", &json!({"source": {"inline": {"main.tf": "# Nothing."}}}));
    cluster.wait_for_status("web", |status| status["pendingChanges"].as_u64() < Some(2));
    wait_until("the parts to go", || parts(&cluster) == 0);
}
