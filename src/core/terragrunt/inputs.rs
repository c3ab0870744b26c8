//! Passes a unit's `inputs` to its root module, as Terragrunt does.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::context::Session;
use crate::address::Name;
use crate::config::VariableArgument;
use crate::environment::Environment;
use crate::value::json::encode_plain;
use crate::value::{self, Entries};

/// Sets `TF_VAR_NAME` for each input, unless it is already set. Returns the inputs' sensitive
/// paths.
pub fn pass_inputs(
    inputs: &Entries,
    env: &mut Environment,
) -> BTreeMap<Name, BTreeSet<value::Path>> {
    let mut sensitive = BTreeMap::new();
    for (name, value) in inputs.iter().filter(|(_, value)| !value.is_null()) {
        let variable = format!("TF_VAR_{name}");
        if env.iter().any(|(set, _)| set == variable) {
            continue;
        }
        // Anything but a string is read back as an expression, in which `${` would be a template.
        let escaped = || encode_plain(value).to_string().replace("$${", "${").replace("${", "$${");
        env.set(variable, value.as_str().map_or_else(escaped, str::to_owned));
        if value.marks_deep().sensitive {
            sensitive.insert(name.clone(), value.sensitive_paths());
        }
    }
    sensitive
}

/// The null inputs that no `.auto.tfvars` file sets. Terragrunt passes null inputs in the first
/// such file, so any other overrides them.
pub fn null_inputs(session: &Session, inputs: &Entries, root: &Path) -> Vec<VariableArgument> {
    let mut nulls: Entries = inputs.clone();
    nulls.retain(|_, value| value.is_null());
    let entries = root.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let is_automatic =
        |path: &PathBuf| path.to_string_lossy().trim_end_matches(".json").ends_with(".auto.tfvars");
    for path in entries
        .filter(|path| !nulls.is_empty() && is_automatic(path) && session.may_read(path))
        .collect::<Vec<_>>()
    {
        let file = super::context::read_text(&path.to_string_lossy(), &path);
        if let Ok(body) = file.and_then(|file| crate::syntax::parse_file(&file)) {
            nulls.retain(|name, _| body.attribute(name).is_none());
        }
    }
    nulls.into_iter().map(|(name, value)| VariableArgument::OptionalValue { name, value }).collect()
}
