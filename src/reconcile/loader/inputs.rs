//! From a stack's definition to its source, environment and variables.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use crate::config::VariableArgument;
use crate::engine::Secrets;
use crate::environment::{Environment, is_reserved};
use crate::reconcile::dependencies::UpstreamOutputs;
use crate::reconcile::{Data, Definition};
use crate::source::{Artifact, ArtifactOrigin, Credential, Credentials, Extent, GitOrigin, Origin};
use crate::stack::{self, GitSource, Reference};
use crate::syntax::decode_lines;
use crate::value::Marks;
use crate::value::json::decode_plain;

const POLL_INTERVAL: Duration = Duration::from_secs(30);

/// What can change while the definition and the source's files stay the same.
#[derive(Clone, PartialEq)]
pub struct Inputs {
    /// The variables of `env` and `envFrom`.
    pub env: Data,
    /// Those of them that come from a Secret.
    pub secret_env: BTreeSet<String>,
    /// Empty until the stacks that this one depends on have been looked at.
    pub upstream: UpstreamOutputs,
}

impl Inputs {
    pub fn gather(stack: &Definition, secrets: &Secrets) -> Result<Self, String> {
        let (mut env, mut secret_env) = (Data::new(), BTreeSet::new());
        for from in &stack.spec.env_from {
            let data = match &from.file {
                Some(path) => read_env_file(&stack.base.join(path))?,
                None => referred(stack, &from.secret_ref, &from.config_map_ref)?.clone(),
            };
            secret_env.extend(data.keys().filter(|_| from.secret_ref.is_some()).cloned());
            if from.config_map_ref.is_none() {
                data.iter().for_each(|(name, text)| secrets.learn_entry(name, text));
            }
            env.extend(data);
        }
        env.extend(stack.spec.env.clone());
        for (name, text) in stack.resolved.secrets.values().flatten() {
            secrets.learn_entry(name, text);
        }
        if let Some(name) = env
            .keys()
            .find(|name| is_reserved(name))
            .filter(|_| stack.resolved.confinement.is_some())
        {
            return Err(format!(
                "env: a Stack may not set {name}, which acts on the controller itself"
            ));
        }
        match env.iter().find(|(name, text)| name.contains(['=', '\0']) || text.contains('\0')) {
            Some((name, _)) => Err(format!("envFrom: {name:?} cannot be an environment variable")),
            None => Ok(Self { env, secret_env, upstream: UpstreamOutputs::new() }),
        }
    }

    pub fn environment(&self, inherited: &Environment) -> Environment {
        let mut all = inherited.clone();
        self.env.iter().for_each(|(name, value)| all.set(name, value));
        all
    }

    /// The weakest first.
    pub fn variables(&self, stack: &Definition) -> Result<Vec<VariableArgument>, String> {
        let spec = &stack.spec;
        let mut all: Vec<_> = spec.var_files.iter().cloned().map(VariableArgument::File).collect();
        for from in &spec.vars_from {
            if let Some(other) = &from.stack {
                let outputs = self.upstream.get(&stack::sibling(&stack.name, other));
                all.extend(outputs.into_iter().flat_map(|all| all.iter()).map(|(name, output)| {
                    let marks = Marks { sensitive: output.sensitive, ephemeral: false };
                    VariableArgument::Offer {
                        name: name.as_str().into(),
                        value: output.value.clone().marked(marks),
                    }
                }));
                continue;
            }
            let sensitive = from.secret_ref.is_some();
            all.extend(referred(stack, &from.secret_ref, &from.config_map_ref)?.iter().map(
                |(name, text)| VariableArgument::TextOffer {
                    name: name.as_str().into(),
                    text: text.clone(),
                    sensitive,
                },
            ));
        }
        for (name, json) in &spec.vars {
            let value =
                decode_plain(json).map_err(|error| format!("vars.{name}: {}", error.message))?;
            all.push(VariableArgument::Value { name: name.as_str().into(), value });
        }
        Ok(all)
    }
}

fn referred<'a>(
    stack: &'a Definition,
    secret: &Option<Reference>,
    config_map: &Option<Reference>,
) -> Result<&'a Data, String> {
    let (kind, all, reference) = match secret {
        Some(_) => ("Secret", &stack.resolved.secrets, secret),
        None => ("ConfigMap", &stack.resolved.config_maps, config_map),
    };
    let name = reference.as_ref().map_or("", |it| &it.name);
    all.get(name).ok_or_else(|| format!("the {kind} {name:?} was not found"))
}

fn read_env_file(path: &Path) -> Result<Data, String> {
    let name = path.display();
    let text = std::fs::read(path).and_then(decode_lines);
    let text = text.map_err(|error| format!("envFrom: cannot read {name}: {error}"))?;
    parse_env(&text).map_err(|(line, problem)| format!("envFrom: {name}:{line}: {problem}"))
}

/// The error has a line's number, and quotes nothing.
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
        // To a shell that is a comment, and to systemd part of the value.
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

/// The texts of the stack that may lead out of its root module's directory.
pub fn extent(stack: &Definition, inputs: &Inputs) -> Extent {
    let spec = &stack.spec;
    if spec.source.git.as_ref().is_some_and(|git| git.whole_tree) {
        return Extent::Whole;
    }
    let values = spec.vars.values().chain(spec.backend_config.values()).map(ToString::to_string);
    let files = spec.var_files.iter().map(|file| file.display().to_string());
    let of_config_maps = stack.resolved.config_maps.values().flat_map(Data::values);
    let texts = values.chain(files).chain(inputs.env.values().chain(of_config_maps).cloned());
    Extent::Reachable(texts.filter(|text| text.contains("..")).collect())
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
