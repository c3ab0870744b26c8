//! Plans the end of objects that are no longer declared, were deposed, or are to be destroyed.

use super::managed::{refuse_to_destroy, runs_provisioner};
use super::order::Ties;
use super::refresh::{Handle, Refreshed};
use super::{Action, Change, PlanMode, Planner, Purpose, Reason};
use crate::address::{InstanceAddress, InstanceKey, Mode, ObjectAddress, ProviderConfigAddress};
use crate::config::Repetition;
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::engine::graph::BoundResource;
use crate::engine::walk::bounded;
use crate::provider::{PlanRequest, Remote};
use crate::value::Value;

impl Planner<'_> {
    /// The objects of a declared resource that its instances do not account for.
    pub(super) async fn remove_surplus(&self, resource: &BoundResource) -> Result<(), Diagnostics> {
        if self.options.mode == PlanMode::Destroy || self.purpose == Purpose::Inspect {
            return Ok(());
        }
        let surplus = |address: &&ObjectAddress| {
            address.deposed.is_some() || !self.declares(&address.instance)
        };
        let objects = self.objects.get(&resource.address).into_iter().flatten();
        self.remove_all(objects.filter(surplus).collect()).await
    }

    /// The objects that have no block, or in a destroy, all.
    pub(super) async fn remove_undeclared(&self) -> Result<(), Diagnostics> {
        let all = self.options.mode == PlanMode::Destroy;
        let blocks = self
            .objects
            .iter()
            .filter(|(block, _)| all || !self.run.graph.resources.contains_key(block));
        self.remove_all(blocks.flat_map(|(_, objects)| objects).collect()).await
    }

    pub(super) fn declares(&self, instance: &InstanceAddress) -> bool {
        let draft = self.draft();
        draft
            .expansions
            .get(&instance.resource_address())
            .is_some_and(|all| all.contains(&instance.key))
    }

    async fn remove_all(&self, mut objects: Vec<&ObjectAddress>) -> Result<(), Diagnostics> {
        objects.retain(|address| self.selection.includes(&address.instance));
        objects.sort();
        let results =
            bounded(self.run.width(), objects.len(), |index| self.remove(objects[index])).await;
        let mut errors = Diagnostics::new();
        for (address, result) in objects.iter().zip(results) {
            errors.keep(result.map_err(|errors| errors.map(|error| error.about(address))));
        }
        errors.or(())
    }

    async fn remove(&self, address: &ObjectAddress) -> Result<(), Diagnostics> {
        let (instance, state) = (&address.instance, &self.moves.state);
        let (Some(stored), Some(object)) =
            (self.run.engine.provider_of(state, instance), state.object(address))
        else {
            return Ok(());
        };
        if instance.resource.mode != Mode::Managed {
            self.draft().prior.set_object(address, &stored, None);
            return Ok(());
        }
        let _slot = self.run.slot().await?;
        let resource = self.run.graph.resources.get(&instance.config());
        let provider = self.provider_to_remove_with(resource, instance, stored)?;
        let schemas = self.run.schema(&provider.provider).await?;
        let schema = schemas.resource(Mode::Managed, &instance.resource.type_name)?;
        let meta = resource.map(|r| self.run.provider_meta(r, &self.run.place(&instance.module)));
        let form = resource.map(|resource| &resource.form);
        let handle = Handle {
            address,
            provider: provider.clone(),
            schema: &schema,
            form,
            meta: meta.transpose()?.flatten(),
        };
        let mut memory = self.recall(&handle).await?;
        let Refreshed { current, kept, unread } =
            self.refresh(&handle, object, &mut memory).await?;
        self.remember(address, memory);
        let late = address.deposed.is_some()
            || resource
                .map_or(kept.create_before_destroy, |resource| self.run.creates_first(resource));
        let ties = Ties { stored: kept.dependencies.clone(), late };
        self.keep(&handle, &current, kept)?;
        self.draft().bookkeeping |= current.value.is_null();
        if current.value.is_null() || (self.options.mode == PlanMode::RefreshOnly && !unread) {
            return Ok(());
        }
        let mut change = Change::none(address, &provider, current.value.clone());
        (change.previous_address, change.unread) = (self.moves.origin(instance).cloned(), unread);
        if !unread {
            let removal = self.run.graph.removal(&instance.config()).filter(|_| resource.is_none());
            change.after = Value::null(schema.block.ty.clone());
            change.reason = self.reason(address, resource);
            if removal.is_some_and(|removal| !removal.destroy) {
                change.action = Action::Forget;
            } else {
                resource
                    .filter(|_| address.deposed.is_none() && self.purpose != Purpose::Explain)
                    .map(refuse_to_destroy)
                    .transpose()?;
                change.action = Action::Delete;
                let declared = resource.map(|resource| &resource.provisioners);
                let provisioners = declared.or(removal.map(|removal| &removal.provisioners));
                change.provisions =
                    provisioners.is_some_and(|all| runs_provisioner(all, &change, object.tainted));
                change.private = match schemas.plans_destroy {
                    true => self.plan_delete(&handle, &current).await?,
                    false => current.private,
                };
            }
        }
        self.draft().add(change, ties);
        Ok(())
    }

    /// The one that its block gives. An instance that is no longer declared has no `each` to
    /// choose an instance of a provider with, and keeps the one that is `stored`.
    fn provider_to_remove_with(
        &self,
        resource: Option<&BoundResource>,
        instance: &InstanceAddress,
        stored: ProviderConfigAddress,
    ) -> Result<ProviderConfigAddress, Diagnostic> {
        let Some(resource) = resource else { return Ok(stored) };
        let Some(key) = &resource.provider_key else { return Ok(resource.provider.clone()) };
        let expansion = self.draft().expansions.get(&instance.resource_address()).cloned();
        if let Some(all) = expansion.filter(|all| key.call.is_some() || all.contains(&instance.key))
        {
            let place = self.run.place(&instance.module).with_each(all.each(&instance.key));
            return self.run.provider_for(resource, &place);
        }
        if stored.block() == resource.provider && stored.key != InstanceKey::None {
            return Ok(stored);
        }
        let summary = format!("it was made with {stored}, which its block no longer uses");
        Err(Diagnostic::error(summary).at(&key.expr.span).with_detail(
            "Destroy it before the change of provider, or keep it declared until that is applied.",
        ))
    }

    /// Lets the provider object or warn, and gives its notes.
    async fn plan_delete(
        &self,
        handle: &Handle<'_>,
        prior: &Remote,
    ) -> Result<Vec<u8>, Diagnostics> {
        let null = Value::null(handle.schema.block.ty.clone());
        let request =
            PlanRequest { prior, proposed: &null, config: &null, meta: handle.meta.as_ref() };
        let reply = self.run.lease(&handle.provider).await?.plan(handle.schema, request).await;
        let planned = self.run.answer(reply, handle.subject())?.object;
        if !planned.value.is_null() {
            return Err(handle
                .subject()
                .error("the provider planned an object where it was to plan a delete"));
        }
        Ok(planned.private)
    }

    fn reason(&self, address: &ObjectAddress, resource: Option<&BoundResource>) -> Option<Reason> {
        let instance = &address.instance;
        if address.deposed.is_some() || self.options.mode == PlanMode::Destroy {
            return None;
        }
        Some(match (resource.map(|resource| &resource.block.repetition), &instance.key) {
            (None, _) if self.moves.origin(instance).is_some() => Reason::DeleteBecauseNoMoveTarget,
            (None, _) => Reason::DeleteBecauseNoResourceConfig,
            _ if !self.run.module_exists(&instance.module) => Reason::DeleteBecauseNoModule,
            (Some(Repetition::Enabled(_)), InstanceKey::None) => Reason::DeleteBecauseEnabledFalse,
            (Some(Repetition::Count(_)), InstanceKey::Index(_)) => Reason::DeleteBecauseCountIndex,
            (Some(Repetition::ForEach(_)), InstanceKey::Key(_)) => Reason::DeleteBecauseEachKey,
            _ => Reason::DeleteBecauseWrongRepetition,
        })
    }
}
