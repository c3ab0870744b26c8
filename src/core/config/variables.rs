//! Values for the root module's variables, from every source in Terraform's precedence.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Module, Variable, files};
use crate::address::Name;
use crate::diagnostic::{Diagnostic, Diagnostics, SourceFile, Span};
use crate::environment::Environment;
use crate::eval::{Host, evaluate_constant};
use crate::limits;
use crate::syntax::{Expr, parse_expression, parse_file};
use crate::value::{Entries, Marks, Value, normalise};

/// A source beyond the environment and the files that load by themselves. The last one wins.
#[derive(Clone)]
pub enum VariableArgument {
    /// As `-var` gives it: a string, or an expression if the variable's type is not primitive.
    Text { name: Name, text: String, sensitive: bool },
    /// Relative to the root.
    File(PathBuf),
    /// It may carry marks.
    Value { name: Name, value: Value },
    /// As `Value`, but passed over if no such variable is declared.
    Offer { name: Name, value: Value },
    /// As `Text`, but passed over if no such variable is declared.
    TextOffer { name: Name, text: String, sensitive: bool },
}

/// Shows no value, since any may be a secret.
impl fmt::Debug for VariableArgument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.fmt(f),
            Self::Text { name, .. }
            | Self::Value { name, .. }
            | Self::Offer { name, .. }
            | Self::TextOffer { name, .. } => name.fmt(f),
        }
    }
}

/// Every value given, the weakest first.
#[derive(Clone, Default)]
pub struct Inputs(Vec<Input>);

#[derive(Clone)]
struct Input {
    name: Name,
    given: Given,
    undeclared: Undeclared,
}

#[derive(Clone)]
enum Given {
    Text { text: String, sensitive: bool },
    InFile(Expr),
    Value(Value),
}

/// What to do if no such variable is declared.
#[derive(Clone)]
enum Undeclared {
    Ignore,
    Warn(Span),
    Fail,
}

impl Inputs {
    /// Reads `TF_VAR_*`, `terraform.tfvars[.json]`, `*.auto.tfvars[.json]` and then `arguments`.
    /// Every directory and file read goes through `host.open`.
    pub fn collect(
        host: &dyn Host,
        env: &Environment,
        arguments: &[VariableArgument],
    ) -> Result<Self, Diagnostics> {
        let mut inputs = Self::default();
        for (name, text) in env.iter() {
            if let Some(name) = name.strip_prefix("TF_VAR_") {
                let given = Given::Text { text: text.into(), sensitive: false };
                inputs.add(name, given, Undeclared::Ignore);
            }
        }
        let names = files::list(host, ".")?;
        let usual = names.iter().filter(|name| without_json(name) == "terraform.tfvars");
        let automatic = names.iter().filter(|name| without_json(name).ends_with(".auto.tfvars"));
        // Emacs leaves a dangling link beside a file being edited, and macOS a file of attributes.
        let is_litter = |name: &str| name.starts_with(".#") || name.starts_with("._");
        for name in usual.chain(automatic).filter(|name| !is_litter(name)) {
            if let Some(file) = files::read_entry(host, name)? {
                inputs.add_file(&file)?;
            }
        }
        for argument in arguments {
            use VariableArgument::{File, Offer, Text, TextOffer, Value};
            let undeclared = match argument {
                Offer { .. } | TextOffer { .. } => Undeclared::Ignore,
                _ => Undeclared::Fail,
            };
            match argument.clone() {
                File(path) => inputs.add_file(&files::read(host, &path)?)?,
                Text { name, text, sensitive } | TextOffer { name, text, sensitive } => {
                    inputs.add(&name, Given::Text { text, sensitive }, undeclared);
                }
                Value { name, value } | Offer { name, value } => {
                    inputs.add(&name, Given::Value(value), undeclared);
                }
            }
        }
        Ok(inputs)
    }

    /// From values that have been collected before.
    pub fn of_values(values: &Entries) -> Self {
        let mut inputs = Self::default();
        for (name, value) in values {
            inputs.add(name, Given::Value(value.clone()), Undeclared::Ignore);
        }
        inputs
    }

    fn add(&mut self, name: &str, given: Given, undeclared: Undeclared) {
        self.0.push(Input { name: normalise(name), given, undeclared });
    }

    fn add_file(&mut self, file: &Arc<SourceFile>) -> Result<(), Diagnostic> {
        let body = parse_file(file).map_err(without_quote)?;
        for attribute in body.attributes().map_err(without_quote)? {
            let undeclared = Undeclared::Warn(attribute.name_span.clone());
            self.add(&attribute.name, Given::InFile(attribute.literal()), undeclared);
        }
        Ok(())
    }

    /// The value given for each declared variable that has one, not yet converted; and warnings.
    pub fn values(&self, root: &Module) -> Result<(Entries, Diagnostics), Diagnostics> {
        let mut found = Diagnostics::new();
        let mut values = Entries::new();
        let mut seen = BTreeSet::new();
        for input in self.0.iter().rev() {
            let name = &input.name;
            let Some(variable) = root.variables.get(name) else {
                if found.len() <= limits::MESSAGES || matches!(input.undeclared, Undeclared::Fail) {
                    found.extend(input.complaint(root));
                }
                continue;
            };
            if seen.insert(name) {
                values.extend(found.keep(input.value(variable)).map(|value| (name.clone(), value)));
                found.extend(variable.deprecation());
            }
        }
        if found.has_errors() { Err(found) } else { Ok((values, found)) }
    }

    /// For each value given, the weakest first: its variable, and its expression if a file has it.
    pub fn sources(&self) -> impl Iterator<Item = (&Name, Option<&Expr>)> {
        self.0.iter().map(|input| match &input.given {
            Given::InFile(expr) => (&input.name, Some(expr)),
            Given::Text { .. } | Given::Value(_) => (&input.name, None),
        })
    }

    pub(super) fn value(&self, variable: &Variable) -> Result<Option<Value>, Diagnostic> {
        let last = self.0.iter().rfind(|input| input.name == variable.name);
        last.map(|input| input.value(variable)).transpose()
    }
}

fn without_json(name: &str) -> &str {
    name.strip_suffix(".json").unwrap_or(name)
}

impl Input {
    fn complaint(&self, root: &Module) -> Option<Diagnostic> {
        let summary =
            format!("a value is given for \"{}\", but no such variable is declared", self.name);
        let error = Diagnostic::error(summary).suggest(&self.name, root.variables.keys());
        match &self.undeclared {
            Undeclared::Ignore => None,
            Undeclared::Warn(span) => Some(without_quote(error.at(span).demoted())),
            Undeclared::Fail => Some(error),
        }
    }

    fn value(&self, variable: &Variable) -> Result<Value, Diagnostic> {
        let is_expression = variable.constraint.is_some() && !variable.ty.is_primitive();
        let (result, sensitive) = match &self.given {
            Given::Value(value) => return Ok(value.clone()),
            Given::InFile(expr) => (evaluate_constant(expr), false),
            Given::Text { text, sensitive } if is_expression => {
                let file = SourceFile::new(format!("<value of var.{}>", self.name), text.as_str());
                (parse_expression(&file).and_then(|expr| evaluate_constant(&expr)), *sensitive)
            }
            Given::Text { text, sensitive } => (Ok(Value::string(text)), *sensitive),
        };
        let marks = Marks { sensitive, ephemeral: false };
        result.map(|value| value.marked(marks)).map_err(|error| {
            let secret = (marks | variable.marks()).any();
            without_quote(if secret { without_cause(&error) } else { error })
                .about(format!("var.{}", self.name))
        })
    }
}

/// Names only.
impl fmt::Debug for Inputs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|input| &input.name)).finish()
    }
}

/// Names the place without showing its line, on which a secret may stand.
pub(super) fn without_quote(mut diagnostic: Diagnostic) -> Diagnostic {
    if let Some(span) = diagnostic.span.take() {
        diagnostic.summary = format!("{span}: {}", diagnostic.summary);
    }
    diagnostic
}

/// The cause could repeat a word of the secret.
pub(super) fn without_cause(error: &Diagnostic) -> Diagnostic {
    let mut bare = Diagnostic::error("the value is not a valid constant expression")
        .with_detail("It is sensitive, so no more is shown. Strings need double quotes.");
    bare.span = error.span.clone();
    bare
}
