//! A proposal is one change of a plan as the policy sees it: what would be done to which subject,
//! and why.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use jiff::Timestamp;

use super::{Action, Cause, Causes, Change, Hold, Pause};
use crate::address::{InstanceAddress, Name, ObjectAddress};
use crate::engine::{self, Impurity};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Object(ObjectAddress),
    Output(Name),
}

pub type Subjects = BTreeSet<Subject>;

/// One change that a plan would make. It holds no value, only keyed digests.
#[derive(Clone, Debug)]
pub struct Proposal {
    pub subject: Subject,
    /// The subject's key in the record.
    pub key: String,
    pub moved_from: Option<InstanceAddress>,
    pub action: Action,
    /// The cause that the status shows.
    pub cause: Cause,
    /// Every cause that contributed to the change. The strictest rule for any of them decides.
    pub causes: Causes,
    /// Whether the change would not be in this plan if every object had matched the state.
    pub only_drift: bool,
    pub drifted: bool,
    pub attributes: Vec<String>,
    /// Those of `attributes` that were changed outside.
    pub drifted_attributes: Vec<String>,
    /// Who caused the drift. No decision depends on this.
    pub changed_by: Option<super::ChangedBy>,
    /// Whether the change carries out an edit of an attribute under `ignoreDrift`.
    pub edits_ignored: bool,
    pub invokes_actions: bool,
    pub runs_provisioners: bool,
    /// Whether an apply that stopped halfway may already have invoked one of the change's actions.
    pub may_repeat_action: bool,
    /// What, if anything, will make the change reappear in every plan.
    pub impurity: Option<Impurity>,
    /// A digest of the change itself, independent of its cause and of noise in other attributes.
    pub fingerprint: String,
    /// A digest of everything that approving the change covers: the change, its side effects and
    /// its destination.
    pub covers: String,
    /// Like `covers`, but without the credentials and the environment, which differ in a preview.
    pub preview_key: String,
    pub planned: PlannedObject,
    pub hold: Option<Hold>,
    /// Whether this plan lifts `hold`, so that the hold does not make the change wait.
    pub hold_is_lifted: bool,
    /// When the drift was first seen, if the stack has a grace period.
    pub drift_since: Option<Timestamp>,
    pub leftover: Option<Leftover>,
    /// Whether the change needed approval and an apply went ahead without it.
    pub left_out: bool,
    pub value_fits: ValueFits,
}

/// Whether a rule matches a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    No,
    /// A value is not known until the apply, or the condition fails.
    Unknown,
    Yes,
}

/// Whether a change matches the `attributes` and `when` of each rule, keyed by the rule's index and
/// the cause.
pub type ValueFits = BTreeMap<(usize, Cause), Fit>;

/// Describes the object that a replacement will create, so that a later plan can recognise that
/// create.
#[derive(Clone, Debug, Default)]
pub struct PlannedObject {
    /// The attributes that are not known yet.
    pub unknown: Vec<Name>,
    /// A digest of the other attributes, and of where the object is to be made.
    pub known: String,
    /// A digest of the create's side effects.
    pub effects: String,
}

/// How a change is left over from an apply that stopped halfway.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leftover {
    /// The change is a replacement whose delete has begun, or the create that follows that delete.
    Begun,
    /// The change was approved along with such a replacement, and has not started.
    Approved,
}

impl Subject {
    pub fn object(&self) -> Option<&ObjectAddress> {
        if let Self::Object(address) = self { Some(address) } else { None }
    }
}

impl Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object(address) => address.fmt(f),
            Self::Output(name) => write!(f, "output.{name}"),
        }
    }
}

impl Proposal {
    /// The object that the change creates, if any.
    pub fn creates(&self) -> Option<&ObjectAddress> {
        match self.action {
            Action::Create | Action::Replace => self.subject.object(),
            _ => None,
        }
    }

    pub fn destroys(&self) -> bool {
        self.subject.object().is_some() && self.action.is_destructive()
    }

    /// Describes the change for the status, without the policy's decision.
    pub(super) fn to_change(&self) -> Change {
        Change {
            address: self.subject.to_string(),
            action: self.action,
            cause: self.cause,
            drifted: self.drifted,
            attributes: self.attributes.clone(),
            decision: None,
            rule: None,
            changed_by: self.changed_by.clone(),
        }
    }
}

impl Pause {
    /// Whether the pause applies to a change. The old address of a move counts too, so a `moved`
    /// block does not take an object out of a pause.
    pub fn covers(&self, proposal: &Proposal) -> bool {
        let Some(address) = proposal.subject.object() else { return false };
        let mut names = proposal.moved_from.iter().chain([&address.instance]);
        names.any(|name| self.pattern.matches(name))
    }
}

/// Converts subjects to the engine's list of the changes that an apply must leave out.
pub fn to_hold<'a>(subjects: impl IntoIterator<Item = &'a Subject>) -> engine::Hold {
    let mut hold = engine::Hold::default();
    for subject in subjects {
        match subject {
            Subject::Object(address) => hold.changes.insert(address.clone()),
            Subject::Output(name) => hold.outputs.insert(name.clone()),
        };
    }
    hold
}
