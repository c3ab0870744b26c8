//! Evaluates `exclude` and `skip`, which keep a unit out of some commands.

use super::context::Document;
use super::{Result, schema};
use crate::diagnostic::Span;

/// An `exclude` block whose condition holds.
pub struct Exclusion {
    actions: Vec<String>,
    no_run: Option<bool>,
    pub span: Span,
}

impl Exclusion {
    pub fn of(document: &Document) -> Result<Option<Self>> {
        let merged = document.merged();
        if let Some(skip) = merged.top().get("skip")?
            && skip.flag()?
        {
            return Ok(Some(Self {
                actions: vec!["all".into()],
                no_run: Some(true),
                span: skip.span,
            }));
        }
        let Some(block) = merged.block(&schema::EXCLUDE)? else { return Ok(None) };
        if !block.require("if")?.flag()? {
            return Ok(None);
        }
        let actions = block.require("actions")?.texts()?;
        Ok(Some(Self { actions, no_run: block.flag("no_run")?, span: block.span }))
    }

    /// Whether a run over many units leaves this one out.
    pub fn covers(&self, command: &str) -> bool {
        self.actions.iter().any(|action| match action.to_lowercase().as_str() {
            "all" => true,
            "all_except_output" => command != "output",
            action => action == command,
        })
    }

    /// Whether the command does nothing even in the unit's own directory.
    pub fn prevents(&self, command: &str) -> bool {
        match self.no_run {
            Some(no_run) => no_run && self.covers(command),
            None => self.actions.iter().any(|action| action == command),
        }
    }
}
