//! Finds the encryption keys of a dependency's state, without preparing that unit.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::backend::{RemoteState, module_files};
use super::context::Document;
use super::inputs::pass_inputs;
use super::request::Request;
use super::{Result, if_known};
use crate::backend::{StackKeySources, Surroundings};
use crate::config::Inputs;
use crate::config::encryption::{EncryptionConfig, EncryptionSettings};
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::engine::{Files, Programs, encryption_settings};
use crate::state::encryption::{Cipher, Encryption};

/// The cipher for a dependency's state. `surroundings` are those of the dependency's backend.
pub fn state_cipher(
    request: &Request,
    document: &Document,
    mut surroundings: Surroundings,
    workspace: &str,
) -> Result<Cipher> {
    let mut texts = BTreeMap::new();
    for file in module_files(document, true, "encryption")? {
        texts
            .insert(file.name.rsplit('/').next().unwrap_or_default().to_owned(), file.text.clone());
    }
    if let Some(remote_state) = RemoteState::of(document)?
        && let Some(file) = remote_state.generated_file()?
    {
        texts.extend(file.text.map(|text| (crate::paths::clean(&file.path), text)));
    }
    let first_error = |errors: Diagnostics| {
        let first = errors.iter().find(|diagnostic| diagnostic.is_error()).cloned();
        first.unwrap_or_else(|| Diagnostic::error(errors))
    };
    let Some(config) =
        EncryptionConfig::of_texts(&texts, &surroundings.env).map_err(first_error)?
    else {
        return Ok(Cipher::default());
    };
    let used = config.variables();
    if !used.is_empty() {
        let mut inputs = if_known(document.merged().inputs())?.unwrap_or_default();
        inputs.retain(|name, value| used.contains(name) && value.is_wholly_known());
        pass_inputs(&inputs, &mut surroundings.env);
    }
    let settings =
        evaluate(&config, request, document, &surroundings, workspace).map_err(first_error)?;
    settings.values.iter().for_each(|value| request.secrets.learn(value));
    let programs = Programs {
        allowed: request.programs.are_allowed,
        confinement: request.programs.confinement.clone(),
    };
    let sources = StackKeySources { surroundings, programs: Box::new(programs) };
    Ok(Encryption::new(&settings, Arc::new(sources)).state())
}

fn evaluate(
    config: &EncryptionConfig,
    request: &Request,
    document: &Document,
    surroundings: &Surroundings,
    workspace: &str,
) -> Result<EncryptionSettings, Diagnostics> {
    let confined_to = request.confined.then(|| request.top.clone());
    let dir = document.session.origin(&document.dir);
    let files = Files::new(&dir, &surroundings.env, confined_to.as_slice());
    let (variables, _) = Inputs::collect(&files, &surroundings.env, &[])?.values(&config.root)?;
    encryption_settings(config, &variables, &files, workspace)
}
