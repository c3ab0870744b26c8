//! Tests of loading configurations. Each writes its files as text and loads them with [`Fixture`].

mod blocks;
mod files;
mod modules;
mod variables;

use std::path::{Path, PathBuf};

use super::*;
use crate::environment::Environment;
use crate::eval::OpenError;

/// A directory made from text, in which a line `-- PATH --` starts a file other than main.tf.
struct Fixture {
    dir: tempfile::TempDir,
    env: Environment,
    arguments: Vec<VariableArgument>,
}

impl Fixture {
    fn new(text: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut files = BTreeMap::<&str, String>::new();
        let mut current = "main.tf";
        for line in text.lines() {
            match line.trim().strip_prefix("-- ").and_then(|rest| rest.strip_suffix(" --")) {
                Some(name) => {
                    current = name;
                    files.entry(name).or_default();
                }
                None => files.entry(current).or_default().extend([line, "\n"]),
            }
        }
        for (name, text) in files {
            let path = dir.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        Self { dir, env: Environment::default(), arguments: Vec::new() }
    }

    fn var(mut self, name: &str, text: &str) -> Self {
        let name = name.into();
        let text = text.into();
        self.arguments.push(VariableArgument::Text { name, text, sensitive: false });
        self
    }

    fn inputs(&self) -> Result<Inputs, Diagnostics> {
        Inputs::collect(self, &self.env, &self.arguments)
    }

    fn loader<'a>(&'a self, inputs: &'a Inputs) -> Loader<'a> {
        Loader {
            root: self.dir.path(),
            modules: self,
            inputs,
            workspace: "default",
            host: self,
            overlay: None,
        }
    }

    fn load(&self) -> Result<Config, Diagnostics> {
        fn sendable<T: Send>(future: T) -> T {
            future
        }
        futures::executor::block_on(sendable(Config::load(
            &self.loader(&self.inputs()?),
            crate::config::Purpose::Run,
        )))
    }
}

impl Host for Fixture {
    fn root(&self) -> &Path {
        self.dir.path()
    }

    fn home(&self) -> Option<&Path> {
        None
    }

    fn open(&self, path: &Path) -> Result<PathBuf, OpenError> {
        Ok(self.dir.path().join(path))
    }

    fn impure(&self) -> bool {
        false
    }

    fn plan_time(&self) -> Option<jiff::Timestamp> {
        None
    }
}

#[async_trait::async_trait]
impl ModuleLocator for Fixture {
    async fn locate(&self, request: ModuleRequest<'_>) -> Result<String, Diagnostic> {
        Ok(format!("installed/{}@{}", request.source, request.version.unwrap_or("any")))
    }
}

#[track_caller]
fn load(text: &str) -> Config {
    Fixture::new(text).load().unwrap_or_else(|errors| panic!("{}", errors.render(false)))
}

/// Asserts that each configuration fails with an error that contains the given text.
#[track_caller]
fn assert_errors(cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        let errors = Fixture::new(text).load().err().map(|errors| errors.to_string());
        assert!(errors.as_ref().is_some_and(|e| e.contains(expected)), "{text}\ngave {errors:?}");
    }
}

/// Formats a value briefly, without its types.
fn show(value: &crate::value::Value) -> String {
    use crate::value::Kind;
    let join = |parts: Vec<String>| parts.join(",");
    match (value.kind(), value.items(), value.entries()) {
        (_, Some(items), _) => format!("[{}]", join(items.iter().map(show).collect())),
        (_, _, Some(entries)) => {
            format!(
                "{{{}}}",
                join(entries.iter().map(|(k, v)| format!("{k}={}", show(v))).collect())
            )
        }
        (Kind::String(text), ..) => format!("'{text}'"),
        (Kind::Number(number), ..) => number.to_string(),
        (Kind::Bool(flag), ..) => flag.to_string(),
        _ => "null".into(),
    }
}
