//! Finds, by planning with them, the edits that keep drift and do nothing else.

use std::collections::BTreeSet;

use async_trait::async_trait;

use super::drift::{DriftedValue, top_attribute};
use super::edit::{Candidate, EditedFile, FileEdit, render};
use super::patch::patch;
use super::proof::{changed_outputs, is_kept, new_differences, side_effect};
use super::{NotKept, Reason, SecretLines};
use crate::address::{InstanceAddress, Name};
use crate::engine::{Action, Plan};
use crate::limits::KEEP_PLANS;

#[async_trait]
pub trait Planner: Sync {
    /// Plans the edited files against the objects as they were read for the reference plan.
    async fn plan(&self, edits: &[FileEdit]) -> Result<Plan, Reason>;
}

/// A value to keep.
pub struct Wish {
    pub value: DriftedValue,
    /// The best first.
    pub candidates: Vec<Candidate>,
    /// Why there is no candidate, or why the best one has failed.
    pub reason: Option<Reason>,
    /// Whether the provider may work it out from another argument, as it does `tags_all`.
    pub may_follow: bool,
}

pub struct Search<'a> {
    planner: &'a dyn Planner,
    secret_lines: SecretLines<'a>,
    reference: &'a Plan,
    outputs_may_change: bool,
    plans_made: usize,
    /// Each with the value that it is for.
    accepted: Vec<(DriftedValue, Candidate)>,
    /// Of all that is accepted.
    proven: Option<Proven>,
}

struct Proven {
    plan: Plan,
    files: Vec<EditedFile>,
    patch: String,
}

#[derive(Default)]
pub struct Choice {
    pub candidates: Vec<Candidate>,
    pub files: Vec<EditedFile>,
    pub patch: String,
    /// Addresses with attributes.
    pub kept: Vec<(InstanceAddress, String)>,
    pub not_kept: Vec<NotKept>,
    /// The objects that the patch spares a change, whether or not they were asked for.
    pub spared: BTreeSet<InstanceAddress>,
    /// Those that follow a kept value.
    pub outputs: Vec<Name>,
}

impl Wish {
    /// Drops a candidate that has failed elsewhere.
    pub fn rule_out(&mut self, candidate: &Candidate, reason: &Reason) {
        if self.candidates.contains(candidate) {
            self.candidates.retain(|other| other != candidate);
            self.reason.get_or_insert_with(|| reason.clone());
        }
    }
}

impl<'a> Search<'a> {
    /// `reference` is what `planner` gives without edits.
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
            proven: None,
        }
    }

    /// Tries all values at once, then those of each object together, and then each alone.
    pub async fn run(mut self, mut wishes: Vec<Wish>) -> Choice {
        let objects: Vec<_> = wishes.chunk_by(are_of_one_object).collect();
        if !self.try_together(&wishes).await && objects.len() > 1 {
            for of_object in objects {
                self.try_together(of_object).await;
            }
        }
        for may_follow in [false, true] {
            for wish in &mut wishes {
                if wish.may_follow == may_follow {
                    self.try_alone(wish).await;
                }
            }
        }
        self.into_choice(&wishes)
    }

    fn keeps(&self, wish: &Wish) -> bool {
        self.proven.as_ref().is_some_and(|proven| is_kept(&proven.plan, &wish.value))
    }

    async fn try_together(&mut self, wishes: &[Wish]) -> bool {
        let open = wishes.iter().filter(|wish| !wish.may_follow && !self.keeps(wish));
        let best = open.filter_map(|it| Some((it.value.clone(), it.candidates.first()?.clone())));
        let best: Vec<_> = best.collect();
        best.len() > 1 && self.accept(best).await.is_ok()
    }

    async fn try_alone(&mut self, wish: &mut Wish) {
        for candidate in wish.candidates.clone() {
            if self.keeps(wish) {
                return;
            }
            if let Err(reason) = self.accept(vec![(wish.value.clone(), candidate)]).await {
                wish.reason.get_or_insert(reason);
            }
        }
    }

    /// Accepts more edits if, along with those accepted before, they are proven.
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
            // Only the attribute's name, since a key below it may be sensitive.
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
        self.proven = Some(Proven { plan, files, patch });
        Ok(())
    }

    fn into_choice(self, wishes: &[Wish]) -> Choice {
        let mut choice = Choice::default();
        for of_object in wishes.chunk_by(are_of_one_object) {
            let (kept, open): (Vec<_>, Vec<_>) = of_object.iter().partition(|it| self.keeps(it));
            for Wish { value, .. } in without_followers(kept) {
                choice.kept.push((value.address.clone(), value.path.to_string()));
            }
            for Wish { value, reason, .. } in without_followers(open) {
                let reason = reason.as_ref().unwrap_or(&Reason::NoEffect);
                choice.not_kept.push(NotKept::new(&value.address, &value.path, reason));
            }
        }
        let Some(Proven { plan, files, patch }) = self.proven else { return choice };
        for change in self.reference.changes.iter().filter(|it| it.action != Action::NoOp) {
            let edited = plan.change(&change.address);
            if edited.is_some_and(|edited| edited.after != change.after) && !change.before.is_null()
            {
                choice.spared.insert(change.address.instance.clone());
            }
        }
        let candidates = self.accepted.into_iter().map(|(_, candidate)| candidate).collect();
        let outputs = changed_outputs(self.reference, &plan);
        Choice { candidates, files, patch, outputs, ..choice }
    }
}

fn are_of_one_object(a: &Wish, b: &Wish) -> bool {
    a.value.address == b.value.address
}

/// A value that follows another is worth naming only if no other of its object is named.
fn without_followers(mut wishes: Vec<&Wish>) -> Vec<&Wish> {
    if wishes.iter().any(|wish| !wish.may_follow) {
        wishes.retain(|wish| !wish.may_follow);
    }
    wishes
}
