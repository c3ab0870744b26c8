//! Finds the edits that keep a stack's drift, and verifies them by planning that stack.

use std::collections::BTreeMap;

use super::planner::{EditPlanner, StackReading};
use super::{JobContext, pauses};
use crate::address::{InstanceAddress, Target};
use crate::keep::{
    Candidate, DriftedValue, EditableFiles, KeepTarget, Reason, Search, SearchResult, SecretLines,
    Tracer, drifted_values,
};
use crate::reconcile::Refusal;
use crate::reconcile::cycle::{CycleError, Loader};
use crate::reconcile::loader::Location;
use crate::stack::{Cause, Pattern};

#[derive(Clone)]
pub struct ProposalRequest {
    /// The resources whose drift to keep. Empty means all of them.
    pub addresses: Vec<Pattern>,
    /// The resources whose drift the open pull request already keeps.
    pub also: Vec<Pattern>,
    pub outputs_may_change: bool,
    /// The candidate edits that other stacks have objected to.
    pub ruled_out: Vec<(Candidate, Reason)>,
    /// If set, the kept resources are paused in this person's name until the pull request is open.
    pub paused_by: Option<String>,
}

pub struct Proposal {
    pub choice: SearchResult,
    pub location: Location,
    pub revision: String,
}

/// As with `-target`, a module's address matches everything in the module.
fn fits(pattern: &Pattern, address: &InstanceAddress) -> bool {
    pattern.matches(address) || pattern.0.parse().is_ok_and(|it: Target| it.contains(address))
}

pub async fn propose(
    context: &mut JobContext<'_>,
    wanted: &ProposalRequest,
) -> Result<Proposal, Refusal> {
    let reading = context.read().await?;
    let context = &*context;
    let values = wanted_values(context, &reading, wanted)?;
    let mut wishes =
        trace(context, &reading, values).await.map_err(|error| context.refusal(error))?;
    for wish in &mut wishes {
        wanted.ruled_out.iter().for_each(|(candidate, reason)| wish.rule_out(candidate, reason));
    }
    let planner = EditPlanner { context, reading: &reading };
    let secret_lines = SecretLines::new(&reading.engine);
    let search = Search::new(&planner, secret_lines, &reading.reference, wanted.outputs_may_change);
    let choice = search.run(wishes).await;
    if let Some(actor) = &wanted.paused_by {
        pauses::pause_provisionally(context.entry, &choice, actor).await?;
    }
    Ok(Proposal { choice, location: reading.location, revision: reading.revision })
}

fn wanted_values(
    context: &JobContext<'_>,
    reading: &StackReading,
    wanted: &ProposalRequest,
) -> Result<Vec<DriftedValue>, Refusal> {
    let instances = || reading.plan.changes.iter().map(|change| &change.address.instance);
    let is_unused = |pattern: &&Pattern| !instances().any(|address| fits(pattern, address));
    if let Some(Pattern(unused)) = wanted.addresses.iter().find(is_unused) {
        return Err(Refusal::Invalid(format!("{unused:?} fits none of the stack's resources")));
    }
    let status = context.entry.status();
    let causes: BTreeMap<_, _> = status.changes.iter().map(|it| (&it.address, it.cause)).collect();
    // If no cycle has checked these files, any change may come from an edit.
    let is_seen = status.checked_revision.as_ref() == Some(&reading.revision);
    let cause_of = |address: &InstanceAddress| {
        if is_seen { causes.get(&address.to_string()).copied() } else { Some(Cause::Config) }
    };
    let mut values = drifted_values(&reading.plan, cause_of, reading.engine.secrets());
    if !wanted.addresses.is_empty() {
        let patterns = || wanted.addresses.iter().chain(&wanted.also);
        values.retain(|value| patterns().any(|pattern| fits(pattern, &value.address)));
    }
    Ok(values)
}

async fn trace(
    context: &JobContext<'_>,
    reading: &StackReading,
    values: Vec<DriftedValue>,
) -> Result<Vec<KeepTarget>, CycleError> {
    if values.is_empty() {
        return Ok(Vec::new());
    }
    let StackReading { plan, location, .. } = reading;
    // Load a second engine, because the stack's own does not come with the sources of its
    // variables.
    let (engine, inputs) = context.loader.load_edited(BTreeMap::new(), &plan.prior).await?;
    let schemas = engine.schemas(Some(plan), &plan.prior).await;
    let schemas = schemas.map_err(|error| CycleError::Configuration(error.into()))?;
    let evaluation = Box::pin(engine.evaluation(&plan.prior, plan.timestamp, &context.control));
    let evaluation = evaluation.await.map_err(CycleError::Configuration)?;
    let unit = context.loader.unit();
    let unit_reader = context.loader.unit_reader()?;
    let config = engine.config();
    let originals =
        EditableFiles::new(&location.top, &location.dir, unit.as_deref(), &config.snapshot);
    let tracer = Tracer::new(config, &evaluation, &inputs, unit_reader.as_ref(), originals);
    Ok(values.into_iter().filter_map(|value| tracer.trace(value, plan, &schemas)).collect())
}
