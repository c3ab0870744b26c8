//! Renders a plan and outputs for the API, the dashboard and dependants, with secrets hidden.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::engine::{self, Engine, Plan, Schemas, Secrets};
use crate::reconcile::view::ShownOutputs;
use crate::reconcile::{ChangeDiff, Diffs, PlanView};
use crate::render::{
    TextOptions, change_page, drift_page, mask_new_values, masked_plan, masked_value, output_page,
    plan_text, redacted_change, value_text,
};
use crate::stack::{Findings, Offer, Output, Outputs, Proposal, Subject};
use crate::state::State;

pub async fn plan_view(plan: &Plan, findings: &Findings, engine: &Engine) -> PlanView {
    let Findings { proposals, decision, .. } = findings;
    if proposals.is_empty() {
        return PlanView::default();
    }
    let only = decision.approval.as_ref().map(|approval| {
        let reads = plan.changes.iter().filter(|it| it.action == engine::Action::Read);
        let objects = approval.subjects.iter().filter_map(Subject::object);
        objects.chain(reads.map(|it| &it.address)).cloned().collect::<BTreeSet<_>>()
    });
    let schemas = engine.schemas(Some(plan), &plan.prior).await.unwrap_or_default();
    let masked = without_secrets(plan, findings, &schemas, engine);
    let changes = proposals.iter().filter_map(|it| masked.change(it.subject.object()?));
    let offered = decision.approval.as_ref().filter(|approval| !approval.is_granted());
    PlanView {
        approval_id: offered.map(|approval| approval.id.clone()),
        changes: proposals.iter().map(|it| findings.change(it)).collect(),
        text: plan_text(
            &masked,
            &schemas,
            &TextOptions { colour: false, only, notes_provisioners: true },
        ),
        resource_changes: changes.map(redacted_change).collect(),
        diffs: diffs(findings, &masked, &schemas).into(),
        offer: decision
            .approval
            .as_ref()
            .map(|it| (it.id.clone(), Arc::new(Offer::new(it.subjects.clone(), plan)))),
    }
}

/// The text of every change in the plan, whether it is applied or waits.
pub async fn whole_plan_text(plan: &Plan, findings: &Findings, engine: &Engine) -> Arc<str> {
    let schemas = engine.schemas(Some(plan), &plan.prior).await.unwrap_or_default();
    let masked = without_secrets(plan, findings, &schemas, engine);
    let options = TextOptions { colour: false, only: None, notes_provisioners: true };
    plan_text(&masked, &schemas, &options).into()
}

fn without_secrets(plan: &Plan, findings: &Findings, schemas: &Schemas, engine: &Engine) -> Plan {
    let mut masked = masked_plan(plan, schemas, engine.secrets());
    if findings.revision.fallback.is_some() {
        mask_new_inputs(&mut masked, &findings.proposals);
    }
    masked
}

/// Hides new values, except in corrections of drift. An earlier revision is planned with the
/// current variables, and only the newest revision may declare which of those are sensitive.
fn mask_new_inputs(plan: &mut Plan, proposals: &[Proposal]) {
    let corrections: BTreeSet<&Subject> =
        proposals.iter().filter(|it| it.only_drift).map(|it| &it.subject).collect();
    for change in &mut plan.changes {
        if !corrections.contains(&Subject::Object(change.address.clone())) {
            mask_new_values(&change.before, &mut change.after);
        }
    }
    for (name, output) in &mut plan.outputs {
        if !corrections.contains(&Subject::Output(name.clone())) {
            mask_new_values(&output.before, &mut output.after);
        }
    }
}

/// `plan` is the masked copy of the plan that `findings` came from.
fn diffs(findings: &Findings, plan: &Plan, schemas: &Schemas) -> Diffs {
    let Findings { proposals, decision, .. } = findings;
    let diff = |proposal: &Proposal| {
        let page = match &proposal.subject {
            Subject::Object(address) => plan.change(address).map(|it| change_page(it, schemas)),
            Subject::Output(name) => plan.outputs.get(name).map(|it| output_page(name, it)),
        };
        ChangeDiff {
            change: findings.change(proposal),
            of_object: proposal.subject.object().is_some(),
            asked: decision.asks_for(&proposal.subject),
            page: page.unwrap_or_default(),
        }
    };
    Diffs { changes: proposals.iter().map(diff).collect(), drift: drift_page(plan, schemas) }
}

/// A state's outputs as dependants get them. An output that comes from a Secret is sensitive even
/// if the state does not say so. Until `engine` has evaluated an output, it counts as sensitive if
/// it is in `hidden` or its value contains a known secret.
pub(super) fn published_outputs(
    state: &State,
    engine: Option<&Engine>,
    secrets: &Secrets,
    hidden: &BTreeSet<String>,
) -> Outputs {
    let mut outputs = Outputs::new();
    for (name, stored) in &state.outputs {
        let holds_secret = match engine.and_then(|it| it.output_holds_sensitive_value(name)) {
            Some(evaluated) => evaluated,
            None => {
                hidden.contains(&**name)
                    || masked_value(&stored.value, secrets).marks_deep().sensitive
            }
        };
        let sensitive = stored.sensitive || holds_secret;
        outputs.insert(name.to_string(), Output { value: stored.value.clone(), sensitive });
    }
    outputs
}

/// The published outputs as the dashboard shows them.
pub(super) fn shown_outputs(outputs: &Outputs, secrets: &Secrets) -> ShownOutputs {
    let mut shown = ShownOutputs::new();
    for (name, output) in outputs {
        let text = (!output.sensitive).then(|| value_text(&masked_value(&output.value, secrets)));
        shown.insert(name.clone(), text);
    }
    shown
}
