//! One stack's part of the comment on a pull request.

use std::sync::Arc;

use super::markdown::{code_block, code_span};
use super::{Preview, PreviewChange, PullStage};
use crate::stack::ChangeDecision;

/// How many of the changes that the stack has without the pull request are listed.
const MAX_EXISTING: usize = 20;
const MAX_ATTRIBUTES: usize = 5;

/// The result of previewing a pull request for a stack that it touches.
#[derive(Clone)]
pub enum Outcome {
    Planned(Arc<Preview>),
    Failed(String),
    /// The stack cannot be planned just now, through no fault of the pull request.
    Waiting(String),
}

impl Outcome {
    pub fn stage(&self) -> PullStage {
        match self {
            Self::Planned(preview) if !preview.is_failure() => PullStage::Planned,
            Self::Planned(_) | Self::Failed(_) => PullStage::Failed,
            Self::Waiting(_) => PullStage::Pending,
        }
    }
}

pub struct Section {
    pub stack: String,
    pub outcome: Outcome,
    /// The URL of the whole preview on the dashboard.
    pub link: Option<String>,
    pub approves_on_merge: bool,
}

/// Text that accepts additions only while it stays within its budget of bytes.
struct Draft {
    text: String,
    budget: usize,
    is_cut: bool,
}

impl Draft {
    fn new(budget: usize) -> Self {
        Self { text: String::new(), budget, is_cut: false }
    }

    fn room(&self) -> usize {
        self.budget.saturating_sub(self.text.len())
    }

    fn add(&mut self, text: &str) {
        if text.len() <= self.room() {
            self.text += text;
        } else {
            self.is_cut = true;
        }
    }

    fn add_code(&mut self, before: &str, code: &str, after: &str) {
        let block = code_block(code, self.room().saturating_sub(before.len() + after.len()));
        self.is_cut |= block.is_cut;
        if !block.text.is_empty() {
            self.add(&format!("{before}{}{after}", block.text));
        }
    }

    /// Lists at most `most` of the changes, and counts the rest.
    fn add_changes(&mut self, changes: &[&PreviewChange], most: usize) {
        let rest_line = |count: usize| format!("- and {count} more\n");
        let reserved = rest_line(changes.len()).len() + 1;
        let mut listed = 0;
        for line in changes.iter().take(most).map(|change| change_line(change)) {
            if line.len() + reserved > self.room() {
                break;
            }
            self.text += &line;
            listed += 1;
        }
        if listed < changes.len() {
            self.add(&rest_line(changes.len() - listed));
            self.is_cut = true;
        }
        if !changes.is_empty() {
            self.add("\n");
        }
    }
}

fn change_line(PreviewChange { change, outcome, .. }: &PreviewChange) -> String {
    let mut names: Vec<_> =
        change.attributes.iter().take(MAX_ATTRIBUTES).map(|it| code_span(it)).collect();
    if change.attributes.len() > MAX_ATTRIBUTES {
        names.push("…".into());
    }
    let attributes =
        if names.is_empty() { String::new() } else { format!(" ({})", names.join(", ")) };
    format!("- **{}** {}{attributes}: {outcome}\n", change.action, code_span(&change.address))
}

impl Section {
    /// Renders the section within `budget` bytes. The first line is the heading. The heading and
    /// the link are included even if they exceed the budget.
    pub fn render(&self, commit: &str, budget: usize) -> String {
        let summary = match &self.outcome {
            Outcome::Planned(preview) => preview.summary(),
            Outcome::Failed(_) => "the plan failed".into(),
            Outcome::Waiting(_) => "not planned yet".into(),
        };
        let heading = format!("### {}: {summary}\n\n", code_span(&self.stack));
        let cut_note = match &self.link {
            Some(link) => format!("This is cut short. [See the whole plan]({link}).\n\n"),
            None => {
                let command =
                    format!("undrift preview {} {commit}", shell_words::quote(&self.stack));
                format!("This is cut short. For the whole plan, run {}.\n\n", code_span(&command))
            }
        };
        let mut draft = Draft::new(budget.saturating_sub(heading.len() + cut_note.len()));
        match &self.outcome {
            Outcome::Planned(preview) => self.add_preview(&mut draft, preview),
            Outcome::Failed(why) | Outcome::Waiting(why) => draft.add_code("", why, ""),
        }
        format!("{heading}{}{}", draft.text, if draft.is_cut { &cut_note } else { "" })
    }

    /// The list of changes matters most, and the text of the plan gets the room that is left.
    fn add_preview(&self, draft: &mut Draft, preview: &Preview) {
        let mut tail = Draft::new(draft.budget / 3);
        if self.approves_on_merge && !preview.is_approvable() {
            tail.add(
                "Merging approves none of these changes, since the preview is incomplete.\n\n",
            );
        } else if self.approves_on_merge && preview.count_decided(ChangeDecision::Approve) > 0 {
            tail.add(
                "Merging after an approving review approves these changes in the reviewer's name. \
                 A review covers only those that were shown here before it.\n\n",
            );
        }
        if let Some(error) = &preview.read_error {
            tail.add_code(
                "Some objects could not be read, so their changes are missing:\n\n",
                error,
                "",
            );
        }
        for note in &preview.notes {
            tail.add_code("", note, "");
        }
        let existing: Vec<_> = preview.existing_changes().collect();
        if !existing.is_empty() {
            tail.add("#### Drift and other changes that exist without this pull request\n\n");
            tail.add_changes(&existing, MAX_EXISTING);
        }

        draft.budget -= tail.text.len();
        draft.add_changes(&preview.own_changes().collect::<Vec<_>>(), usize::MAX);
        if !preview.own_text.is_empty() {
            draft.add_code(
                "<details><summary>Plan</summary>\n\n",
                &preview.own_text,
                "</details>\n\n",
            );
        }
        draft.text += &tail.text;
        draft.is_cut |= tail.is_cut;
    }
}
