//! What the daemon must remember of a stack across restarts.
//!
//! A record is read through its methods, and changed only by a [`Transition`].

mod approvals;
mod pauses;
mod pending;
mod previewed;
#[cfg(test)]
mod tests;
mod transition;

use std::collections::{BTreeMap, BTreeSet};

use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use approvals::EndedApproval;
pub use approvals::{ApprovalEnd, ApprovalSummary, GivenApproval, SPEC_AUTHOR, TOKEN_HOLDER};
pub use pauses::Expired;
pub use pending::{PendingChange, UnfinishedChange};
pub use previewed::{PreviewedPull, PullTransition, ReviewedMerge};
pub use transition::{Refused, StateChange, Transition};

use super::ignored::IgnoredValues;
use super::outside::TrackedAttributes;
use super::{Change, KnownDestination, LastFailure, Pause, Revision, Subject, Suspension};
use crate::address::{InstanceAddress, ObjectAddress};
use crate::state::State;

/// Fields have only been added to this version, each with a default.
const VERSION: u32 = 1;

/// Holds no sensitive value, but its key would let one be guessed from an approval id: keep it as
/// private as the state.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    version: u32,
    key: String,
    /// By `undrift suspend`; the spec has a field of its own.
    suspended: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    suspension: Option<Suspension>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pauses: Vec<Pause>,
    state: Option<SeenState>,
    /// Whether its first plan is behind it.
    adopted: bool,

    applied_revision: Option<String>,
    /// [`Revision::inputs`] as last applied. Empty while a revision is only partly applied.
    applied_inputs: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    applied_tree: Option<String>,
    /// The last that could be planned, whether or not all of it was applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    planned_revision: Option<String>,
    /// [`Revision::files`] as last planned.
    planned_files: Option<String>,
    /// [`SeenState::objects`] of the states before the present one, the latest last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    earlier_states: Vec<String>,
    /// The outputs that hold a sensitive value, although the state has them as plain.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    hidden_outputs: BTreeSet<String>,

    /// What others have written to the state since the last plan. The next plan turns it into holds.
    overwritten: Instances,
    /// The same, for what a state that went back has forgotten.
    #[serde(default, skip_serializing_if = "Instances::is_nothing")]
    forgotten: Instances,
    /// The same, for a write that has left just the objects of an earlier state.
    #[serde(default, skip_serializing_if = "Instances::is_nothing")]
    rolled_back: Instances,
    /// The state was rolled back, and no whole plan has been approved or empty since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    reviews_rollback: bool,
    /// The changes that remain and have something to remember, by [`Record::key_of`].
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

    /// Moves on whenever an approval id is used or withdrawn, so that none comes back.
    nonce: u64,
    /// The id on offer.
    approval_id: Option<String>,
    /// What the first release kept in place of `approvals`.
    approved: bool,
    /// Of the id on offer, one for each person.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    approvals: Vec<GivenApproval>,
    /// The id whose apply has begun, and is not known to have ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    approval_in_use: Option<String>,
    /// The latest, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    ended_approvals: Vec<EndedApproval>,
    /// The spec's field `approve` as it was last seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_id_in_spec: Option<String>,
    /// A digest of all that the id stands for. The first release kept none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    approval_covers: Option<String>,
    /// The value of `plantimestamp()` in the plan that the id was first offered for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    approval_plan_time: Option<Timestamp>,
    /// What the pull requests that may approve by their merge have shown, by their numbers.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    previewed: BTreeMap<u64, PreviewedPull>,

    /// A run of ours that may hold the state's lock.
    run: Option<OpenRun>,
    /// What earlier runs may have created without the state's knowing.
    unknown: BTreeSet<ObjectAddress>,

    /// The text of the file that pins providers, where the disk does not last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pins: Option<String>,
    /// The same for the modules of the revision last planned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    module_pins: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SeenState {
    /// Where it is stored. Empty if nothing is known of it but that it had resources.
    pub identity: String,
    /// That of a stack in `auto` mode which is named after its directory.
    pub directory: Option<String>,
    /// Empty if nothing is stored.
    pub lineage: String,
    pub serial: u64,
    /// A digest of the addresses and ids of its objects, if it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub objects: Option<String>,
    /// For a state that is found by the stack's name: a digest of the source that it was made from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    /// The id of the last `state rollback`, if the state tells of one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollback: Option<String>,
}

/// What the last plan found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastKnown {
    pub revision: String,
    pub resources: usize,
    /// Only the first of them, if there are hundreds.
    pub changes: Vec<Change>,
    /// Their addresses.
    #[serde(default, rename = "failedChecks", skip_serializing_if = "Vec::is_empty")]
    pub failed_checks: Vec<String>,
}

/// Some of a state's instances.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Instances {
    #[default]
    Nothing,
    #[serde(rename = "instances")]
    These(BTreeSet<InstanceAddress>),
    /// The state from before is not at hand to compare with.
    Anything,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenRun {
    /// The id of its lock.
    pub lock: String,
    /// The id of the data directory that has its journal.
    pub disk: String,
    /// While it applies: what it may be creating.
    pub creating: Option<BTreeSet<ObjectAddress>>,
    /// Once it has died: [`Record::digest_of_state`] of the state that it left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
}

impl Instances {
    pub fn is_nothing(&self) -> bool {
        *self == Self::Nothing
    }

    pub fn covers(&self, instance: &InstanceAddress) -> bool {
        match self {
            Self::Nothing => false,
            Self::These(instances) => instances.contains(instance),
            Self::Anything => true,
        }
    }

    fn add(&mut self, more: Self) {
        match (&mut *self, more) {
            (Self::Anything, _) | (_, Self::Nothing) => {}
            (Self::These(instances), Self::These(more)) => instances.extend(more),
            (_, more) => *self = more,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error("it has format version {0}, which is newer than this undrift knows; upgrade undrift")]
    Newer(u32),
    #[error("it is corrupt ({0}); remove it to start the stack afresh from its state")]
    Corrupt(#[from] serde_json::Error),
}

impl Record {
    /// For a stack that was never seen, with a new key.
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

    /// For a stack that is known to have had resources, but whose record is gone.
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

    /// What stands in for a revision that does not work. The applied one would undo what a later
    /// one has settled while another of its changes waits.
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

    /// Whether the configuration's files, its variables or its environment are not those last applied.
    pub(super) fn has_other_inputs(&self, revision: &Revision) -> bool {
        self.applied_inputs.as_ref() != Some(&revision.inputs)
    }

    /// The same, or any other file of the source has changed, since providers may read that.
    pub(super) fn is_behind(&self, revision: &Revision) -> bool {
        let is_commit = revision.tree.as_ref() == Some(&revision.name);
        // The first release kept only the revision, which for a repository is the same.
        let applied_tree = match &self.applied_tree {
            None if is_commit => &self.applied_revision,
            None => &revision.tree,
            Some(_) => &self.applied_tree,
        };
        self.has_other_inputs(revision) || *applied_tree != revision.tree
    }

    /// Whether a state with these objects came before the present one. Pushing a backup gives it a
    /// new serial, so that is the only sign of such a restore.
    fn has_been_past(&self, seen: &SeenState) -> bool {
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

    /// A hash that tells nothing of `content` to anyone without this record.
    pub fn digest(&self, content: &impl Serialize) -> String {
        let Ok(mut mac) = Hmac::<Sha256>::new_from_slice(self.key.as_bytes()) else {
            return String::new();
        };
        // What cannot be told apart must not pass for the same.
        let unique = |_| rand::random::<[u8; 32]>().to_vec();
        mac.update(&serde_json::to_vec(content).unwrap_or_else(unique));
        format!("{:.32}", hex::encode(mac.finalize().into_bytes()))
    }

    /// For what is kept for each of thousands of changes, since a record must fit in a Secret.
    pub(super) fn short_digest(&self, content: &impl Serialize) -> String {
        shorten(&self.digest(content))
    }

    pub(super) fn key_of(&self, subject: &Subject) -> String {
        self.short_digest(&subject.to_string())
    }

    /// Equal for two states that differ at most in their serial, lineage and writer.
    pub fn digest_of_state(&self, state: &State) -> String {
        let (outputs, resources) = (state.outputs.clone(), state.resources.clone());
        let content = State { outputs, resources, ..State::default() };
        // A journal and a backend may lay out the same attributes differently.
        let document = content.to_bytes().ok().and_then(|it| serde_json::from_slice(&it).ok());
        self.digest(&document.unwrap_or(serde_json::json!(state.serial)))
    }

    /// The id by which a person approves `content`. It is never one whose approval has ended.
    pub fn approval_id_for(&self, content: &impl Serialize) -> String {
        let mut ids = (self.nonce..).map(|nonce| self.approval_id_with(nonce, content));
        ids.find(|id| !self.is_spent(id)).unwrap_or_default()
    }

    /// It starts with a letter from a to d, so YAML never takes it for a number.
    fn approval_id_with(&self, nonce: u64, content: &impl Serialize) -> String {
        let digest = self.digest(&(nonce, content));
        let letter = char::from(b'a' + digest.bytes().last().unwrap_or_default() % 4);
        format!("{letter}{digest:.11}")
    }

    /// The id for the changes with these `fingerprints`, of which `covers` is the whole digest.
    ///
    /// The first release made an id from the fingerprints alone. One that it has left on offer stays
    /// valid if the files are still those that it planned.
    pub(super) fn approval_id_for_changes(
        &self,
        fingerprints: &[&str],
        covers: &str,
        files: &str,
    ) -> String {
        let still_stands = |id: &&String| match &self.approval_covers {
            Some(offered) => offered == covers,
            None => {
                **id == self.approval_id_for(&fingerprints)
                    && self.planned_files.as_deref() == Some(files)
            }
        };
        let offered = self.approval_id.as_ref().filter(still_stands);
        offered.cloned().unwrap_or_else(|| self.approval_id_for(&covers))
    }
}

pub(super) fn shorten(digest: &str) -> String {
    format!("{digest:.12}")
}
