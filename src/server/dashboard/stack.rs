//! The page of one stack.

use std::collections::BTreeMap;

use maud::{Markup, html};
use serde::Deserialize;

use super::form::right_of;
use super::session::Session;
use super::{
    approval, changes, components, graph, history_links, pausing, pull_requests, rules, stack_path,
    states, unmanaged, watching,
};
use crate::auth::Action;
use crate::reconcile::Detail;
use crate::stack::{Event, EventType, Phase, Reason, Status};

/// How many items each list shows, unless the reader asks for the whole list.
const CHANGES: usize = 100;
const RESOURCES: usize = 50;
const EVENTS: usize = 20;

/// The query parameters of the page, which say how much of the stack to show.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PageQuery {
    /// The module that the graph shows.
    module: String,
    /// The list that is shown whole.
    all: String,
    /// The diff that is shown whole.
    diff: String,
    /// The id of the approval whose result the page announces.
    approval: String,
    /// The number of the pull request whose preview is shown.
    pull: String,
}

/// Renders the page. If only the stack's status is available, `unavailable_reason` says why.
pub fn page(
    session: &Session,
    detail: &Detail,
    events: &[Event],
    query: &PageQuery,
    unavailable_reason: Option<&str>,
) -> Markup {
    let status = &detail.status;
    let path = stack_path(&status.name);
    let limit = |list: &str, usual: usize| if query.all == list { usize::MAX } else { usual };
    let more = |list: &str, usual: usize, count: usize| {
        let whole = components::link(&path, &[("module", &query.module), ("all", list)]);
        components::more(limit(list, usual), count, &format!("{whole}#{list}"))
    };
    let whole_diff = |name: &str| {
        let parameters = [("module", query.module.as_str()), ("all", &query.all), ("diff", name)];
        (query.diff != name).then(|| components::link(&path, &parameters))
    };
    let may_approve = session.may(Action::Approve, &status.name);
    let offer = if unavailable_reason.is_none() && may_approve {
        approval::offered_id(status)
    } else {
        None
    };
    html! {
        a.back href="/" { "← All stacks" }
        a #past .back href=(history_links::stack_link(&status.name)) { "History of this stack" }
        a #states .back href=(states::link(&status.name)) { "Earlier states" }
        div #heading .heading {
            div.title { h1 { (status.name) } (components::phase(status)) }
            (actions(session, status, offer.is_some()))
        }
        @if let Some(why) = unavailable_reason {
            p #gap .notice.warn { "This is only the last known status, since " (why) "." }
        }
        @if offer.is_some() { (approval::plan_changed()) }
        (approval::notice(session, status, &query.approval))
        (summary(status))
        (problem_notices(status))
        @if detail.errors.iter().any(|it| it.strip_prefix("error: ") != Some(&status.message)) {
            section #errors {
                h2 { "Errors" }
                p.hint { "In a source line, stars stand for literals, since any may be a secret." }
                @for error in detail.errors.iter() { pre.card.error tabindex="0" { (error) } }
            }
        }
        div #columns {
            div {
                @if !status.changes.is_empty() {
                    section #changes {
                        (changes::list(session, detail, limit("changes", CHANGES), &whole_diff))
                        (more("changes", CHANGES, status.changes.len()))
                    }
                }
                section #pauses { (pausing::list(session, status)) }
                @if !status.failed_checks.is_empty() {
                    section #checks { (watching::failed_checks(status)) }
                }
                @if !status.changed_outside.is_empty() {
                    section #changed-outside { (watching::changed_outside(session, status)) }
                }
                @if !detail.previews.is_empty() || !query.pull.is_empty() {
                    section #pull-requests { (pull_requests::list(&detail.previews, &path, &query.pull)) }
                }
                @if let Some(found) = &detail.unmanaged {
                    section #unmanaged { (unmanaged::link(&status.name, found)) }
                }
                @if !detail.policy.rules.is_empty() { section #rules { (rules::list(&detail.policy)) } }
                @if !detail.graph.is_empty() {
                    section #graph { (graph::figure(detail, &query.module, &path)) }
                }
                @if unavailable_reason.is_none() {
                    section #resources {
                        (resources(detail, limit("resources", RESOURCES)))
                        (more("resources", RESOURCES, detail.resources.len()))
                    }
                }
                @if !detail.outputs.is_empty() { section #outputs { (outputs(detail)) } }
            }
            section #events {
                (timeline(events, limit("events", EVENTS)))
                (more("events", EVENTS, events.len()))
            }
        }
        @if let Some(id) = offer { (approval::dialog(session, detail, id)) }
    }
}

fn actions(session: &Session, status: &Status, approvable: bool) -> Markup {
    // Each button has an id, so that a live update never turns one button into another just before
    // a click.
    let button = |action: &str, words: &str| {
        let is_allowed = right_of(action).is_some_and(|right| session.may(right, &status.name));
        html! { @if is_allowed { button id=(action) name="action" value=(action) { (words) } } }
    };
    html! {
        form.actions method="post" action=(stack_path(&status.name)) {
            (session.csrf_field())
            @if approvable {
                button #review .primary type="button" aria-haspopup="dialog" { "Approve…" }
            }
            @if status.phase == Phase::Suspended { (button("resume", "Resume")) } @else {
                (button("reconcile", "Reconcile now"))
                (button("suspend", "Suspend"))
            }
        }
    }
}

fn summary(status: &Status) -> Markup {
    let fact = |name: &str, value: Markup| html! { div { dt { (name) } dd { (value) } } };
    html! {
        section #summary class={ "card " (components::stack_colour(status)) } aria-label="Status" {
            p.message role="status" { (components::prose(components::without_command_hint(&status.message))) }
            dl {
                (fact("Resources", components::checked_count(status, status.resources)))
                (fact("Drifted", components::checked_count(status, components::drifted(status))))
                (fact("Waiting", components::checked_count(status, status.changes.len())))
                (fact("Mode", html! { (status.mode) }))
                (fact("Revision", components::revision(status.revision.as_deref())))
                @if let Some(checked) = components::older_checked_revision(status) {
                    (fact("Checked against", components::revision(Some(checked))))
                }
                (fact("Applied", components::revision(status.applied_revision.as_deref())))
                (fact("Last check", components::last_check(status)))
                @if status.last_success != status.last_check {
                    (fact("Last success", components::time(status.last_success)))
                }
                @if let Some(last) = &status.last_approval {
                    (fact("Last approval", approval::last_result(last)))
                }
            }
        }
    }
}

/// Notices for what the phase does not show: a source that is down, a failed apply, throttling, and
/// quotas at risk.
fn problem_notices(status: &Status) -> Markup {
    html! {
        @if let Some(error) = &status.source_error {
            div #source-error .notice.bad.failure {
                b { "The source cannot be fetched, so new revisions are not seen." }
                p { (components::prose(error)) }
            }
        }
        @if let Some(failure) = &status.last_failure {
            div #last-failure .notice.bad.failure {
                b { "An apply failed " (components::time(Some(failure.time))) "." }
                p { (components::prose(&failure.message)) }
            }
        }
        @if let Some(reason) = &status.throttled {
            div #throttled .notice.warn.failure {
                b { "Its calls are throttled." }
                p { (components::prose(reason)) }
            }
        }
        @if !status.quota_warnings.is_empty() {
            div #quota-warnings .notice.warn.failure {
                b { "Its checks may use up a quota." }
                @for warning in &status.quota_warnings { p { (warning) } }
            }
        }
    }
}

/// Lists the resources, starting with those that have a change or could not be read.
fn resources(Detail { status, resources, .. }: &Detail, limit: usize) -> Markup {
    let mut marks = BTreeMap::new();
    for change in &status.changes {
        let drifted = html! { @if change.drifted { span.tag.warn { "drifted" } } };
        marks.insert(&change.address, html! { (drifted) (components::action(change.action)) });
    }
    marks.extend(status.unknown.iter().map(|it| (it, html! { span.tag.bad { "read failed" } })));
    let mut sorted: Vec<_> = resources.iter().collect();
    sorted.sort_by_key(|address| !marks.contains_key(address));
    html! {
        h2 { "Resources " span.count { (components::checked_count(status, status.resources)) } }
        @if resources.is_empty() && status.resources > 0 {
            p.card.empty { "That is the last known count. The next check lists them." }
        } @else if resources.is_empty() { p.card.empty { "None is known." } } @else {
            ul.card.rows {
                @for address in sorted.into_iter().take(limit) {
                    li {
                        a href=(history_links::past_drift_link(&status.name, address)) title="Its past drift" {
                            code { (address) }
                        }
                        @if let Some(marks) = marks.get(address) { (marks) }
                    }
                }
            }
        }
    }
}

fn outputs(detail: &Detail) -> Markup {
    html! {
        h2 { "Outputs " span.count { (detail.outputs.len()) } }
        dl.card.rows {
            @for (name, value) in detail.outputs.iter() {
                div {
                    dt { code { (name) } }
                    @match value {
                        Some(value) => dd { pre { (value) } },
                        None => dd.faint { "(sensitive value)" },
                    }
                }
            }
        }
    }
}

fn timeline(events: &[Event], limit: usize) -> Markup {
    html! {
        h2 { "Events" }
        @if events.is_empty() { p.card.empty { "Nothing has happened yet." } } @else {
            ol.card.timeline {
                @for event in events.iter().rev().take(limit) {
                    li id={ "event-" (event.time.as_nanosecond()) } class=(colour(event)) {
                        div {
                            b { (event.reason) }
                            @if let Some(actor) = &event.actor { span.faint { (actor) } }
                            span.faint { (components::time(Some(event.time))) }
                        }
                        p { (components::prose(components::without_command_hint(&event.message))) }
                    }
                }
            }
        }
    }
}

fn colour(event: &Event) -> &'static str {
    use Reason::*;
    match (event.reason, event.kind) {
        (SourceFailed | PlanFailed | ApplyFailed | StateLost, _) => "bad",
        (ApprovalRequired, _) => "waiting",
        (DriftCorrected, _) => "good",
        (_, EventType::Warning) => "warn",
        (_, EventType::Normal) => "idle",
    }
}
