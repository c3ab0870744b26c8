//! From a Stack and the objects that it names to the reconciler's definition of it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client};

use super::calls::{Outcome, call};
use super::object::{self, Neighbour, Stack};
use super::{flux, names};
use crate::backend::{Cluster, Settings};
use crate::reconcile::{Confinement, Data, Definition, Problem, Resolved};
use crate::source::{Credential, Credentials, FluxArtifact};
use crate::stack::{Platform, Reference, StackSpec};
use crate::value::Value;

type Keys = BTreeMap<String, Vec<u8>>;

/// The contents of the objects that a Stack reads.
#[derive(Default)]
pub struct Inputs {
    contents: BTreeMap<Neighbour, Keys>,
    /// Those that have gone since they were read. A destroy still uses them, because one
    /// `kubectl delete -f` often takes a Stack and its credentials together.
    vanished: BTreeSet<Neighbour>,
    flux: FluxArtifact,
}

impl Inputs {
    pub async fn refresh(&mut self, client: &Client, stack: &Stack) -> Outcome {
        let wanted = object::inputs(&stack.spec);
        self.contents.retain(|neighbour, _| wanted.contains(neighbour));
        self.vanished.clear();
        for neighbour in wanted {
            if let Neighbour::Flux(kind, name) = &neighbour {
                self.flux = flux::artifact(client, &stack.namespace, *kind, name).await?;
                continue;
            }
            match fetch(client, &stack.namespace, &neighbour).await? {
                Some(keys) => drop(self.contents.insert(neighbour, keys)),
                None => self.vanished.extend((!stack.deleting).then_some(neighbour)),
            }
        }
        Ok(())
    }

    fn keys(&self, neighbour: &Neighbour) -> Result<&Keys, String> {
        let missing = || format!("{neighbour} does not exist in the Stack's namespace");
        let present = !self.vanished.contains(neighbour);
        self.contents.get(neighbour).filter(|_| present).ok_or_else(missing)
    }

    fn texts(&self, neighbour: &Neighbour) -> Result<Data, String> {
        let text = |(key, bytes): (&String, &Vec<u8>)| match String::from_utf8(bytes.clone()) {
            Ok(text) => Ok((key.clone(), text)),
            Err(_) => Err(format!("the key {key:?} of {neighbour} is not UTF-8 text")),
        };
        self.keys(neighbour)?.iter().map(text).collect()
    }

    fn resolve(&self, spec: &StackSpec) -> Result<Resolved, String> {
        let mut resolved = Resolved::default();
        let vars = spec.vars_from.iter().map(|it| (&it.secret_ref, &it.config_map_ref));
        let env = spec.env_from.iter().map(|it| (&it.secret_ref, &it.config_map_ref));
        for (secret, config_map) in vars.chain(env) {
            if let Some(Reference { name }) = secret {
                let texts = self.texts(&Neighbour::Secret(name.clone()))?;
                resolved.secrets.insert(name.clone(), texts);
            }
            if let Some(Reference { name }) = config_map {
                let texts = self.texts(&Neighbour::ConfigMap(name.clone()))?;
                resolved.config_maps.insert(name.clone(), texts);
            }
        }
        if let Some(files) = &spec.source.config_map {
            resolved.files = self.keys(&Neighbour::ConfigMap(files.name.clone()))?.clone();
        }
        if let Some(secret) = spec.source.git.as_ref().and_then(|git| git.secret_ref.as_ref()) {
            let secret = Neighbour::Secret(secret.name.clone());
            resolved.git_credentials = Some(credentials(&secret, &self.texts(&secret)?)?);
        }
        if let Some(oci) = &spec.source.oci
            && let Some(secret) = &oci.secret_ref
        {
            let secret = Neighbour::Secret(secret.name.clone());
            resolved.registry_login =
                Some(registry_login(&secret, &self.texts(&secret)?, &oci.url)?);
        }
        resolved.flux = self.flux.clone();
        self.resolve_for_previews(spec, &mut resolved);
        Ok(resolved)
    }

    /// What is missing here fails only previews and pull requests, never the stack's own cycles.
    fn resolve_for_previews(&self, spec: &StackSpec, resolved: &mut Resolved) {
        for from in &spec.previews.env_from {
            if let Some(Reference { name }) = &from.secret_ref
                && let Ok(texts) = self.texts(&Neighbour::Secret(name.clone()))
            {
                resolved.secrets.insert(name.clone(), texts);
            }
            if let Some(Reference { name }) = &from.config_map_ref
                && let Ok(texts) = self.texts(&Neighbour::ConfigMap(name.clone()))
            {
                resolved.config_maps.insert(name.clone(), texts);
            }
        }
        if let Some(forge) = spec.source.forge()
            && let Some(Reference { name }) = &forge.secret_ref
            && let Ok(mut texts) = self.texts(&Neighbour::Secret(name.clone()))
        {
            resolved.forge_credential = texts.remove(forge.secret_key());
        }
    }

    /// `obstacle` is a reason not to run that has been found elsewhere.
    pub fn define(
        &self,
        stack: &Stack,
        obstacle: Option<Problem>,
        client: &Client,
        confinement: &Confinement,
    ) -> Definition {
        let found = stack.invalid.clone().map_or_else(|| self.resolve(&stack.spec), Err);
        let (resolved, problem) = match found {
            Ok(resolved) => (resolved, obstacle),
            Err(message) => (Resolved::default(), Some(Problem::Failed(message))),
        };
        let suffix = ("secret_suffix".into(), Value::string(names::state_suffix(&stack.name)));
        let backend =
            Settings { kind: "kubernetes".into(), values: [suffix].into_iter().collect() };
        let mut spec = stack.spec.clone();
        if confinement.ignore_spec_approve {
            spec.approve = None;
            spec.approve_only.clear();
        }
        Definition {
            name: stack.key.clone(),
            spec,
            // No field of a Stack may name a path that starts here.
            base: PathBuf::from("/nonexistent"),
            cluster: Some(Cluster { client: client.clone(), namespace: stack.namespace.clone() }),
            resolved: Resolved {
                platform: Platform::Kubernetes,
                generation: stack.generation,
                default_backend: Some(backend),
                confinement: Some(confinement.clone()),
                destroying: stack.deleting,
                problem,
                ..resolved
            },
        }
    }
}

/// What holds up the destruction of a Stack with these dependants.
pub fn awaited(dependants: &[Arc<Stack>]) -> Option<Problem> {
    let names: Vec<&str> = dependants.iter().map(|it| it.name.as_str()).collect();
    let message = format!(
        "destroying waits until the Stacks that depend on this one are gone: {}",
        names.join(", ")
    );
    (!names.is_empty()).then_some(Problem::Blocked(message))
}

async fn fetch(client: &Client, namespace: &str, neighbour: &Neighbour) -> Outcome<Option<Keys>> {
    let purpose = format!("read {neighbour}");
    let binary = |keys: Option<BTreeMap<String, ByteString>>| {
        keys.into_iter().flatten().map(|(key, bytes)| (key, bytes.0))
    };
    Ok(match neighbour {
        // Such a name is nobody's, and must not become part of a request's path.
        Neighbour::Secret(name) | Neighbour::ConfigMap(name) if !names::is_valid(name) => None,
        Neighbour::Flux(..) => None,
        Neighbour::Secret(name) => {
            let api = Api::<Secret>::namespaced(client.clone(), namespace);
            call(purpose, api.get_opt(name)).await?.map(|it| binary(it.data).collect())
        }
        Neighbour::ConfigMap(name) => {
            let api = Api::<ConfigMap>::namespaced(client.clone(), namespace);
            call(purpose, api.get_opt(name)).await?.map(|it| {
                let texts = it.data.into_iter().flatten().map(|(key, text)| (key, text.into()));
                texts.chain(binary(it.binary_data)).collect()
            })
        }
    })
}

/// The keys are those of Flux's Secrets, and of Kubernetes's types `basic-auth` and `ssh-auth`.
fn credentials(secret: &Neighbour, keys: &Data) -> Result<Credentials, String> {
    let first = |names: &[&str]| names.iter().find_map(|name| keys.get(*name)).cloned();
    let credentials = Credentials {
        username: first(&["username"]),
        token: first(&["token", "password"]).map(Credential::Text),
        ssh_key: first(&["identity", "ssh-privatekey"]).map(Credential::Text),
        known_hosts: first(&["known_hosts"]).map(Credential::Text),
    };
    if credentials.token.is_none() && credentials.ssh_key.is_none() {
        return Err(format!("{secret} needs a key token, password, identity or ssh-privatekey"));
    }
    Ok(credentials)
}

/// A Docker configuration, from a Secret of the type `dockerconfigjson` or `basic-auth`.
fn registry_login(secret: &Neighbour, keys: &Data, url: &str) -> Result<String, String> {
    if let Some(configuration) = keys.get(".dockerconfigjson") {
        return Ok(configuration.clone());
    }
    let (Some(username), Some(password)) = (keys.get("username"), keys.get("password")) else {
        return Err(format!("{secret} needs the key .dockerconfigjson, or username and password"));
    };
    let address = url.split_once("://").map_or(url, |(_, address)| address);
    let host = address.split('/').next().unwrap_or_default();
    let login = serde_json::json!({"username": username.trim(), "password": password.trim()});
    Ok(serde_json::json!({"auths": {host: login}}).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(spec: &str, key: &str, value: &[u8]) -> Result<Resolved, String> {
        let keys = Keys::from([(key.to_owned(), value.to_vec())]);
        let contents = [(Neighbour::Secret("s".into()), keys)].into();
        let inputs = Inputs { contents, ..Inputs::default() };
        inputs.resolve(&object::example("a", spec).spec)
    }

    #[test]
    fn an_input_that_cannot_be_used_is_named() {
        let vars = "{source: {inline: {}}, varsFrom: [{secretRef: {name: s}}]}";
        let git = "{source: {git: {url: u, secretRef: {name: s}}}}";
        for (spec, key, value, expected) in [
            (vars, "a", &b"\xff"[..], "the key \"a\" of the Secret \"s\" is not UTF-8"),
            (git, "username", b"", "needs a key token"),
            ("{source: {configMap: {name: s}}}", "a", b"", "the ConfigMap \"s\" does not exist"),
        ] {
            let found = resolve(spec, key, value).err().unwrap();
            assert!(found.contains(expected), "{found}");
        }
        assert_eq!(resolve(vars, "a", b"x").unwrap().secrets["s"]["a"], "x");
        let credentials = resolve(git, "password", b"x").unwrap().git_credentials.unwrap();
        assert_eq!(credentials.token, Some(Credential::Text("x".into())));
    }
}
