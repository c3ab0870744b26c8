//! What the previews of pull requests have shown, and which changes their merges therefore approve.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{ApprovalEnd, GivenApproval, Record, Refused};
use crate::limits::PREVIEWED_CHANGES;
use crate::stack::policy::PartRefused;
use crate::stack::{ApprovalReason, Findings, Offer, Pattern, Proposal, Subjects, Wait};

/// The last preview of a pull request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PreviewedPull {
    pub commit: String,
    /// When each change was first shown, by [`Proposal::preview_key`].
    changes: BTreeMap<String, Timestamp>,
    /// The id that the pull request's merge has approved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approved_id: Option<String>,
}

/// How the record's knowledge of pull requests changes.
#[derive(Clone)]
pub enum PullTransition {
    /// The comment shows these changes, and no others.
    Previewed { number: u64, commit: String, changes: BTreeSet<String>, now: Timestamp },
    /// The pull request can no longer approve anything.
    Forgotten { number: u64 },
    /// Records every reviewer's approval at once, so that an apply starts with all their names.
    Approved { id: String, approvals: Vec<MergeApproval> },
}

/// A merged pull request, with the reviewers who may approve and the time of each review.
#[derive(Clone)]
pub struct ReviewedMerge {
    pub number: u64,
    pub reviews: Vec<(String, Timestamp)>,
}

/// One reviewer's approval, and the pull requests that it comes from.
#[derive(Clone)]
pub struct MergeApproval {
    pub given: GivenApproval,
    pub numbers: BTreeSet<u64>,
}

impl PreviewedPull {
    /// Whether a plan still has one of the changes that were shown.
    pub fn has_change_in(&self, findings: &Findings) -> bool {
        findings.proposals.iter().any(|proposal| self.changes.contains_key(&proposal.preview_key))
    }

    /// Whether a plan still has one of the changes that were shown before a review.
    pub fn has_reviewed_change_in(&self, findings: &Findings, reviewed: Timestamp) -> bool {
        findings.proposals.iter().any(|proposal| self.had_shown(proposal, reviewed))
    }

    /// Whether the preview showed the change before the review. Forges give times in whole seconds,
    /// so a review in the same second counts as later than the preview.
    fn had_shown(&self, proposal: &Proposal, reviewed: Timestamp) -> bool {
        let since = self.changes.get(&proposal.preview_key);
        since.is_some_and(|since| since.as_second() <= reviewed.as_second())
    }
}

impl Record {
    /// By the number of the pull request.
    pub fn previewed(&self) -> &BTreeMap<u64, PreviewedPull> {
        &self.previewed
    }

    /// Whether the approval from a merge has been used or withdrawn, or has expired. A merge may
    /// approve again only if its approval ended because the plan changed.
    pub fn has_spent_merge(&self, pull: &PreviewedPull) -> bool {
        let Some(id) = &pull.approved_id else { return false };
        let is_standing = self.approval_id() == Some(id) && !self.approvals.is_empty();
        let was_overtaken = self
            .ended_approvals
            .iter()
            .any(|it| it.id == *id && it.end == ApprovalEnd::PlanChanged);
        !is_standing && !was_overtaken
    }

    /// Returns the approvals that `merges` give to the changes that wait in `findings`. Each
    /// reviewer approves the changes that a preview had shown them, as far as those can be applied
    /// without the rest.
    pub fn merge_approvals(
        &self,
        merges: &[ReviewedMerge],
        findings: &Findings,
        offer: &Offer,
        now: Timestamp,
    ) -> Vec<MergeApproval> {
        let Some(approval) = &findings.decision.approval else { return Vec::new() };
        let is_asked = |it: &&Proposal| match findings.decision.waiting.get(&it.subject) {
            Some(Wait::Approval(reason)) => {
                approval.subjects.contains(&it.subject) && is_settled_by_review(*reason)
            }
            _ => false,
        };
        let asked: Vec<_> = findings.proposals.iter().filter(is_asked).collect();
        let mut by_reviewer = BTreeMap::<&str, (Subjects, BTreeSet<u64>)>::new();
        for merge in merges {
            let Some(pull) = self.previewed.get(&merge.number) else { continue };
            for (reviewer, time) in &merge.reviews {
                for proposal in asked.iter().filter(|it| pull.had_shown(it, *time)) {
                    let (subjects, numbers) = by_reviewer.entry(reviewer).or_default();
                    subjects.insert(proposal.subject.clone());
                    numbers.insert(merge.number);
                }
            }
        }
        let is_new = |number: &u64| {
            self.previewed
                .get(number)
                .is_some_and(|it| it.approved_id.as_ref() != Some(&approval.id))
        };
        let mut approvals = Vec::new();
        for (reviewer, (subjects, numbers)) in by_reviewer {
            let has_approved_all =
                self.approvals.iter().any(|it| it.by == reviewer && it.only.is_empty());
            if has_approved_all || !numbers.iter().any(is_new) {
                continue;
            }
            let only = if subjects == approval.subjects {
                Some(Vec::new())
            } else {
                patterns_for(subjects, offer)
            };
            if let Some(only) = only {
                let listed: Vec<_> = numbers.iter().map(|number| format!("#{number}")).collect();
                let comment = format!("reviewed in pull request {}", listed.join(", "));
                let given = GivenApproval { only, comment, ..GivenApproval::new(reviewer, now) };
                approvals.push(MergeApproval { given, numbers });
            }
        }
        approvals
    }

    pub(super) fn pull_changed(&mut self, transition: PullTransition) -> Result<(), Refused> {
        match transition {
            PullTransition::Previewed { number, commit, changes, now } => {
                self.pull_previewed(number, &commit, &changes, now);
            }
            PullTransition::Forgotten { number } => drop(self.previewed.remove(&number)),
            PullTransition::Approved { id, approvals } => {
                for MergeApproval { given, numbers } in approvals {
                    self.approval_given(&id, given)?;
                    for (_, pull) in
                        self.previewed.iter_mut().filter(|(it, _)| numbers.contains(it))
                    {
                        pull.approved_id = Some(id.clone());
                    }
                }
            }
        }
        Ok(())
    }

    fn pull_previewed(
        &mut self,
        number: u64,
        commit: &str,
        keys: &BTreeSet<String>,
        now: Timestamp,
    ) {
        let earlier = self.previewed.remove(&number).filter(|earlier| earlier.commit == commit);
        if keys.len() > PREVIEWED_CHANGES {
            return;
        }
        let shown_before = earlier.map(|earlier| earlier.changes).unwrap_or_default();
        let since = |key: &String| shown_before.get(key).copied().unwrap_or(now);
        let changes = keys.iter().map(|key| (key.clone(), since(key))).collect();
        let size = |all: &BTreeMap<u64, PreviewedPull>| -> usize {
            all.values().map(|pull| pull.changes.len().max(1)).sum()
        };
        while size(&self.previewed) + keys.len() > PREVIEWED_CHANGES {
            self.previewed.pop_first();
        }
        let pull = PreviewedPull { commit: commit.to_owned(), changes, approved_id: None };
        self.previewed.insert(number, pull);
    }
}

/// Whether a code review can satisfy this reason for approval. A review cannot resolve a doubt
/// about the state or the real objects.
fn is_settled_by_review(reason: ApprovalReason) -> bool {
    use ApprovalReason::*;
    match reason {
        OutcomeUnknown | RepeatedAction | ManyGone | NewDestination | Forgotten | Vanished
        | Overwritten | AfterRollback => false,
        FirstPlan | Unreviewed | IgnoredEdit | TooMany | RuleInDoubt | Rule | MaxMode | Mode
        | InvokesAction | LeftOut | Tied => true,
    }
}

/// Returns patterns for those of `subjects` that need no change outside `subjects`. Returns `None`
/// if there are none, or if an address that contains a star would also match another change.
fn patterns_for(mut subjects: Subjects, offer: &Offer) -> Option<Vec<Pattern>> {
    while !subjects.is_empty() {
        let only: Vec<_> = subjects.iter().map(|subject| Pattern(subject.to_string())).collect();
        match offer.part(&only) {
            Ok(part) => return part.is_subset(&subjects).then_some(only),
            Err(PartRefused::Needs { chosen, .. }) => {
                let blocked = subjects.iter().find(|it| it.to_string() == chosen)?.clone();
                subjects.remove(&blocked);
            }
            Err(PartRefused::FitsNothing(_)) => return None,
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stack::{Action, Subject};

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn preview(record: &mut Record, number: u64, commit: &str, keys: &str, second: i64) {
        record.pull_previewed(
            number,
            commit,
            &keys.split(' ').map(Into::into).collect(),
            at(second),
        );
    }

    #[test]
    fn a_review_covers_only_what_was_shown_of_its_commit_before_it() {
        let mut record = Record::fresh();
        let shown = |record: &Record, key: &str, reviewed| {
            let mut proposal = Proposal::new(Subject::Output("o".into()), Action::Create, record);
            proposal.preview_key = key.into();
            record.previewed[&1].had_shown(&proposal, at(reviewed))
        };
        preview(&mut record, 1, "old", "a b c", 5);
        preview(&mut record, 1, "new", "a gone", 10);
        preview(&mut record, 1, "new", "a b", 20);
        preview(&mut record, 1, "new", "a b", 30);
        assert!(!shown(&record, "a", 9) && shown(&record, "a", 10));
        assert!(!shown(&record, "b", 19) && shown(&record, "b", 20));
        assert!(!shown(&record, "c", 99) && !shown(&record, "gone", 99));
    }

    #[test]
    fn the_oldest_pull_requests_make_room() {
        let keys = |count: usize| (0..count).map(|it| it.to_string()).collect::<Vec<_>>().join(" ");
        let mut record = Record::fresh();
        for number in 1..=3 {
            preview(&mut record, number, "c", &keys(PREVIEWED_CHANGES / 2), 0);
        }
        preview(&mut record, 4, "c", &keys(PREVIEWED_CHANGES + 1), 0);
        assert_eq!(record.previewed.keys().collect::<Vec<_>>(), [&2, &3]);
    }
}
