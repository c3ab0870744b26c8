//! The flags of `undrift run --kubernetes`.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Args, value_parser};

use crate::daemon::KubernetesOptions;
use crate::environment::Environment;
use crate::net::kubeconfig;
use crate::provider::ProviderPattern;
use crate::reconcile::Confinement;
use crate::stack::{Pattern, Period, PeriodError};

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
    /// Let Stacks run provisioners and actions
    #[arg(long, env = "UNDRIFT_ALLOW_PROVISIONERS", value_parser = BoolishValueParser::new())]
    allow_provisioners: bool,
    /// Take no approval from spec.approve, so that the right to edit a Stack is not the right to approve
    #[arg(long, env = "UNDRIFT_IGNORE_SPEC_APPROVE", value_parser = BoolishValueParser::new())]
    ignore_spec_approve: bool,
}

#[derive(Debug, thiserror::Error)]
enum LeaseDurationError {
    #[error("{0}")]
    Invalid(PeriodError),
    #[error("it must be at least 2s")]
    TooShort,
}

fn lease_duration(text: &str) -> Result<Duration, LeaseDurationError> {
    let Period(length) = text.parse::<Period>().map_err(LeaseDurationError::Invalid)?;
    if length < Duration::from_secs(2) { Err(LeaseDurationError::TooShort) } else { Ok(length) }
}

/// The client settings from the kubeconfig. `None` if there is no usable kubeconfig, as in a pod.
fn from_kubeconfig(env: &Environment) -> Option<kube::Config> {
    let file = kube::config::Kubeconfig::read().ok()?;
    let read = |path: &str| std::fs::read(path).ok();
    let mut config = kubeconfig::settings(file, &Default::default(), read).ok()?;
    config.proxy_url = kubeconfig::proxy(&config, env).map(|url| url.parse()).transpose().ok()?;
    Some(config)
}

impl Kubernetes {
    /// The controller's options, or `None` without `--kubernetes`.
    pub async fn into_options(self, root: &Path, env: &Environment) -> Option<KubernetesOptions> {
        if !self.kubernetes {
            return None;
        }
        Some(KubernetesOptions {
            client_config: match from_kubeconfig(env) {
                Some(config) => Ok(config),
                None => kube::Config::infer().await,
            },
            root: root.to_owned(),
            namespaces: self.namespace.into_iter().collect(),
            selector: self.selector,
            shards: self.shards,
            lease_name: self.lease_name,
            lease_namespace: self.lease_namespace,
            lease_duration: self.lease_duration,
            replica: self.replica,
            advertise: self.advertise,
            pass_env: self.pass_env.into_iter().map(Pattern).collect(),
            confinement: Confinement {
                readable: self.readable.iter().map(|path| root.join(path)).collect(),
                allow_provisioners: self.allow_provisioners,
                ignore_spec_approve: self.ignore_spec_approve,
                allowed_providers: self.allow_provider,
            },
        })
    }
}
