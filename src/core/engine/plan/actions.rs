//! Plans the invocation of actions: those that changes trigger, and those that `-invoke` names.

use serde::{Deserialize, Serialize};

use super::{Action, Planner, Purpose};
use crate::address::{
    ConfigResource, InstanceAddress, InstanceKey, ObjectAddress, ProviderConfigAddress,
    ResourceAddress, Target,
};
use crate::config::{ActionEvent, ActionRef, ActionTrigger};
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::engine::run::{Place, Subject, instance_key, with_marks};
use crate::eval::evaluate;
use crate::value::convert::convert;
use crate::value::{Type, Value};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invocation {
    pub address: InstanceAddress,
    pub provider: ProviderConfigAddress,
    /// With its sensitive marks, and without its write-only parts.
    pub config: Value,
    /// None for `-invoke`.
    pub trigger: Option<Trigger>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Trigger {
    pub event: ActionEvent,
    /// The position of the `action_trigger` block in its resource.
    pub block_index: usize,
    /// The position of the action in that block's list.
    pub list_index: usize,
}

impl Invocation {
    /// Whether it comes before the change that triggers it.
    pub fn is_before(&self) -> bool {
        self.trigger.is_some_and(|trigger| trigger.event.is_before())
    }
}

impl Planner<'_> {
    /// Adds to each change of a resource the invocations that it triggers.
    pub(super) async fn trigger_actions(&self, block: &ConfigResource) -> Result<(), Diagnostics> {
        let Some(resource) = self.run.graph.resources.get(block) else { return Ok(()) };
        if self.purpose != Purpose::Plan {
            return Ok(());
        }
        for (address, creates, place) in self.creates_and_updates(block) {
            let planned = self.triggered(&resource.block.action_triggers, creates, &place).await;
            let planned = planned.map_err(|errors| errors.map(|error| error.about(&address)))?;
            if let Some((change, _)) = self.draft().changes.get_mut(&address) {
                change.invocations = planned;
            }
        }
        Ok(())
    }

    /// Each with whether it creates an object, as a replacement does too.
    fn creates_and_updates(&self, block: &ConfigResource) -> Vec<(ObjectAddress, bool, Place<'_>)> {
        let draft = self.draft();
        let mut found = Vec::new();
        for module in self.run.module_instances(&block.module).iter() {
            let address =
                ResourceAddress { module: module.clone(), resource: block.resource.clone() };
            let Some(expansion) = draft.expansions.get(&address) else { continue };
            for change in draft.changes_of(&address) {
                let creates = change.action == Action::Create || change.action.is_replace();
                if creates || change.action == Action::Update {
                    let each = expansion.each(&change.address.instance.key);
                    let place = self.run.place(module).with_each(each);
                    found.push((change.address.clone(), creates, place));
                }
            }
        }
        found
    }

    async fn triggered(
        &self,
        triggers: &[ActionTrigger],
        creates: bool,
        place: &Place<'_>,
    ) -> Result<Vec<Invocation>, Diagnostics> {
        let mut invocations = Vec::new();
        for (block_index, trigger) in triggers.iter().enumerate() {
            let mut events = trigger.events.clone();
            events.retain(|event| event.is_of_create() == creates);
            if events.is_empty() || !condition_holds(trigger, place)? {
                continue;
            }
            for (list_index, named) in trigger.actions.iter().enumerate() {
                let planned = self.plan_invocation(&action_address(named, place)?).await;
                let planned = planned.map_err(|errors| errors.map(|it| it.at(&named.span)))?;
                invocations.extend(events.iter().map(|&event| Invocation {
                    trigger: Some(Trigger { event, block_index, list_index }),
                    ..planned.clone()
                }));
            }
        }
        Ok(invocations)
    }

    /// The invocations that `-invoke` asks for. Every name must have its value by now.
    pub(super) async fn requested_invocations(&self) -> Result<Vec<Invocation>, Diagnostics> {
        let (whole, key) = match &self.options.invoke {
            Some(Target::Resource(address)) => (address.clone(), None),
            Some(Target::Instance(address)) => (address.resource_address(), Some(&address.key)),
            _ => return Ok(Vec::new()),
        };
        let keys = self.draft().expansions.get(&whole).map(|expansion| expansion.keys());
        let missing = || Diagnostic::error(format!("{whole} does not exist in the configuration"));
        let keys = keys.ok_or_else(missing)?;
        let mut invocations = Vec::new();
        for key in key.map_or(keys, |key| vec![key.clone()]) {
            let invocation = self.plan_invocation(&whole.instance(key)).await?;
            if !invocation.config.is_wholly_known() {
                let summary = format!("{} has arguments that are unknown", invocation.address);
                let advice = "Apply what it refers to first.";
                return Err(Diagnostic::error(summary).with_detail(advice).into());
            }
            invocations.push(invocation);
        }
        Ok(invocations)
    }

    async fn plan_invocation(&self, address: &InstanceAddress) -> Result<Invocation, Diagnostics> {
        let expansion = self.draft().expansions.get(&address.resource_address()).cloned();
        let (action, place) = self.run.action(address, expansion.as_ref())?;
        let provider = self.run.provider_for(action, &place)?;
        let config = self.run.arguments(action, &place)?;
        let _slot = self.run.slot().await?;
        let reply = self.run.lease(&provider).await?.plan_action(&action.schema, &config).await;
        self.run.answer(reply, Subject { address, form: Some(&action.form) })?;
        let config =
            with_marks(&action.schema.block, &config.unmarked_deep(), &config.sensitive_paths());
        Ok(Invocation { address: address.clone(), provider, config, trigger: None })
    }
}

fn condition_holds(trigger: &ActionTrigger, place: &Place<'_>) -> Result<bool, Diagnostic> {
    let Some(expr) = &trigger.condition else { return Ok(true) };
    let value = evaluate(expr, place)?;
    let problem = match convert(&value, &Type::Bool).map(|value| value.as_bool()) {
        _ if value.marks().ephemeral => "cannot be ephemeral",
        Ok(Some(holds)) => return Ok(holds),
        _ if !value.is_known() => "must be known when planning",
        _ => "must be true or false",
    };
    Err(Diagnostic::error(format!("the condition of an action_trigger {problem}")).at(&expr.span))
}

fn action_address(named: &ActionRef, place: &Place<'_>) -> Result<InstanceAddress, Diagnostic> {
    let key = match &named.key {
        Some(key) => instance_key(&evaluate(key, place)?).map_err(|error| error.at(&key.span))?,
        None => InstanceKey::None,
    };
    Ok(InstanceAddress { module: place.module.clone(), resource: named.action.clone(), key })
}
