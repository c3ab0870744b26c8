//! The example for AWS, and the real provider.

use serde_json::json;

use super::{
    ALICE, ARGUMENTS, HTTP_FEED, events_counted, post, record, start, wait_for_changes, with,
};
use crate::support::aws::call_json;
use crate::support::server::{Server, answer};
use crate::support::{Project, unique, wait_for, wait_until};

#[test]
#[ignore = "needs the lab"]
fn the_example_s_queue_brings_records_from_event_bridge() {
    let name = unique("feed");
    let example = Project::copy_of("config/examples/cloud-events/aws", |_| false);
    example.share_provider_cache();
    example.undrift("init").ok();
    let mut applying = example.start(&format!("undrift apply -auto-approve -var name={name}"));
    // The provider waits half a minute for a new queue, so the stack is set up meanwhile.
    let queue = wait_for("the queue", || {
        let found = call_json("sqs", "AmazonSQS.ListQueues", &json!({"QueueNamePrefix": name}));
        found["QueueUrls"][0].as_str().map(str::to_owned)
    });
    let main = format!(
        r#"resource "aws_ssm_parameter" "p" {{
          count          = 2
          name           = "/{name}/${{count.index}}"
          type           = "String"
          insecure_value = "right"
        }}"#
    );
    let (_project, daemon) =
        start(&main, "mode: observe", &format!("{{sqs: {{queueUrl: '{queue}'}}}}"));
    applying.wait().ok();
    assert_eq!(example.undrift("output -raw queue_url").text().trim(), queue);

    for index in 0..2 {
        let parameter = format!("/{name}/{index}");
        let edit =
            json!({"Name": parameter, "Value": "wrong", "Type": "String", "Overwrite": true});
        call_json("ssm", "AmazonSSM.PutParameter", &edit);
    }
    call_json(
        "sqs",
        "AmazonSQS.SendMessage",
        &json!({"QueueUrl": queue, "MessageBody": "nonsense"}),
    );
    // The lab has no CloudTrail, so the record is put on the bus in its place.
    let entry = json!({
        "Source": "lab.ssm",
        "DetailType": "AWS API Call via CloudTrail",
        "Detail": record(ALICE, &format!("/{name}/1")).to_string(),
    });
    call_json("events", "AWSEvents.PutEvents", &json!({"Entries": [entry]}));
    let change = &wait_for_changes(&daemon, 1)[0];
    assert_eq!(change["address"], "aws_ssm_parameter.p[1]");
    assert_eq!(change["changedBy"]["principal"], ALICE);
    wait_until("the queue to be empty", || {
        let question = json!({"QueueUrl": queue, "AttributeNames": ["All"]});
        let found = &call_json("sqs", "AmazonSQS.GetQueueAttributes", &question)["Attributes"];
        found["ApproximateNumberOfMessages"] == "0"
            && found["ApproximateNumberOfMessagesNotVisible"] == "0"
    });
    assert_eq!(
        [events_counted(&daemon, "matched"), events_counted(&daemon, "invalid")],
        [1.0, 1.0]
    );
}

#[test]
#[ignore = "needs the lab"]
fn the_provider_s_calls_are_known_as_the_daemon_s_own_and_a_refusing_queue_is_reported() {
    let cloud = Server::start(|_| answer(403, ""));
    let mut project = Project::for_aws(r#"data "aws_caller_identity" "me" {}"#);
    project.set_env("AWS_ENDPOINT_URL", &cloud.url).write("../feed-token", super::TOKEN);
    let queue = format!("{{sqs: {{queueUrl: '{}/1/q'}}}}", cloud.url);
    let stacks = "stacks: [{name: web, source: {path: .}, env: {TF_APPEND_USER_AGENT: mine}}]";
    project.write("undrift.yaml", format!("cloudEvents: [{HTTP_FEED}, {queue}]\n{stacks}"));
    let daemon = project.daemon(ARGUMENTS);

    let asked = wait_for("the provider's call", || {
        cloud
            .requests()
            .into_iter()
            .find(|request| request.header("user-agent").contains("provider-aws"))
    });
    assert!(asked.header("user-agent").contains("mine"), "{}", asked.header("user-agent"));
    post(&daemon, &with(record(ALICE, "a"), "userAgent", asked.header("user-agent"))).is(202);
    assert_eq!(events_counted(&daemon, "own"), 1.0, "{}", asked.header("user-agent"));

    let down = || daemon.metric("undrift_cloud_queues_down", &[]);
    wait_until("the queue to count as down", || down() == Some(1.0));
    project.edit("undrift.yaml", &format!(", {queue}"), "");
    wait_until("the queue to be forgotten", || down() == Some(0.0));
}
