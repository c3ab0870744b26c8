//! Plans with each candidate edit, to find the edits that keep drift and have no other effect.

use std::collections::BTreeSet;

use async_trait::async_trait;

use super::drift::{DriftedValue, top_attribute};
use super::edit::{Candidate, EditedFile, FileEdit, render};
use super::patch::patch;
use super::verify::{changed_outputs, is_kept, new_differences, side_effect};
use super::{NotKept, Reason, SecretLines};
use crate::address::{InstanceAddress, Name};
use crate::engine::{Action, Plan};
use crate::limits::KEEP_PLANS;

#[async_trait]
pub trait Planner: Sync {
    /// Plans the edited files against the objects as they were read for the reference plan.
    async fn plan(&self, edits: &[FileEdit]) -> Result<Plan, Reason>;
}

/// A drifted value to keep, with the edits that may keep it.
pub struct KeepTarget {
    pub value: DriftedValue,
    /// The candidate edits, best first.
    pub candidates: Vec<Candidate>,
    /// Why there is no candidate, or why the best candidate failed.
    pub reason: Option<Reason>,
    /// Whether the provider may derive the value from another argument, as it does for `tags_all`.
    pub may_be_derived: bool,
}

pub struct Search<'a> {
    planner: &'a dyn Planner,
    secret_lines: SecretLines<'a>,
    reference: &'a Plan,
    outputs_may_change: bool,
    plans_made: usize,
    /// The accepted candidates, each with the value that it keeps.
    accepted: Vec<(DriftedValue, Candidate)>,
    /// The plan and patch of all accepted candidates together.
    verified: Option<Verified>,
}

struct Verified {
    plan: Plan,
    files: Vec<EditedFile>,
    patch: String,
}

/// The result of a search.
#[derive(Default)]
pub struct SearchResult {
    pub candidates: Vec<Candidate>,
    pub files: Vec<EditedFile>,
    pub patch: String,
    /// The kept values, each as an address and an attribute path.
    pub kept: Vec<(InstanceAddress, String)>,
    pub not_kept: Vec<NotKept>,
    /// The objects whose planned change the patch removes or reduces, whether or not they were
    /// asked for.
    pub spared: BTreeSet<InstanceAddress>,
    /// The outputs that change because they depend on a kept value.
    pub outputs: Vec<Name>,
}

impl KeepTarget {
    /// Drops a candidate that has failed in another stack.
    pub fn rule_out(&mut self, candidate: &Candidate, reason: &Reason) {
        if self.candidates.contains(candidate) {
            self.candidates.retain(|other| other != candidate);
            self.reason.get_or_insert_with(|| reason.clone());
        }
    }
}

impl<'a> Search<'a> {
    /// `reference` is the plan that `planner` gives without edits.
    pub fn new(
        planner: &'a dyn Planner,
        secret_lines: SecretLines<'a>,
        reference: &'a Plan,
        outputs_may_change: bool,
    ) -> Self {
        Self {
            planner,
            secret_lines,
            reference,
            outputs_may_change,
            plans_made: 0,
            accepted: Vec::new(),
            verified: None,
        }
    }

    /// Tries all values at once, then each object's values together, and then each value alone.
    pub async fn run(mut self, mut wishes: Vec<KeepTarget>) -> SearchResult {
        let objects: Vec<_> = wishes.chunk_by(is_same_object).collect();
        if !self.try_together(&wishes).await && objects.len() > 1 {
            for of_object in objects {
                self.try_together(of_object).await;
            }
        }
        for may_be_derived in [false, true] {
            for wish in &mut wishes {
                if wish.may_be_derived == may_be_derived {
                    self.try_alone(wish).await;
                }
            }
        }
        self.into_choice(&wishes)
    }

    fn keeps(&self, wish: &KeepTarget) -> bool {
        self.verified.as_ref().is_some_and(|verified| is_kept(&verified.plan, &wish.value))
    }

    async fn try_together(&mut self, wishes: &[KeepTarget]) -> bool {
        let not_kept = wishes.iter().filter(|wish| !wish.may_be_derived && !self.keeps(wish));
        let best =
            not_kept.filter_map(|it| Some((it.value.clone(), it.candidates.first()?.clone())));
        let best: Vec<_> = best.collect();
        best.len() > 1 && self.accept(best).await.is_ok()
    }

    async fn try_alone(&mut self, wish: &mut KeepTarget) {
        for candidate in wish.candidates.clone() {
            if self.keeps(wish) {
                return;
            }
            if let Err(reason) = self.accept(vec![(wish.value.clone(), candidate)]).await {
                wish.reason.get_or_insert(reason);
            }
        }
    }

    /// Accepts the candidates in `more` if a plan with them and the earlier candidates keeps every
    /// value and has no other effect.
    async fn accept(&mut self, more: Vec<(DriftedValue, Candidate)>) -> Result<(), Reason> {
        let all = || self.accepted.iter().chain(&more);
        let files = render(all().flat_map(|(_, candidate)| candidate))?;
        let patch = patch(&files, &self.secret_lines)?;
        if self.plans_made >= KEEP_PLANS {
            return Err(Reason::TooManyPlans);
        }
        self.plans_made += 1;
        let edits: Vec<_> = files.iter().map(|file| file.edit.clone()).collect();
        let plan = self.planner.plan(&edits).await?;

        let is_lost = |(value, _): &&(DriftedValue, Candidate)| !is_kept(&plan, value);
        if more.iter().any(|it| is_lost(&it)) {
            return Err(Reason::NoEffect);
        }
        let lost = self.accepted.iter().find(is_lost).map(|(value, _)| value.address.to_string());
        if let Some(address) = lost.or_else(|| side_effect(self.reference, &plan)) {
            let mut own = more.iter().map(|(value, _)| value.address.current());
            let own = own.find(|own| own.to_string() == address);
            let changes = own.and_then(|own| self.reference.change(&own).zip(plan.change(&own)));
            let attribute = changes.and_then(|(a, b)| new_differences(a, b).into_iter().next());
            // Report only the attribute's name, since a key below it may be sensitive.
            return Err(match attribute.map(top_attribute) {
                Some(attribute) => Reason::SharedWithAttribute(attribute.to_string()),
                None => Reason::Shared(address),
            });
        }
        if !self.outputs_may_change
            && let Some(name) = changed_outputs(self.reference, &plan).first()
        {
            return Err(Reason::ChangesOutput(name.to_string()));
        }
        self.accepted.extend(more);
        self.verified = Some(Verified { plan, files, patch });
        Ok(())
    }

    fn into_choice(self, wishes: &[KeepTarget]) -> SearchResult {
        let mut choice = SearchResult::default();
        for of_object in wishes.chunk_by(is_same_object) {
            let (kept, not_kept): (Vec<_>, Vec<_>) =
                of_object.iter().partition(|it| self.keeps(it));
            for KeepTarget { value, .. } in without_derived(kept) {
                choice.kept.push((value.address.clone(), value.path.to_string()));
            }
            for KeepTarget { value, reason, .. } in without_derived(not_kept) {
                let reason = reason.as_ref().unwrap_or(&Reason::NoEffect);
                choice.not_kept.push(NotKept::new(&value.address, &value.path, reason));
            }
        }
        let Some(Verified { plan, files, patch }) = self.verified else { return choice };
        for change in self.reference.changes.iter().filter(|it| it.action != Action::NoOp) {
            let edited = plan.change(&change.address);
            if edited.is_some_and(|edited| edited.after != change.after) && !change.before.is_null()
            {
                choice.spared.insert(change.address.instance.clone());
            }
        }
        let candidates = self.accepted.into_iter().map(|(_, candidate)| candidate).collect();
        let outputs = changed_outputs(self.reference, &plan);
        SearchResult { candidates, files, patch, outputs, ..choice }
    }
}

fn is_same_object(a: &KeepTarget, b: &KeepTarget) -> bool {
    a.value.address == b.value.address
}

/// Drops the values that the provider derives, unless the object has no other values to report.
fn without_derived(mut wishes: Vec<&KeepTarget>) -> Vec<&KeepTarget> {
    if wishes.iter().any(|wish| !wish.may_be_derived) {
        wishes.retain(|wish| !wish.may_be_derived);
    }
    wishes
}
