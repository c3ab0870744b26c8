//! Evaluates the `extra_arguments` blocks that apply to one command.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::constants::constants;
use super::context::{Document, Session};
use super::section::Setting;
use super::{Result, absolute, schema};
use crate::config::VariableArgument;
use crate::diagnostic::{Diagnostic, Span};
use crate::environment::is_reserved;
use crate::syntax::parse_file;
use crate::value::{Entries, Value};

#[derive(Default)]
pub struct ExtraArguments {
    pub env: BTreeMap<String, String>,
    /// Variables, from the lowest precedence up. The path of a file is as it was written.
    pub variables: Vec<VariableArgument>,
    /// The other words of `arguments`, each with its location.
    pub flags: Vec<(String, Span)>,
    backend_config: Vec<(String, Span)>,
}

impl ExtraArguments {
    pub fn of(document: &Document, command: &str) -> Result<Self> {
        let mut all = Self::default();
        let terraform = document.merged().layers(&schema::TERRAFORM)?;
        for block in terraform.labelled(&schema::EXTRA_ARGUMENTS)? {
            if !block.require("commands")?.texts()?.iter().any(|listed| listed == command) {
                continue;
            }
            if let Some(setting) = block.get("env_vars")? {
                all.add_env(&setting, document.session.confined)?;
            }
            if let Some(setting) = block.get("arguments")? {
                all.add_words(&setting)?;
            }
            let mut files = block.texts("required_var_files")?;
            let is_there =
                |file: &String| document.session.has_file(&absolute(&document.dir, file));
            files.extend(block.texts("optional_var_files")?.into_iter().filter(is_there));
            all.variables.extend(files.into_iter().map(|file| VariableArgument::File(file.into())));
        }
        Ok(all)
    }

    fn add_env(&mut self, setting: &Setting, confined: bool) -> Result<()> {
        for (name, text) in setting.text_map()? {
            if confined && is_reserved(&name) {
                let problem = format!("may not set {name}, which acts on the controller itself");
                return Err(setting.error(problem).into());
            }
            self.env.insert(name, text);
        }
        Ok(())
    }

    fn add_words(&mut self, setting: &Setting) -> Result<()> {
        let mut words = setting.texts()?.into_iter();
        while let Some(word) = words.next() {
            let (flag, value) =
                word.split_once('=').map_or((&*word, None), |(flag, value)| (flag, Some(value)));
            let name = if flag.starts_with('-') { flag.trim_start_matches('-') } else { "" };
            if !["var", "var-file", "backend-config"].contains(&name) {
                self.flags.push((word, setting.span.clone()));
                continue;
            }
            let value = value.map(str::to_owned).or_else(|| words.next());
            let value =
                value.ok_or_else(|| setting.error(format!("has {flag} without a value")))?;
            match (name, value.split_once('=')) {
                ("var", Some((name, text))) => self.variables.push(VariableArgument::Text {
                    name: name.into(),
                    text: text.into(),
                    sensitive: setting.value.marks_deep().sensitive,
                }),
                ("var", None) => return Err(setting.error("has -var without NAME=VALUE").into()),
                ("var-file", _) => self.variables.push(VariableArgument::File(value.into())),
                _ => self.backend_config.push((value, setting.span.clone())),
            }
        }
        Ok(())
    }

    /// The values given with `-backend-config`. A file is read from the first of `dirs` that has
    /// it.
    pub fn backend_config(&self, session: &Session, dirs: &[PathBuf]) -> Result<Entries> {
        let mut values = Entries::new();
        for (given, span) in &self.backend_config {
            if let Some((name, text)) = given.split_once('=') {
                values.insert(name.trim().into(), Value::string(text));
                continue;
            }
            let path =
                dirs.iter().map(|dir| absolute(dir, given)).find(|path| session.has_file(path));
            let missing = || Diagnostic::error(format!("there is no file {given}")).at(span);
            let file = session.read(&path.ok_or_else(missing)?)?;
            // The file may hold credentials, so its line is not quoted.
            let body = parse_file(&file).map_err(|error| Diagnostic::error(error).at(span))?;
            values.extend(constants(&body));
        }
        Ok(values)
    }
}
