//! Derives a stack's source, environment and variables from its definition.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::config::VariableArgument;
use crate::engine::Secrets;
use crate::environment::{Environment, is_reserved};
use crate::reconcile::cycle::CycleError;
use crate::reconcile::upstreams::UpstreamOutputs;
use crate::reconcile::{Data, Definition};
use crate::source::{
    Artifact, ArtifactOrigin, CheckoutScope, Credential, Credentials, GitOrigin, Origin,
};
use crate::stack::{self, GitSource, Reference};
use crate::syntax::decode_lines;
use crate::value::Marks;
use crate::value::json::decode_plain;

const POLL_INTERVAL: Duration = Duration::from_secs(30);

/// Why a stack's environment or variables cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("the {kind} {name:?} was not found")]
    NotFound { kind: &'static str, name: String },
    #[error("envFrom: cannot read {}: {cause}", path.display())]
    UnreadableEnvFile { path: PathBuf, cause: io::Error },
    #[error("envFrom: {}:{line}: {problem}", path.display())]
    InvalidEnvFile { path: PathBuf, line: usize, problem: &'static str },
    #[error("env: a Stack may not set {0}, which acts on the controller itself")]
    ReservedVariable(String),
    #[error("envFrom: {0:?} cannot be an environment variable")]
    InvalidVariable(String),
    #[error("vars.{name}: {problem}")]
    InvalidValue { name: String, problem: String },
}

impl From<InputError> for CycleError {
    fn from(error: InputError) -> Self {
        Self::Inputs(error.to_string())
    }
}

/// The inputs that can change while the definition and the source's files stay the same.
#[derive(Clone, PartialEq)]
pub struct Inputs {
    /// The variables of `env` and `envFrom`.
    pub env: Data,
    /// The names of the variables in `env` that come from a Secret.
    pub secret_env: BTreeSet<String>,
    /// The outputs of the stack's dependencies. Empty until those have been read.
    pub upstream: UpstreamOutputs,
}

impl Inputs {
    pub fn gather(stack: &Definition, secrets: &Secrets) -> Result<Self, InputError> {
        let mut env = Data::new();
        let mut secret_env = BTreeSet::new();
        for from in &stack.spec.env_from {
            let data = match &from.file {
                Some(path) => read_env_file(&stack.base.join(path))?,
                None => referenced_data(stack, &from.secret_ref, &from.config_map_ref)?.clone(),
            };
            if from.secret_ref.is_some() {
                secret_env.extend(data.keys().cloned());
            }
            if from.config_map_ref.is_none() {
                data.iter().for_each(|(name, text)| secrets.learn_entry(name, text));
            }
            env.extend(data);
        }
        env.extend(stack.spec.env.clone());
        for (name, text) in stack.resolved.secrets.values().flatten() {
            secrets.learn_entry(name, text);
        }
        if stack.resolved.confinement.is_some()
            && let Some(name) = env.keys().find(|name| is_reserved(name))
        {
            return Err(InputError::ReservedVariable(name.clone()));
        }
        match env.iter().find(|(name, text)| name.contains(['=', '\0']) || text.contains('\0')) {
            Some((name, _)) => Err(InputError::InvalidVariable(name.clone())),
            None => Ok(Self { env, secret_env, upstream: UpstreamOutputs::new() }),
        }
    }

    pub fn environment(&self, inherited: &Environment) -> Environment {
        let mut all = inherited.clone();
        self.env.iter().for_each(|(name, value)| all.set(name, value));
        all
    }

    /// The values for root variables, from the lowest precedence to the highest.
    pub fn variables(&self, stack: &Definition) -> Result<Vec<VariableArgument>, InputError> {
        let spec = &stack.spec;
        let mut all: Vec<_> = spec.var_files.iter().cloned().map(VariableArgument::File).collect();
        for from in &spec.vars_from {
            if let Some(other) = &from.stack {
                let outputs = self.upstream.get(&stack::sibling(&stack.name, other));
                all.extend(outputs.into_iter().flat_map(|all| all.iter()).map(|(name, output)| {
                    let marks = Marks { sensitive: output.sensitive, ephemeral: false };
                    VariableArgument::OptionalValue {
                        name: name.as_str().into(),
                        value: output.value.clone().marked(marks),
                    }
                }));
                continue;
            }
            let sensitive = from.secret_ref.is_some();
            all.extend(referenced_data(stack, &from.secret_ref, &from.config_map_ref)?.iter().map(
                |(name, text)| VariableArgument::OptionalText {
                    name: name.as_str().into(),
                    text: text.clone(),
                    sensitive,
                },
            ));
        }
        for (name, json) in &spec.vars {
            let value = decode_plain(json).map_err(|error| InputError::InvalidValue {
                name: name.clone(),
                problem: error.message,
            })?;
            all.push(VariableArgument::Value { name: name.as_str().into(), value });
        }
        Ok(all)
    }
}

fn referenced_data<'a>(
    stack: &'a Definition,
    secret: &Option<Reference>,
    config_map: &Option<Reference>,
) -> Result<&'a Data, InputError> {
    let (kind, all, reference) = match secret {
        Some(_) => ("Secret", &stack.resolved.secrets, secret),
        None => ("ConfigMap", &stack.resolved.config_maps, config_map),
    };
    let name = reference.as_ref().map_or("", |it| &it.name);
    all.get(name).ok_or_else(|| InputError::NotFound { kind, name: name.to_owned() })
}

fn read_env_file(path: &Path) -> Result<Data, InputError> {
    let text = std::fs::read(path).and_then(decode_lines);
    let text =
        text.map_err(|cause| InputError::UnreadableEnvFile { path: path.to_owned(), cause })?;
    parse_env(&text).map_err(|(line, problem)| InputError::InvalidEnvFile {
        path: path.to_owned(),
        line,
        problem,
    })
}

/// An error gives the line's number but never quotes the line, which may hold a secret.
fn parse_env(text: &str) -> Result<Data, (usize, &'static str)> {
    let lines = text.lines().map(str::trim).zip(1..);
    let lines = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    lines.map(|(line, number)| env_entry(line).map_err(|problem| (number, problem))).collect()
}

fn env_entry(line: &str) -> Result<(String, String), &'static str> {
    let (start, value) = line.split_once('=').ok_or("expected NAME=VALUE")?;
    let ([name] | ["export", name]) = start.split_whitespace().collect::<Vec<_>>()[..] else {
        return Err("expected NAME=VALUE");
    };
    let value = if value.trim_start().starts_with(['"', '\'']) {
        let words = shell_words::split(value).ok().and_then(|all| <[_; 1]>::try_from(all).ok());
        let [word] = words.ok_or("a quoted value must end on its line, with at most a comment")?;
        word
    } else if value.contains(" #") || value.contains("\t#") {
        // A shell would read the `#` as starting a comment, and systemd as part of the value.
        return Err("it is unclear whether # begins a comment; put the value in quotes");
    } else {
        value.trim().to_owned()
    };
    Ok((name.to_owned(), value))
}

pub fn origin(stack: &Definition) -> Origin {
    let source = &stack.spec.source;
    if let Some(origin) = artifact_origin(stack) {
        return Origin::Artifact(origin);
    }
    match (&source.path, &source.git, &source.inline) {
        (Some(path), ..) => Origin::Directory(stack.base.join(path).components().collect()),
        (_, Some(git), _) => Origin::Git(git_origin(stack, git)),
        (.., Some(files)) => Origin::Inline(
            files.iter().map(|(name, text)| (name.clone(), text.clone().into())).collect(),
        ),
        _ => Origin::Inline(stack.resolved.files.clone()),
    }
}

/// Which files of the source the stack may need, judged by the values in its spec and environment
/// that may be paths out of the root module's directory.
pub fn extent(stack: &Definition, inputs: &Inputs) -> CheckoutScope {
    let spec = &stack.spec;
    if spec.source.git.as_ref().is_some_and(|git| git.whole_tree) {
        return CheckoutScope::Whole;
    }
    let values = spec.vars.values().chain(spec.backend_config.values()).map(ToString::to_string);
    let files = spec.var_files.iter().map(|file| file.display().to_string());
    let of_config_maps = stack.resolved.config_maps.values().flat_map(Data::values);
    let texts = values.chain(files).chain(inputs.env.values().chain(of_config_maps).cloned());
    CheckoutScope::Reachable(texts.filter(|text| text.contains("..")).collect())
}

fn artifact_origin(stack: &Definition) -> Option<ArtifactOrigin> {
    let source = &stack.spec.source;
    let artifact = match (&source.oci, &source.flux) {
        (Some(oci), _) => {
            let file =
                oci.credentials_file.as_ref().map(|path| Credential::File(stack.base.join(path)));
            Artifact::Oci {
                url: oci.url.clone(),
                tag: oci.tag.clone(),
                digest: oci.digest.clone(),
                is_insecure: oci.insecure,
                login: stack.resolved.registry_login.clone().map(Credential::Text).or(file),
            }
        }
        (_, Some(_)) => Artifact::Flux(stack.resolved.flux.clone()),
        _ => return None,
    };
    let interval = source.oci.as_ref().and_then(|oci| oci.interval);
    Some(ArtifactOrigin {
        artifact,
        path: source.directory().unwrap_or_default().display().to_string(),
        interval: interval.map_or(POLL_INTERVAL, |period| period.0),
    })
}

fn git_origin(stack: &Definition, git: &GitSource) -> GitOrigin {
    let file = |path: &Option<_>| path.as_ref().map(|path| Credential::File(stack.base.join(path)));
    let from_files = || Credentials {
        username: None,
        token: file(&git.token_file),
        ssh_key: file(&git.ssh_key_file),
        known_hosts: file(&git.known_hosts_file),
    };
    // To git, an address is a path unless it has a colon before its first slash.
    let remote = git.url.split('/').next().is_some_and(|start| start.contains(':'));
    GitOrigin {
        url: if remote { git.url.clone() } else { stack.base.join(&git.url).display().to_string() },
        reference: git.reference.clone(),
        path: git.path.as_ref().map(|path| path.display().to_string()).unwrap_or_default(),
        interval: git.interval.map_or(POLL_INTERVAL, |period| period.0),
        credentials: stack.resolved.git_credentials.clone().unwrap_or_else(from_files),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_environment_file_may_have_comments_quotes_and_exports() {
        let data = parse_env("# keys\r\n\r\nA=1=2\r\nexport B = \"two words\"\nC='#'\nD=").unwrap();
        let pairs: Vec<_> = data.iter().map(|(name, value)| format!("{name}:{value}")).collect();
        assert_eq!(pairs, ["A:1=2", "B:two words", "C:#", "D:"]);
        assert_eq!(parse_env("A=1\n\njust a secret"), Err((3, "expected NAME=VALUE")));
    }
}
