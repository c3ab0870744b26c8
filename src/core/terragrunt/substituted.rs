//! Evaluates a prepared unit's inputs as they would be after an edit of its files. Nothing is
//! written.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::context::{Document, Session};
use super::effects::Effects;
use super::inputs::pass_inputs;
use super::prepare::in_session;
use super::request::Request;
use super::{Result, Unit, expose, stacks};
use crate::config::VariableArgument;
use crate::diagnostic::Diagnostic;
use crate::engine::ProjectOptions;
use crate::files::Substitutes;
use crate::value::Entries;

impl Unit {
    /// Puts the edited inputs in `options`, which [`Unit::adapt`] has made. `request` is the
    /// request that the unit was prepared from. Fails if the edit changes any other setting of the
    /// unit.
    pub fn substitute_inputs<'a>(
        &'a self,
        request: Request,
        substitutes: Substitutes,
        options: &'a mut ProjectOptions,
    ) -> BoxFuture<'a, Result<(), Diagnostic>> {
        Box::pin(async move {
            let request = Arc::new(request);
            let evaluate =
                |session: &Session, effects: &Effects| edited_inputs(session, effects, substitutes);
            let inputs = in_session(request.clone(), evaluate).await.0?;
            let is_input = |name: &str| {
                name.starts_with("TF_VAR_")
                    && !self.own_variables.contains(name)
                    && request.install.env.iter().all(|(given, _)| given != name)
            };
            options.install.env = self.env.iter().filter(|(name, _)| !is_input(name)).collect();
            pass_inputs(&inputs, &mut options.install.env);
            // A null input is passed as an argument, which would override its new value in the
            // environment.
            options.variables.retain(|variable| match variable {
                VariableArgument::OptionalValue { name, value } if value.is_null() => {
                    inputs.get(name).is_none_or(|input| input.is_null())
                }
                _ => true,
            });
            Ok(())
        })
    }
}

fn edited_inputs(
    session: &Session,
    effects: &Effects,
    substitutes: Substitutes,
) -> Result<Entries> {
    let dir = &effects.request.dir;
    stacks::assume_generated(session, dir)?;
    let settings_before = other_settings(&Document::unit(session, dir)?)?;

    effects.refuses_new_programs.set(true);
    session.substitutes.replace(substitutes);
    session.configs.take();
    let document = Document::unit(session, dir)?;
    let settings = other_settings(&document)?;
    if let Some(name) =
        settings.keys().find(|name| settings_before.get(*name) != settings.get(*name))
    {
        return Err(Diagnostic::error(format!("it would also change the unit's {name}")).into());
    }
    document.merged().inputs()
}

fn other_settings(document: &Document) -> Result<Entries> {
    let whole = expose::whole(document.scope())?;
    let mut settings = whole.entries().cloned().unwrap_or_default();
    settings.retain(|name, _| !matches!(&**name, "inputs" | "locals"));
    Ok(settings)
}
