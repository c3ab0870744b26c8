//! Runs the pipeline as far as the decision, for a plan that will never be applied.

use std::sync::Arc;

use super::planned::{PlanPhase, Planned};
use super::{Context, CycleError, Loader, Memory, load, plan, scrubber};
use crate::reconcile::PlanView;
use crate::reconcile::report::plan_view;
use crate::reconcile::upstreams::Upstreams;
use crate::stack::Findings;
use crate::state::State;

pub struct TrialPlan {
    pub findings: Arc<Findings>,
    /// Every change, with sensitive values hidden. It has no approval id.
    pub view: PlanView,
    /// What a reader should know of how this plan differs from a real one.
    pub notes: Vec<String>,
    pub read_error: Option<String>,
}

pub async fn trial(
    context: &Context<'_>,
    loader: &mut dyn Loader,
    state: &State,
) -> Result<TrialPlan, CycleError> {
    let upstreams = Upstreams::default();
    let source = loader.read_source(false).await?;
    let opened = loader.open(&upstreams.outputs, true).await?;
    let stack = load::start(loader, source, opened, &upstreams, state).await?;
    let memory = &mut Memory::default();
    let Planned { plan, findings, .. } =
        plan::plan(context, loader, &stack, state, PlanPhase::Preview, memory).await?;
    // Drop the approval, or the view would have the text of only the changes that wait for it.
    let mut whole = Arc::unwrap_or_clone(findings.clone());
    whole.decision.approval = None;
    let view = plan_view(&plan, &whole, &stack.engine).await;
    let read_error = scrubber(loader).failure_if_any(&plan.diagnostics).map(|it| it.message);
    Ok(TrialPlan { findings, view, notes: Vec::new(), read_error })
}
