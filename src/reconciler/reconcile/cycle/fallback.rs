//! What a stack can still do when its newest revision is broken, or when it is suspended.

use super::state::seen;
use super::{Context, CycleError, Loader, Memory, load};
use crate::diagnostic::Diagnostic;
use crate::engine::is_failed_condition;
use crate::reconcile::report::{Ending, RevisionProblem, Scrubber, StateSummary};
use crate::stack::{Continuity, Fallback, Reason, continuity};

/// Describes what is wrong with the newest revision, if the error is one that an earlier revision
/// may not have.
pub async fn revision_problem(
    context: &Context<'_>,
    loader: &dyn Loader,
    error: &CycleError,
    scrubber: &Scrubber,
) -> Option<RevisionProblem> {
    let mut failure = match error {
        CycleError::FailsUntilDependency(wait) => {
            return Some(RevisionProblem::AwaitsDependency(wait.clone()));
        }
        CycleError::Configuration(errors) => scrubber.failure(errors),
        CycleError::Settings(_) => scrubber.failure(&Diagnostic::error(error).into()),
        CycleError::Backend(cause) if cause.is_about_encryption() => {
            scrubber.failure(&Diagnostic::error(error).into())
        }
        _ => return None,
    };
    let record = context.record.get().await.ok()?;
    if let Some(commit) = loader.source()?.commit
        && record.applied_revision() != Some(&commit.id)
    {
        failure.message = format!("commit {}: {}", commit.id, failure.message);
    }
    Some(RevisionProblem::Failed(failure))
}

/// What a fallback may do after `error`. If a condition of the newest revision failed, it may
/// reject the very value that a correction would write, so nothing is corrected.
pub fn allowed_after(error: &CycleError) -> Fallback {
    match error {
        CycleError::Configuration(errors) if errors.iter().any(is_failed_condition) => {
            Fallback::OnlyReports
        }
        _ => Fallback::Corrects,
    }
}

/// Whether the run on the earlier revision has a result worth reporting in place of the newest
/// revision's problem.
pub fn is_worth_reporting(ending: &Ending) -> bool {
    !matches!(
        ending,
        Ending::Failed(Reason::PlanFailed | Reason::SourceFailed, _) | Ending::Blocked(_)
    )
}

/// Reads the state of a suspended stack, for its dependants. Writes nothing, and starts no
/// provider.
pub async fn read_suspended_state(
    context: &Context<'_>,
    loader: &mut dyn Loader,
    memory: &mut Memory,
) -> Result<Option<StateSummary>, CycleError> {
    if memory.has_published_state && !context.fleet.has_dependants() {
        return Ok(None);
    }
    let record = context.record.get().await?;
    let Some(known) = record.state() else { return Ok(None) };
    load::validate(context)?;
    let source = loader.read_source(false).await?;
    let upstreams = context.fleet.upstreams(&source).unwrap_or_default();
    let opened = match loader.open(&upstreams.outputs, false).await {
        Err(CycleError::Configuration(_)) if loader.fall_back(Fallback::OnlyReports).await? => {
            loader.read_source(false).await?;
            loader.open(&upstreams.outputs, false).await?
        }
        opened => opened?,
    };
    let state = context.unless_stopped(opened.store.read()).await??.unwrap_or_default();
    if opened.store.identity() == known.identity {
        memory.opened_store = Some(opened.store.clone());
    }
    let continuity = continuity(Some(known), &seen(&opened, &state));
    if !matches!(continuity, Continuity::Unbroken | Continuity::Written) {
        return Ok(None);
    }
    memory.has_published_state = true;
    let resources = state.managed_instances().map(|it| it.to_string()).collect();
    Ok(Some(StateSummary::new(
        &state,
        resources,
        loader.engine().as_deref(),
        &loader.secrets(),
        record.hidden_outputs(),
    )))
}
