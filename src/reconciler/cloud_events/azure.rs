//! An event of Azure Resource Manager, in Event Grid's own schema or as a CloudEvent.

use serde_json::Value as Json;

use super::identifier::{Identifiers, Kind, resource_path};
use super::record::{AuditRecord, Caller, Parsed, first_text, time_of};

const VALIDATION: &str = "Microsoft.EventGrid.SubscriptionValidationEvent";
const TAGS: &str = "/providers/microsoft.resources/tags/default";
const PRINCIPAL_CLAIMS: [&str; 4] = [
    "http://schemas.xmlsoap.org/ws/2005/05/identity/claims/upn",
    "http://schemas.xmlsoap.org/ws/2005/05/identity/claims/name",
    "name",
    "appid",
];
/// The number of segments in `/subscriptions/S/resourceGroups/G/providers/NAMESPACE/TYPE/NAME`,
/// counting the empty segment before the first slash.
const RESOURCE_SEGMENTS: usize = 9;

pub fn event_type(event: &Json) -> Option<&str> {
    event["eventType"].as_str().or(event["type"].as_str())
}

/// The code that Event Grid wants echoed before it delivers to a new subscription.
pub fn validation_code(event: &Json) -> Option<String> {
    let code = event["data"]["validationCode"].as_str()?;
    (event_type(event) == Some(VALIDATION)).then(|| code.to_owned())
}

pub fn parse(event: &Json) -> Parsed {
    let data = &event["data"];
    let operation = first_text(&[&data["operationName"], &data["authorization"]["action"]]);
    let kind = event_type(event).and_then(|it| it.strip_prefix("Microsoft.Resources.Resource"));
    let changes = match kind {
        Some("WriteSuccess" | "DeleteSuccess") => true,
        Some("ActionSuccess") => !only_reads(&operation),
        _ => false,
    };
    if !changes {
        return Parsed::NoChange;
    }
    let resource = data["resourceUri"].as_str().or(event["subject"].as_str());
    let Some(path) = resource.and_then(resource_path) else { return Parsed::Invalid };

    // A state often holds a child resource, such as a security rule or the tags, as a part of its
    // parent. So the parents' paths are added too.
    let mut identifiers = Identifiers::default();
    let path = path.strip_suffix(TAGS).unwrap_or(&path);
    identifiers.add(path, Kind::Qualified);
    for (end, _) in path.match_indices('/').skip(RESOURCE_SEGMENTS - 1).step_by(2).take(8) {
        identifiers.add(&path[..end], Kind::Qualified);
    }
    Parsed::Change(AuditRecord {
        id: first_text(&[&event["id"]]),
        principal: first_text(&PRINCIPAL_CLAIMS.map(|claim| &data["claims"][claim])),
        operation,
        time: time_of(&event["eventTime"]).or(time_of(&event["time"])),
        caller: Caller::Unknown,
        scope: None,
        identifiers: identifiers.finish(),
    })
}

/// Whether an action only reads, as `Microsoft.Storage/storageAccounts/listKeys/action` does.
fn only_reads(action: &str) -> bool {
    let method = action.rsplit('/').nth(1).unwrap_or_default().to_ascii_lowercase();
    ["list", "get", "read"].iter().any(|it| method.starts_with(it))
}
