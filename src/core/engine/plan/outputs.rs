//! What becomes of the root module's outputs.

use std::collections::{BTreeMap, BTreeSet};

use super::{Action, OutputChange, PlanMode, Planner};
use crate::address::Name;
use crate::engine::run::{same, store_output};
use crate::value::{Type, Value};

impl Planner<'_> {
    /// Also puts those that are known in the prior state.
    pub(super) fn plan_outputs(&self) -> BTreeMap<Name, OutputChange> {
        let declared = &self.run.engine.config.root.outputs;
        let names: BTreeSet<&Name> = declared.keys().chain(self.stored.outputs.keys()).collect();
        names.into_iter().filter_map(|name| Some((name.clone(), self.plan_output(name)?))).collect()
    }

    fn plan_output(&self, name: &Name) -> Option<OutputChange> {
        let null = || Value::null(Type::Dynamic);
        let stored = self.stored.outputs.get(name);
        let before = stored.map_or_else(null, |output| output.value.clone());
        let was_sensitive = stored.is_some_and(|output| output.sensitive);
        let declared = self.run.engine.config.root.outputs.get(name);
        let Some(declared) = declared.filter(|_| self.options.mode != PlanMode::Destroy) else {
            let delete = OutputChange {
                action: Action::Delete,
                before,
                after: null(),
                sensitive: was_sensitive,
                caused_by_drift: false,
            };
            return Some(delete).filter(|_| stored.is_some() && !self.selection.is_partial());
        };
        let value = self.run.root_output(name)?;
        // The state says only what is declared, as Terraform's would, so that neither tool finds
        // a change after the other. The change is hidden if the value is sensitive for any reason.
        let is_sensitive = declared.sensitive || value.marks_deep().sensitive;
        let after = value.unmarked_deep();
        if after.is_wholly_known() {
            store_output(&mut self.draft().prior, name, &after, declared.sensitive);
        }
        let action = match stored {
            _ if before.is_null() && after.is_null() => Action::NoOp,
            None => Action::Create,
            Some(_) if same(&before, &after) && was_sensitive == declared.sensitive => Action::NoOp,
            Some(_) => Action::Update,
        };
        Some(OutputChange {
            action,
            before,
            after,
            sensitive: was_sensitive || is_sensitive,
            caused_by_drift: false,
        })
    }
}
