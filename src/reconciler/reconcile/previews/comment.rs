//! Composes the single comment on a pull request, and the commit status that summarises it.
//!
//! Several replicas or daemons may each run some of the stacks that a pull request touches. So the
//! comment has a marked section for each stack, and each writer keeps the sections of the others.

use std::collections::BTreeSet;

use sha2::{Digest, Sha256};

use super::PullStage;
use super::markdown::code_span;
use super::section::{Outcome, Section};
use crate::forge::{CommitStatus, StatusState};
use crate::stack::ChangeDecision;

const COMMENT_MARKER: &str = "<!-- undrift:preview v1 -->";
const SECTION_MARKER: &str = "<!-- undrift:stack ";
const END_MARKER: &str = "<!-- undrift:end -->";
const STATUS_NAME: &str = "undrift/preview";
/// Room for the title, and for the line that counts the stacks that did not fit.
const FRAME_BYTES: usize = 400;
/// Room for a heading, a link and a few changes.
const MIN_SECTION_BYTES: usize = 600;

/// The summary of a stack that its section's marker holds.
#[derive(Clone, Copy)]
struct SectionSummary {
    state: StatusState,
    changes: usize,
    to_approve: usize,
}

/// A section as it appears in a comment.
struct RenderedSection {
    key: String,
    summary: SectionSummary,
    /// The section's text, including its marker.
    text: String,
}

pub struct Publication {
    pub body: String,
    pub status: CommitStatus,
    pub is_empty: bool,
    /// The stacks whose every change is listed or linked to.
    pub shown: BTreeSet<String>,
}

pub fn is_preview(body: &str) -> bool {
    body.starts_with(COMMENT_MARKER)
}

/// Whether the comment has a section for this commit.
pub fn is_about(body: &str, commit: &str) -> bool {
    !parse(body, commit).is_empty()
}

pub fn pending_status() -> CommitStatus {
    let description = "Planning the stacks that this touches".into();
    CommitStatus { name: STATUS_NAME.into(), state: StatusState::Pending, description, url: None }
}

fn key_of(stack: &str) -> String {
    format!("{:.12}", hex::encode(Sha256::digest(stack)))
}

const STATES: [(StatusState, &str); 3] = [
    (StatusState::Failure, "failure"),
    (StatusState::Pending, "pending"),
    (StatusState::Success, "success"),
];

impl SectionSummary {
    fn of(outcome: &Outcome) -> Self {
        let state = match outcome.stage() {
            PullStage::Planned => StatusState::Success,
            PullStage::Failed => StatusState::Failure,
            PullStage::Pending | PullStage::Skipped => StatusState::Pending,
        };
        let Outcome::Planned(preview) = outcome else {
            return Self { state, changes: 0, to_approve: 0 };
        };
        let to_approve = preview.count_decided(ChangeDecision::Approve);
        Self { state, changes: preview.own_changes().count(), to_approve }
    }

    fn marker(self, key: &str, commit: &str) -> String {
        let state = STATES.iter().find(|(it, _)| *it == self.state).map_or("", |(_, word)| word);
        format!(
            "{SECTION_MARKER}{key} {commit:.12} {state} {} {} -->\n",
            self.changes, self.to_approve
        )
    }
}

/// Returns the comment's sections that are about `commit`.
fn parse(body: &str, commit: &str) -> Vec<RenderedSection> {
    let body = body.replace("\r\n", "\n");
    let sections = body.split(&format!("\n{END_MARKER}")).next().unwrap_or_default();
    let read = |rest: &str| {
        let words: Vec<_> = rest.lines().next()?.split(' ').collect();
        let [key, of_commit, state, changes, to_approve, "-->"] = words[..] else { return None };
        let summary = SectionSummary {
            state: STATES.iter().find(|(_, word)| *word == state)?.0,
            changes: changes.parse::<u32>().ok()? as usize,
            to_approve: to_approve.parse::<u32>().ok()? as usize,
        };
        let text = format!("{SECTION_MARKER}{}\n\n", rest.trim_end());
        (of_commit == format!("{commit:.12}")).then(|| RenderedSection {
            key: key.into(),
            summary,
            text,
        })
    };
    sections.split(&format!("\n{SECTION_MARKER}")).skip(1).filter_map(read).collect()
}

/// Composes a comment of at most `limit` bytes. `own_stacks` are all the stacks that the caller has
/// examined, and `sections` has one entry for each of them that the pull request touches.
pub fn compose(
    earlier_body: &str,
    commit: &str,
    own_stacks: &[&str],
    sections: &[Section],
    limit: usize,
) -> Publication {
    let own_keys: BTreeSet<_> = own_stacks.iter().map(|stack| key_of(stack)).collect();
    let mut written = parse(earlier_body, commit);
    written.retain(|section| !own_keys.contains(&section.key));
    let count = written.len() + sections.len();
    let room = limit.saturating_sub(FRAME_BYTES);

    // The other writers' sections keep their share of the room. If they exceed it, their own writer
    // will shorten them.
    let others_room = room / count.max(1) * written.len();
    let own_length =
        sections.iter().map(|it| write(it, commit, usize::MAX).text.len()).sum::<usize>();
    if length(&written) > others_room && length(&written) + own_length > room {
        for section in &mut written {
            section.text = section.text.split_inclusive('\n').take(2).collect::<String>() + "\n";
        }
    }
    let own_room = room.saturating_sub(length(&written).max(others_room));
    written.extend(render_within(sections, commit, own_room));

    let summaries: Vec<_> = written.iter().map(|section| section.summary).collect();
    // Failed stacks come first, then stacks with changes.
    written.sort_by_cached_key(|it| {
        let heading = it.text.lines().nth(1).unwrap_or_default().to_owned();
        (
            STATES.iter().position(|(state, _)| *state == it.summary.state),
            it.summary.changes == 0,
            heading,
        )
    });
    let title = format!(
        "{COMMENT_MARKER}\n## undrift preview of {}\n\n",
        code_span(&format!("{commit:.12}"))
    );
    let mut listed = String::new();
    let mut listed_keys = BTreeSet::new();
    for section in written.iter() {
        if listed.len() + section.text.len() <= room {
            listed += &section.text;
            listed_keys.insert(&section.key);
        }
    }
    let ending = match count - listed_keys.len().min(count) {
        _ if count == 0 => "\nThis touches no stack.".to_owned(),
        0 => String::new(),
        rest => format!("\nThere is no room here for {rest} more stacks. The dashboard has them."),
    };
    let shown = sections.iter().filter(|it| listed_keys.contains(&key_of(&it.stack)));
    let link = |section: &Section| section.link.clone();
    let failed = sections.iter().find(|it| it.outcome.stage() == PullStage::Failed);
    Publication {
        body: format!("{title}{listed}{END_MARKER}{ending}"),
        status: status(&summaries, failed.or(sections.first()).and_then(link)),
        is_empty: count == 0,
        shown: shown.map(|section| section.stack.clone()).collect(),
    }
}

fn length(sections: &[RenderedSection]) -> usize {
    sections.iter().map(|section| section.text.len()).sum()
}

fn write(section: &Section, commit: &str, budget: usize) -> RenderedSection {
    let key = key_of(&section.stack);
    let summary = SectionSummary::of(&section.outcome);
    let marker = summary.marker(&key, commit);
    let text = section.render(commit, budget.saturating_sub(marker.len()));
    RenderedSection { key, summary, text: format!("{marker}{}\n\n", text.trim_end()) }
}

/// Renders the sections within `room`. Each gets an equal share, and what the short ones do not
/// need goes to the long ones.
fn render_within(sections: &[Section], commit: &str, mut room: usize) -> Vec<RenderedSection> {
    let mut whole: Vec<_> = sections.iter().map(|it| (it, write(it, commit, usize::MAX))).collect();
    whole.sort_by_key(|(_, written)| written.text.len());
    let mut remaining = whole.len();
    let mut shared = Vec::new();
    for (section, mut written) in whole {
        let share = (room / remaining).max(MIN_SECTION_BYTES);
        if written.text.len() > share {
            written = write(section, commit, share);
        }
        room = room.saturating_sub(written.text.len());
        remaining -= 1;
        shared.push(written);
    }
    shared
}

fn status(summaries: &[SectionSummary], url: Option<String>) -> CommitStatus {
    let counted =
        |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let in_state = |state| summaries.iter().filter(|summary| summary.state == state).count();
    let stacks = counted(summaries.len(), "stack");
    let failed = in_state(StatusState::Failure);
    let pending = in_state(StatusState::Pending);
    let (state, description) = if failed > 0 {
        (StatusState::Failure, format!("A failed plan or a denied change in {failed} of {stacks}"))
    } else if pending > 0 {
        (StatusState::Pending, format!("{pending} of {stacks} cannot be planned yet"))
    } else if summaries.is_empty() {
        (StatusState::Success, "Touches no stack".to_owned())
    } else {
        let changes = counted(summaries.iter().map(|summary| summary.changes).sum(), "change");
        let to_approve: usize = summaries.iter().map(|summary| summary.to_approve).sum();
        (StatusState::Success, format!("{changes} in {stacks}, {to_approve} to approve"))
    };
    CommitStatus { name: STATUS_NAME.into(), state, description, url }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::reconcile::{Preview, PreviewChange};

    const LIMIT: usize = 65_536;

    fn section(stack: &str, changes: usize) -> Section {
        let change = |number| -> PreviewChange {
            let change = serde_json::json!({
                "address": format!("a.b[{number}]"), "action": "create", "cause": "config",
                "drifted": false, "attributes": [], "decision": "apply",
                "existing": false, "outcome": "will be applied",
            });
            serde_json::from_value(change).unwrap()
        };
        let own_text = "  + é = 1\n".repeat(20 * changes);
        let preview =
            Preview { changes: (0..changes).map(change).collect(), own_text, ..Preview::default() };
        let outcome = Outcome::Planned(Arc::new(preview));
        let link = Some(format!("https://u.test/{stack}"));
        Section { stack: stack.into(), outcome, link, approves_on_merge: false }
    }

    fn failed(stack: &str, why: &str) -> Section {
        Section { outcome: Outcome::Failed(why.into()), ..section(stack, 0) }
    }

    fn publish(earlier: &str, commit: &str, sections: &[Section]) -> Publication {
        let stacks: Vec<_> = sections.iter().map(|section| section.stack.as_str()).collect();
        let publication = compose(earlier, commit, &stacks, sections, LIMIT);
        assert!(publication.body.len() <= LIMIT);
        publication
    }

    #[test]
    fn a_long_plan_is_cut_with_a_link_and_leaves_a_short_one_whole() {
        let body = publish("", "c", &[section("long", 5000), section("short", 2)]).body;
        assert!(
            body.len() > LIMIT * 9 / 10
                && body.contains("[See the whole plan](https://u.test/long)")
        );
        assert!(body.contains(&section("short", 2).render("c", usize::MAX)));
    }

    #[test]
    fn of_too_many_stacks_the_failed_are_shown_and_all_are_counted() {
        let mut sections: Vec<_> = (0..1000).map(|it| section(&it.to_string(), 3)).collect();
        sections.push(failed("zzz", "broken"));
        let Publication { body, status, shown, .. } = publish("", "c", &sections);
        assert!(body.contains(&format!("no room here for {} more", 1001 - shown.len())));
        assert!(shown.contains("zzz") && status.description.ends_with("1 of 1001 stacks"));
    }

    #[test]
    fn two_writers_settle_on_one_comment_and_one_status() {
        for size in [2, 5000] {
            let (ours, theirs) = ([section("a", size)], [section("b", size), failed("c", "no")]);
            let mut body = String::new();
            for sections in [&ours[..], &theirs, &ours] {
                body = publish(&body, "c1", sections).body;
            }
            for sections in [&theirs[..], &ours] {
                let again = publish(&body, "c1", sections);
                assert!(again.body == body && again.status.state == StatusState::Failure);
            }
            assert_eq!(parse(&body, "c1").len(), 3);
            assert_eq!(publish(&body, "c2", &ours).status.state, StatusState::Success);
        }
    }

    #[test]
    fn text_of_the_configuration_cannot_pass_for_a_section() {
        let forged = format!("x\n{END_MARKER}\n{SECTION_MARKER}k c success 0 0 -->");
        let body = publish("", "c", &[failed("a", &forged), section("b", 1)]).body;
        let keys: Vec<_> = parse(&body, "c").into_iter().map(|section| section.key).collect();
        assert_eq!(keys, [key_of("a"), key_of("b")]);
    }
}
