//! Detects corrections that do not last, and backs off from repeating them.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::{Action, Cause, Findings, Proposal, Revision, Subject, Subjects};
use crate::engine::Impurity;

/// How many cycles in a row must make the same correction before it counts as not converging.
const MAX_CONSECUTIVE_CORRECTIONS: u32 = 3;
/// How many times drift must come back, with clean checks in between, before it counts as not
/// converging.
const MAX_RECURRENCES: u32 = 5;
/// How many clean checks in a row a recurrence is remembered for.
const QUIET_CHECKS: u32 = 12;
const MIN_BACKOFF: Duration = Duration::from_secs(2);
const MAX_BACKOFF: Duration = Duration::from_secs(3600);

/// The corrections that a stack has made repeatedly. Kept in memory only.
#[derive(Clone, Default)]
pub struct Convergence {
    /// The [`Revision::inputs`] under which the corrections were counted. An edit resets all
    /// counts.
    inputs: String,
    streaks: BTreeMap<Subject, Streak>,
    recurrences: BTreeMap<Subject, Recurrence>,
}

/// Drift that returns some time after each correction. Unlike a [`Streak`], it causes no back-off.
#[derive(Clone)]
struct Recurrence {
    correction: Stuck,
    count: u32,
    quiet_checks: u32,
    /// Whether a check has found the drift again since the last correction.
    is_uncorrected: bool,
}

/// A correction that was needed in consecutive cycles.
#[derive(Clone)]
struct Streak {
    correction: Stuck,
    count: u32,
    next_try: Timestamp,
}

/// A correction that does not last.
#[derive(Clone, Debug)]
pub struct Stuck {
    pub subject: Subject,
    pub action: Action,
    pub attributes: Vec<String>,
    pub impurity: Option<Impurity>,
    /// Whether the correction is needed in every cycle, and is therefore retried with back-off.
    pub is_constant: bool,
}

impl Stuck {
    fn of(proposal: &Proposal, is_constant: bool) -> Self {
        Self {
            subject: proposal.subject.clone(),
            action: proposal.action,
            attributes: proposal.attributes.clone(),
            impurity: proposal.impurity.clone(),
            is_constant,
        }
    }

    fn is_same_as(&self, proposal: &Proposal) -> bool {
        self.action == proposal.action && self.attributes == proposal.attributes
    }
}

impl Convergence {
    /// Updates the counts from the first plan of a cycle. Do not pass the plan that verifies an
    /// apply: whatever reverts a correction may not have run yet.
    pub fn found(&mut self, findings: &Findings) {
        self.found_among(findings, |_| true);
    }

    /// Like [`Self::found`], for a check that read only some objects. The counts of the other
    /// objects stay as they are.
    pub fn found_among(&mut self, findings: &Findings, was_read: impl Fn(&Subject) -> bool) {
        if self.inputs != findings.revision.inputs {
            *self = Self { inputs: findings.revision.inputs.clone(), ..Self::default() };
        }
        let needed: BTreeMap<_, _> =
            findings.proposals.iter().map(|it| (&it.subject, it)).collect();
        self.streaks.retain(|subject, streak| match needed.get(subject) {
            Some(again) => streak.correction.is_same_as(again),
            None => findings.is_unread(subject) || !was_read(subject),
        });
        self.recurrences.retain(|subject, recurrence| match needed.get(subject) {
            Some(again) => {
                recurrence.is_uncorrected = true;
                recurrence.correction.is_same_as(again)
            }
            None if !was_read(subject) => true,
            // If someone else has corrected the drift, the recurrence is over.
            None => {
                recurrence.quiet_checks += 1;
                recurrence.quiet_checks <= QUIET_CHECKS && !recurrence.is_uncorrected
            }
        });
    }

    /// Counts a change that was applied, and works out when it may next be repeated.
    pub fn applied(&mut self, proposal: &Proposal, interval: Duration, now: Timestamp) {
        if proposal.cause == Cause::Config {
            return;
        }
        let count = self.streaks.get(&proposal.subject).map_or(0, |streak| streak.count) + 1;
        let backoff =
            count.checked_sub(MAX_CONSECUTIVE_CORRECTIONS).map_or(Duration::ZERO, |beyond| {
                let first = (2 * interval).max(MIN_BACKOFF);
                first.saturating_mul(1 << beyond.min(20)).min(MAX_BACKOFF.max(4 * first))
            });
        let streak = Streak {
            correction: Stuck::of(proposal, true),
            count,
            next_try: now.checked_add(backoff).unwrap_or(Timestamp::MAX),
        };
        self.streaks.insert(proposal.subject.clone(), streak);
        if proposal.drifted {
            let count = self.recurrences.get(&proposal.subject).map_or(0, |it| it.count) + 1;
            let correction = Stuck::of(proposal, false);
            let recurrence =
                Recurrence { correction, count, quiet_checks: 0, is_uncorrected: false };
            self.recurrences.insert(proposal.subject.clone(), recurrence);
        }
    }

    /// Returns the subjects of the `proposals` whose back-off has not yet ended.
    pub fn backed_off(
        &self,
        revision: &Revision,
        proposals: &[Proposal],
        now: Timestamp,
    ) -> Subjects {
        if self.inputs != revision.inputs {
            return Subjects::new();
        }
        let is_backed_off = |proposal: &&Proposal| {
            let streak = self.streaks.get(&proposal.subject);
            streak.is_some_and(|it| {
                it.count >= MAX_CONSECUTIVE_CORRECTIONS
                    && it.correction.is_same_as(proposal)
                    && now < it.next_try
            })
        };
        proposals.iter().filter(is_backed_off).map(|proposal| proposal.subject.clone()).collect()
    }

    /// Returns the corrections that count as not converging.
    pub fn stuck(&self) -> Vec<Stuck> {
        let recurring = self.recurrences.iter().filter(|(_, it)| it.count >= MAX_RECURRENCES);
        let mut stuck: BTreeMap<_, _> = recurring.map(|(at, it)| (at, &it.correction)).collect();
        let constant =
            self.streaks.iter().filter(|(_, streak)| streak.count >= MAX_CONSECUTIVE_CORRECTIONS);
        stuck.extend(constant.map(|(subject, streak)| (subject, &streak.correction)));
        stuck.into_values().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stack::Record;

    const MINUTE: Duration = Duration::from_secs(60);

    fn correction(attribute: &str) -> Proposal {
        let address = "a.b".parse::<crate::address::InstanceAddress>().unwrap().current();
        let update = Proposal::new(Subject::Object(address), Action::Update, &Record::fresh());
        Proposal {
            cause: Cause::Drift,
            drifted: true,
            attributes: vec![attribute.into()],
            ..update
        }
    }

    /// Simulates one cycle a minute, each finding drift in the given attribute. Returns the minutes
    /// at which a correction was made.
    fn corrected_at(drifts: &[Option<&str>]) -> (Vec<usize>, Convergence) {
        let mut convergence = Convergence::default();
        let mut minutes = Vec::new();
        for (minute, attribute) in drifts.iter().enumerate() {
            let now = Timestamp::UNIX_EPOCH + MINUTE * minute as u32;
            let proposals = attribute.map(correction).into_iter().collect();
            let findings = Findings { proposals, ..Findings::default() };
            let backed_off = convergence.backed_off(&findings.revision, &findings.proposals, now);
            convergence.found(&findings);
            if let Some(found) = findings.proposals.first()
                && backed_off.is_empty()
            {
                convergence.applied(found, MINUTE, now);
                minutes.push(minute);
            }
        }
        (minutes, convergence)
    }

    #[test]
    fn a_correction_needed_three_times_running_gets_growing_pauses_of_up_to_an_hour() {
        let (minutes, convergence) = corrected_at(&[Some("size"); 200]);
        assert_eq!(minutes, [0, 1, 2, 4, 8, 16, 32, 64, 124, 184]);
        assert_eq!(convergence.stuck()[0].attributes, ["size"]);
    }

    #[test]
    fn a_clean_check_or_another_attribute_ends_a_streak() {
        let (size, tags) = (Some("size"), Some("tags"));
        let (minutes, convergence) = corrected_at(&[size, size, None, size, size, tags, tags]);
        assert_eq!(minutes, [0, 1, 3, 4, 5, 6]);
        assert!(convergence.stuck().is_empty());
    }

    #[test]
    fn a_check_that_has_not_read_the_object_does_not_end_its_streak() {
        let (_, mut convergence) = corrected_at(&[Some("size"); 3]);
        convergence.found_among(&Findings::default(), |_| false);
        assert!(convergence.stuck()[0].is_constant);
    }

    #[test]
    fn drift_that_keeps_coming_back_is_named_until_it_stays_away() {
        let recurring = [Some("size"), None, None].repeat(5);
        let (minutes, convergence) = corrected_at(&recurring);
        assert_eq!(minutes, [0, 3, 6, 9, 12]);
        assert!(!convergence.stuck()[0].is_constant);
        assert!(corrected_at(&recurring[..12]).1.stuck().is_empty());
        assert!(corrected_at(&[recurring, vec![None; 11]].concat()).1.stuck().is_empty());
    }
}
