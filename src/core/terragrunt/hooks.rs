//! `before_hook`, `after_hook` and `error_hook`.

use regex::RegexSet;

use super::context::Document;
use super::section::Section;
use super::{Result, schema};
use crate::diagnostic::{Diagnostic, Span};

/// The hook commands that run before any Terraform command, in order.
pub const STAGES: [&str; 3] = ["read-config", "init-from-module", "init"];

pub struct Hook {
    /// The block type, such as `before_hook`.
    pub kind: &'static str,
    pub label: String,
    pub commands: Vec<String>,
    pub words: Vec<String>,
    pub working_dir: Option<String>,
    pub runs_on_error: bool,
    pub is_quiet: bool,
    pub on_errors: RegexSet,
    pub span: Span,
}

impl Hook {
    /// The hooks that may run for any of `commands`.
    pub fn all(document: &Document, commands: &[&str]) -> Result<Vec<Self>> {
        let terraform = document.merged().layers(&schema::TERRAFORM)?;
        let mut all = Vec::new();
        for schema in [&schema::BEFORE_HOOK, &schema::AFTER_HOOK, &schema::ERROR_HOOK] {
            for block in terraform.labelled(schema)? {
                let listed = block.require("commands")?.texts()?;
                let listed: Vec<_> = listed
                    .iter()
                    .map(|command| command.trim_start_matches("terragrunt-").to_owned())
                    .collect();
                if listed.iter().any(|command| commands.contains(&&**command))
                    && block.flag("if")? != Some(false)
                {
                    all.push(Self::of(&block, schema.name, listed)?);
                }
            }
        }
        Ok(all)
    }

    fn of(block: &Section, kind: &'static str, commands: Vec<String>) -> Result<Self> {
        let execute = block.require("execute")?;
        let words = execute.texts()?;
        if words.first().is_none_or(String::is_empty) {
            return Err(execute.error("must name a program").into());
        }
        let on_errors = RegexSet::new(block.texts("on_errors")?).map_err(|error| {
            Diagnostic::error("\"on_errors\" has a bad pattern").at(&block.span).with_detail(error)
        })?;
        Ok(Self {
            kind,
            label: block.label.to_string(),
            commands,
            words,
            working_dir: block.text("working_dir")?,
            runs_on_error: block.flag("run_on_error")? == Some(true),
            is_quiet: block.flag("suppress_stdout")? == Some(true),
            on_errors,
            span: block.span.clone(),
        })
    }

    pub fn name(&self) -> String {
        format!("{} \"{}\"", self.kind, self.label)
    }
}
