//! The flags of `undrift run --kubernetes`, and the start of the controller.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Args, value_parser};

use crate::controller::{Controller, Settings};
use crate::diagnostic::Diagnostic;
use crate::environment::Environment;
use crate::provider::{self, ProviderPattern};
use crate::reconcile::{Confinement, Options};
use crate::stack::{Pattern, Period};

const ACCOUNT_TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

#[derive(Args)]
#[group(requires = "kubernetes")]
pub struct Kubernetes {
    /// Take stacks from Stack objects, in the pod's cluster or else KUBECONFIG's
    #[arg(long, env = "UNDRIFT_KUBERNETES", value_parser = BoolishValueParser::new())]
    #[arg(conflicts_with_all = ["dirs", "once"])]
    pub kubernetes: bool,
    /// Watch only this namespace; may be repeated [default: all]
    #[arg(long, env = "UNDRIFT_NAMESPACE", value_name = "NAME", value_delimiter = ',')]
    namespace: Vec<String>,
    /// Run only the Stacks that fit this label selector
    #[arg(long, env = "UNDRIFT_SELECTOR", value_name = "LABELS")]
    selector: Option<String>,
    /// How many replicas are active at once; the others stand by
    #[arg(long, env = "UNDRIFT_SHARDS", value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    shards: u16,
    /// What the replicas' Leases are named after
    #[arg(long, env = "UNDRIFT_LEASE_NAME", value_name = "NAME", default_value = "undrift")]
    lease_name: String,
    /// Where the Leases are [default: the pod's or the context's namespace]
    #[arg(long, env = "UNDRIFT_LEASE_NAMESPACE", value_name = "NAME")]
    lease_namespace: Option<String>,
    /// How long a silent leader keeps its Lease
    #[arg(long, env = "UNDRIFT_LEASE_DURATION", value_name = "DURATION", default_value = "15s")]
    #[arg(value_parser = lease_duration)]
    lease_duration: Duration,
    /// This replica's name in statuses and events [default: the host's name]
    #[arg(long, env = "UNDRIFT_REPLICA", value_name = "NAME")]
    replica: Option<String>,
    /// The address at which the other replicas reach this one's port
    #[arg(long, env = "UNDRIFT_ADVERTISE", value_name = "IP")]
    advertise: Option<IpAddr>,
    /// Let Stacks see the variables that fit this, in which * is any text; may be repeated
    #[arg(long, env = "UNDRIFT_PASS_ENV", value_name = "PATTERN", value_delimiter = ',')]
    pass_env: Vec<String>,
    /// Let providers and backends read this file or directory; may be repeated
    #[arg(long, env = "UNDRIFT_READABLE", value_name = "PATH")]
    readable: Vec<PathBuf>,
    /// Run only these providers: [HOST/]NAMESPACE/NAME, of which a part may be *; may be repeated
    #[arg(long, env = "UNDRIFT_ALLOW_PROVIDER", value_name = "PATTERN", value_delimiter = ',')]
    allow_provider: Vec<ProviderPattern>,
    /// Let Stacks run provisioners
    #[arg(long, env = "UNDRIFT_ALLOW_PROVISIONERS", value_parser = BoolishValueParser::new())]
    allow_provisioners: bool,
}

fn lease_duration(text: &str) -> Result<Duration, String> {
    let Period(length) = text.parse()?;
    if length < Duration::from_secs(2) { Err("it must be at least 2s".into()) } else { Ok(length) }
}

impl Kubernetes {
    /// `options` are those that the daemon would have outside Kubernetes.
    pub async fn controller(
        &self,
        mut options: Options,
        root: &Path,
    ) -> Result<Controller, Diagnostic> {
        let readable: Vec<_> = self.readable.iter().map(|path| root.join(path)).collect();
        keep_private(&readable, &options, root)?;
        let listed = |name: &str| self.pass_env.iter().any(|it| Pattern(it.clone()).fits(name));
        let passed = options.env.iter().filter(|(name, _)| *name == "PATH" || listed(name));
        options.env = passed.collect::<Environment>();

        crate::net::install_crypto();
        let no_cluster = |error: kube::Error| {
            Diagnostic::error("cannot find a Kubernetes cluster").with_detail(error)
        };
        let config = kube::Config::infer().await.map_err(kube::Error::InferConfig);
        let config = config.map_err(no_cluster)?;
        let client = kube::Client::try_from(config.clone()).map_err(no_cluster)?;
        let host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let own_namespace = || client.default_namespace().to_owned();
        let settings = Settings {
            namespaces: self.namespace.iter().cloned().collect(),
            selector: self.selector.clone(),
            shards: self.shards,
            lease_namespace: self.lease_namespace.clone().unwrap_or_else(own_namespace),
            lease_name: self.lease_name.clone(),
            lease_duration: self.lease_duration,
            replica: self.replica.clone().unwrap_or_else(host),
            advertise: self.advertise,
            confinement: Confinement {
                readable,
                allow_provisioners: self.allow_provisioners,
                allowed_providers: self.allow_provider.clone(),
            },
        };
        Controller::new(client, config, settings, options).map_err(Diagnostic::error)
    }
}

/// One path too wide would undo all confinement, unseen.
fn keep_private(readable: &[PathBuf], options: &Options, root: &Path) -> Result<(), Diagnostic> {
    let bounds = provider::Confinement { readable: readable.to_vec(), ..Default::default() };
    let listed = options.env.get("KUBECONFIG").into_iter().flat_map(|list| list.split(':'));
    let usual = options.env.get("HOME").map(|home| Path::new(home).join(".kube/config"));
    let own = [options.data_dir.clone(), ACCOUNT_TOKEN.into()];
    let mut private = listed.map(|path| root.join(path)).chain(usual).chain(own);
    match private.find(|path| bounds.exposes(path)) {
        None => Ok(()),
        Some(path) => {
            Err(Diagnostic::error(format!("this would let every Stack read {}", path.display()))
                .with_detail("Narrow --readable, or move that out of the system's directories."))
        }
    }
}
