//! Assesses a plan against the stack's record and policy, and returns the [`Findings`].

use jiff::Timestamp;

use super::checks::{failed_checks, has_new_results};
use super::doubt::{destinations, doubt};
use super::ignored::{self, IgnoredEdit, applies_edit};
use super::plan_reader::PlanReader;
use super::policy::{Situation, coverage, decide};
use super::rename::suspected_renames;
use super::{
    Cause, Convergence, Doubt, Findings, Mode, Policy, Proposal, Record, Revision, Subject,
    Subjects,
};
use crate::address::{self, ObjectAddress};
use crate::engine::Plan;

/// The inputs to [`assess`] other than the plan, the record and the policy.
pub struct Circumstances<'a> {
    pub now: Timestamp,
    /// Whether the stack has existing state or a backend block, so that its first plan needs
    /// review.
    pub inherited: bool,
    /// Whether the backend keeps others out during an apply.
    pub has_lock: bool,
    /// The next write of the state gives it another encryption method.
    pub changes_encryption: bool,
    /// Whether a stack that this one depends on must be applied first.
    pub awaits_dependency: bool,
    /// The creates that the journal has no result for.
    pub unsettled_creates: &'a [ObjectAddress],
    pub convergence: &'a Convergence,
    /// Changes that were planned with an earlier `plantimestamp()`, and would differ with the
    /// current time.
    pub outdated: &'a Subjects,
    /// The attributes under `ignoreDrift` that this plan did not ignore, because their
    /// configuration was edited.
    pub ignored_edits: &'a [IgnoredEdit],
    /// Whether the plan was made with credentials other than those that the stack will apply it
    /// with.
    pub has_other_credentials: bool,
}

/// Reads a plan, and splits it into what may be applied now and what must wait.
pub fn assess(
    plan: &Plan,
    revision: Revision,
    record: &Record,
    policy: &Policy<'_>,
    circumstances: &Circumstances<'_>,
) -> Findings {
    let now = circumstances.now;
    let grace = policy.drift_grace(circumstances.has_lock);
    let destinations = destinations(plan, record);
    let reader = PlanReader {
        plan,
        record,
        revision: &revision,
        rules: &policy.spec.rules,
        destinations: &destinations,
        grace_start: (!grace.is_zero()).then_some(now),
    };
    let mut proposals = reader.proposals();
    let dormant = reader.dormant(&proposals);
    let mut ignored_values = ignored::ignored_values(plan, record);
    for edit in circumstances.ignored_edits {
        if let Some(proposal) = proposals.iter_mut().find(|it| applies_edit(it, edit)) {
            proposal.edits_ignored = true;
            // Keep recording the old value as the applied one for as long as this change waits.
            let keys = ignored::keys(plan, &edit.0, &edit.1, record);
            if let Some(old) = ignored::applied_value(&keys, record) {
                ignored_values.extend(keys.into_iter().map(|key| (key, old.clone())));
            }
        }
    }
    let is_unknown = |address: &&ObjectAddress| {
        record.unknown_outcomes().contains(address)
            || circumstances.unsettled_creates.binary_search(address).is_ok()
    };
    let mut doubt = doubt(plan, &destinations, record, &revision);
    if circumstances.has_other_credentials && doubt == Some(Doubt::NewDestination) {
        // Other credentials are expected to look like another destination.
        doubt = None;
    }
    let situation = Situation {
        now,
        grace,
        is_first_plan: circumstances.inherited && !record.is_adopted(),
        needs_review: policy.spec.review_first_plan
            && !policy.destroying
            && (!record.is_adopted() || creates_into_empty_state(plan, &proposals)),
        follows_rollback: record.reviews_rollback(),
        doubt,
        has_unread: plan.unread().next().is_some(),
        awaits_dependency: circumstances.awaits_dependency,
        changes_encryption: circumstances.changes_encryption,
        unknown: proposals
            .iter()
            .filter_map(Proposal::creates)
            .filter(is_unknown)
            .cloned()
            .collect(),
        backed_off: circumstances.convergence.backed_off(&revision, &proposals, now),
        paused: paused(&proposals, record),
        outdated: circumstances.outdated.clone(),
        files: revision.files.clone(),
        fallback: revision.fallback,
    };
    let mut findings = Findings {
        decision: decide(&proposals, plan, policy, record, &situation),
        revision,
        proposals,
        unread: plan.unread().cloned().collect(),
        unknown: situation.unknown,
        doubt: situation.doubt,
        follows_rollback: situation.follows_rollback,
        destinations,
        suspected_renames: suspected_renames(plan),
        needs_state_write: false,
        plan_time: plan.explanation.uses_plan_time.then_some(plan.timestamp),
        time: now,
        rules: coverage(&policy.spec.rules, plan).into(),
        resources: managed_instances(plan),
        failed_checks: failed_checks(plan, |_| String::new())
            .into_iter()
            .map(|check| check.address)
            .collect(),
        ignored_values,
        dormant,
    };
    let may_write = policy.mode != Mode::Observe
        && !circumstances.changes_encryption
        && policy.is_open(now)
        && findings.doubt.is_none()
        && !circumstances.awaits_dependency;
    let is_later_edit = record.is_adopted()
        && record.has_applied_before()
        && record.has_other_inputs(&findings.revision);
    findings.needs_state_write =
        may_write && is_later_edit && findings.is_applied() && is_state_outdated(plan, record);
    // Without a lock, a write that nobody asked for could overwrite someone's apply.
    let is_quiet = findings.proposals.is_empty() && findings.is_complete();
    findings.needs_state_write |=
        may_write && is_quiet && circumstances.has_lock && has_new_results(plan);
    findings
}

/// Returns the subjects that a pause covers. A pause stays in force until the record has ended it,
/// so that its end is announced before any change follows from it.
fn paused(proposals: &[Proposal], record: &Record) -> Subjects {
    let is_paused = |proposal: &&Proposal| record.pauses().iter().any(|it| it.covers(proposal));
    proposals.iter().filter(is_paused).map(|proposal| proposal.subject.clone()).collect()
}

fn creates_into_empty_state(plan: &Plan, proposals: &[Proposal]) -> bool {
    managed_instances(plan) == 0 && proposals.iter().any(|it| it.creates().is_some())
}

fn managed_instances(plan: &Plan) -> usize {
    let resources = plan.stored.resources.iter();
    let managed = resources.filter(|(at, _)| at.resource.mode == address::Mode::Managed);
    managed.map(|(_, stored)| stored.instances.len()).sum()
}

/// Whether an edit that changes no object has still left the state behind: it has altered
/// dependencies, accepted drift, or dropped the block of an object that is gone.
fn is_state_outdated(plan: &Plan, record: &Record) -> bool {
    let is_accepted = |address: ObjectAddress, gone: bool| {
        let Some(change) = plan.change(&address) else { return gone };
        let earlier = record.pending().get(&record.key_of(&Subject::Object(address)));
        !change.is_effective() && earlier.is_some_and(|it| it.causes().contains(Cause::Drift))
    };
    plan.bookkeeping
        || plan.drift.iter().any(|it| is_accepted(it.address.current(), it.after.is_null()))
}
