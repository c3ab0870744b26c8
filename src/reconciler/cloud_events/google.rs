//! A Google Cloud `LogEntry` whose `protoPayload` is an `AuditLog`.

use serde_json::Value as Json;

use super::identifier::{Identifiers, Kind};
use super::record::{AuditRecord, Caller, Parsed, first_text, time_of};

/// Lower-case prefixes of the last part of the name of a method that only reads.
const READ_ONLY_PREFIXES: [&str; 6] =
    ["get", "list", "aggregatedlist", "batchget", "search", "testiampermissions"];

pub fn parse(entry: &Json) -> Parsed {
    let log = &entry["protoPayload"];
    let operation = first_text(&[&log["methodName"]]);
    if operation.is_empty() {
        return Parsed::Invalid;
    }
    let method = operation.rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
    let only_reads = READ_ONLY_PREFIXES.iter().any(|it| method.starts_with(it));
    let has_failed = log["status"]["code"].as_i64().is_some_and(|code| code != 0);
    if only_reads || has_failed {
        return Parsed::NoChange;
    }

    let mut identifiers = Identifiers::default();
    let resource = log["resourceName"].as_str().unwrap_or_default();
    identifiers.add(resource, Kind::Qualified);
    identifiers.add(resource.rsplit('/').next().unwrap_or_default(), Kind::Name);
    // A record may give the project as a number or as "-", whereas a state has the project's id.
    if let Some(project) = entry["resource"]["labels"]["project_id"].as_str()
        && let Some((_, rest)) =
            resource.strip_prefix("projects/").and_then(|it| it.split_once('/'))
    {
        identifiers.add(&format!("projects/{project}/{rest}"), Kind::Qualified);
    }
    let user = &log["authenticationInfo"];
    Parsed::Change(AuditRecord {
        id: first_text(&[&entry["insertId"]]),
        principal: first_text(&[&user["principalEmail"], &user["principalSubject"]]),
        operation,
        time: time_of(&entry["timestamp"]),
        caller: Caller::of(&log["requestMetadata"]["callerSuppliedUserAgent"]),
        scope: None,
        identifiers: identifiers.finish(),
    })
}
