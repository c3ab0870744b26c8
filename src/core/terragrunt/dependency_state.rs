//! Finds the state of a unit that another unit depends on, and reads its outputs.

use std::path::Path;

use super::arguments::ExtraArguments;
use super::context::{Document, Mocks, Session, read_text};
use super::effects::Effects;
use super::request::Outputs;
use super::source::Layout;
use super::{Result, UnitError, aws_role, backend, encryption, stacks};
use crate::backend::{BackendError, DEFAULT_WORKSPACE, Settings, Store, Surroundings};
use crate::diagnostic::{Diagnostic, Span};
use crate::value::{Entries, Marks, Value};

pub async fn read_outputs(store: &Store) -> Result<Outputs, BackendError> {
    let outputs = store.read().await?.unwrap_or_default().outputs.into_iter();
    let marks = |sensitive| Marks { sensitive, ephemeral: false };
    Ok(outputs.map(|(name, output)| (name, output.value.marked(marks(output.sensitive)))).collect())
}

/// The outputs in the state of the unit in `dir`. Empty if it has none yet.
pub fn outputs(effects: &Effects, session: &Session, dir: &Path, span: &Span) -> Result<Outputs> {
    if let Some(known) = effects.outputs.borrow().get(dir) {
        return Ok(known.clone());
    }
    // A mock must not decide which state is read.
    let mocks = session.mocks.replace(Mocks::None);
    let read = session.within(dir, || read_state(effects, session, dir));
    session.mocks.set(mocks);
    let outputs = read.map_err(|error| match error {
        UnitError::Invalid(error) => UnitError::Invalid(error.at(span)),
        unknown => unknown,
    })?;
    outputs.values().for_each(|value| effects.request.secrets.learn(value));
    effects.outputs.borrow_mut().insert(dir.to_owned(), outputs.clone());
    Ok(outputs)
}

fn read_state(effects: &Effects, session: &Session, dir: &Path) -> Result<Outputs> {
    if let Some(outputs) = effects.request.stack_outputs.get(dir) {
        return Ok(outputs.clone());
    }
    stacks::assume_generated(session, dir)?;
    let document = Document::unit(session, dir)?;
    let local = || Settings { kind: "local".into(), values: Entries::new() };
    let mut settings = backend::settings(&document, true)?.unwrap_or_else(local);
    let unit = super::relative(&session.base, dir);
    if !settings.values.values().all(Value::is_wholly_known) {
        return Err(match session.missing_output.borrow().clone() {
            Some(missing) => UnitError::Unknown(missing),
            None => Diagnostic::error(format!("cannot tell where the state of {unit} is"))
                .with_detail(
                    "Its backend block must have only constants, or come from remote_state.",
                )
                .into(),
        });
    }
    let mut env = session.env.clone();
    for (name, value) in ExtraArguments::of(&document, "output")?.env {
        env.set(name, value);
    }
    let mut root = dir.to_owned();
    let from_env = env.get("TF_WORKSPACE").map(str::to_owned);
    let mut workspace = effects.request.workspace.clone().or(from_env);
    // A remote state can be read even if the unit's source cannot be evaluated.
    let layout = match Layout::of(&document) {
        Err(_) if settings.kind != "local" => None,
        layout => Some(layout?),
    };
    if let Some(layout) = layout {
        let runs_in_place = backend::runs_in_place(&document, &layout)?;
        if !runs_in_place && layout.working_dir().is_dir() {
            root = layout.working_dir();
        }
        workspace = workspace.or_else(|| selected_workspace(session, &root));
        let name = workspace.as_deref().unwrap_or(DEFAULT_WORKSPACE);
        settings = backend::place_local_state(&settings, name, &layout, runs_in_place)?;
    }
    let path = settings.values.get("path").and_then(Value::as_str).map(Path::new);
    if let Some(kept) = &effects.request.kept_outputs
        && settings.kind == "local"
        && path.is_some_and(|path| path.starts_with(&session.top))
    {
        if !kept.contains_key(dir) {
            effects.unreachable_states.borrow_mut().insert(dir.to_owned());
        }
        return Ok(kept.get(dir).cloned().unwrap_or_default());
    }
    if settings.kind != "local" {
        aws_role::assume_role(effects, &document, &mut env)?;
    }
    let surroundings = Surroundings { root, env, ..effects.request.surroundings.clone() };
    let workspace = workspace.as_deref().unwrap_or(DEFAULT_WORKSPACE);
    let failed =
        |cause| Diagnostic::error(format!("cannot read the state of {unit}")).with_detail(cause);
    let mut store =
        effects.block_on(Store::open(&settings, workspace, &surroundings))?.map_err(failed)?;
    let mut read = effects.block_on(read_outputs(&store))?;
    if read.as_ref().is_err_and(BackendError::is_about_encryption) {
        let cipher = encryption::state_cipher(effects.request, &document, surroundings, workspace)?;
        store = store.encrypted_by(cipher);
        read = effects.block_on(read_outputs(&store))?;
    }
    let outputs = read.map_err(failed)?;
    effects.states.borrow_mut().push((store, outputs.clone()));
    Ok(outputs)
}

/// The workspace that `workspace select` has chosen in `root`.
fn selected_workspace(session: &Session, root: &Path) -> Option<String> {
    let file = root.join(".terraform/environment");
    if !session.may_read(&file) {
        return None;
    }
    let text = read_text("", &file).ok()?;
    Some(text.text.trim().to_owned()).filter(|name| !name.is_empty())
}
