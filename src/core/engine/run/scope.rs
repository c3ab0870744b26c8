//! Resolves the names in an expression to their values, for one instance in the configuration.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use super::values::Slot;
use super::{InstanceScope, Phase, RepetitionData, Run, literal_key};
use crate::address::{ModuleInstance, Name};
use crate::config::{Module, Reference};
use crate::diagnostic::{Diagnostic, Span};
use crate::eval::{Cache, Host, OpenError, ProviderFunction, Scope};
use crate::syntax::Traversal;
use crate::value::{Marks, Type, Value};

impl Run<'_> {
    pub fn scope(&self, module: &ModuleInstance) -> InstanceScope<'_> {
        InstanceScope {
            run: self,
            module: module.clone(),
            each: RepetitionData::default(),
            own: None,
            checked: None,
        }
    }
}

impl InstanceScope<'_> {
    pub fn with_each(self, each: RepetitionData) -> Self {
        Self { each, ..self }
    }

    pub fn with_self(&self, own: &Value) -> Self {
        Self { own: Some(own.clone()), ..self.clone() }
    }

    pub(super) fn checking(self, variable: &Name) -> Self {
        Self { checked: Some(variable.clone()), ..self }
    }

    /// In validation a variable is unknown, except to its own rules: a block that the given value
    /// would break may turn out to have no instances.
    fn variable(&self, name: Name) -> Value {
        let hidden = self.run.phase == Phase::Validate && self.checked.as_ref() != Some(&name);
        if hidden && let Some(variable) = self.config().and_then(|it| it.variables.get(&name)) {
            return Value::unknown(variable.ty.clone()).marked(variable.marks());
        }
        self.run.get(&self.module, Slot::Variable(name))
    }

    pub(super) fn config(&self) -> Option<&Module> {
        self.run.engine.config.modules.get(&self.module.path()).map(|module| &**module)
    }
}

impl Scope for InstanceScope<'_> {
    fn resolve(&self, traversal: &Traversal, span: &Span) -> Result<(Value, usize), Diagnostic> {
        let (reference, used) = Reference::parse(traversal, span)?;
        let run = self.run;
        let module = &self.module;
        let given = |value: &Option<Value>, name: &str, only: &str| {
            let error = || Diagnostic::error(format!("{name} can be used only {only}")).at(span);
            value.clone().ok_or_else(error)
        };
        let value = match reference {
            Reference::Variable(name) => self.variable(name),
            Reference::Local(name) => run.get(module, Slot::Local(name)),
            Reference::Resource(resource) => {
                let key = traversal.steps.get(used..).and_then(literal_key);
                match key.and_then(|key| run.find(module, Slot::Instance(resource.clone(), key))) {
                    Some(instance) => return Ok((instance, used + 1)),
                    None => run.get(module, Slot::Resource(resource)),
                }
            }
            Reference::Module { call, .. } => run.call_value(module, &call),
            Reference::CountIndex => {
                given(&self.each.index, "count.index", "in a block with count")?
            }
            Reference::EachKey => given(&self.each.key, "each.key", "in a block with for_each")?,
            Reference::EachValue => {
                given(&self.each.value, "each.value", "in a block with for_each")?
            }
            Reference::SelfObject => {
                given(&self.own, "self", "in provisioners and postconditions")?
            }
            Reference::PathModule => Value::string(self.config().map_or(".", |module| &module.dir)),
            Reference::PathRoot => Value::string("."),
            Reference::PathCwd => Value::string(run.engine.cwd.to_string_lossy()),
            Reference::Workspace => Value::string(&run.engine.workspace),
            Reference::Applying => match run.phase {
                Phase::Validate => Value::unknown(Type::Bool),
                phase => Value::from(phase == Phase::Apply),
            }
            .marked(Marks::EPHEMERAL),
        };
        Ok((value, used))
    }

    fn host(&self) -> &dyn Host {
        self.run
    }

    fn provider_function(
        &self,
        provider: &str,
        name: &str,
    ) -> Result<Box<dyn ProviderFunction + '_>, Diagnostic> {
        Ok(Box::new(super::functions::find(self.run, self.config(), provider, name)?))
    }
}

impl Host for Run<'_> {
    fn root(&self) -> &Path {
        self.files.root()
    }

    fn home(&self) -> Option<&Path> {
        self.files.home()
    }

    fn open(&self, path: &Path) -> Result<PathBuf, OpenError> {
        self.files.open(path)
    }

    fn impure(&self) -> bool {
        matches!(self.phase, Phase::Apply | Phase::Inspect)
    }

    fn plan_time(&self) -> Option<jiff::Timestamp> {
        self.used_time.store(true, Relaxed);
        matches!(self.phase, Phase::Plan | Phase::Apply).then_some(self.time)
    }

    fn derived(&self, value: &Value) {
        self.learn_secrets(value);
    }

    fn cache(&self) -> Cache {
        self.evaluation_cache()
    }
}
