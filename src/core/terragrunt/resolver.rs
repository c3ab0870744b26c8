//! Resolves the names in a Terragrunt file: `local`, `include`, `dependency`, `feature` and
//! `values`.

use std::path::{Path, PathBuf};

use super::context::FileScope;
use super::dependency::Dependency;
use super::merge::Merged;
use super::scope::{Resolved, member};
use super::section::Section;
use super::{Result, absolute, expose, functions, if_known, parent, schema};
use crate::diagnostic::{Diagnostic, Span};
use crate::eval::{self, Host, OpenError, ProviderFunction, Scope};
use crate::syntax::{Expr, Step, Traversal};
use crate::value::Value;
use crate::value::convert::convert;

const ROOTS: [&str; 5] = ["dependency", "feature", "include", "local", "values"];

/// The [`Evaluator`](super::context::Evaluator) of every session.
pub fn evaluate(scope: FileScope<'_>, expr: &Expr) -> Result<Value, Diagnostic> {
    eval::evaluate(expr, &scope)
}

impl FileScope<'_> {
    /// Resolves `feature`. If the unit and an included file both declare a flag, the included file
    /// sees the unit's default.
    fn features(&self, key: Option<&str>) -> Result<Resolved> {
        let mut blocks = self.document.merged().top().labelled(&schema::FEATURE)?;
        blocks.extend(Section::of_file(*self).sections(&schema::FEATURE)?);
        let overrides = self.document.session.env.get("TG_FEATURE").unwrap_or_default();
        let overrides = || overrides.split(',').filter_map(|pair| pair.trim().split_once('='));
        let labels = blocks.iter().map(|block| block.label.clone());
        let names = labels.chain(overrides().map(|(name, _)| name.into())).collect();
        member(names, key, |name| {
            let given =
                overrides().rfind(|(own, _)| *own == name).map(|(_, text)| Value::string(text));
            let value = match blocks.iter().find(|block| &*block.label == name) {
                Some(block) => {
                    self.memoized(format!("feature.{name}"), || feature(block, given))?
                }
                None => given.unwrap_or_else(Value::dynamic),
            };
            Ok(Value::object([("name", Value::string(name)), ("value", value)]))
        })
    }

    fn includes(&self, keys: &[&str]) -> Result<Resolved> {
        let document = self.document;
        if document.is_partial {
            return Ok((Value::dynamic(), 0));
        }
        let includes = document.includes.iter();
        let exposed: Vec<_> =
            includes.filter(|include| include.is_exposed && self.include.is_none()).collect();
        let exposure = |include, keys| expose::part(document.scope_of(include), keys);
        if let ([bare], 1) = (exposed.as_slice(), document.includes.len())
            && bare.label.is_empty()
        {
            return exposure(*bare, keys);
        }
        let find = |label: &str| exposed.iter().copied().rfind(|include| &*include.label == label);
        if let Some((label, rest)) = keys.split_first()
            && let Some(include) = find(label)
        {
            return exposure(include, rest).map(|(value, used)| (value, used + 1));
        }
        let labels = exposed.iter().map(|include| include.label.clone()).collect();
        member(labels, keys.first().copied(), |label| match find(label) {
            Some(include) => Ok(exposure(include, &[])?.0),
            None => Ok(Value::dynamic()),
        })
    }

    fn dependencies(&self, keys: &[&str], span: &Span) -> Result<Resolved> {
        let mut all = Dependency::all(&self.document.merged())?;
        all.extend(Dependency::all(&Merged::only(*self))?);
        let names = all.iter().map(|dependency| dependency.name.clone()).collect();
        member(names, keys.first().copied(), |name| {
            let Some(dependency) = all.iter().find(|dependency| &*dependency.name == name) else {
                return Ok(Value::dynamic());
            };
            let outputs = dependency.outputs()?;
            dependency.note_if_missing(&outputs, keys.get(2).copied(), span)?;
            Ok(Value::object([("outputs", outputs)]))
        })
    }
}

/// A feature's value: the default, or else the value from `TG_FEATURE` converted to the default's
/// type.
fn feature(block: &Section, given: Option<Value>) -> Result<Value> {
    let default = block.require("default")?;
    let Some(given) = given else { return Ok(default.value) };
    let wrong_type = |_| default.error("has another type than the value in TG_FEATURE");
    Ok(convert(&given, &default.value.ty()).map_err(wrong_type)?)
}

fn fixed_key(step: &Step) -> Option<&str> {
    match step {
        Step::Attribute(name) => Some(name),
        Step::Index(key) => key.as_str(),
        Step::Splat(_) => None,
    }
}

impl Scope for FileScope<'_> {
    fn resolve(&self, traversal: &Traversal, span: &Span) -> Result<Resolved, Diagnostic> {
        let keys: Vec<_> = traversal.steps.iter().map_while(fixed_key).collect();
        let resolved = match &*traversal.root {
            "local" => self.locals(keys.first().copied()),
            "feature" => self.features(keys.first().copied()),
            "include" => self.includes(&keys),
            "dependency" => self.dependencies(&keys, span),
            _ => Ok((self.file().values.clone().unwrap_or_else(Value::empty_object), 0)),
        };
        Ok(if_known(resolved)?.unwrap_or((Value::dynamic(), 0)))
    }

    fn host(&self) -> &dyn Host {
        self
    }

    fn provider_function(
        &self,
        _: &str,
        _: &str,
    ) -> Result<Box<dyn ProviderFunction + '_>, Diagnostic> {
        Err(Diagnostic::error("a Terragrunt file cannot call a provider's function"))
    }

    fn forgivable_absence(&self, name: &str) -> Option<Diagnostic> {
        let is_there = ROOTS.contains(&name) && (name != "values" || self.file().values.is_some());
        let error = || match name {
            "values" => Diagnostic::error("no stack has given values to this file's directory"),
            _ => Diagnostic::error(format!("a Terragrunt file has nothing named \"{name}\""))
                .suggest(name, ROOTS),
        };
        (!is_there).then(error)
    }

    fn own_function(&self, name: &str) -> Option<Box<dyn ProviderFunction + '_>> {
        functions::find(*self, name)
    }
}

impl Host for FileScope<'_> {
    fn root(&self) -> &Path {
        parent(&self.file().path)
    }

    fn home(&self) -> Option<&Path> {
        self.document.session.env.get("HOME").map(Path::new)
    }

    fn open(&self, path: &Path) -> Result<PathBuf, OpenError> {
        self.document.session.open(&absolute(self.root(), path))
    }

    fn impure(&self) -> bool {
        self.document.session.effects.is_some()
    }

    fn plan_time(&self) -> Option<jiff::Timestamp> {
        None
    }

    fn derived(&self, value: &Value) {
        self.document.session.effects.inspect(|effects| effects.request.secrets.learn(value));
    }
}
