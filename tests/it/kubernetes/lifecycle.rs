//! One Stack from `kubectl apply` to `kubectl delete`.

use reqwest::Method;
use serde_json::json;

use super::installation::{Installation, secret, stack};
use super::{AWS, ECHO, inline, s3};
use crate::support::{Running, unique, wait_until};

const BUCKET: &str = r#"
variable "name" {}
resource "aws_s3_bucket" "logs" {
  bucket = var.name
  tags   = { Team = "payments" }
}
output "bucket" { value = aws_s3_bucket.logs.bucket }
output "tags" { value = aws_s3_bucket.logs.tags }
"#;

#[test]
#[ignore = "needs the lab"]
fn a_bucket_is_created_corrected_replaced_on_approval_and_destroyed() {
    let cluster = Installation::prepare();
    let passed = "AWS_ENDPOINT_URL,AWS_EC2_METADATA_DISABLED,HTTP_PROXY,NO_PROXY";
    cluster.install(&format!(
        "--set selector=owner={} --set 'stacks.passEnv={{{passed}}}'",
        cluster.system
    ));
    let replica = cluster.replica("one");
    let first = unique("logs-");
    let second = unique("logs-");
    let fields = format!(
        "vars: {{name: {first}}}, envFrom: [{{secretRef: {{name: aws}}}}], interval: 1s, \
         outputsTo: {{secret: logs}}, destroyOnDelete: true"
    );
    let mut logs = stack("logs", &inline(&format!("{AWS}{BUCKET}"), &fields));
    logs["metadata"]["labels"] = json!({"owner": cluster.system});
    let keys = json!({"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"});
    cluster.apply(&[secret("aws", &keys), logs, stack("unselected", &inline(ECHO, ""))]).ok();

    cluster.kubectl("wait stack/logs --for=condition=Ready --timeout=230s").ok();
    assert_eq!(cluster.secret("logs", "bucket").as_ref(), Some(&first));
    assert_eq!(cluster.secret("logs", "tags").unwrap(), r#"{"Team":"payments"}"#);
    let row = |cluster: &Installation| {
        let table = cluster.kubectl("get stacks logs --no-headers").text();
        table.split_whitespace().take(6).collect::<Vec<_>>().join(" ")
    };
    assert!(row(&cluster).starts_with("logs InSync safe 1 0"), "{}", row(&cluster));
    cluster.tofu("logs", "state pull").ok().says(&format!("arn:aws:s3:::{first}"));

    s3(Method::DELETE, &format!("{first}?tagging")).is(204);
    cluster.wait_for_event("logs", "DriftCorrected");
    assert!(s3(Method::GET, &format!("{first}?tagging")).text.contains("payments"));

    cluster.patch("logs", &json!({"vars": {"name": second}}));
    let id = cluster.wait_for_phase("logs", "AwaitingApproval")["approvalId"].clone();
    // Two changes wait: the bucket, and the output that has its name.
    assert_eq!(row(&cluster), format!("logs AwaitingApproval safe 1 2 {}", id.as_str().unwrap()));
    cluster.kubectl("wait stack/logs --for=condition=Stalled").ok();
    let mut diff = cluster.project.command(&format!("undrift diff {}", cluster.key("logs")));
    diff.env("UNDRIFT_DATA_DIR", cluster.data_dir("one")).env("UNDRIFT_TOKEN", &replica.token);
    Running::start(&mut diff).wait().ok().says(&second).says(id.as_str().unwrap());
    cluster.patch("logs", &json!({"approve": "a00000000000"}));
    assert_eq!(cluster.wait_for_phase("logs", "AwaitingApproval")["approvalId"], id);
    s3(Method::HEAD, &first).is(200);
    cluster.patch("logs", &json!({"approve": id}));
    cluster.wait_for_phase("logs", "InSync");
    s3(Method::HEAD, &first).is(404);
    s3(Method::HEAD, &second).is(200);
    assert_eq!(cluster.secret("logs", "bucket").as_ref(), Some(&second));

    cluster.wait_for_event("logs", "Replaced");
    let described = cluster.kubectl("describe stack logs").text();
    let mut story = described.split_once("Events:").unwrap().1;
    for reason in
        ["Created", "DriftDetected", "DriftCorrected", "ApprovalRequired", "Approved", "Replaced"]
    {
        story = story.split_once(reason).unwrap_or_else(|| panic!("{reason} in {described}")).1;
    }

    cluster.kubectl("delete stack logs --wait=false").ok();
    cluster.wait_until_gone("logs");
    s3(Method::HEAD, &second).is(404);
    wait_until("the record to go", || cluster.secret("undrift-record-logs", "record").is_none());
    assert_eq!(cluster.stack("unselected").unwrap()["status"], json!({"observedGeneration": -1}));
    replica.stop().never_says("forbidden");
}

#[test]
#[ignore = "needs the lab"]
fn checks_that_find_nothing_write_nothing_and_a_status_starts_no_cycle() {
    let cluster = Installation::new("");
    let replica = cluster.replica("one");
    let busy = inline(ECHO, "interval: 100ms");
    let idle = inline(ECHO, "interval: 24h");
    cluster.apply(&[stack("busy", &busy), stack("idle", &idle)]).ok();
    let cycles = |name| {
        replica.metric("undrift_reconciles_total", &[("stack", &cluster.key(name))]).unwrap()
    };
    let pass_cycles = |count: f64| {
        let start = cycles("busy");
        wait_until("more checks", || cycles("busy") > start + count);
    };
    cluster.wait_for_phase("busy", "InSync");
    cluster.wait_for_phase("idle", "InSync");
    pass_cycles(10.0);

    let before = cycles("idle");
    cluster
        .kubectl(
            r#"patch stack idle --subresource status --type merge -p '{"status":{"message":"x"}}'"#,
        )
        .ok();
    let mut versions = std::collections::BTreeSet::new();
    for _ in 0..6 {
        versions.insert(cluster.stack("busy").unwrap()["metadata"]["resourceVersion"].to_string());
        pass_cycles(2.0);
    }
    // The status is also written once a minute for its times, and that write may fall in between.
    assert!(versions.len() <= 2, "{versions:?}");
    assert_eq!(cycles("idle"), before);
}

#[test]
#[ignore = "needs the lab"]
fn a_stack_approves_a_part_and_stalls_on_a_denial() {
    let cluster = Installation::new("");
    let _replica = cluster.replica("one");
    let main = ["a", "b", "c"].map(|name| format!("resource \"terraform_data\" \"{name}\" {{}}\n"));
    let fields = r#"mode: manual, approvals: {scope: change},
        rules: [{when: 'endswith(address, ".c")', then: deny}]"#;
    cluster.apply(&[stack("part", &inline(&main.concat(), fields))]).ok();
    let id = cluster.wait_for_phase("part", "AwaitingApproval")["approvalId"].clone();
    cluster.patch("part", &json!({"approve": "a00000000000"}));
    cluster.wait_for_event("part", "ApprovalStale");

    cluster.patch("part", &json!({"approve": id, "approveOnly": ["*.a"]}));
    let has_new_id =
        |status: &serde_json::Value| status["approvalId"].is_string() && status["approvalId"] != id;
    let status = cluster.wait_for_status("part", has_new_id);
    assert!(status["resources"] == 1 && status["lastApproval"]["result"] == "applied", "{status}");
    cluster.patch("part", &json!({"approve": status["approvalId"], "approveOnly": null}));
    assert_eq!(cluster.wait_for_phase("part", "Blocked")["changes"][0]["rule"], "rules[0]");
    cluster.kubectl("wait stack/part --for=condition=Stalled").ok();
}
