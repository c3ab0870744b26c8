//! The functions that Terragrunt adds to Terraform's.

use std::path::{Path, PathBuf};

use super::context::{Document, FileScope, Include};
use super::document::read_values;
use super::merge::{Lists, merge_deep};
use super::source::Layout;
use super::{Result, STACK_FILE, UNIT_FILES, UnitError, VALUES_FILE};
use super::{absolute, aws_role, expose, parent, relative};
use crate::config::version::{Constraints, Version};
use crate::diagnostic::Diagnostic;
use crate::eval::{OpenError, Parameter, ProviderFunction, Signature, evaluate_constant};
use crate::syntax::parse_file;
use crate::value::json::encode_plain;
use crate::value::{Marks, Type, Value};

type Implementation = fn(&Call) -> Result<Value>;

const UNLIMITED: usize = usize::MAX;

/// Each function's name, its minimum and maximum number of arguments, and its implementation.
const FUNCTIONS: &[(&str, usize, usize, Implementation)] = &[
    // A relative path starts at the unit that Terragrunt was started in, also in an included file.
    ("abspath", 1, 1, |call| Ok(path(&absolute(&call.scope.document.original_dir, call.first())))),
    ("constraint_check", 2, 2, constraint_check),
    ("deep_merge", 0, UNLIMITED, deep_merge),
    ("find_in_parent_folders", 0, 2, find_in_parent_folders),
    ("get_aws_account_alias", 0, 0, |call| aws_identity(call, "alias")),
    ("get_aws_account_id", 0, 0, |call| aws_identity(call, "account")),
    ("get_aws_caller_identity_arn", 0, 0, |call| aws_identity(call, "arn")),
    ("get_aws_caller_identity_user_id", 0, 0, |call| aws_identity(call, "user")),
    // undrift retries nothing by matching its message, so there are no such patterns.
    ("get_default_retryable_errors", 0, 0, |_| Ok(list(&[]))),
    ("get_env", 1, 2, get_env),
    ("get_original_terragrunt_dir", 0, 0, |call| Ok(path(&call.scope.document.original_dir))),
    ("get_parent_terragrunt_dir", 0, 1, |call| Ok(path(call.included_dir()?))),
    ("get_path_from_repo_root", 0, 0, |call| Ok(relative_path(&repository(call)?, call.dir()))),
    ("get_path_to_repo_root", 0, 0, |call| Ok(relative_path(call.dir(), &repository(call)?))),
    ("get_platform", 0, 0, |_| Ok(std::env::consts::OS.replace("macos", "darwin").as_str().into())),
    ("get_repo_root", 0, 0, |call| Ok(path(&repository(call)?))),
    ("get_terraform_cli_args", 0, 0, cli_arguments),
    ("get_terraform_command", 0, 0, |call| Ok(call.scope.document.session.command.into())),
    ("get_terraform_commands_that_need_input", 0, 0, |_| {
        Ok(list(&["apply", "import", "init", "plan", "refresh"]))
    }),
    ("get_terraform_commands_that_need_locking", 0, 0, |_| {
        Ok(list(&["apply", "destroy", "import", "plan", "refresh", "taint", "untaint"]))
    }),
    ("get_terraform_commands_that_need_parallelism", 0, 0, |_| {
        Ok(list(&["apply", "plan", "destroy"]))
    }),
    ("get_terraform_commands_that_need_vars", 0, 0, |_| {
        Ok(list(&["apply", "console", "destroy", "import", "plan", "push", "refresh"]))
    }),
    ("get_terragrunt_dir", 0, 0, |call| Ok(path(call.dir()))),
    ("get_terragrunt_source_cli_flag", 0, 0, |call| {
        Ok(call.scope.document.session.env.get("TG_SOURCE").unwrap_or_default().into())
    }),
    ("get_working_dir", 0, 0, |call| Ok(path(&Layout::of(call.scope.document)?.working_dir()))),
    ("mark_as_read", 1, 1, mark_as_read),
    ("mark_glob_as_read", 1, 1, |call| {
        Err(call.fatal(Diagnostic::error("Terragrunt's \"mark_glob_as_read\" is not supported")))
    }),
    ("path_relative_from_include", 0, 1, |call| {
        Ok(relative_path(call.dir(), call.included_dir()?))
    }),
    ("path_relative_to_include", 0, 1, |call| Ok(relative_path(call.included_dir()?, call.dir()))),
    ("read_terragrunt_config", 1, 2, read_terragrunt_config),
    ("read_tfvars_file", 1, 1, read_tfvars_file),
    ("run_cmd", 1, UNLIMITED, run_cmd),
    ("sops_decrypt_file", 1, 1, sops_decrypt_file),
];

struct Function<'a> {
    scope: FileScope<'a>,
    signature: Signature,
    max_arguments: usize,
    body: Implementation,
}

struct Call<'a> {
    scope: FileScope<'a>,
    arguments: Vec<Value>,
}

pub fn find<'a>(scope: FileScope<'a>, name: &str) -> Option<Box<dyn ProviderFunction + 'a>> {
    let &(_, min_arguments, max_arguments, body) =
        FUNCTIONS.iter().find(|function| function.0 == name)?;
    let text = Parameter {
        name: "text".into(),
        ty: Type::String,
        allow_null: false,
        allow_unknown: false,
    };
    let any = Parameter {
        name: "value".into(),
        ty: Type::Dynamic,
        allow_null: true,
        allow_unknown: false,
    };
    let extra_parameter =
        if ["deep_merge", "read_terragrunt_config"].contains(&name) { &any } else { &text };
    let variadic = (max_arguments > min_arguments).then(|| extra_parameter.clone());
    let signature =
        Signature { parameters: vec![text; min_arguments], variadic, returns: Type::Dynamic };
    Some(Box::new(Function { scope, signature, max_arguments, body }))
}

impl ProviderFunction for Function<'_> {
    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn call(&self, arguments: Vec<Value>) -> Result<Value, Diagnostic> {
        if arguments.len() > self.max_arguments {
            return Err(Diagnostic::error(format!(
                "it takes at most {} arguments",
                self.max_arguments
            )));
        }
        match (self.body)(&Call { scope: self.scope, arguments }) {
            Ok(value) => Ok(value),
            Err(UnitError::Unknown(_)) => Ok(Value::dynamic()),
            Err(UnitError::Invalid(error)) => Err(error),
        }
    }
}

impl Call<'_> {
    fn text(&self, index: usize) -> Option<&str> {
        self.arguments.get(index)?.as_str()
    }

    fn first(&self) -> &str {
        self.text(0).unwrap_or_default()
    }

    /// The unit's directory, also in an included file.
    fn dir(&self) -> &Path {
        &self.scope.document.dir
    }

    /// Records an error that `try` must not catch, because Terragrunt would have returned a value.
    fn fatal(&self, error: Diagnostic) -> UnitError {
        self.scope.document.session.fatal.borrow_mut().get_or_insert(error.clone());
        error.into()
    }

    fn included_dir(&self) -> Result<&Path> {
        let document = self.scope.document;
        if document.is_partial && self.scope.include.is_none() {
            return Err(document.session.unknown(&document.own.body.span));
        }
        let include: &Include = match (self.scope.include, document.includes.as_slice()) {
            (None, []) => return Ok(self.dir()),
            (Some(include), _) | (None, [include]) => include,
            (None, several) => {
                let named = several.iter().find(|include| Some(&*include.label) == self.text(0));
                named
                    .ok_or_else(|| Diagnostic::error("give it the label of one of the includes"))?
            }
        };
        Ok(parent(&include.file.path))
    }
}

fn path(path: &Path) -> Value {
    Value::string(path.to_string_lossy())
}

fn relative_path(from: &Path, to: &Path) -> Value {
    Value::string(relative(from, to))
}

fn list(words: &[&str]) -> Value {
    Value::list(Type::String, words.iter().map(Value::string))
}

fn get_env(call: &Call) -> Result<Value> {
    let name = call.first();
    let mut env = call.scope.document.session.env.iter();
    let value = env.find(|(own, _)| *own == name).map(|(_, value)| value).or(call.text(1));
    let unset = || Diagnostic::error(format!("the environment variable {name} is not set"));
    Ok(value.ok_or_else(unset)?.into())
}

fn cli_arguments(call: &Call) -> Result<Value> {
    let session = call.scope.document.session;
    let given = session.effects.iter().flat_map(|effects| &effects.request.arguments);
    Ok(list(&[session.command].into_iter().chain(given.map(String::as_str)).collect::<Vec<_>>()))
}

fn find_in_parent_folders(call: &Call) -> Result<Value> {
    let session = call.scope.document.session;
    let names = if call.first().is_empty() { UNIT_FILES.to_vec() } else { vec![call.first()] };
    let dirs = call.dir().ancestors().skip(1);
    for (dir, name) in dirs.flat_map(|dir| names.iter().map(move |name| (dir, name))) {
        let candidate = absolute(dir, name.trim_start_matches('/'));
        let origin = session.origin(&candidate);
        if session.may_read(&origin) && origin.exists() {
            return Ok(path(&candidate));
        }
        // Record the path as an input, since a file that is added here would be found first.
        if candidate.starts_with(&session.top) {
            session.has_file(&candidate);
        }
    }
    let name = names.last().unwrap_or(&"");
    let missing = || Diagnostic::error(format!("no directory above the unit has {name}"));
    Ok(call.text(1).ok_or_else(missing)?.into())
}

/// The root of the unit's repository. A checkout that undrift has made has no `.git`, so the root
/// of the source is used.
fn repository(call: &Call) -> Result<PathBuf> {
    let session = call.scope.document.session;
    let mut dirs = call.dir().ancestors().take_while(|dir| dir.starts_with(&session.top));
    let found = dirs.find(|dir| dir.join(".git").exists());
    let is_bare_directory =
        session.effects.is_some_and(|effects| effects.request.kept_outputs.is_none());
    if found.is_none() && is_bare_directory {
        return Err(Diagnostic::error("the unit is not in a git repository").into());
    }
    Ok(found.unwrap_or(&session.top).to_owned())
}

fn mark_as_read(call: &Call) -> Result<Value> {
    call.scope.document.session.has_file(&absolute(call.dir(), call.first()));
    Ok(call.first().into())
}

fn read_terragrunt_config(call: &Call) -> Result<Value> {
    let Document { session, original_dir, .. } = call.scope.document;
    let mut file = absolute(call.dir(), call.first());
    if !session.may_read(&session.origin(&file)) {
        let error = Diagnostic::error(OpenError::OutsideSource);
        return Ok(call.arguments.get(1).cloned().ok_or(error)?);
    }
    if session.origin(&file).is_dir() {
        file = session.unit_file(&file).unwrap_or_else(|| file.join("terragrunt.hcl"));
    }
    if file.ends_with(VALUES_FILE)
        && let Some(values) = read_values(session, parent(&file))?
    {
        return Ok(values);
    }
    if !session.has_file(&file) {
        let missing = Diagnostic::error(format!("there is no file {}", session.name(&file)));
        return Ok(call.arguments.get(1).cloned().ok_or(missing)?);
    }
    let key = (file.clone(), original_dir.clone());
    if let Some(known) = session.configs.borrow().get(&key) {
        return Ok(known.clone());
    }
    let read = session.within(&file, || {
        if file.ends_with(STACK_FILE) {
            expose::stack(Document::stack(session, &file)?.scope())
        } else {
            expose::whole(Document::read(session, &file, original_dir)?.scope())
        }
    });
    // Make the error fatal, so that it keeps its location and no default replaces a file that
    // exists.
    let value = read.map_err(|error| match error {
        UnitError::Invalid(error) => call.fatal(error),
        unknown => unknown,
    })?;
    session.configs.borrow_mut().insert(key, value.clone());
    Ok(value)
}

fn read_tfvars_file(call: &Call) -> Result<Value> {
    let file = call.scope.document.session.read(&absolute(call.dir(), call.first()))?;
    // An error must not quote the file, which may hold secrets.
    let without_excerpt = |error: Diagnostic| Diagnostic::error(error.to_string());
    let body = parse_file(&file).map_err(without_excerpt)?;
    if file.name.ends_with("json") {
        return Ok(Value::string(&file.text));
    }
    let mut values = Vec::new();
    for attribute in body.attributes().map_err(without_excerpt)? {
        values.push((
            attribute.name.clone(),
            evaluate_constant(&attribute.expr).map_err(without_excerpt)?,
        ));
    }
    Ok(Value::string(encode_plain(&Value::object(values)).to_string()))
}

fn constraint_check(call: &Call) -> Result<Value> {
    let version = call.first().trim_start_matches('v').parse::<Version>();
    let version = version.map_err(|_| Diagnostic::error("the first argument is not a version"))?;
    let constraints = call.text(1).unwrap_or_default().parse::<Constraints>();
    Ok(constraints.map_err(Diagnostic::error)?.allows(&version).into())
}

fn deep_merge(call: &Call) -> Result<Value> {
    let mut merged = Value::empty_object();
    for map in call.arguments.iter().filter(|map| !map.is_null()) {
        map.entries().ok_or_else(|| Diagnostic::error("every argument must be a map"))?;
        merged = merge_deep(&merged, map, Lists::Joined);
    }
    Ok(merged)
}

fn run_cmd(call: &Call) -> Result<Value> {
    const OPTIONS: [&str; 3] =
        ["--terragrunt-quiet", "--terragrunt-global-cache", "--terragrunt-no-cache"];
    let words: Vec<_> = call.arguments.iter().filter_map(Value::as_str).collect();
    let options = words.iter().take_while(|word| OPTIONS.contains(word)).count();
    let (options, words) = words.split_at(options);
    let dir = (!options.contains(&"--terragrunt-global-cache")).then(|| call.dir());
    let cache_key =
        (!options.contains(&"--terragrunt-no-cache")).then(|| format!("{dir:?} {words:?}"));
    let Some(output) = run(call, "run_cmd", words, cache_key)? else { return Ok(Value::dynamic()) };
    Ok(output.strip_suffix('\n').unwrap_or(&output).into())
}

fn sops_decrypt_file(call: &Call) -> Result<Value> {
    let session = call.scope.document.session;
    let file = session.open(&absolute(call.dir(), call.first())).map_err(Diagnostic::error)?;
    let file = file.to_string_lossy();
    let words = ["sops", "--decrypt", &file];
    let output = run(call, "sops_decrypt_file", &words, Some(format!("{words:?}")));
    let output = output.map_err(|error| call.fatal(error.into()))?;
    Ok(output.map_or_else(Value::dynamic, |text| Value::string(text).marked(Marks::SENSITIVE)))
}

/// Runs a program and returns its output. Returns `None` in a session without effects.
fn run(call: &Call, what: &str, words: &[&str], key: Option<String>) -> Result<Option<String>> {
    let session = call.scope.document.session;
    let Some(effects) = session.effects else { return Ok(None) };
    effects.request.programs.permit(what).map_err(|error| call.fatal(error))?;
    Ok(Some(effects.run(words, call.dir(), key)?))
}

fn aws_identity(call: &Call, field: &str) -> Result<Value> {
    let document = call.scope.document;
    let Some(effects) = document.session.effects else { return Ok(Value::dynamic()) };
    let identity = aws_role::aws_identity(effects, document, field == "alias")?;
    Ok(Value::string(match field {
        "alias" => identity.alias.unwrap_or_default(),
        "arn" => identity.arn,
        "user" => identity.user_id,
        _ => identity.account,
    }))
}
