//! The messages that `plan -json` and `apply -json` print, one per line. None holds a secret.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use super::{object, outputs_json, put};
use crate::address::{InstanceAddress, InstanceKey, Name};
use crate::diagnostic::{Diagnostic, Span};
use crate::engine::{Action, Activity, Change, Drift, Event, Invocation, Plan, PlanMode};
use crate::render::ChangeCounts;
use crate::render::tally::is_shown;
use crate::state::Output;

/// Builds a message of type `kind`. The caller adds the timestamp when it prints the message.
pub fn message(kind: &str, text: impl ToString, mut fields: Json) -> Json {
    put(&mut fields, "@level", "info".into());
    put(&mut fields, "@module", "undrift.ui".into());
    put(&mut fields, "@message", text.to_string().into());
    put(&mut fields, "type", kind.into());
    fields
}

pub fn version() -> Json {
    let undrift_version = env!("CARGO_PKG_VERSION");
    let language_version = crate::config::LANGUAGE_VERSION;
    let fields = json!({"undrift": undrift_version, "terraform": language_version, "ui": "1.2"});
    message("version", format_args!("undrift {undrift_version}"), fields)
}

pub fn plan(plan: &Plan) -> Vec<Json> {
    let shown = |drift: &&Drift| plan.mode == PlanMode::RefreshOnly || drift.before != drift.after;
    let mut all: Vec<_> = plan.drift.iter().filter(shown).map(drift).collect();
    all.extend(plan.changes.iter().filter(|change| is_shown(change)).map(planned));
    all.extend(plan.all_invocations().map(|Invocation { address, .. }| {
        let fields = json!({"invocation": {"action_addr": action_address(address)}});
        message("planned_action_invocation", format!("{address}: Plan to invoke"), fields)
    }));
    let tally = ChangeCounts::of_plan(plan);
    all.push(summary("plan", tally, &format!("Plan: {}", tally.planned())));
    if !plan.outputs.is_empty() {
        let entries = plan.outputs.iter().map(|(name, output)| {
            (name, json!({"sensitive": output.sensitive, "action": action(output.action)}))
        });
        all.push(outputs_message(object(entries), plan.outputs.len()));
    }
    all
}

pub fn summary(operation: &str, tally: ChangeCounts, text: &str) -> Json {
    let ChangeCounts { import, add, change, destroy, forget, invoke } = tally;
    let mut changes = json!({"operation": operation, "import": import, "add": add, "change": change,
        "remove": destroy, "forget": forget});
    put(&mut changes, "action_invocation", (invoke > 0).then_some(invoke).into());
    message("change_summary", text, json!({"changes": changes}))
}

pub fn outputs(outputs: &BTreeMap<Name, Output>) -> Json {
    let mut entries = outputs_json(outputs);
    let all = entries.as_object_mut().into_iter().flat_map(|entries| entries.values_mut());
    for entry in all.filter(|entry| entry["sensitive"] == true).filter_map(Json::as_object_mut) {
        entry.remove("value");
    }
    outputs_message(entries, outputs.len())
}

fn outputs_message(outputs: Json, count: usize) -> Json {
    message("outputs", format_args!("Outputs: {count}"), json!({"outputs": outputs}))
}

/// The message for a progress event, if the event has one. `text` is its human-readable line.
pub fn progress(event: Event<'_>, text: &str) -> Option<Json> {
    let (address, activity, id, stage) = match event {
        Event::Started { address, activity, id } => (address, activity, id, "start"),
        Event::Finished { address, activity, id, succeeded, .. } => {
            (address, activity, id, if succeeded { "complete" } else { "errored" })
        }
        Event::Output { address, provisioner, .. } => {
            (address, Activity::Provision(provisioner), None, "progress")
        }
        Event::ActionOutput { address, .. } => (address, Activity::Invoke, None, "progress"),
    };
    if activity == Activity::Invoke {
        let mut hook = json!({"action": action_address(&address.instance)});
        if let Event::ActionOutput { line, .. } = event {
            put(&mut hook, "message", line.into());
        }
        return Some(message(&format!("action_{stage}"), text, json!({"hook": hook})));
    }
    let (kind, key, value) = match activity {
        Activity::Refresh => ("refresh", "action", ""),
        Activity::Provision(kind) => ("provision", "provisioner", kind.name()),
        Activity::Read => ("apply", "action", "read"),
        Activity::Create => ("apply", "action", "create"),
        Activity::Update => ("apply", "action", "update"),
        Activity::Delete => ("apply", "action", "delete"),
        Activity::Import | Activity::Open | Activity::Close | Activity::Invoke => return None,
    };
    let mut hook = json!({"resource": resource(&address.instance)});
    put(&mut hook, key, value.into());
    put(&mut hook, "id_key", id.map(|_| "id").into());
    put(&mut hook, "id_value", id.into());
    match event {
        Event::Finished { elapsed, .. } if kind == "apply" => {
            put(&mut hook, "elapsed_seconds", elapsed.as_secs().into());
        }
        Event::Output { line, .. } => put(&mut hook, "output", line.into()),
        _ => {}
    }
    Some(message(&format!("{kind}_{stage}"), text, json!({"hook": hook})))
}

pub fn report(found: &Diagnostic) -> Json {
    let (level, word) = if found.is_error() { ("error", "Error") } else { ("warn", "Warning") };
    let text = format!("{word}: {}", found.summary);
    let mut entry = message("diagnostic", text, json!({"diagnostic": diagnostic(found)}));
    put(&mut entry, "@level", level.into());
    entry
}

/// Encodes a diagnostic, in the form that `validate -json` also uses.
pub fn diagnostic(diagnostic: &Diagnostic) -> Json {
    let detail: Vec<&str> =
        diagnostic.label.iter().chain(&diagnostic.detail).map(String::as_str).collect();
    let mut entry = json!({
        "severity": if diagnostic.is_error() { "error" } else { "warning" },
        "summary": diagnostic.summary,
        "detail": detail.join("\n"),
    });
    if let Some(subject) = &diagnostic.subject {
        entry["address"] = json!(subject);
    }
    if let Some(span) = &diagnostic.span {
        let position_json = |byte: usize| {
            let (line, column) = Span::new(&span.file, byte..byte).position();
            json!({"line": line, "column": column, "byte": byte})
        };
        entry["range"] = json!({"filename": span.file.name, "start": position_json(span.start), "end": position_json(span.end)});
    }
    entry
}

fn drift(drift: &Drift) -> Json {
    let action = match &drift.after {
        after if after.is_null() => "delete",
        after if *after == drift.before => "move",
        _ => "update",
    };
    let change = change(&drift.address, drift.previous_address.as_ref(), action);
    let text = format!("{}: Drift detected ({action})", drift.address);
    message("resource_drift", text, json!({"change": change}))
}

fn planned(planned: &Change) -> Json {
    let action = match planned.action {
        Action::NoOp if planned.importing.is_some() => "import",
        Action::NoOp => "move",
        other => action(other),
    };
    let mut change = change(&planned.address.instance, planned.previous_address.as_ref(), action);
    let reason = json!(planned.reason);
    let reason = reason.as_str().map(|reason| match reason {
        "replace_by_request" => "requested",
        "replace_by_triggers" => "replace_triggered_by",
        other => other.trim_start_matches("replace_because_"),
    });
    put(&mut change, "reason", reason.into());
    put(&mut change, "importing", super::change::importing(planned));
    let text = format!("{}: Plan to {action}", planned.address.instance);
    message("planned_change", text, json!({"change": change}))
}

fn change(address: &InstanceAddress, previous: Option<&InstanceAddress>, action: &str) -> Json {
    let mut change = json!({"resource": resource(address), "action": action});
    put(&mut change, "previous_resource", previous.map(resource).into());
    change
}

fn action(action: Action) -> &'static str {
    match action {
        Action::NoOp => "noop",
        Action::Create => "create",
        Action::Read => "read",
        Action::Update => "update",
        Action::DeleteThenCreate | Action::CreateThenDelete => "replace",
        Action::Delete => "delete",
        Action::Forget => "remove",
    }
}

fn resource(address: &InstanceAddress) -> Json {
    address_json("resource", address)
}

fn action_address(address: &InstanceAddress) -> Json {
    address_json("action", address)
}

/// The parts of an address. `block` is the kind of block, after which four of the keys are named.
fn address_json(block: &str, address: &InstanceAddress) -> Json {
    let InstanceAddress { module, resource, key } = address;
    json!({
        "addr": address,
        "module": module.to_string(),
        block: format!("{resource}{key}"),
        "implied_provider": resource.type_name.split('_').next(),
        format!("{block}_type"): resource.type_name,
        format!("{block}_name"): resource.name,
        format!("{block}_key"): key_json(key),
    })
}

fn key_json(key: &InstanceKey) -> Json {
    match key {
        InstanceKey::None => Json::Null,
        InstanceKey::Index(index) => json!(index),
        InstanceKey::Key(key) => json!(key),
    }
}
