//! What the daemon must remember of a stack across restarts.
//!
//! A record is read through its methods, and changed only by a [`Transition`].

mod approvals;
mod digests;
mod pauses;
mod pending;
mod previewed;
mod seen_state;
#[cfg(test)]
mod tests;
mod transition;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use approvals::EndedApproval;
pub use approvals::{ApprovalEnd, ApprovalSummary, SPEC_AUTHOR, TOKEN_HOLDER};
pub use pauses::Expired;
pub use pending::{PendingChange, UnfinishedChange};
pub use previewed::{PreviewedPull, PullTransition, ReviewedMerge};
pub use seen_state::{Instances, SeenState};
pub use transition::{StateChange, Transition};

use super::findings::IgnoredValues;
use super::tracked::TrackedAttributes;
use super::{Change, GivenApproval, KnownDestination, LastFailure, Pause, Revision, Suspension};
use crate::address::ObjectAddress;
use crate::limits::PAUSES;

/// The format version. Fields have only ever been added to this version, each with a default.
const VERSION: u32 = 1;

/// A stack's persistent record. It holds no sensitive value, but with its key such a value could be
/// guessed from an approval id, so keep the record as private as the state.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    version: u32,
    key: String,
    /// Set by `undrift suspend`. The spec has a separate field `suspend`.
    suspended: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    suspension: Option<Suspension>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pauses: Vec<Pause>,
    state: Option<SeenState>,
    /// Whether the stack is past its first plan.
    adopted: bool,

    applied_revision: Option<String>,
    /// [`Revision::inputs`] as last applied. Empty while a revision is only partly applied.
    applied_inputs: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    applied_tree: Option<String>,
    /// The last revision that could be planned, whether or not all of it was applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    planned_revision: Option<String>,
    /// [`Revision::files`] as last planned.
    planned_files: Option<String>,
    /// [`SeenState::objects`] of the states before the current one, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    earlier_states: Vec<String>,
    /// The outputs that hold a sensitive value, although the state does not mark them as sensitive.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    hidden_outputs: BTreeSet<String>,

    /// The instances that others have written to the state since the last plan. The next plan turns
    /// them into holds.
    overwritten: Instances,
    /// Like `overwritten`, for the instances that changed when the state went back to an earlier
    /// one.
    #[serde(default, skip_serializing_if = "Instances::is_nothing")]
    forgotten: Instances,
    /// Like `overwritten`, for a write that left exactly the objects of an earlier state.
    #[serde(default, skip_serializing_if = "Instances::is_nothing")]
    rolled_back: Instances,
    /// The state was rolled back, and no whole plan has been approved or empty since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    reviews_rollback: bool,
    /// The remaining changes that later plans need to know about, keyed by [`Record::key_of`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pending: BTreeMap<String, PendingChange>,
    /// What the first release kept in place of `pending`: fingerprints of `data` changes.
    caused_by_data: BTreeSet<String>,
    /// What an apply with replacements has yet to finish, by [`Record::key_of`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    unfinished: BTreeMap<String, UnfinishedChange>,
    /// Where each provider configuration last found its objects.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    destinations: BTreeMap<String, KnownDestination>,
    /// The attributes that were changed outside, or that an apply has left unrefreshed.
    #[serde(default, skip_serializing_if = "TrackedAttributes::is_empty")]
    outside: TrackedAttributes,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    ignored_values: IgnoredValues,

    /// What the status shows until the resources have been checked again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_known: Option<LastKnown>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_failure: Option<LastFailure>,
    /// Some of the changes that the last failure left undone, by [`Record::key_of`].
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    failed_changes: BTreeSet<String>,

    /// Advances whenever an approval id is used or withdrawn, so that the same id is never offered
    /// again.
    nonce: u64,
    /// The id on offer.
    approval_id: Option<String>,
    /// What the first release kept in place of `approvals`.
    approved: bool,
    /// The approvals of the id on offer, one for each person.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    approvals: Vec<GivenApproval>,
    /// The id whose apply has begun, and is not known to have ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    approval_in_use: Option<String>,
    /// The most recently ended approvals, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    ended_approvals: Vec<EndedApproval>,
    /// The spec's field `approve` as it was last seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_id_in_spec: Option<String>,
    /// A digest of everything that the id on offer covers. The first release did not store this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    approval_covers: Option<String>,
    /// The value of `plantimestamp()` in the plan that the id was first offered for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    approval_plan_time: Option<Timestamp>,
    /// The last preview of each pull request whose merge may approve changes, keyed by its number.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    previewed: BTreeMap<u64, PreviewedPull>,

    /// A run of ours that may hold the state's lock.
    run: Option<OpenRun>,
    /// The objects that earlier runs may have created without recording them in the state.
    unknown: BTreeSet<ObjectAddress>,

    /// The text of the file that pins providers, on platforms where the data directory does not
    /// last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pins: Option<String>,
    /// Like `pins`, for the modules of the revision last planned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    module_pins: Option<String>,
}

/// What the last plan found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastKnown {
    pub revision: String,
    pub resources: usize,
    /// Truncated if the plan had hundreds of changes.
    pub changes: Vec<Change>,
    /// The addresses of the `check` blocks that failed.
    #[serde(default, rename = "failedChecks", skip_serializing_if = "Vec::is_empty")]
    pub failed_checks: Vec<String>,
}

/// A run that may hold the state lock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenRun {
    /// The id of the run's state lock.
    pub lock: String,
    /// The id of the data directory that has the run's journal.
    pub disk: String,
    /// The objects that the run may be creating. Set only while it applies.
    pub creating: Option<BTreeSet<ObjectAddress>>,
    /// [`Record::digest_of_state`] of the state that the run left. Set only after the run has died.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error("it has format version {0}, which is newer than this undrift knows; upgrade undrift")]
    Newer(u32),
    #[error("it is corrupt ({0}); remove it to start the stack afresh from its state")]
    Corrupt(#[from] serde_json::Error),
}

/// Why a record rejects a transition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refused {
    #[error("that is not the approval id on offer")]
    NotOnOffer,
    #[error("the approval has been used")]
    Used,
    #[error("no approval has been given")]
    NotApproved,
    #[error("the approval has been withdrawn")]
    Withdrawn,
    #[error("the stack has been suspended")]
    Suspended,
    #[error("a stack may have at most {PAUSES} pauses")]
    TooManyPauses,
    #[error("a successor has taken the run over")]
    TakenOver,
}

impl Record {
    /// Creates the record of a stack that has never been seen, with a new random key.
    pub fn fresh() -> Self {
        Self::with_key(hex::encode(rand::random::<[u8; 32]>()))
    }

    fn with_key(key: String) -> Self {
        Self {
            version: VERSION,
            key,
            suspended: false,
            suspension: None,
            pauses: Vec::new(),
            state: None,
            adopted: false,
            applied_revision: None,
            applied_inputs: None,
            applied_tree: None,
            planned_revision: None,
            planned_files: None,
            earlier_states: Vec::new(),
            hidden_outputs: BTreeSet::new(),
            overwritten: Instances::Nothing,
            forgotten: Instances::Nothing,
            rolled_back: Instances::Nothing,
            reviews_rollback: false,
            pending: BTreeMap::new(),
            caused_by_data: BTreeSet::new(),
            unfinished: BTreeMap::new(),
            destinations: BTreeMap::new(),
            outside: TrackedAttributes::default(),
            ignored_values: IgnoredValues::new(),
            last_known: None,
            last_failure: None,
            failed_changes: BTreeSet::new(),
            nonce: 0,
            approval_id: None,
            approved: false,
            approvals: Vec::new(),
            approval_in_use: None,
            ended_approvals: Vec::new(),
            last_id_in_spec: None,
            approval_covers: None,
            approval_plan_time: None,
            previewed: BTreeMap::new(),
            run: None,
            unknown: BTreeSet::new(),
            pins: None,
            module_pins: None,
        }
    }

    /// Creates a record for a stack that is known to have had resources, but whose record is gone.
    pub fn in_place_of_lost() -> Self {
        Self { state: Some(SeenState::default()), ..Self::fresh() }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, RecordError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        match serde_json::from_slice::<Versioned>(bytes)?.version {
            ..=VERSION => Ok(serde_json::from_slice(bytes)?),
            newer => Err(RecordError::Newer(newer)),
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }

    pub fn state(&self) -> Option<&SeenState> {
        self.state.as_ref()
    }

    pub fn is_adopted(&self) -> bool {
        self.adopted
    }

    pub fn applied_revision(&self) -> Option<&str> {
        self.applied_revision.as_deref()
    }

    /// The revision to fall back to when the newest one is broken. The applied revision is not
    /// used, because it would undo the changes that a later revision has made while another of that
    /// revision's changes waits.
    pub fn planned_revision(&self) -> Option<&str> {
        self.planned_revision.as_deref().or(self.applied_revision())
    }

    pub fn open_run(&self) -> Option<&OpenRun> {
        self.run.as_ref()
    }

    pub fn unknown_outcomes(&self) -> &BTreeSet<ObjectAddress> {
        &self.unknown
    }

    pub fn outside(&self) -> &TrackedAttributes {
        &self.outside
    }

    pub fn pins(&self) -> Option<&str> {
        self.pins.as_deref()
    }

    pub fn module_pins(&self) -> Option<&str> {
        self.module_pins.as_deref()
    }

    pub fn approval_id(&self) -> Option<&str> {
        self.approval_id.as_deref()
    }

    pub fn approval_plan_time(&self) -> Option<Timestamp> {
        self.approval_plan_time
    }

    pub fn last_known(&self) -> Option<&LastKnown> {
        self.last_known.as_ref()
    }

    pub fn last_failure(&self) -> Option<&LastFailure> {
        self.last_failure.as_ref()
    }

    pub(super) fn ignored_values(&self) -> &IgnoredValues {
        &self.ignored_values
    }

    pub(super) fn overwritten(&self) -> &Instances {
        &self.overwritten
    }

    pub(super) fn forgotten(&self) -> &Instances {
        &self.forgotten
    }

    pub(super) fn rolled_back(&self) -> &Instances {
        &self.rolled_back
    }

    pub(super) fn reviews_rollback(&self) -> bool {
        self.reviews_rollback
    }

    pub(super) fn pending(&self) -> &BTreeMap<String, PendingChange> {
        &self.pending
    }

    pub(super) fn unfinished(&self) -> &BTreeMap<String, UnfinishedChange> {
        &self.unfinished
    }

    pub(super) fn destination(&self, provider: &str) -> Option<&KnownDestination> {
        self.destinations.get(provider)
    }

    pub(super) fn was_caused_by_data(&self, fingerprint: &str) -> bool {
        self.caused_by_data.contains(fingerprint)
    }

    pub(super) fn has_applied_before(&self) -> bool {
        self.applied_inputs.is_some()
    }

    /// Whether the configuration's files, variables or environment differ from those last applied.
    pub(super) fn has_other_inputs(&self, revision: &Revision) -> bool {
        self.applied_inputs.as_ref() != Some(&revision.inputs)
    }

    /// Like [`Self::has_other_inputs`], but also true if any other file of the source has changed,
    /// because providers may read those files.
    pub(super) fn has_unapplied_source(&self, revision: &Revision) -> bool {
        let is_commit = revision.tree.as_ref() == Some(&revision.name);
        // The first release stored only the revision, which for a repository is the same as the
        // tree.
        let applied_tree = match &self.applied_tree {
            None if is_commit => &self.applied_revision,
            None => &revision.tree,
            Some(_) => &self.applied_tree,
        };
        self.has_other_inputs(revision) || *applied_tree != revision.tree
    }

    /// Whether a state with the same objects came before the current one. Pushing a backup gives it
    /// a new serial, so this is the only sign of such a restore.
    fn matches_earlier_state(&self, seen: &SeenState) -> bool {
        let present = self.state.as_ref().and_then(|state| state.objects.as_ref());
        seen.objects
            .as_ref()
            .is_some_and(|it| present != Some(it) && self.earlier_states.contains(it))
    }

    pub fn hidden_outputs(&self) -> &BTreeSet<String> {
        &self.hidden_outputs
    }

    /// The value of `plantimestamp()` in an apply that has left replacements half done.
    pub fn unfinished_plan_time(&self) -> Option<Timestamp> {
        self.unfinished.values().find_map(|unfinished| unfinished.plan_time)
    }
}
