//! The changes that remain, each as a coloured diff with its cause.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::session::Session;
use super::{keeping, parts, pausing, rules};
use crate::reconcile::{ChangeDiff, Detail};
use crate::render::{Page, Tone, UNKNOWN};
use crate::stack::{Cause, Change, Mode, Phase, Status};
use crate::syntax::is_identifier;

/// With more changes, only those that destroy begin unfolded.
const UNFOLDED: usize = 10;
/// How long a diff is, unless all of it is asked for.
const LINES: usize = 300;
const FORCES_REPLACEMENT: (Tone, &str) = (Tone::Removed, "# forces replacement");

/// Those that destroy come first, and those to outputs last. `whole_diff` gives the link to all of
/// the diff with a name, or none if this page is to show all of it.
pub fn list(
    session: &Session,
    detail @ Detail { status, diffs, .. }: &Detail,
    most: usize,
    whole_diff: &dyn Fn(&str) -> Option<String>,
) -> Markup {
    let known: BTreeMap<_, _> = diffs.changes.iter().map(|it| (&it.change.address, it)).collect();
    // During an apply the status is ahead of the plan.
    let diff_of = |it: &Change| known.get(&it.address).copied().filter(|diff| diff.change == *it);
    let mut changes: Vec<_> = status.changes.iter().map(|it| (it, diff_of(it))).collect();
    changes.sort_by_key(|(change, diff)| {
        (diff.is_some_and(|it| !it.of_object), !change.action.is_destructive(), !change.drifted)
    });
    let unasked = |diff: &ChangeDiff| status.approval_id.is_some() && !diff.asked;
    html! {
        h2 { "Changes " span.count { (changes.len()) } }
        @if let Some(hint) = hint(status) { p #hint .hint { (hint) } }
        @for (change, diff) in changes.iter().take(most) {
            @let whole = whole_diff(&change.address);
            details.card.change id={ "change-" (change.address) }
                open[changes.len() <= UNFOLDED || change.action.is_destructive() || whole.is_none()] {
                summary {
                    (parts::action(change.action))
                    code { (change.address) }
                    span.cause {
                        @if diff.is_some_and(unasked) { span.tag.idle { "not in this approval" } }
                        @if change.drifted { span.tag.warn { "drifted" } }
                        @if status.is_paused(change) { span.tag.idle { "paused" } }
                        @else { (rules::decision(status, change)) }
                        (cause(change.cause))
                    }
                }
                @if let Some(author) = &change.changed_by {
                    p.more.author {
                        "Changed by " strong { (author.principal) } " with " code { (author.operation) }
                        ", " (parts::time(Some(author.time)))
                    }
                }
                @if let Some(diff) = diff { (coloured(&diff.page, whole)) }
                (keeping::offer(session, detail, change))
                (pausing::offer(session, status, change))
            }
        }
        @if diffs.drift.runs().next().is_some() {
            @let whole = whole_diff("outside");
            details #outside .card.change open[whole.is_none()] {
                summary { "What was changed outside of undrift" }
                (coloured(&diffs.drift, whole))
            }
        }
    }
}

fn hint(status: &Status) -> Option<&'static str> {
    match status.phase {
        _ if !status.checked => Some("As found by the last check that made a plan."),
        Phase::Drifted if status.mode == Mode::Observe => {
            Some("To have them applied, set the mode to manual, safe or auto.")
        }
        _ => None,
    }
}

fn cause(cause: Cause) -> &'static str {
    match cause {
        Cause::Drift => "Cause: drift",
        Cause::Config => "Cause: the configuration changed",
        Cause::Data => "Cause: a data source or the clock",
    }
}

/// With a link to the `whole`, a long diff is cut. Lines that force a replacement are always shown.
fn coloured(page: &Page, whole: Option<String>) -> Markup {
    let mut lines = vec![Vec::new()];
    for (tone, run) in page.runs() {
        for (index, text) in run.split('\n').enumerate() {
            if index > 0 {
                lines.push(Vec::new());
            }
            if let Some(line) = lines.last_mut().filter(|_| !text.is_empty()) {
                line.push((tone, text));
            }
        }
    }
    lines.retain(|line| !line.is_empty());
    let most = if whole.is_some() { LINES } else { usize::MAX };
    let forcing = lines.iter().skip(most).filter(|runs| runs.contains(&FORCES_REPLACEMENT));
    html! {
        pre.diff tabindex="0" { code {
            @for runs in lines.iter().take(most) { (line(runs)) }
            @for runs in forcing { (line(&[(Tone::Faint, "    ⋮")])) (line(runs)) }
        } }
        @if let Some(whole) = whole.filter(|_| lines.len() > most) {
            p.more.cut {
                "This diff is cut after " (most) " of its " (lines.len()) " lines. "
                a href=(whole) { "Show all" }
            }
        }
    }
}

/// A line takes the tone of its symbol, unless it only opens a block or awaits a computed value.
fn line(runs: &[(Tone, &str)]) -> Markup {
    let symbol = runs.iter().find(|(_, text)| !text.trim().is_empty());
    let tone = match runs.last().map_or("", |(_, text)| text) {
        end if end.ends_with(UNKNOWN) => Tone::Faint,
        end if end.ends_with(['{', '[', '(']) => Tone::Plain,
        _ => symbol.map_or(Tone::Plain, |(tone, _)| *tone),
    };
    html! {
        span class={ "line of-" (class(tone)) } {
            @for (tone, text) in runs {
                @match (*tone, *text) {
                    (Tone::Plain, _) => (with_padding(text)),
                    run if run == FORCES_REPLACEMENT => mark { (text) },
                    _ => span class=(class(*tone)) { (text) },
                }
            }
            "\n"
        }
    }
}

/// Marks the spaces that align an attribute's `=`, for which a phone has no room.
fn with_padding(text: &str) -> Markup {
    match text.split_once(" = ").filter(|(name, _)| is_identifier(name.trim())) {
        Some((padded, value)) => {
            let (name, padding) = padded.split_at(padded.trim_end().len());
            html! { (name) @if !padding.is_empty() { span.padding { (padding) } } " = " (value) }
        }
        None => html! { (text) },
    }
}

fn class(tone: Tone) -> &'static str {
    match tone {
        Tone::Plain => "plain",
        Tone::Strong => "strong",
        Tone::Faint => "faint",
        Tone::Added => "added",
        Tone::Removed => "removed",
        Tone::Changed => "changed",
        Tone::Read => "read",
    }
}
