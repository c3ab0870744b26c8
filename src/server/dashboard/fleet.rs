//! The page of all stacks, trouble first.

use maud::{Markup, html};
use serde::Deserialize;

use super::{parts, stack_path};
use crate::stack::{ChangeDecision, Phase, Status, groups};

const ROWS: usize = 100;
/// Of a message, the characters that a row has room for.
const SUMMARY: usize = 200;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    /// Words, each of which must be in a stack's name or path, its revision or the address of a change.
    q: String,
    phase: String,
    all: Option<String>,
}

fn mentions(status: &Status, word: &str) -> bool {
    let addresses = status.changes.iter().map(|change| &change.address);
    [&status.name]
        .into_iter()
        .chain(&status.path)
        .chain(addresses)
        .any(|text| text.to_lowercase().contains(word))
        || (word.len() >= 7 && status.revision.iter().any(|it| it.starts_with(word)))
}

pub fn page(statuses: &[Status], warnings: &[String], filter: &Filter) -> Markup {
    let words = filter.q.to_lowercase();
    let found = statuses.iter().filter(|it| words.split_whitespace().all(|w| mentions(it, w)));
    let found: Vec<_> = found.collect();
    let mut rows = found.clone();
    rows.retain(|it| filter.phase.is_empty() || it.phase.to_string() == filter.phase);
    let most = if filter.all.is_some() { usize::MAX } else { ROWS };
    let mut groups = groups(rows.iter().copied());
    let mut room = most;
    for group in &mut groups {
        group.statuses.truncate(room);
        room -= group.statuses.len();
    }
    groups.retain(|group| !group.statuses.is_empty());
    let whole = parts::link("/", &[("q", &filter.q), ("phase", &filter.phase), ("all", "1")]);
    html! {
        div.heading {
            div { h1 { "Stacks" } p.faint { (verdict(statuses)) } }
            form #search role="search" action="/" {
                @if !filter.phase.is_empty() { input type="hidden" name="phase" value=(filter.phase); }
                input #q type="search" name="q" value=(filter.q) autocomplete="off" aria-keyshortcuts="/"
                    aria-label="Search" placeholder="Search names, changes, revisions";
            }
        }
        div #warnings { @for warning in warnings { p.notice.warn { (warning) } } }
        (phases(&found, filter))
        div #stacks .card {
            @if rows.is_empty() {
                p.empty { @if statuses.is_empty() { "There are no stacks yet." } @else { "No stack fits." } }
            } @else {
                table.fleet {
                    thead { tr {
                        th { "Stack" } th { "Phase" } th.number { "Drifted" } th.number { "Waiting" }
                        th { "Revision" } th { "Last check" }
                    } }
                    tbody {
                        @for group in &groups {
                            @if let Some(title) = &group.title {
                                tr.directory id={ "in-" (title) } { th colspan="6" scope="rowgroup" { (title) } }
                            }
                            @for status in &group.statuses { (row(status)) }
                        }
                    }
                }
                (parts::more(most, rows.len(), &whole))
            }
        }
    }
}

fn verdict(statuses: &[Status]) -> String {
    let all = parts::counted(statuses.len(), "stack");
    match statuses.iter().filter(|it| it.needs_attention()).count() {
        0 => format!("{all}. None needs attention."),
        1 => format!("{all}. One needs attention."),
        some => format!("{all}. {some} need attention."),
    }
}

fn phases(found: &[&Status], filter: &Filter) -> Markup {
    let choice = |phase: &str, words: &str, mood: &str, count: usize| {
        let chosen = phase == filter.phase;
        html! {
            @if count > 0 || chosen || phase.is_empty() {
                a id={ "only-" (phase) } class=(mood) aria-current=[chosen.then_some("true")]
                    href=(parts::link("/", &[("q", &filter.q), ("phase", phase)])) {
                    (parts::capital(words)) " " b { (count) }
                }
            }
        }
    };
    html! {
        nav #phases aria-label="Filter by phase" {
            (choice("", "all", "", found.len()))
            @for phase in Phase::BY_URGENCY {
                @let stacks = found.iter().filter(|it| it.phase == phase);
                @let mut moods = stacks.clone().map(|it| parts::stack_mood(it));
                @let mood = moods.find(|it| *it != "good").unwrap_or(parts::mood(phase));
                (choice(&phase.to_string(), phase.words(), mood, stacks.count()))
            }
        }
    }
}

fn row(status: &Status) -> Markup {
    let path = stack_path(&status.name);
    let count = |count: usize, word: &str, mood: &str| {
        let class = match count {
            0 if status.checked => "zero",
            0 => "unknown",
            _ => mood,
        };
        html! { td.number.(class) data-word=(word) { (parts::figure(status, count)) } }
    };
    html! {
        tr id=(path) {
            td.name {
                a href=(path) { (status.name) }
                (tags(status))
                @if status.phase != Phase::InSync || status.source_error.is_some() {
                    p.faint { (format!("{:.SUMMARY$}", parts::gist(&status.message))) }
                }
            }
            td.state { (parts::phase(status)) }
            (count(parts::drifted(status), "drifted", "warn"))
            (count(status.changes.len(), "waiting", "waiting"))
            td.faint {
                (parts::revision(status.revision.as_deref()))
                @if let Some(checked) = parts::older_checked_revision(status) {
                    p { "checked " (parts::revision(Some(checked))) }
                }
            }
            td.faint { (parts::last_check(status)) }
        }
    }
}

fn tags(status: &Status) -> Markup {
    let mut tags = parts::warnings(status);
    let denied = status.changes.iter().filter(|it| it.decision == Some(ChangeDecision::Deny));
    let denied = denied.count();
    if denied > 0 {
        tags.push(("bad", format!("{denied} denied")));
    }
    if status.approved.is_some() {
        tags.push(("waiting", "approval given".to_owned()));
    }
    let unwatched = status.changed_outside.len().saturating_sub(status.watched_changes.len());
    if unwatched > 0 {
        tags.push(("idle", format!("{unwatched} changed outside")));
    }
    html! { @for (mood, words) in tags { " " span.tag.(mood) { (words) } } }
}
