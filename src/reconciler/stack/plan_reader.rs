//! Turns the engine's plan into proposals, with the digests and the history that the policy needs.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::evidence::{Evidence, causes};
use super::hold::Arguments;
use super::hold_rules::hold;
use super::policy::ValueTests;
use super::proposal::{Leftover, PlannedObject, ValueFits};
use super::{
    Action, Cause, Causes, Hold, KnownDestination, PendingChange, Proposal, Record, Revision, Rule,
    Subject, UnfinishedChange,
};
use crate::address::{Mode, Name, ObjectAddress};
use crate::engine::{self, ChangeDetails, Invocation, OutputChange, Plan};
use crate::value::Value;

/// Turns a plan into proposals, adding what the stack's record remembers about each change.
pub(super) struct PlanReader<'a> {
    pub plan: &'a Plan,
    pub record: &'a Record,
    pub revision: &'a Revision,
    pub rules: &'a [Rule],
    pub destinations: &'a BTreeMap<String, KnownDestination>,
    /// The current time, if the stack has a grace period for drift.
    pub grace_start: Option<Timestamp>,
}

impl Proposal {
    /// Creates a proposal with no history and the cause `config`.
    pub(super) fn new(subject: Subject, action: Action, record: &Record) -> Self {
        Self {
            key: record.key_of(&subject),
            subject,
            moved_from: None,
            action,
            cause: Cause::Config,
            causes: Causes::default().with(Cause::Config),
            only_drift: false,
            drifted: false,
            attributes: Vec::new(),
            drifted_attributes: Vec::new(),
            changed_by: None,
            edits_ignored: false,
            invokes_actions: false,
            runs_provisioners: false,
            may_repeat_action: false,
            impurity: None,
            fingerprint: String::new(),
            covers: String::new(),
            preview_key: String::new(),
            planned: PlannedObject::default(),
            hold: None,
            hold_is_lifted: false,
            drift_since: None,
            leftover: None,
            left_out: false,
            value_fits: ValueFits::new(),
        }
    }
}

impl PlanReader<'_> {
    /// Returns a proposal for each effective change to a managed object or an output. The plan must
    /// have an explanation.
    pub fn proposals(&self) -> Vec<Proposal> {
        let mut read = Vec::new();
        for change in self.plan.changes.iter().filter(|change| change.is_effective()) {
            if change.address.instance.resource.mode == Mode::Managed {
                let details = self.plan.explanation.objects.get(&change.address);
                let details = details.cloned().unwrap_or_default();
                read.push((self.of_object(change, &details), details));
            }
        }
        for (name, output) in &self.plan.outputs {
            if output.action != engine::Action::NoOp {
                let details = self.plan.explanation.outputs.get(name).cloned().unwrap_or_default();
                read.push((self.of_output(name, output), details));
            }
        }
        let orphaned = self.orphaned_holds(read.iter().map(|(proposal, _)| proposal));
        let with_history = |(proposal, details)| self.with_history(proposal, &details, &orphaned);
        let mut proposals: Vec<_> = read.into_iter().map(with_history).collect();
        self.release_outputs(&mut proposals);
        let value_tests = ValueTests::new(self.rules);
        for proposal in &mut proposals {
            proposal.value_fits = value_tests.fits(proposal, self.plan);
        }
        proposals
    }

    fn of_object(&self, change: &engine::Change, details: &ChangeDetails) -> Proposal {
        let engine::Change { address, before, after, previous_address, importing, .. } = change;
        let record = self.record;
        let action = match change.action {
            engine::Action::NoOp | engine::Action::Update if importing.is_some() => Action::Import,
            engine::Action::NoOp => Action::Move,
            action => action_of(action),
        };
        let mut proposal = Proposal::new(Subject::Object(address.clone()), action, record);
        proposal.moved_from.clone_from(previous_address);
        proposal.only_drift = change.caused_by_drift;
        proposal.drifted = change.drifted;
        proposal.runs_provisioners = change.provisions;
        if !before.is_null() && !after.is_null() {
            proposal.attributes = change.attributes().iter().map(ToString::to_string).collect();
        }
        proposal.impurity = self.plan.explanation.impure.get(address).cloned();
        if let Ok(at) = self.plan.drift.binary_search_by(|it| it.address.cmp(&address.instance)) {
            let changed = self.plan.drift[at].changed_attributes();
            let changed = changed.iter().map(ToString::to_string);
            proposal.drifted_attributes =
                changed.filter(|it| proposal.attributes.contains(it)).collect();
        }

        let provider = change.provider.to_string();
        let destination = self.destinations.get(&provider).map(KnownDestination::approved_digests);
        let edits = change.edits();
        let edits: Vec<_> = edits.iter().map(|edit| (&edit.path, edit.old, edit.new)).collect();
        let object = (before.get("id"), previous_address, importing, &provider);
        proposal.fingerprint = record.digest(&(address, change.action, object, edits));
        let effects = (details.effects_of_put, details.effects_of_delete);
        proposal.covers =
            self.with_hooks(record.digest(&(&proposal.fingerprint, effects, destination)));
        if !change.invocations.is_empty() {
            proposal.invokes_actions = true;
            proposal.covers =
                record.digest(&(&proposal.covers, self.actions_digest(change, details)));
        }

        proposal.preview_key = self.preview_key(&proposal.fingerprint, change, details);

        let known_digest = |unknown: &[Name]| {
            let attributes = after.entries().into_iter().flatten();
            let known: Vec<_> = attributes.filter(|(name, _)| !unknown.contains(name)).collect();
            record.short_digest(&(known, destination))
        };
        let effects = || match &details.effects_of_actions[..] {
            [] => record.short_digest(&details.effects_of_put),
            actions => record.short_digest(&(details.effects_of_put, actions)),
        };
        if action == Action::Replace {
            let unknown = unknown_attributes(after);
            proposal.planned =
                PlannedObject { known: known_digest(&unknown), effects: effects(), unknown };
        }
        if let Some(unfinished) = record.unfinished().get(&proposal.key) {
            let is_its_create = action == Action::Create
                && unfinished.planned == known_digest(&unfinished.unknown)
                && (unfinished.revision == self.revision.digest()
                    || unfinished.effects == effects());
            proposal.leftover = leftover(unfinished, is_its_create, &proposal.covers);
            proposal.may_repeat_action =
                unfinished.begun && change.invocations.iter().any(Invocation::is_before);
        }
        proposal
    }

    fn preview_key(
        &self,
        fingerprint: &str,
        change: &engine::Change,
        details: &ChangeDetails,
    ) -> String {
        let destinations = &self.plan.explanation.destinations;
        let of_actions = change.invocations.iter().map(|invocation| &invocation.provider);
        let providers = of_actions.chain([&change.provider]);
        let settings: Vec<_> =
            providers.map(|it| Some(destinations.get(it)?.block_settings)).collect();
        let effects = (details.effects_of_put, details.effects_of_delete);
        let actions = (&change.invocations, &details.effects_of_actions);
        self.record.digest(&(fingerprint, effects, actions, settings, &self.revision.hooks))
    }

    /// Adds the Terragrunt hooks to a digest. Hooks run whichever change is applied, so every
    /// approval must cover them.
    fn with_hooks(&self, covers: String) -> String {
        match &self.revision.hooks {
            Some(hooks) => self.record.digest(&(covers, hooks)),
            None => covers,
        }
    }

    /// A digest of the actions that a change invokes, with their timing, arguments and
    /// destinations.
    fn actions_digest(&self, change: &engine::Change, details: &ChangeDetails) -> String {
        let destination = |invocation: &Invocation| {
            let known = self.destinations.get(&invocation.provider.to_string());
            known.map(KnownDestination::approved_digests)
        };
        let destinations: Vec<_> = change.invocations.iter().map(destination).collect();
        self.record.digest(&(&change.invocations, &details.effects_of_actions, destinations))
    }

    fn of_output(&self, name: &Name, output: &OutputChange) -> Proposal {
        let subject = Subject::Output(name.clone());
        let fingerprint =
            self.record.digest(&(name, output.action, &output.after, output.sensitive));
        Proposal {
            only_drift: output.caused_by_drift,
            covers: self.with_hooks(fingerprint.clone()),
            preview_key: self.with_hooks(fingerprint.clone()),
            fingerprint,
            ..Proposal::new(subject, action_of(output.action), self.record)
        }
    }

    /// Adds what earlier plans have found: causes, holds and the start of the grace period.
    fn with_history(
        &self,
        mut proposal: Proposal,
        details: &ChangeDetails,
        orphaned: &BTreeMap<&Arguments, &Hold>,
    ) -> Proposal {
        let earlier = self.earlier(&proposal);
        let evidence = Evidence {
            only_drift: proposal.only_drift,
            influences: details.influences,
            revised: (self.record.has_unapplied_source(self.revision)
                || self.revision.fallback.is_some())
                && !self.record.was_caused_by_data(&proposal.fingerprint),
            edited_in_place: self.revision.tree.is_none(),
            earlier,
            same_as_earlier: earlier.is_some_and(|it| it.is_same_change(&proposal.fingerprint)),
        };
        (proposal.cause, proposal.causes) = causes(&evidence);
        proposal.left_out = earlier.is_some_and(|earlier| earlier.left_out);
        if proposal.causes.contains(Cause::Drift) && self.grace_start.is_some() {
            proposal.drift_since = earlier.and_then(|it| it.drift_since).or(self.grace_start);
        }

        let arguments = Arguments::of(details, |digest| self.record.digest(digest));
        let mut earlier_hold = earlier.and_then(|earlier| earlier.hold.as_ref());
        if proposal.action == Action::Create {
            earlier_hold = earlier_hold.or_else(|| orphaned.get(arguments.as_ref()?).copied());
        }
        if let Some((hold, is_lifted)) =
            hold(&proposal, details, arguments, earlier_hold, self.record, self.revision)
        {
            proposal.hold = Some(hold);
            proposal.hold_is_lifted = is_lifted;
        }
        proposal
    }

    /// The record's entry for the same subject, under its current address or the one that it is
    /// moving from.
    fn earlier(&self, proposal: &Proposal) -> Option<&PendingChange> {
        let pending = self.record.pending();
        pending.get(&proposal.key).or_else(|| {
            let old_subject = Subject::Object(proposal.moved_from.as_ref()?.current());
            pending.get(&self.record.key_of(&old_subject))
        })
    }

    /// Returns the holds whose address no longer has a change, keyed by their arguments. This lets
    /// a renamed block keep its hold, although the state has no object for a `moved` block to
    /// follow.
    fn orphaned_holds<'p>(
        &self,
        proposals: impl Iterator<Item = &'p Proposal>,
    ) -> BTreeMap<&Arguments, &Hold> {
        let keys: BTreeSet<&String> = proposals.map(|proposal| &proposal.key).collect();
        let orphans = self.record.pending().iter().filter(|(key, _)| !keys.contains(key));
        let holds = orphans.filter_map(|(_, pending)| pending.hold.as_ref());
        holds
            .filter(|hold| !hold.arguments.is_empty())
            .map(|hold| (&hold.arguments, hold))
            .collect()
    }

    /// Lifts the hold on each output that depends on an object whose hold an edit has lifted.
    fn release_outputs(&self, proposals: &mut [Proposal]) {
        let lifted = proposals.iter().filter(|proposal| proposal.hold_is_lifted);
        let lifted: BTreeSet<_> = lifted.filter_map(|it| it.subject.object()).cloned().collect();
        if lifted.is_empty() {
            return;
        }
        let followers = self.plan.waiting(&lifted).outputs;
        for proposal in proposals {
            if matches!(&proposal.subject, Subject::Output(name) if followers.contains(name)) {
                proposal.hold_is_lifted = true;
            }
        }
    }

    /// Returns the keys of the pending changes that the record must keep although this plan has no
    /// change for them, because a revert would bring the change back. These are the old address of
    /// a move, and a hold whose block is gone.
    pub fn dormant(&self, proposals: &[Proposal]) -> BTreeSet<String> {
        let pending = self.record.pending();
        let key_of = |address: ObjectAddress| self.record.key_of(&Subject::Object(address));
        let held = pending.iter().filter(|(_, pending)| pending.hold.is_some());
        let mut dormant: BTreeSet<String> = held.map(|(key, _)| key.clone()).collect();
        for proposal in proposals {
            dormant.remove(&proposal.key);
        }
        if !dormant.is_empty() {
            for change in &self.plan.changes {
                dormant.remove(&key_of(change.address.clone()));
            }
            for name in self.plan.outputs.keys() {
                dormant.remove(&self.record.key_of(&Subject::Output(name.clone())));
            }
        }
        let old_addresses = proposals.iter().filter_map(|proposal| proposal.moved_from.as_ref());
        dormant.extend(old_addresses.map(|old| key_of(old.current())));
        dormant
    }
}

fn leftover(unfinished: &UnfinishedChange, is_its_create: bool, covers: &str) -> Option<Leftover> {
    let is_as_approved = unfinished.approved.as_ref().is_some_and(|it| covers.starts_with(it));
    if unfinished.begun && (is_its_create || is_as_approved) {
        Some(Leftover::Begun)
    } else if is_as_approved {
        Some(Leftover::Approved)
    } else {
        None
    }
}

fn unknown_attributes(object: &Value) -> Vec<Name> {
    let attributes = object.entries().into_iter().flatten();
    attributes.filter(|(_, value)| !value.is_wholly_known()).map(|(name, _)| name.clone()).collect()
}

fn action_of(action: engine::Action) -> Action {
    use engine::Action::*;
    match action {
        Create => Action::Create,
        NoOp | Read | Update => Action::Update,
        DeleteThenCreate | CreateThenDelete => Action::Replace,
        Delete => Action::Delete,
        Forget => Action::Forget,
    }
}
