//! Digests that identify where a stack's files come from. They stay the same when the stack is
//! renamed.

use std::path::{Component, PathBuf};

use serde_json::json;
use sha2::{Digest, Sha256};

use super::{GitSource, Source, StackSpec};

/// Returns a digest that is equal for two stacks with the same source, path and workspace. A
/// directory source has none, because its state is not looked up by the stack's name.
pub fn origin_digest(spec: &StackSpec) -> Option<String> {
    let source = &spec.source;
    let files = match (&source.git, &source.inline, &source.config_map) {
        (Some(git), ..) => {
            let components = git.path.iter().flat_map(|path| path.components());
            let path: PathBuf = components.filter(|it| *it != Component::CurDir).collect();
            json!(["git", repository(git), path])
        }
        (_, Some(files), _) => json!(["inline", files]),
        (.., Some(config_map)) => json!(["configMap", config_map.name]),
        _ => json!([artifact(source)?, source.directory().unwrap_or_default()]),
    };
    Some(digest(&json!([files, spec.workspace_or_default()])))
}

/// Returns a digest that is equal for two sources that name the same directory of the same
/// repository, at any revision.
pub fn tree_digest(source: &Source) -> String {
    let repository = source.git.as_ref().map(repository).or(artifact(source));
    digest(&json!([repository, source.directory()]))
}

/// Returns a digest that is equal for two stacks that follow the same ref of the same repository.
pub fn branch_digest(git: &GitSource) -> String {
    digest(&json!([repository(git), git.reference]))
}

fn artifact(source: &Source) -> Option<String> {
    match (&source.oci, &source.flux) {
        (Some(oci), _) => Some(format!("oci {}", oci.url.rsplit("://").next()?)),
        (_, flux) => flux.as_ref().map(|flux| format!("{} {}", flux.kind, flux.name)),
    }
}

/// Normalises a repository's URL, so that the usual HTTPS and SSH spellings compare equal.
fn repository(git: &GitSource) -> String {
    let url = git.url.split('?').next().unwrap_or_default();
    let address = url.split_once("://").map_or(url, |(_, rest)| rest);
    let address = address.rsplit_once('@').map_or(address, |(_, rest)| rest);
    address.trim_end_matches('/').trim_end_matches(".git").replace(':', "/")
}

fn digest(content: &serde_json::Value) -> String {
    format!("{:.32}", hex::encode(Sha256::digest(content.to_string())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_the_repository_the_path_and_the_workspace() {
        let origin = |git: &str, fields: &str| {
            let spec = format!("{{source: {{git: {{{git}}}}}, {fields}}}");
            origin_digest(&serde_yaml::from_str(&spec).unwrap()).unwrap()
        };
        let known = origin("url: 'https://example.org/infra.git', path: web", "");
        assert_eq!(origin("url: 'git@example.org:infra', path: ./web/, ref: v2", ""), known);
        assert_eq!(origin("url: 'https://u:p@example.org/infra/', path: web", "mode: auto"), known);
        assert_ne!(origin("url: 'https://example.org/infra.git', path: db", ""), known);
        assert_ne!(
            origin("url: 'https://example.org/infra.git', path: web", "workspace: b"),
            known
        );
    }
}
