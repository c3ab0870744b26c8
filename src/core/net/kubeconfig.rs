//! From a kubeconfig to a connection's settings. The `kube` crate's own loader takes its proxies
//! from the process's variables, and refuses forms of `NO_PROXY` that Go accepts.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::Proxies;
use crate::environment::Environment;

#[derive(Debug, thiserror::Error)]
pub enum KubeconfigError {
    #[error("the kubeconfig has no current context")]
    NoCurrentContext,
    #[error("the kubeconfig has no {kind} {name:?}")]
    MissingEntry { kind: &'static str, name: String },
    #[error("the cluster {cluster:?} has no valid {field}")]
    InvalidCluster { cluster: String, field: &'static str },
    #[error("cannot read {0}")]
    UnreadableFile(String),
}

/// `read` gives the content of a file that the kubeconfig names, or `None` if it is unreadable.
pub fn settings(
    file: Kubeconfig,
    chosen: &KubeConfigOptions,
    read: impl Fn(&str) -> Option<Vec<u8>>,
) -> Result<Config, KubeconfigError> {
    let missing = |kind, name: &str| KubeconfigError::MissingEntry { kind, name: name.to_owned() };
    let context = match chosen.context.clone().or(file.current_context).filter(|it| !it.is_empty())
    {
        Some(name) => {
            let found = file.contexts.into_iter().find(|it| it.name == name);
            found.and_then(|it| it.context).ok_or_else(|| missing("context", &name))?
        }
        None if chosen.cluster.is_some() => Default::default(),
        None => return Err(KubeconfigError::NoCurrentContext),
    };
    let name = chosen.cluster.as_ref().unwrap_or(&context.cluster);
    let cluster = file.clusters.into_iter().find(|it| it.name == *name).and_then(|it| it.cluster);
    let cluster = cluster.ok_or_else(|| missing("cluster", name))?;
    let invalid = |field| KubeconfigError::InvalidCluster { cluster: name.clone(), field };

    let server = cluster.server.as_ref().and_then(|url| url.parse().ok());
    let mut config = Config::new(server.ok_or_else(|| invalid("server"))?);
    config.default_namespace = context.namespace.unwrap_or(config.default_namespace);
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    config.disable_compression = cluster.disable_compression.unwrap_or(false);
    config.tls_server_name.clone_from(&cluster.tls_server_name);
    if let Some(url) = cluster.proxy_url.as_ref().filter(|url| !url.is_empty()) {
        config.proxy_url = Some(url.parse().map_err(|_| invalid("proxy-url"))?);
    }
    if let Some(data) = &cluster.certificate_authority_data {
        let pem = BASE64_STANDARD.decode(String::from_iter(data.split_whitespace()));
        config.root_cert = Some(certificates(&pem.map_err(|_| invalid("certificate authority"))?));
    } else if let Some(path) = &cluster.certificate_authority {
        let pem = read(path).ok_or_else(|| KubeconfigError::UnreadableFile(path.clone()))?;
        config.root_cert = Some(certificates(&pem));
    }

    if let Some(name) = chosen.user.clone().or(context.user).filter(|name| !name.is_empty()) {
        let user = file.auth_infos.into_iter().find(|it| it.name == name);
        config.auth_info =
            user.ok_or_else(|| missing("user", &name))?.auth_info.unwrap_or_default();
    }
    if let Some(exec) = config.auth_info.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        exec.cluster = Some((&cluster).try_into().map_err(|_| invalid("certificate authority"))?);
    }
    Ok(config)
}

/// The kubeconfig's proxy, or else the one that the variables choose for its server.
pub fn proxy(config: &Config, env: &Environment) -> Option<String> {
    if let Some(url) = &config.proxy_url {
        return Some(url.to_string());
    }
    let server = config.cluster_url.to_string().parse().ok()?;
    Proxies::new(env).for_url(&server).map(str::to_owned)
}

pub fn certificates(pem: &[u8]) -> Vec<Vec<u8>> {
    CertificateDer::pem_slice_iter(pem).flatten().map(|der| der.to_vec()).collect()
}
