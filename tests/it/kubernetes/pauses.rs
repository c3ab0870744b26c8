//! A pause outlasts a change of leader, and a Stack's state is rolled back from the leader's pod.

use serde_json::json;

use super::installation::{Installation, leads, stack};
use super::{ECHO, inline};
use crate::support::{Running, wait_until};

#[test]
#[ignore = "needs the lab"]
fn a_successor_keeps_a_pause_and_holds_the_plan_after_a_rollback() {
    let it = Installation::new("--set mode=auto");
    let leader = it.replica("leader");
    wait_until("a leader", || leads(&leader));
    let successor = it.replica("successor");
    it.apply(&[stack("web", &inline(ECHO, ""))]).ok();
    it.wait_for_phase("web", "InSync");
    let first_serial = it.state("web").unwrap()["serial"].clone();
    let route = |verb: &str| format!("/api/v1/stacks/{}/{verb}", it.key("web").replace('/', "%2F"));
    let pause = json!({"match": "terraform_data.*", "for": "1h", "reason": "incident"});
    wait_until("the standby to pass it on", || successor.post(&route("pause"), &pause).code == 200);

    leader.stop().ok();
    it.patch("web", &json!({"vars": {"word": "new"}}));
    let status = it.wait_for_status("web", |status| {
        status["replica"] == "successor" && status["phase"] == "Blocked"
    });
    assert_eq!(status["pauses"][0]["reason"], "incident");
    successor.post(&route("unpause"), &json!({"match": "terraform_data.*"})).is(200);
    it.wait_for_phase("web", "InSync");

    let rollback =
        format!("undrift state rollback {first_serial} -force --stack {}", it.key("web"));
    let mut command = it.project.command(&rollback);
    command
        .env("UNDRIFT_DATA_DIR", it.data_dir("successor"))
        .env("UNDRIFT_TOKEN", &successor.token);
    Running::start(&mut command).wait().ok();
    it.wait_until_it_says("web", "AwaitingApproval", "rolled back");
}
