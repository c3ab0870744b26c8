//! Gives a project what its workspace has on the server: a name, and the variables of remote runs.

use std::collections::BTreeMap;

use super::Project;
use crate::address::Name;
use crate::backend::{HostedVariable, HostedWorkspace, VariableForm};
use crate::config::{Inputs, VariableArgument};
use crate::diagnostic::{Diagnostic, Diagnostics, SourceFile};
use crate::environment::Environment;
use crate::eval::evaluate_constant;
use crate::syntax::parse_expression;
use crate::value::{Entries, Type, Value};

impl Project {
    /// Fails if a declared variable has its value on the server, and that cannot be read.
    pub fn use_workspace(&mut self, workspace: &HostedWorkspace) -> Result<(), Diagnostics> {
        self.options.workspace.clone_from(&workspace.name_in_expressions);
        let declared = &self.config.root.variables;
        let mut hosted: Vec<_> = workspace.variables.iter().collect();
        hosted.retain(|variable| declared.contains_key(variable.name.as_str()));
        if hosted.is_empty() {
            return Ok(());
        }
        let values = self.values_in_remote_run(&hosted)?;
        let mut errors = Diagnostics::new();
        for (name, variable) in declared {
            if hosted.iter().all(|it| *it.name != **name) {
                continue;
            }
            let Some(value) = values.get(name).filter(|value| value.is_known()) else {
                errors.push(unreadable(name, workspace).at(&variable.span));
                continue;
            };
            // A value that stays keeps the marks that its source has given it.
            if self.variables.get(name).map(Value::unmarked_deep).as_ref() != Some(value) {
                self.variables.insert(name.clone(), value.clone());
            }
        }
        errors.or(())
    }

    /// From the weakest: the server's `TF_VAR_` variables, files that load by themselves, the
    /// server's variables, local `TF_VAR_` variables, arguments, and sets with priority. What is
    /// sensitive on the server is unknown or absent, unless a stronger local source gives it.
    fn values_in_remote_run(&self, hosted: &[&HostedVariable]) -> Result<Entries, Diagnostics> {
        let mut server_env = BTreeMap::new();
        let (mut arguments, mut with_priority) = (Vec::new(), Vec::new());
        for variable in hosted {
            let name = Name::from(variable.name.as_str());
            match (variable.form, &variable.text) {
                (VariableForm::Environment, text) => {
                    server_env.insert(format!("TF_VAR_{name}"), text.clone());
                }
                (_, None) => {
                    with_priority.retain(|(other, _)| *other != name);
                    let value = Value::unknown(Type::Dynamic);
                    arguments.push(VariableArgument::Offer { name, value });
                }
                (form, Some(text)) if variable.has_priority => {
                    with_priority.push((name.clone(), parse(&name, form, text)?));
                }
                (form, Some(text)) => {
                    let value = parse(&name, form, text)?;
                    arguments.push(VariableArgument::Offer { name, value });
                }
            }
        }
        for (name, text) in self.options.install.env.iter() {
            if let Some(name) = name.strip_prefix("TF_VAR_") {
                let (name, text) = (name.into(), text.into());
                arguments.push(VariableArgument::TextOffer { name, text, sensitive: false });
            }
        }
        arguments.extend(self.options.variables.iter().cloned());
        let offer = |(name, value)| VariableArgument::Offer { name, value };
        arguments.extend(with_priority.into_iter().map(offer));
        let readable = server_env.into_iter().filter_map(|(name, text)| Some((name, text?)));
        let inputs = Inputs::collect(&self.files, &Environment::from_iter(readable), &arguments)?;
        Ok(inputs.values(&self.config.root)?.0)
    }
}

fn parse(name: &str, form: VariableForm, text: &str) -> Result<Value, Diagnostic> {
    if form == VariableForm::String {
        return Ok(Value::string(text));
    }
    let file = SourceFile::new(format!("<value of var.{name}>"), text);
    // The configuration may declare it sensitive, so the error quotes nothing.
    parse_expression(&file).and_then(|expr| evaluate_constant(&expr)).map_err(|_| {
        Diagnostic::error(format!("the server's value for var.{name} is not a constant in HCL"))
    })
}

fn unreadable(name: &str, workspace: &HostedWorkspace) -> Diagnostic {
    Diagnostic::error(format!(
        "var.{name} is sensitive in the workspace {}/{}, so its value cannot be read",
        workspace.organization, workspace.name
    ))
    .with_detail(format!(
        "A plan with any other value would be wrong. Give the same value with TF_VAR_{name}, -var, \
         or a stack's varsFrom."
    ))
}
