//! Errors as a report holds them: as text, with their secrets hidden.

use std::sync::Arc;

use super::source_excerpt::with_source;
use crate::diagnostic::Diagnostics;
use crate::engine::{Engine, Secrets};

/// How many of a failure's errors are shown individually.
const MAX_ERRORS: usize = 20;

#[derive(Clone, Debug)]
pub struct Failure {
    /// The whole failure on one line.
    pub message: String,
    pub errors: Vec<ErrorReport>,
}

#[derive(Clone, Debug)]
pub struct ErrorReport {
    /// The object that the error is about, if any.
    pub address: Option<String>,
    pub message: String,
    /// The message with its source line.
    pub excerpt: String,
}

/// Hides all the secrets that a stack is known to have.
#[derive(Default)]
pub struct Scrubber {
    pub of_inputs: Arc<Secrets>,
    pub engine: Option<Arc<Engine>>,
}

impl Scrubber {
    pub fn scrub(&self, text: &str) -> String {
        let text = self.of_inputs.scrub(text);
        match &self.engine {
            Some(engine) => engine.secrets().scrub(&text),
            None => text,
        }
    }

    pub fn failure(&self, diagnostics: &Diagnostics) -> Failure {
        let diagnostics = self.of_inputs.scrub_all(diagnostics.clone());
        let errors = diagnostics.iter().filter(|it| it.is_error()).take(MAX_ERRORS);
        let errors = errors.map(|error| ErrorReport {
            address: error.subject.clone(),
            message: self.scrub(&error.to_string()),
            excerpt: self.scrub(&with_source(error)),
        });
        Failure { message: self.scrub(&diagnostics.to_string()), errors: errors.collect() }
    }

    pub fn failure_if_any(&self, diagnostics: &Diagnostics) -> Option<Failure> {
        diagnostics.has_errors().then(|| self.failure(diagnostics))
    }
}
