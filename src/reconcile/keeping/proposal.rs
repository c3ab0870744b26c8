//! Finds the edits that keep a stack's drift, and proves them in that stack.

use std::collections::BTreeMap;

use super::planner::{EditPlanner, Reading};
use super::{Workbench, pull_request};
use crate::address::{InstanceAddress, Target};
use crate::keep::{
    Candidate, Choice, DriftedValue, Originals, Reason, Search, SecretLines, Tracer, Wish,
    drifted_values,
};
use crate::reconcile::Refusal;
use crate::reconcile::cycle::{CycleError, Loader};
use crate::reconcile::loader::Location;
use crate::stack::{Cause, Pattern};

#[derive(Clone)]
pub struct Wanted {
    /// All, if there are none.
    pub addresses: Vec<Pattern>,
    /// Those that the open pull request keeps already.
    pub also: Vec<Pattern>,
    pub outputs_may_change: bool,
    /// What other stacks have objected to.
    pub ruled_out: Vec<(Candidate, Reason)>,
    /// If set, what is kept is paused in this person's name until the pull request is open.
    pub paused_by: Option<String>,
}

pub struct Proposal {
    pub choice: Choice,
    pub location: Location,
    pub revision: String,
}

/// As with `-target`, a module's address stands for all that is in it.
fn fits(pattern: &Pattern, address: &InstanceAddress) -> bool {
    pattern.matches(address) || pattern.0.parse().is_ok_and(|it: Target| it.contains(address))
}

pub async fn propose(bench: &mut Workbench<'_>, wanted: &Wanted) -> Result<Proposal, Refusal> {
    let reading = bench.read().await?;
    let bench = &*bench;
    let values = wanted_values(bench, &reading, wanted)?;
    let mut wishes = trace(bench, &reading, values).await.map_err(|error| bench.refusal(error))?;
    for wish in &mut wishes {
        wanted.ruled_out.iter().for_each(|(candidate, reason)| wish.rule_out(candidate, reason));
    }
    let planner = EditPlanner { bench, reading: &reading };
    let secret_lines = SecretLines::new(&reading.engine);
    let search = Search::new(&planner, secret_lines, &reading.reference, wanted.outputs_may_change);
    let choice = search.run(wishes).await;
    if let Some(actor) = &wanted.paused_by {
        pull_request::pause_provisionally(bench.entry, &choice, actor).await?;
    }
    Ok(Proposal { choice, location: reading.location, revision: reading.revision })
}

fn wanted_values(
    bench: &Workbench<'_>,
    reading: &Reading,
    wanted: &Wanted,
) -> Result<Vec<DriftedValue>, Refusal> {
    let instances = || reading.plan.changes.iter().map(|change| &change.address.instance);
    let is_unused = |pattern: &&Pattern| !instances().any(|address| fits(pattern, address));
    if let Some(Pattern(unused)) = wanted.addresses.iter().find(is_unused) {
        return Err(Refusal::Invalid(format!("{unused:?} fits none of the stack's resources")));
    }
    let status = bench.entry.status();
    let causes: BTreeMap<_, _> = status.changes.iter().map(|it| (&it.address, it.cause)).collect();
    // Files that no cycle has seen may have edited anything.
    let is_seen = status.checked_revision.as_ref() == Some(&reading.revision);
    let cause_of = |address: &InstanceAddress| match is_seen {
        true => causes.get(&address.to_string()).copied(),
        false => Some(Cause::Config),
    };
    let mut values = drifted_values(&reading.plan, cause_of, reading.engine.secrets());
    if !wanted.addresses.is_empty() {
        let patterns = || wanted.addresses.iter().chain(&wanted.also);
        values.retain(|value| patterns().any(|pattern| fits(pattern, &value.address)));
    }
    Ok(values)
}

async fn trace(
    bench: &Workbench<'_>,
    reading: &Reading,
    values: Vec<DriftedValue>,
) -> Result<Vec<Wish>, CycleError> {
    if values.is_empty() {
        return Ok(Vec::new());
    }
    let Reading { plan, location, .. } = reading;
    // Unlike the stack's own engine, this one comes with the sources of its variables.
    let (engine, inputs) = bench.loader.load_edited(BTreeMap::new(), &plan.prior).await?;
    let schemas = engine.schemas(Some(plan), &plan.prior).await;
    let schemas = schemas.map_err(|error| CycleError::Configuration(error.into()))?;
    let evaluation = Box::pin(engine.evaluation(&plan.prior, plan.timestamp, &bench.control));
    let evaluation = evaluation.await.map_err(CycleError::Configuration)?;
    let unit = bench.loader.unit();
    let unit_reader = bench.loader.unit_reader()?;
    let config = engine.config();
    let originals = Originals::new(&location.top, &location.dir, unit.as_deref(), &config.snapshot);
    let tracer = Tracer::new(config, &evaluation, &inputs, unit_reader.as_ref(), originals);
    Ok(values.into_iter().filter_map(|value| tracer.wish(value, plan, &schemas)).collect())
}
