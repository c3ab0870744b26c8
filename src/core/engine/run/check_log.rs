//! Collects how a run's conditions came out, for the state's `check_results`.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;

use super::{Place, Run};
use crate::address::{InstanceAddress, Mode, Name};
use crate::diagnostic::Diagnostics;
use crate::state::{BlockResult, CheckKind, CheckResults, CheckStatus, ObjectResult};
use crate::sync::lock;

/// What has the conditions, within the module of a [`Place`].
#[derive(Clone, Copy)]
pub enum Checked<'a> {
    Resource(&'a InstanceAddress),
    Variable(&'a Name),
    Output(&'a Name),
    Check(&'a Name),
}

/// By the address of the block, and then of its instance.
#[derive(Default)]
pub(super) struct CheckLog(HashMap<String, BTreeMap<String, Progress>>);

#[derive(Default)]
struct Progress {
    result: ObjectResult,
    conditions_evaluated: usize,
    /// The data source of a check block could not be read, so its assertions tell nothing.
    has_failed_read: bool,
}

fn within(module: &impl Display, kind: &str, name: &Name) -> String {
    match module.to_string() {
        module if module.is_empty() => format!("{kind}.{name}"),
        module => format!("{module}.{kind}.{name}"),
    }
}

impl Place<'_> {
    pub(super) fn log_condition(&self, of: Checked<'_>, status: CheckStatus, text: Option<&str>) {
        self.update_log(of, |progress| {
            progress.conditions_evaluated += 1;
            if !progress.has_failed_read {
                progress.result.status = progress.result.status.max(status);
                progress.result.messages.extend(text.map(str::to_owned));
            }
        });
    }

    /// Fails the check block whose own data source has given these errors.
    pub fn log_failed_read(&self, check: &Name, errors: &Diagnostics) {
        let message = self.run.engine.secrets.scrub_all(errors.clone()).to_string();
        self.update_log(Checked::Check(check), |progress| {
            progress.has_failed_read = true;
            progress.result = ObjectResult { status: CheckStatus::Fail, messages: vec![message] };
        });
    }

    fn update_log(&self, of: Checked<'_>, update: impl FnOnce(&mut Progress)) {
        let module = &self.module;
        let named = |kind, name| (within(&module.path(), kind, name), within(module, kind, name));
        let (block, object) = match of {
            Checked::Resource(address) => (address.config().to_string(), address.to_string()),
            Checked::Variable(name) => named("var", name),
            Checked::Output(name) => named("output", name),
            Checked::Check(name) => named("check", name),
        };
        update(lock(&self.run.checks).0.entry(block).or_default().entry(object).or_default());
    }
}

impl Run<'_> {
    /// The results so far, with their secrets hidden. If the run `is_whole`, a block that it did
    /// not get to has no instances.
    pub fn take_check_results(&self, is_whole: bool) -> CheckResults {
        let mut log = std::mem::take(&mut *lock(&self.checks));
        let mut results = CheckResults::default();
        for (address, kind, conditions) in self.blocks_with_conditions() {
            let logged = log.0.remove(&address).or_else(|| is_whole.then(BTreeMap::new));
            let finish = |(object, progress)| (object, self.result_of(progress, conditions));
            let objects = logged.map(|objects| objects.into_iter().map(finish).collect());
            results.0.insert(address, BlockResult { kind, objects });
        }
        results
    }

    fn result_of(&self, progress: Progress, conditions: usize) -> ObjectResult {
        let ObjectResult { mut status, messages } = progress.result;
        if progress.conditions_evaluated < conditions {
            status = status.max(CheckStatus::Unknown);
        }
        let messages = messages.iter().map(|text| self.engine.secrets.scrub(text)).collect();
        ObjectResult { status, messages }
    }

    /// The address and kind of each, and how many conditions it has.
    fn blocks_with_conditions(&self) -> Vec<(String, CheckKind, usize)> {
        let mut blocks = Vec::new();
        for (path, module) in &self.engine.config.modules {
            for (name, it) in module.variables.iter().filter(|it| !it.1.validations.is_empty()) {
                blocks.push((within(path, "var", name), CheckKind::Var, it.validations.len()));
            }
            for (name, it) in module.outputs.iter().filter(|it| !it.1.preconditions.is_empty()) {
                let address = within(path, "output", name);
                blocks.push((address, CheckKind::Output, it.preconditions.len()));
            }
            for (name, check) in &module.checks {
                blocks.push((within(path, "check", name), CheckKind::Check, check.asserts.len()));
            }
        }
        for (address, resource) in &self.graph.resources {
            let count = resource.block.preconditions.len() + resource.block.postconditions.len();
            if count > 0 && address.resource.mode != Mode::Ephemeral {
                blocks.push((address.to_string(), CheckKind::Resource, count));
            }
        }
        blocks
    }
}
