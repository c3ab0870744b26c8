//! YAML as people type it, to typed settings, with errors that name the place and the cause.

mod any_case;
mod blanks;

use serde::de::DeserializeOwned;
use serde_yaml::Value;

use self::any_case::AnyCase;

pub fn parse(text: &str) -> Result<Value, String> {
    let mut document: Value = serde_yaml::from_str(text).map_err(|error| {
        let line = error.location().map(|location| location.line());
        match blanks::likely_cause(text, line) {
            Some(cause) => format!("{cause} ({error})"),
            None => error.to_string(),
        }
    })?;
    blanks::refuse_hidden(&document, text)?;
    document.apply_merge().map_err(|error| error.to_string())?;
    Ok(document)
}

pub fn typed<T: DeserializeOwned>(value: Value) -> Result<T, String> {
    serde_path_to_error::deserialize(AnyCase(value)).map_err(|error| {
        let problem = error.to_string();
        // Text in the wrong place may be a secret, such as `env: TOKEN=...`.
        let parts = problem.split_once("invalid type: string ").zip(problem.rfind(", expected"));
        match parts {
            Some(((place, _), end)) => format!("{place}found a string{}", problem.split_at(end).1),
            None => problem,
        }
    })
}
