//! The connection to the cluster: the daemon's own client, or one made from the backend's arguments.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::config::{ExecConfig, ExecInteractiveMode, KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tokio::sync::OnceCell;

use crate::backend::contract::{BackendError, Result, blocking};
use crate::backend::settings::Arguments;
use crate::net::kubeconfig::{self, certificates};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// The arguments by which a person's CLI reaches the cluster. A Stack in the cluster ignores them.
const CONNECTION_ARGUMENTS: &[&str] = &[
    "in_cluster_config",
    "config_path",
    "config_paths",
    "config_context",
    "config_context_auth_info",
    "config_context_cluster",
    "proxy_url",
];

pub struct Connection {
    pub server: String,
    pub namespace: String,
    config: Option<Box<Config>>,
    client: OnceCell<Client>,
}

impl Connection {
    pub fn new(arguments: &mut Arguments<'_>) -> Result<Self> {
        arguments.ignore(&["load_config_file"]);
        if let Some(cluster) = &arguments.surroundings.cluster {
            arguments.ignore(CONNECTION_ARGUMENTS);
            let namespace = cluster.namespace.clone();
            if arguments.text("namespace", &[])?.is_some_and(|given| given != namespace) {
                let problem = format!("must be the Stack's own, {namespace:?}");
                return Err(arguments.invalid("namespace", &problem));
            }
            if arguments.has("host") {
                let problem = "cannot be set: a Stack keeps its state in its own cluster";
                return Err(arguments.invalid("host", problem));
            }
            let client = OnceCell::new_with(Some(cluster.client.clone()));
            return Ok(Self { server: "cluster".into(), namespace, config: None, client });
        }
        let namespace = arguments.text("namespace", &["KUBE_NAMESPACE"])?;
        let mut config = base_config(arguments)?;
        override_with(arguments, &mut config)?;
        Ok(Self {
            server: config.cluster_url.to_string().trim_end_matches('/').to_owned(),
            namespace: namespace.unwrap_or("default".into()),
            config: Some(config.into()),
            client: OnceCell::new(),
        })
    }

    /// The client is made on first use, since making it may run a program for credentials.
    pub async fn client(&self) -> Result<Client> {
        let make = || async {
            let config = *self.config.clone().ok_or(BackendError::Interrupted)?;
            crate::net::install_crypto();
            let failed = |error| BackendError::failed("connect to Kubernetes", error);
            blocking(move || Client::try_from(config).map_err(failed)).await
        };
        self.client.get_or_try_init(make).await.cloned()
    }
}

fn base_config(arguments: &mut Arguments<'_>) -> Result<Config> {
    let host = arguments.text("host", &["KUBE_HOST"])?;
    let host = host.map(|host| if host.contains("://") { host } else { format!("https://{host}") });
    let host = host.map(|host| host.parse::<http::Uri>()).transpose();
    let host = host.map_err(|_| arguments.invalid("host", "must be a URL"))?;
    let in_cluster = arguments.flag("in_cluster_config", &["KUBE_IN_CLUSTER_CONFIG"])?;
    let options = KubeConfigOptions {
        context: arguments.text("config_context", &["KUBE_CTX"])?,
        cluster: arguments.text("config_context_cluster", &["KUBE_CTX_CLUSTER"])?,
        user: arguments.text("config_context_auth_info", &["KUBE_CTX_AUTH_INFO"])?,
    };
    let paths = config_paths(arguments)?;
    // A kubeconfig can name any file or program, and the service account is the daemon's.
    if arguments.surroundings.is_confined()
        && (in_cluster || !paths.is_empty() || arguments.has("exec"))
    {
        return Err(arguments.error("this stack may reach a cluster only by host and credentials"));
    }
    let mut config = match &host {
        _ if in_cluster => from_service_account(arguments)?,
        _ if !paths.is_empty() => from_files(arguments, &paths, &options)?,
        Some(host) => Config::new(host.clone()),
        None => {
            let problem = "no cluster is named; set config_path (or KUBE_CONFIG_PATH), \
                           in_cluster_config or host";
            return Err(arguments.error(problem));
        }
    };
    config.cluster_url = host.unwrap_or(config.cluster_url);
    Ok(config)
}

fn config_paths(arguments: &mut Arguments) -> Result<Vec<String>> {
    let listed = arguments.list("config_paths")?;
    let from_variable = arguments.variable(&["KUBE_CONFIG_PATHS"]).unwrap_or_default();
    Ok(match arguments.text("config_path", &["KUBE_CONFIG_PATH"])? {
        Some(path) => vec![path],
        None if !listed.is_empty() => listed,
        None => from_variable.split_terminator(':').map(str::to_owned).collect(),
    })
}

fn from_service_account(arguments: &Arguments) -> Result<Config> {
    let url = || {
        let host = arguments.variable(&["KUBERNETES_SERVICE_HOST"])?;
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        format!("https://{host}:{}", arguments.variable(&["KUBERNETES_SERVICE_PORT"])?).parse().ok()
    };
    let outside = || arguments.invalid("in_cluster_config", "is set, but this is not a pod");
    let mut config = Config::new(url().ok_or_else(outside)?);
    config.root_cert = Some(certificates(&arguments.file(&format!("{SERVICE_ACCOUNT}/ca.crt"))?));
    config.auth_info.token_file = Some(format!("{SERVICE_ACCOUNT}/token"));
    Ok(config)
}

fn from_files(
    arguments: &Arguments<'_>,
    paths: &[String],
    options: &KubeConfigOptions,
) -> Result<Config> {
    let mut merged = Kubeconfig::default();
    for given in paths {
        let path =
            arguments.surroundings.path(given).map_err(|problem| arguments.error(problem))?;
        if paths.len() > 1 && !path.exists() {
            continue;
        }
        arguments.file(given)?;
        // The parser's own message would quote the file.
        let read = Kubeconfig::read_from(path).and_then(|next| merged.merge(next));
        merged = read.map_err(|_| arguments.error(format!("{given} is not a valid kubeconfig")))?;
    }
    let read = |path: &str| arguments.file(path).ok();
    kubeconfig::settings(merged, options, read).map_err(|problem| arguments.error(problem))
}

fn override_with(arguments: &mut Arguments, config: &mut Config) -> Result<()> {
    config.accept_invalid_certs |= arguments.flag("insecure", &["KUBE_INSECURE"])?;
    if let Some(pem) = arguments.text("cluster_ca_certificate", &["KUBE_CLUSTER_CA_CERT_DATA"])? {
        config.root_cert = Some(certificates(pem.as_bytes()));
    }
    config.proxy_url = proxy(arguments, config)?;
    let user = &mut config.auth_info;
    if let Some(name) = arguments.text("username", &["KUBE_USER"])? {
        user.username = Some(name);
    }
    if let Some(password) = arguments.text("password", &["KUBE_PASSWORD"])? {
        user.password = Some(password.into());
    }
    if let Some(pem) = arguments.text("client_certificate", &["KUBE_CLIENT_CERT_DATA"])? {
        user.client_certificate_data = Some(BASE64_STANDARD.encode(pem));
    }
    if let Some(pem) = arguments.text("client_key", &["KUBE_CLIENT_KEY_DATA"])? {
        user.client_key_data = Some(BASE64_STANDARD.encode(pem).into());
    }
    if let Some(token) = arguments.text("token", &["KUBE_TOKEN"])? {
        user.token = Some(token.into());
    }
    let exec = arguments.block("exec")?;
    if !exec.is_empty() {
        user.exec = Some(exec_block(exec)?);
    }
    if let Some(exec) = &mut user.exec {
        let own = exec.env.take().unwrap_or_default();
        exec.env = Some(arguments.surroundings.env.iter().map(variable).chain(own).collect());
        exec.drop_env = Some(vec!["UNDRIFT_TOKEN".into()]);
        exec.interactive_mode = Some(ExecInteractiveMode::Never);
    }
    Ok(())
}

/// The argument's proxy, or the kubeconfig's, or else the proxy that the stack's variables choose.
fn proxy(arguments: &mut Arguments, config: &Config) -> Result<Option<http::Uri>> {
    let given = arguments.text("proxy_url", &["KUBE_PROXY_URL"])?;
    let Some(url) = given.or_else(|| kubeconfig::proxy(config, &arguments.surroundings.env)) else {
        return Ok(None);
    };
    let url = url.parse::<http::Uri>().ok();
    let url = url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
    url.map(Some).ok_or_else(|| arguments.invalid("proxy_url", "must be an http or https URL"))
}

fn variable((name, value): (&str, &str)) -> HashMap<String, String> {
    [("name".into(), name.into()), ("value".into(), value.into())].into()
}

fn exec_block(mut block: Arguments) -> Result<ExecConfig> {
    let exec = serde_json::json!({
        "apiVersion": block.required("api_version", &[])?,
        "command": block.required("command", &[])?,
        "args": block.list("args")?,
        "env": block.map("env")?.iter().map(|(k, v)| variable((k, v))).collect::<Vec<_>>(),
    });
    block.finish()?;
    serde_json::from_value(exec).map_err(|error| block.error(error))
}
