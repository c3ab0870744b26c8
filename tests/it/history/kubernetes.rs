//! The history of several replicas.

use serde_json::json;

use super::{new_database, outline, text};
use crate::kubernetes::inline;
use crate::kubernetes::installation::{Installation, leads, secret, stack};
use crate::support::daemon::Daemon;
use crate::support::wait_until;

const MAIN: &str = r#"resource "terraform_data" "a" {}"#;
const WAITS: &str = "waiting; create terraform_data.a config waiting";

#[test]
#[ignore = "needs the lab"]
fn a_standby_shows_the_leader_s_file_and_with_postgres_a_successor_goes_on_from_it() {
    let it = Installation::new("--set mode=manual");
    let key = it.key("web");
    let stored = |replica: &Daemon| outline(&replica.get("/api/v1/runs").json());
    let first = it.replica("first");
    wait_until("a leader", || leads(&first));
    let standby = it.replica("standby");
    it.apply(&[stack("web", &inline(MAIN, ""))]).ok();
    it.wait_for_phase("web", "AwaitingApproval");
    wait_until("the standby to find the leader", || stored(&standby) == [WAITS]);
    standby.stop().ok();
    first.stop().ok();

    it.project.write("secret.json", secret("history", &json!({"url": new_database()})).to_string());
    it.project.run(&format!("kubectl -n {} apply -f secret.json", it.system)).ok();
    it.helm("upgrade", "--reuse-values --set history.existingSecret=history,history.retention=30d");
    let second = it.replica("second");
    wait_until("the run", || stored(&second) == [WAITS]);
    second.stop().ok();

    // It has a disk of its own, so it knows the waiting change only from the database.
    let third = it.replica("third");
    wait_until("the stack to run here", || third.metric("undrift_stack_info", &[]).is_some());
    let id = third.reconcile(&key)["approvalId"].clone();
    third.approve(&key, text(&id)).json();
    third.wait_for_phase(&key, "InSync");
    assert_eq!(stored(&third), [WAITS, "applied; create terraform_data.a config applied"]);
    assert!(!it.data_dir("third").join("history.db").exists());
}
