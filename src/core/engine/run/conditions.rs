//! Preconditions, postconditions, validations and assertions.

use super::{Checked, Phase, Place};
use crate::config::Condition;
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::eval::evaluate;
use crate::state::CheckStatus;
use crate::value::Type;
use crate::value::convert::convert;

const NOT_EVALUATED: &str = "A condition cannot be evaluated.";

enum ConditionResult {
    Holds,
    Unknown,
    /// With its error message.
    Fails(String),
}

impl Place<'_> {
    /// Fails with `summary` for each condition that is false. One that is unknown passes for now.
    pub fn require(
        &self,
        of: Checked<'_>,
        conditions: &[Condition],
        summary: &str,
    ) -> Result<(), Diagnostics> {
        self.failures(of, conditions, summary)?.or(())
    }

    /// As [`Place::require`], but only a warning in a run that creates and updates nothing.
    pub fn expect(
        &self,
        of: Checked<'_>,
        conditions: &[Condition],
        summary: &str,
    ) -> Result<(), Diagnostics> {
        match self.run.conditions_warn {
            true => self.advise(of, conditions, summary),
            false => self.require(of, conditions, summary),
        }
    }

    /// Warns of each condition that is false. One that cannot be evaluated is still an error,
    /// unless a state is only being looked at.
    pub fn advise(
        &self,
        of: Checked<'_>,
        conditions: &[Condition],
        summary: &str,
    ) -> Result<(), Diagnostics> {
        let failures = match self.failures(of, conditions, summary) {
            Err(errors) if self.run.phase == Phase::Inspect => errors,
            failures => failures?,
        };
        if self.run.phase != Phase::Validate {
            self.run.report(failures.map(Diagnostic::demoted));
        }
        Ok(())
    }

    fn failures(
        &self,
        of: Checked<'_>,
        all: &[Condition],
        summary: &str,
    ) -> Result<Diagnostics, Diagnostics> {
        let mut errors = Diagnostics::new();
        let mut failures = Diagnostics::new();
        for rule in all {
            match self.evaluate_condition(rule) {
                Ok(ConditionResult::Holds) => self.log_condition(of, CheckStatus::Pass, None),
                Ok(ConditionResult::Unknown) => self.log_condition(of, CheckStatus::Unknown, None),
                Ok(ConditionResult::Fails(message)) => {
                    self.log_condition(of, CheckStatus::Fail, Some(&message));
                    let failure = Diagnostic::error(summary).at(&rule.condition.span);
                    failures.push(failure.with_detail(message));
                }
                Err(error) => {
                    self.log_condition(of, CheckStatus::Error, Some(NOT_EVALUATED));
                    errors.push(error);
                }
            }
        }
        if errors.has_errors() {
            errors.extend(failures.clone());
        }
        errors.or(failures)
    }

    fn evaluate_condition(&self, rule: &Condition) -> Result<ConditionResult, Diagnostic> {
        let span = &rule.condition.span;
        let result = convert(&evaluate(&rule.condition, self)?, &Type::Bool).ok();
        let result = result.filter(|result| !result.is_null());
        let invalid = || Diagnostic::error("a condition must be true or false").at(span);
        let holds = result.ok_or_else(invalid)?.as_bool();
        let message = evaluate(&rule.error_message, self)?;
        match holds {
            Some(true) => return Ok(ConditionResult::Holds),
            None => return Ok(ConditionResult::Unknown),
            Some(false) => {}
        }
        let text = convert(&message, &Type::String).ok();
        let detail = match text.as_ref().and_then(|text| text.as_str()) {
            _ if message.marks_deep().any() => "Its error_message is sensitive, and so not shown.",
            Some(text) => text.trim(),
            None => "Its error_message is not a string that is known yet.",
        };
        Ok(ConditionResult::Fails(detail.to_owned()))
    }
}
