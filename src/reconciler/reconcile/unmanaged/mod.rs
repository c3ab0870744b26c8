//! Looks for unmanaged objects beside a stack's cycles, and answers requests about them.
//!
//! A cycle only leaves its engine and its state here. It never waits for a listing.

mod listing;
mod states;
mod task;

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

pub use self::states::AllStates;
pub(super) use self::task::spawn;

use self::listing::Listing;
use super::cycle::Memory;
use super::report::{RunReport, Trigger};
use super::{Entry, Reconciler, Refusal};
use crate::engine::Engine;
use crate::limits::IMPORT_BLOCKS;
use crate::stack::{Action, Phase, Status};
use crate::state::State;
use crate::sync::lock;
use crate::unmanaged::{Freshness, ImportText, Report, Summary};

/// How long a request waits for a listing that is due.
const LISTING_WAIT: Duration = Duration::from_secs(45);

/// The state shared by a stack's worker, its listing task and requests.
#[derive(Default)]
pub(super) struct Listings {
    /// None until a cycle has ended.
    last_cycle: watch::Sender<Option<LastCycle>>,
    last_listing: watch::Sender<Option<Arc<Listing>>>,
    /// Allows one request for import blocks at a time, because each starts providers.
    generating: tokio::sync::Mutex<()>,
}

#[derive(Clone, Default)]
struct LastCycle {
    /// The state as it was last read, in that cycle or an earlier one.
    state: Option<Arc<State>>,
    has_read_state: bool,
    /// A copy of the stack's engine, which stays usable while a cycle loads the next one. It runs
    /// no provider.
    engine: Option<Arc<Engine>>,
    /// How many cycles people have requested. Each is followed by a listing.
    requests: u64,
}

impl Listings {
    pub fn report(&self) -> Option<Arc<Report>> {
        Some(self.last_listing.borrow().as_ref()?.report.clone())
    }

    fn last_cycle(&self) -> LastCycle {
        self.last_cycle.borrow().clone().unwrap_or_default()
    }
}

impl Entry {
    pub(super) fn note_cycle_for_listings(&self, report: &RunReport, memory: &Memory) {
        let state = memory.shared_state();
        let serial_read = report.state.as_ref().map(|summary| summary.serial);
        let has_read_state = state.as_ref().is_some_and(|it| Some(it.serial) == serial_read);
        let lists = self.definition().spec.unmanaged.is_some();
        let engine = if lists { lock(&self.engine).upgrade() } else { None };
        let engine = engine.map(|engine| Arc::new(engine.with_own_processes()));
        let is_requested = report.trigger == Trigger::Request;
        let requests = self.listings.last_cycle().requests + u64::from(is_requested);
        let cycle = LastCycle { state, has_read_state, engine, requests };
        self.listings.last_cycle.send_replace(Some(cycle));
    }

    /// None if the stack does not look for unmanaged objects.
    pub(super) fn unmanaged_summary(&self) -> Option<Summary> {
        self.definition().spec.unmanaged.as_ref()?;
        Some(self.listings.report().map(|report| report.summary()).unwrap_or_default())
    }

    fn is_shown_as_suspended(&self) -> bool {
        self.peek(|view| view.status.phase == Phase::Suspended)
    }

    /// The stack's engine with provider processes of its own, and the stack's state.
    fn listing_engine(&self) -> Result<(Engine, Arc<State>), &'static str> {
        let LastCycle { engine, state, .. } = self.listings.last_cycle();
        match (engine, state) {
            (Some(engine), Some(state)) => Ok((engine.with_own_processes(), state)),
            _ => Err("the stack has not got as far as starting its providers; see its status"),
        }
    }

    /// The last listing. Waits for the next one if the field has changed or a cycle has been
    /// requested since.
    async fn current_listing(&self) -> Result<Arc<Listing>, Refusal> {
        let Some(field) = self.definition().spec.unmanaged.clone() else {
            return Err(Refusal::Failed(format!(
                "{} does not look for unmanaged objects; give it the field `unmanaged`, such as \
                 {{types: [aws_s3_bucket]}}",
                self.name
            )));
        };
        let requests = self.listings.last_cycle().requests;
        let mut listings = self.listings.last_listing.subscribe();
        if !self.is_shown_as_suspended() {
            let is_current = |it: &Arc<Listing>| it.field == field && it.requests >= requests;
            let current = listings.wait_for(|last| last.as_ref().is_some_and(is_current));
            let _ = timeout(LISTING_WAIT, current).await;
        }
        let last = listings.borrow().clone().filter(|it| it.field == field);
        if last.is_none() && self.is_shown_as_suspended() {
            return Err(Refusal::Failed("a suspended stack lists nothing; resume it".into()));
        }
        last.ok_or_else(|| {
            Refusal::Unavailable("the first listing has not ended; try again".into())
        })
    }
}

impl Reconciler {
    /// Adds the stacks of other replicas to those whose states are subtracted.
    pub fn set_all_states(&self, states: Weak<dyn AllStates>) {
        let _ = self.0.all_states.set(states);
    }

    /// The current listing's report. Fails if no type could be listed.
    pub async fn unmanaged(&self, name: &str) -> Result<Arc<Report>, Refusal> {
        let listing = self.active(name)?.current_listing().await?;
        match listing.report.failure() {
            Some(failure) => Err(Refusal::Failed(failure)),
            None => Ok(listing.report.clone()),
        }
    }

    /// Generates import blocks for the objects of the last listing that are still in no state.
    /// Changes nothing.
    pub async fn import_blocks(&self, name: &str) -> Result<ImportText, Refusal> {
        let entry = self.active(name)?;
        let listing = entry.current_listing().await?;
        if let Some(failure) = listing.report.failure() {
            return Err(Refusal::Failed(failure));
        }
        let _turn = entry.listings.generating.lock().await;
        let mut objects = listing.objects.clone();
        let mut gaps = self.0.subtract_states(name, &mut objects, Freshness::Now).await;
        gaps.extend(listing.report.gaps.iter().filter(|gap| gap.type_name.is_some()).cloned());
        let surplus = objects.len().saturating_sub(IMPORT_BLOCKS);
        objects.truncate(IMPORT_BLOCKS);

        let (engine, state) = entry.listing_engine().map_err(|it| Refusal::Failed(it.into()))?;
        let control = listing::control(&entry);
        let generate = engine.import_blocks(&state, &objects, &control);
        let blocks = entry.removed.run_until_cancelled(generate).await;
        let blocks = blocks.ok_or_else(|| Refusal::Unavailable("the stack has stopped".into()))?;
        let mut blocks = blocks.map_err(|errors| Refusal::Failed(errors.to_string()))?;
        if surplus > 0 {
            blocks
                .warnings
                .push(format!("{surplus} more objects are left out; import these first"));
        }
        blocks.warnings.extend(entry.peek(|view| risk_of_second_import(&view.status)));
        let text = blocks.text.trim_start().to_owned();
        Ok(ImportText { text, warnings: blocks.warnings, gaps })
    }
}

/// Warns if the configuration may already import some of the objects. An object whose import is
/// committed but not applied is in no state, and so gets blocks again.
fn risk_of_second_import(status: &Status) -> Option<String> {
    let why = if status.changes.iter().any(|change| change.action == Action::Import) {
        "imports of the stack are yet to be applied"
    } else if !status.checked || status.checked_revision != status.revision {
        "the stack's newest files have not been planned"
    } else {
        return None;
    };
    Some(format!(
        "{why}, so make sure that its configuration does not import these objects already"
    ))
}
