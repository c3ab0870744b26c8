//! The lifecycle of an approval: offered, given, and then used, withdrawn or stale.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{GivenApproval, Record, Refused};
use crate::stack::policy::{Approval, ApprovalLedger};
use crate::stack::{ApprovalResult, Approved, Findings, LastApproval, StackSpec};

/// The approver's name for anyone who uses the daemon's token.
pub const TOKEN_HOLDER: &str = "admin";
/// The approver's name for an approval given through the stack's field `approve`.
pub const SPEC_AUTHOR: &str = "spec.approve";
/// How many ended approvals a record remembers. An older id is still refused, but as a wrong id and
/// not as a used one.
const MAX_ENDED_APPROVALS: usize = 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EndedApproval {
    pub id: String,
    pub end: ApprovalEnd,
    pub time: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ApprovalEnd {
    Applied,
    Failed,
    PlanChanged,
    Expired,
    Withdrawn,
}

/// What a record holds about approvals, summarised for the status and the events.
#[derive(Clone, Debug, Default)]
pub struct ApprovalSummary {
    pub offered: Option<String>,
    pub approved: Option<Approved>,
    /// Oldest first.
    pub ended: Vec<EndedApproval>,
}

impl ApprovalEnd {
    pub fn is_used(self) -> bool {
        matches!(self, Self::Applied | Self::Failed)
    }
}

impl ApprovalSummary {
    pub fn end_of(&self, id: &str) -> Option<ApprovalEnd> {
        self.ended.iter().find(|ended| ended.id == id).map(|ended| ended.end)
    }

    pub fn last(&self) -> Option<LastApproval> {
        let EndedApproval { id, end, time } = self.ended.last()?.clone();
        let result = match end {
            ApprovalEnd::Applied => ApprovalResult::Applied,
            ApprovalEnd::Failed => ApprovalResult::Failed,
            ApprovalEnd::PlanChanged | ApprovalEnd::Expired => ApprovalResult::Stale,
            ApprovalEnd::Withdrawn => ApprovalResult::Withdrawn,
        };
        Some(LastApproval { id, result, time })
    }
}

impl Record {
    /// The approvals of `id` that count now, one for each person.
    pub fn approvals_of(&self, id: &str, spec: &StackSpec, now: Timestamp) -> Vec<GivenApproval> {
        if self.is_spent(id) || self.has_expired(spec, now) {
            return Vec::new();
        }
        let mut given = Vec::new();
        if self.approval_id() == Some(id) {
            given.extend(self.approvals.iter().filter(|it| it.by != SPEC_AUTHOR).cloned());
        }
        if spec.approve.as_deref() == Some(id) {
            given.push(approval_in_spec(spec, now));
        }
        given
    }

    /// Whether enough people have approved every change that `id` covers.
    pub fn grants(&self, id: &str, spec: &StackSpec, now: Timestamp) -> bool {
        let whole = self.approvals_of(id, spec, now).into_iter().filter(|it| it.only.is_empty());
        whole.count() >= spec.approvals.count.max(1) as usize
    }

    /// Fails, with the reason, unless `id` can be approved.
    pub fn check_on_offer(&self, id: &str) -> Result<(), Refused> {
        let is_used = |ended: &EndedApproval| ended.id == id && ended.end.is_used();
        if self.approval_in_use.as_deref() == Some(id) || self.ended_approvals.iter().any(is_used) {
            return Err(Refused::Used);
        }
        if self.approval_id() != Some(id) {
            return Err(Refused::NotOnOffer);
        }
        Ok(())
    }

    pub fn approval_summary(&self, spec: &StackSpec) -> ApprovalSummary {
        ApprovalSummary {
            offered: self.approval_id.clone(),
            approved: self.approved_status(spec),
            ended: self.ended_approvals.clone(),
        }
    }

    fn approved_status(&self, spec: &StackSpec) -> Option<Approved> {
        let names: Vec<&str> = self.approvals.iter().map(|it| it.by.as_str()).collect();
        Some(Approved {
            id: self.approval_id.clone()?,
            time: self.approvals.iter().map(|it| it.time).max()?,
            by: names.join(", "),
            only: self.approvals.iter().flat_map(|it| it.only.clone()).collect(),
            expires: self.expiry(spec)?,
            missing: (spec.approvals.count as usize).saturating_sub(names.len()),
        })
    }

    /// When the approvals expire. They all expire together with the earliest one.
    fn expiry(&self, spec: &StackSpec) -> Option<Timestamp> {
        let first = self.approvals.iter().map(|it| it.time).min()?;
        Some(first.checked_add(spec.approvals.expiry.0).unwrap_or(first))
    }

    fn has_expired(&self, spec: &StackSpec, now: Timestamp) -> bool {
        self.expiry(spec).is_some_and(|expiry| expiry <= now)
    }

    /// Whether `id` is being used by an apply, or its approval has ended.
    pub(super) fn is_spent(&self, id: &str) -> bool {
        self.approval_in_use.as_deref() == Some(id)
            || self.ended_approvals.iter().any(|ended| ended.id == id)
    }

    pub(super) fn approval_given(&mut self, id: &str, given: GivenApproval) -> Result<(), Refused> {
        self.check_on_offer(id)?;
        self.approvals.retain(|earlier| !earlier.by.eq_ignore_ascii_case(&given.by));
        self.approvals.push(given);
        Ok(())
    }

    pub(super) fn approval_withdrawn(&mut self, now: Timestamp) -> Result<(), Refused> {
        if self.approvals.is_empty() {
            let is_too_late = self.approval_in_use.is_some();
            return Err(if is_too_late { Refused::Used } else { Refused::NotApproved });
        }
        self.drop_approvals(ApprovalEnd::Withdrawn, now);
        self.end_offer();
        Ok(())
    }

    pub(super) fn approvals_reviewed(&mut self, spec: &StackSpec, now: Timestamp) {
        if std::mem::take(&mut self.approved) && self.approvals.is_empty() {
            self.approvals.push(GivenApproval::new(TOKEN_HOLDER, now));
        }
        // With no open run, an approval that is still in use belongs to a run that was closed
        // without a result.
        if self.run.is_none() {
            self.finish_approval(ApprovalEnd::Failed, now);
        }
        if self.has_expired(spec, now) {
            self.drop_approvals(ApprovalEnd::Expired, now);
            self.end_offer();
        }
        self.sync_spec_approval(spec, now);
    }

    /// Records an approval when the field `approve` first names the id on offer, and removes it
    /// when the field no longer does.
    fn sync_spec_approval(&mut self, spec: &StackSpec, now: Timestamp) {
        let names_offer = spec.approve.is_some() && spec.approve == self.approval_id;
        match self.approvals.iter().position(|it| it.by == SPEC_AUTHOR) {
            None if names_offer => self.approvals.push(approval_in_spec(spec, now)),
            None => {}
            Some(index) if names_offer => self.approvals[index].only.clone_from(&spec.approve_only),
            Some(index) if self.approvals.len() > 1 => drop(self.approvals.remove(index)),
            Some(_) => {
                self.drop_approvals(ApprovalEnd::Withdrawn, now);
                self.end_offer();
            }
        }
        // An id that was outdated when it was set must not approve a plan that returns to it.
        let is_new = spec.approve.is_some() && spec.approve != self.last_id_in_spec;
        if is_new && !names_offer && self.approval_covers.is_some() {
            self.nonce += 1;
        }
        self.last_id_in_spec.clone_from(&spec.approve);
    }

    /// Marks the approval as in use. Fails unless every approval that the decision relied on is
    /// still valid.
    pub(super) fn use_approval(
        &mut self,
        approval: &Approval,
        approved_in_spec: Option<&str>,
    ) -> Result<(), Refused> {
        let id = approval.id.as_str();
        let still_stands = |counted: &GivenApproval| {
            if counted.by == SPEC_AUTHOR {
                return approved_in_spec == Some(id);
            }
            let is_same = |it: &GivenApproval| it.by == counted.by && it.only == counted.only;
            self.approval_id() == Some(id) && self.approvals.iter().any(is_same)
        };
        if self.is_spent(id) || !approval.given.iter().all(still_stands) {
            return Err(Refused::Withdrawn);
        }
        self.end_offer();
        self.approval_in_use = Some(id.to_owned());
        Ok(())
    }

    pub(super) fn finish_approval(&mut self, end: ApprovalEnd, time: Timestamp) {
        if let Some(id) = self.approval_in_use.take() {
            self.remember_ended(EndedApproval { id, end, time });
        }
    }

    /// Puts a plan's approval id on offer in place of the previous id.
    pub(super) fn offer_changes(&mut self, findings: &Findings) {
        self.finish_approval(ApprovalEnd::Failed, findings.time);
        // The approval may have been withdrawn since the plan was made.
        let approval = findings.decision.approval.as_ref().filter(|it| !self.is_spent(&it.id));
        let id = approval.map(|approval| approval.id.as_str());
        if id != self.approval_id() {
            let was_given = !self.approvals.is_empty();
            self.drop_approvals(ApprovalEnd::PlanChanged, findings.time);
            if was_given || id.is_none() {
                self.end_offer();
            }
            self.approval_id = id.map(str::to_owned);
            self.approval_plan_time = approval.and(findings.plan_time);
        }
        self.approval_covers = approval.map(|approval| approval.covers.clone());
    }

    /// Puts on offer the id whose approval accepts an unexpected state.
    pub(super) fn offer_state(&mut self, id: &str, now: Timestamp) {
        if self.approval_id() != Some(id) {
            self.drop_approvals(ApprovalEnd::PlanChanged, now);
            self.approval_id = Some(id.to_owned());
        }
        self.approval_covers = None;
        self.approval_plan_time = None;
    }

    pub(super) fn state_accepted(&mut self, id: &str, time: Timestamp) -> Result<(), Refused> {
        if self.is_spent(id) {
            return Err(Refused::Withdrawn);
        }
        self.end_offer();
        self.remember_ended(EndedApproval { id: id.to_owned(), end: ApprovalEnd::Applied, time });
        Ok(())
    }

    fn drop_approvals(&mut self, end: ApprovalEnd, time: Timestamp) {
        let given = std::mem::take(&mut self.approvals);
        self.approved = false;
        if !given.is_empty()
            && let Some(id) = self.approval_id.clone()
        {
            self.remember_ended(EndedApproval { id, end, time });
        }
    }

    fn remember_ended(&mut self, ended: EndedApproval) {
        self.ended_approvals.push(ended);
        let excess = self.ended_approvals.len().saturating_sub(MAX_ENDED_APPROVALS);
        self.ended_approvals.drain(..excess);
    }

    /// Withdraws the offer, and advances the nonce so that no id offered so far can be valid again.
    fn end_offer(&mut self) {
        self.nonce += 1;
        self.approval_id = None;
        self.approved = false;
        self.approvals.clear();
        self.approval_covers = None;
        self.approval_plan_time = None;
    }
}

impl ApprovalLedger for Record {
    fn covers_digest(&self, covers: &[&str]) -> String {
        self.digest(&covers)
    }

    fn id_to_offer(&self, fingerprints: &[&str], covers: &str, files: &str) -> String {
        self.approval_id_for_changes(fingerprints, covers, files)
    }

    fn given_approvals(&self, id: &str, spec: &StackSpec, now: Timestamp) -> Vec<GivenApproval> {
        self.approvals_of(id, spec, now)
    }
}

fn approval_in_spec(spec: &StackSpec, time: Timestamp) -> GivenApproval {
    GivenApproval { only: spec.approve_only.clone(), ..GivenApproval::new(SPEC_AUTHOR, time) }
}
