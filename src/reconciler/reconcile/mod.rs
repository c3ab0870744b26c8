//! Reconciles stacks: the cycle of one stack, the schedule of all of them, and what they report.
//!
//! An adapter (the daemon or the Kubernetes controller) hands [`Definition`]s to the
//! [`Reconciler`], and reads [`View`]s and [`Notice`]s.

mod calls;
mod cloud_records;
mod commands;
mod cycle;
mod definition;
mod dependencies;
mod discovery;
mod entry;
mod events;
mod fleet;
mod forges;
mod keeping;
mod loader;
mod metrics;
mod notice;
mod options;
mod pausing;
mod preview_view;
mod previews;
mod queries;
mod reconciler;
mod recording;
mod records;
mod refusal;
mod repair;
mod report;
mod schedule;
mod slots;
#[cfg(test)]
mod tests;
mod trial;
mod unmanaged;
mod upstreams;
mod view;
mod worker;

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use tokio::sync::broadcast;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::calls::{Calls, StackCalls};
use self::entry::EntryState;
use self::events::EventLog;
use self::keeping::Keeping;
use self::metrics::{Counts, Metrics};
use self::records::RecordCell;
use self::schedule::Spreader;
use self::slots::Slots;
use self::unmanaged::Listings;
use crate::backend::Store;
use crate::cloud_events::{Inbox, RecentRecords};
use crate::engine::Engine;
use crate::history::History;
use crate::provider::Pool;
use crate::source::Sources;

pub use calls::CallBudget;
pub use definition::{Commit, Confinement, Data, Definition, Problem, Resolved, Upstream};
pub use keeping::{EditReview, KeepRequest, Kept, Objection, OtherReplicas, SharedEdits};
pub use notice::Notice;
pub use options::Options;
pub use preview_view::{Preview, PreviewChange, PullPreview, PullPreviews, PullStage};
pub use previews::{MayApprove, StackLink};
pub use records::{LeftState, RecordStore, RecordStoreError};
pub use refusal::Refusal;
pub use repair::{RequestFile, StateEdit};
pub use unmanaged::AllStates;
pub use view::{ChangeDiff, Detail, Diffs, PlanView, PolicyView, View};

/// Runs the cycles of all stacks. Cheap to clone.
#[derive(Clone)]
pub struct Reconciler(Arc<Shared>);

/// The state that the handle, the workers and the commands share.
struct Shared {
    options: Options,
    stacks: Mutex<BTreeMap<String, Arc<Entry>>>,
    /// Stacks that have been removed, but may still be finishing a cycle.
    leaving: Mutex<HashMap<String, Arc<Entry>>>,
    /// The stacks of other replicas.
    elsewhere: Mutex<BTreeMap<String, Upstream>>,
    /// Access to the states of all replicas. Set only if there are other replicas.
    all_states: OnceLock<Weak<dyn AllStates>>,
    /// The name of the stack that owns each state, keyed by the state's identity.
    claims: Mutex<HashMap<String, String>>,
    /// The id of this data directory, which distinguishes its journals from those of any other.
    disk: String,
    recent_records: Arc<RecentRecords>,
    slots: Slots,
    pool: Pool,
    calls: Calls,
    sources: Sources,
    previews: previews::Previews,
    forges: forges::Forges,
    records: Arc<dyn RecordStore>,
    events: EventLog,
    history: History,
    notices: broadcast::Sender<Notice>,
    metrics: Arc<Metrics>,
    leading: AtomicBool,
    /// Whether discovery has yet to scan a source, so that some stacks may be missing.
    has_unscanned_sets: AtomicBool,
    /// Cancelled when this replica stops leading, and then replaced.
    leadership_lost: Mutex<CancellationToken>,
    closing: CancellationToken,
    abort: CancellationToken,
    workers: TaskTracker,
    spreader: Mutex<Spreader>,
}

/// One stack, as its worker shares it with commands, queries and other stacks.
struct Entry {
    name: String,
    added: jiff::Timestamp,
    record: RecordCell,
    counts: Mutex<Counts>,
    calls: Arc<StackCalls>,
    /// The clouds' audit records that concern this stack.
    inbox: Arc<Inbox>,
    engine: Mutex<Weak<Engine>>,
    keeping: Keeping,
    baseline: Mutex<loader::Baseline>,
    previews: previews::StackPreviews,
    /// The state store that a cycle last opened for this stack.
    store: Mutex<Option<Store>>,
    listings: Listings,
    /// Cancelled when the stack is removed, or the daemon begins to stop.
    removed: CancellationToken,
    /// Cancelled once the stack's worker has ended.
    gone: CancellationToken,
    state: EntryState,
}
