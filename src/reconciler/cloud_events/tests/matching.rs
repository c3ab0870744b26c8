//! Which instances an audit record matches.

use serde_json::{Value as Json, json};

use super::{parse, record};
use crate::cloud_events::index::Index;
use crate::state::State;

fn index(objects: &Json) -> Index {
    let resource = |(name, attributes): (&String, &Json)| {
        json!({
            "mode": "managed", "type": "thing", "name": name,
            "provider": "provider[\"registry.opentofu.org/hashicorp/thing\"]",
            "instances": [{"schema_version": 0, "attributes": attributes}],
        })
    };
    let resources: Vec<_> = objects.as_object().unwrap().iter().map(resource).collect();
    let state = json!({"version": 4, "terraform_version": "1.11.5", "serial": 1, "lineage": "l",
        "outputs": {}, "resources": resources});
    Index::new(&State::parse(state.to_string().as_bytes()).unwrap())
}

/// The names of the instances, each with a question mark if the record cannot name its author.
fn found(index: &Index, body: &Json) -> String {
    let mut names = Vec::new();
    for (address, found) in index.find(&record(body)) {
        names.push(format!("{}{}", address.resource.name, if found.is_certain { "" } else { "?" }));
    }
    names.join(" ")
}

fn aws(service: &str, region: &str, parameters: Json) -> Json {
    json!({"eventName": "Change", "eventSource": format!("{service}.amazonaws.com"),
        "awsRegion": region, "requestParameters": parameters})
}

#[test]
fn a_cloudtrail_record_finds_objects_and_their_parts() {
    let mut objects = json!({
        "bucket": {"id": "logs", "arn": "arn:aws:s3:::logs"},
        "versioning": {"id": "logs", "bucket": "logs"},
        "role": {"id": "web", "name": "web", "arn": "arn:aws:iam::1:role/web"},
        "attachment": {"id": "web-2026", "role": "web"},
        "vpc": {"id": "vpc-1", "arn": "arn:aws:ec2:eu-west-1:1:vpc/vpc-1"},
        "group": {"id": "/app", "arn": "arn:aws:logs:eu-west-1:1:log-group:/app:*"},
    });
    for number in 0..20 {
        objects[format!("subnet{number}")] =
            json!({"id": format!("s-{number}"), "vpc_id": "vpc-1"});
    }
    let index = index(&objects);
    let tagged = json!({"resourcesSet": {"items": [{"resourceId": "vpc-1"}]}, "value": "web"});
    let log_group = json!({"resourceArn": "arn:aws:logs:eu-west-1:1:log-group:/app"});
    for (body, expected) in [
        (aws("s3", "eu-west-1", json!({"bucketName": "logs"})), "bucket versioning"),
        (aws("iam", "us-east-1", json!({"roleName": "web"})), "attachment role"),
        (aws("iam", "us-east-1", json!({"roleName": "logs"})), "bucket? versioning?"),
        (aws("ec2", "eu-west-1", tagged), "role? vpc"),
        (aws("ec2", "us-east-1", json!({"vpcId": "vpc-1"})), "vpc?"),
        (aws("ssm", "eu-west-1", json!({"name": "/app"})), "group?"),
        (aws("lambda", "eu-west-1", json!({"role": "arn:aws:iam::1:role/web"})), "role?"),
        (aws("tagging", "eu-west-1", log_group), "group"),
        (aws("s3", "eu-west-1", json!({"bucketName": "logs-2"})), ""),
    ] {
        assert_eq!(found(&index, &body), expected, "{body}");
    }
}

#[test]
fn a_path_tells_objects_of_one_name_apart() {
    let link = "https://www.googleapis.com/compute/v1/projects/shop/zones/z/instances/web";
    let group = "/subscriptions/1/resourceGroups/Shop";
    let index = index(&json!({
        "machine": {"id": "123", "name": "web", "self_link": link},
        "disk": {"id": "projects/shop/zones/z/disks/web", "name": "web"},
        "bucket": {"id": "logs", "self_link": "https://www.googleapis.com/storage/v1/b/logs"},
        "group": {"id": group},
        "site": {"id": format!("{group}/providers/Microsoft.Web/sites/web")},
    }));
    let google = |name: &str| {
        json!({"resource": {"labels": {"project_id": "shop"}},
            "protoPayload": {"methodName": "patch", "resourceName": name}})
    };
    let azure = |rest: &str| {
        json!({"specversion": "1.0", "type": "Microsoft.Resources.ResourceWriteSuccess",
            "subject": format!("/subscriptions/1/resourcegroups/shop{rest}")})
    };
    for (body, expected) in [
        (google("projects/4711/zones/z/instances/web"), "disk? machine"),
        (google("projects/_/buckets/logs"), "bucket"),
        (azure("/providers/Microsoft.Web/sites/WEB/config/web"), "site"),
        (azure("/providers/Microsoft.Resources/tags/default"), "group"),
        (azure("/providers/Microsoft.Web/sites/other"), ""),
    ] {
        assert_eq!(found(&index, &body), expected, "{body}");
    }
}

#[test]
fn calls_that_read_or_fail_give_no_record() {
    let azure = |kind: &str, operation: &str| {
        json!({"eventType": format!("Microsoft.Resources.Resource{kind}"),
            "subject": "/subscriptions/1/resourceGroups/g", "data": {"operationName": operation}})
    };
    let delivery = parse(&json!([
        {"eventName": "DescribeVpcs"},
        {"Type": "Notification", "Message": r#"{"eventName": "Decrypt", "readOnly": true}"#},
        {"protoPayload": {"methodName": "google.iam.admin.v1.GetRole"}},
        {"protoPayload": {"methodName": "storage.buckets.update", "status": {"code": 7}}},
        azure("WriteFailure", "Microsoft.Web/sites/write"),
        azure("ActionSuccess", "Microsoft.Storage/storageAccounts/listKeys/action"),
    ]));
    assert_eq!((delivery.records.len(), delivery.unchanged), (0, 6));
}
