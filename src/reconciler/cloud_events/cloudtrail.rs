//! An AWS CloudTrail record.

use serde_json::Value as Json;

use super::identifier::{AwsScope, Identifiers};
use super::record::{AuditRecord, Caller, Parsed, first_text, time_of};

/// Prefixes of operations that only read, for records without the optional field `readOnly`.
const READ_ONLY_PREFIXES: [&str; 5] = ["Get", "List", "Describe", "Head", "BatchGet"];

pub fn parse(record: &Json) -> Parsed {
    let operation = first_text(&[&record["eventName"]]);
    if operation.is_empty() {
        return Parsed::Invalid;
    }
    let only_reads = match &record["readOnly"] {
        Json::Bool(flag) => *flag,
        Json::String(flag) => flag.eq_ignore_ascii_case("true"),
        _ => READ_ONLY_PREFIXES.iter().any(|prefix| operation.starts_with(prefix)),
    };
    let has_failed = !first_text(&[&record["errorCode"]]).is_empty();
    if only_reads || has_failed {
        return Parsed::NoChange;
    }

    let mut identifiers = Identifiers::default();
    identifiers.add_all("", &record["requestParameters"]);
    identifiers.add_all("", &record["responseElements"]);
    for resource in record["resources"].as_array().into_iter().flatten() {
        identifiers.add_all("ARN", &resource["ARN"]);
    }
    let user = &record["userIdentity"];
    let source = first_text(&[&record["eventSource"]]);
    Parsed::Change(AuditRecord {
        id: first_text(&[&record["eventID"]]),
        principal: first_text(&[
            &user["arn"],
            &user["userName"],
            &user["invokedBy"],
            &user["principalId"],
        ]),
        operation,
        time: time_of(&record["eventTime"]),
        caller: Caller::of(&record["userAgent"]),
        scope: Some(AwsScope {
            service: source.split('.').next().unwrap_or_default().to_owned(),
            region: first_text(&[&record["awsRegion"]]),
            account: first_text(&[&record["recipientAccountId"]]),
        }),
        identifiers: identifiers.finish(),
    })
}
