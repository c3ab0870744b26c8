//! Evaluates `dependency` and `dependencies` blocks: the units that they name, and those units'
//! outputs.
//!
//! A mock output is an unknown value unless the session asks for mocks. So whatever is computed
//! from a mock is unknown too, and cannot be mistaken for a real value.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::context::{Document, FileScope, Mocks};
use super::merge::{Layers, Lists, Merged, merge_deep};
use super::{Result, UNIT_FILES, absolute, dependency_state, if_known, parent, schema};
use crate::address::Name;
use crate::diagnostic::{Diagnostic, Span};
use crate::value::{Entries, Value};

pub struct Dependency<'a> {
    pub name: Name,
    pub span: Span,
    pub blocks: Layers<'a>,
    scope: FileScope<'a>,
}

#[derive(Clone, Copy, PartialEq)]
enum MockMerge {
    None,
    Shallow,
    DeepMapOnly,
}

/// The directory of the unit at `path`, which may name the directory or the unit's file.
fn unit_dir(document: &Document, path: &str) -> PathBuf {
    let path = absolute(&document.dir, path);
    let is_file = UNIT_FILES.iter().any(|name| path.ends_with(name));
    if is_file { parent(&path).to_owned() } else { path }
}

/// The directories of the units that this unit depends on, as far as they are known.
pub fn directories(document: &Document) -> Result<Vec<PathBuf>> {
    let merged = document.merged();
    let mut all = BTreeSet::new();
    for dependency in Dependency::all(&merged)? {
        if if_known(dependency.is_enabled())? != Some(false) {
            all.extend(if_known(dependency.dir())?);
        }
    }
    for list in merged.layers(&schema::DEPENDENCIES)?.all("paths")? {
        if list.value.is_wholly_known() {
            list.texts()?;
        }
        let known = list.value.parts().filter_map(Value::as_str);
        all.extend(known.map(|path| unit_dir(document, path)));
    }
    Ok(all.into_iter().collect())
}

impl<'a> Dependency<'a> {
    pub fn all(merged: &Merged<'a>) -> Result<Vec<Self>> {
        let dependency = |blocks: Layers<'a>| {
            let strongest = blocks.0.last()?.clone();
            Some(Self {
                name: strongest.label,
                span: strongest.span,
                scope: strongest.scope,
                blocks,
            })
        };
        Ok(merged.by_label(&schema::DEPENDENCY)?.into_iter().filter_map(dependency).collect())
    }

    fn is_enabled(&self) -> Result<bool> {
        Ok(self.blocks.flag("enabled")?.unwrap_or(true))
    }

    fn reads_state(&self) -> Result<bool> {
        Ok(self.is_enabled()? && self.blocks.flag("skip_outputs")? != Some(true))
    }

    fn dir(&self) -> Result<PathBuf> {
        let mut paths = self.blocks.all("config_path")?;
        paths.retain(|path| path.value.as_str() != Some(""));
        let missing = || Diagnostic::error("\"config_path\" is required here").at(&self.span);
        Ok(unit_dir(self.scope.document, &paths.last().ok_or_else(missing)?.text()?))
    }

    /// The dependency's outputs, or an unknown value if none are available.
    pub fn outputs(&self) -> Result<Value> {
        let outputs = || Ok(if_known(self.real_or_mocked())?.unwrap_or_else(Value::dynamic));
        self.scope.memoized(format!("dependency.{}", self.name), outputs)
    }

    fn real_or_mocked(&self) -> Result<Value> {
        let session = self.scope.document.session;
        let Some(effects) = session.effects else { return Ok(Value::dynamic()) };
        let uses_mocks = session.mocks.get() != Mocks::None;
        let (real, merge) = if self.reads_state()? {
            let real = dependency_state::outputs(effects, session, &self.dir()?, &self.span)?;
            (real, self.mock_merge()?)
        } else {
            (Entries::new(), MockMerge::Shallow)
        };
        if real.is_empty() && self.reads_state()? {
            return Ok(match self.mocks()? {
                Some(mocks) if uses_mocks => mocks,
                _ => Value::dynamic(),
            });
        }
        if merge == MockMerge::None {
            return Ok(Value::object(real));
        }
        let mut mocks =
            self.mocks()?.and_then(|mocks| mocks.entries().cloned()).unwrap_or_default();
        if !uses_mocks {
            return Ok(Value::object(with_unknown_additions(&real, &mocks, merge)));
        }
        if merge == MockMerge::Shallow {
            mocks.retain(|name, _| !real.contains_key(name));
        }
        Ok(merge_deep(&Value::object(mocks), &Value::object(real), Lists::Replaced))
    }

    /// The merged `mock_outputs`. `None` if there are none, or they are not allowed for this
    /// command.
    fn mocks(&self) -> Result<Option<Value>> {
        let mut merged: Option<Value> = None;
        for setting in self.blocks.all("mock_outputs")? {
            let stronger = Value::object(setting.entries()?);
            let both = merged.map(|weaker| merge_deep(&weaker, &stronger, Lists::Joined));
            merged = both.or(Some(stronger));
        }
        let session = self.scope.document.session;
        let mut commands = Vec::new();
        for setting in self.blocks.all("mock_outputs_allowed_terraform_commands")? {
            commands.extend(setting.texts()?);
        }
        let is_allowed = commands.is_empty()
            || commands.iter().any(|command| command == session.command)
            || !self.is_enabled()?;
        if is_allowed || session.mocks.get() == Mocks::All { Ok(merged) } else { Ok(None) }
    }

    fn mock_merge(&self) -> Result<MockMerge> {
        let choices = [
            ("no_merge", MockMerge::None),
            ("shallow", MockMerge::Shallow),
            ("deep_map_only", MockMerge::DeepMapOnly),
        ];
        match self.blocks.get("mock_outputs_merge_strategy_with_state")? {
            Some(strategy) => strategy.choice(&choices),
            None if self.blocks.flag("mock_outputs_merge_with_state")? == Some(true) => {
                Ok(MockMerge::Shallow)
            }
            None => Ok(MockMerge::None),
        }
    }

    /// Records why an output is unknown, as the error to report if a setting turns out to need it.
    pub fn note_if_missing(&self, outputs: &Value, key: Option<&str>, span: &Span) -> Result<()> {
        let session = self.scope.document.session;
        let wanted = key.and_then(|key| outputs.get(key));
        let is_absent = key.is_some() && outputs.is_known() && wanted.is_none();
        let is_noted = session.missing_output.borrow().is_some();
        if is_noted || is_absent || wanted.unwrap_or(outputs).is_wholly_known() {
            return Ok(());
        }
        let Some(effects) = session.effects else { return Ok(()) };
        let name = &self.name;
        let error = if self.reads_state()? {
            let dir = self.dir()?;
            let what = wanted.and(key).map_or("outputs".into(), |key| format!("output \"{key}\""));
            let unit = crate::terragrunt::relative(&session.base, &dir);
            Diagnostic::error(format!("the dependency \"{name}\" has no {what} yet"))
                .with_detail(effects.advice_for(&dir, &unit))
        } else {
            Diagnostic::error(format!("the dependency \"{name}\" gives only mock outputs"))
                .with_detail(
                    "A mock output is never applied. Put a fixed value in locals or inputs.",
                )
        };
        session.missing_output.replace(Some(error.at(span)));
        Ok(())
    }
}

/// The real outputs, with an unknown value wherever the mocks would add to them.
fn with_unknown_additions(real: &Entries, mocks: &Entries, merge: MockMerge) -> Entries {
    let mut all = real.clone();
    for (name, mock) in mocks {
        let value = match real.get(name) {
            None => Value::dynamic(),
            Some(value) => match (value.entries(), mock.entries()) {
                (Some(real), Some(mocks)) if merge == MockMerge::DeepMapOnly => {
                    Value::object(with_unknown_additions(real, mocks, merge)).marked(value.marks())
                }
                _ => continue,
            },
        };
        all.insert(name.clone(), value);
    }
    all
}
