//! The daemon's own settings. Each is a flag, an environment variable and a key of `undrift.yaml`,
//! in that order of precedence.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use serde::{Deserialize, Deserializer, de};

use super::history::{HistoryUrl, Retention};
use super::quantities::{Age, Budget, Rate, Size};
use crate::reconcile::Options;
use crate::server::ExternalUrl;
use crate::stack::Period;

pub const DEFAULT_LISTEN: &str = "127.0.0.1:9488";

#[derive(Args, Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    /// Serve HTTP here; port 0 takes a free one [default: 127.0.0.1:9488]
    #[arg(long, env = "UNDRIFT_LISTEN", value_name = "HOST:PORT")]
    pub listen: Option<String>,
    /// Where people reach the dashboard, for the links in alerts and Slack messages
    #[arg(long, env = "UNDRIFT_EXTERNAL_URL", value_name = "URL")]
    pub external_url: Option<ExternalUrl>,
    /// Keep records, clones and caches here [default: $STATE_DIRECTORY, else $XDG_STATE_HOME/undrift]
    #[arg(long, env = "UNDRIFT_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// Take providers only from here; may be repeated
    #[arg(long, env = "UNDRIFT_PLUGIN_DIR", value_name = "DIR")]
    #[serde(default, deserialize_with = "one_or_many")]
    plugin_dir: Vec<PathBuf>,
    /// The host of providers and modules that name none [default: registry.opentofu.org]
    #[arg(long, env = "UNDRIFT_REGISTRY", value_name = "HOST")]
    registry: Option<String>,
    /// The form of the log on standard error [default: text]
    #[arg(long, env = "UNDRIFT_LOG_FORMAT", value_name = "FORMAT", ignore_case = true)]
    pub log_format: Option<LogFormat>,
    /// The least that is logged [default: info]
    #[arg(long, env = "UNDRIFT_LOG_LEVEL", value_name = "LEVEL", ignore_case = true)]
    pub log_level: Option<LogLevel>,
    /// How many stacks may be in a cycle at once [default: 4 for each core, at most 32]
    #[arg(long, env = "UNDRIFT_CONCURRENCY", value_name = "N")]
    concurrency: Option<std::num::NonZeroU16>,
    /// How long running operations may go on after SIGTERM [default: 1m]
    #[arg(long, env = "UNDRIFT_GRACE_PERIOD", value_name = "DURATION")]
    grace_period: Option<Period>,
    /// Take git webhooks that are signed with the secret in this file
    #[arg(long, env = "UNDRIFT_WEBHOOK_SECRET_FILE", value_name = "FILE")]
    pub webhook_secret_file: Option<PathBuf>,
    /// Keep the history in this PostgreSQL database [default: a SQLite file in the data directory]
    #[arg(long, env = "UNDRIFT_HISTORY_URL", value_name = "URL", hide_env_values = true)]
    pub(super) history_url: Option<HistoryUrl>,
    /// How long the history keeps a run [default: 90d]
    #[arg(long, env = "UNDRIFT_HISTORY_RETENTION", value_name = "DURATION")]
    pub(super) history_retention: Option<Retention>,
    /// Replace a provider process at this age; 0s gives each cycle new ones [default: 10m, or 12h if it caches nothing]
    #[arg(long, env = "UNDRIFT_PROVIDER_MAX_AGE", value_name = "DURATION")]
    provider_max_age: Option<Age>,
    /// Memory for all provider processes, such as 4GiB [default: half of the cgroup's limit]
    #[arg(long, env = "UNDRIFT_PROVIDER_MEMORY", value_name = "SIZE")]
    provider_memory: Option<Size>,
    /// Replace a provider process that has grown by this much [default: 256MiB]
    #[arg(long, env = "UNDRIFT_PROVIDER_MAX_GROWTH", value_name = "SIZE")]
    provider_max_growth: Option<Size>,
    /// Calls a second to each provider, over all stacks [default: no limit]
    #[arg(long, env = "UNDRIFT_PROVIDER_CALLS_PER_SECOND", value_name = "RATE")]
    provider_calls_per_second: Option<Rate>,
    /// Calls a minute that stacks share, as PROVIDER=CALLS or PROVIDER=CALLS:STACKS; may be repeated
    #[arg(long, env = "UNDRIFT_CALL_BUDGET", value_name = "BUDGET", value_delimiter = ',')]
    #[serde(default, deserialize_with = "one_or_many")]
    call_budget: Vec<Budget>,
    /// How long a provider may take to start [default: 1m]
    #[arg(long, env = "UNDRIFT_PROVIDER_START_TIMEOUT", value_name = "DURATION")]
    provider_start_timeout: Option<Period>,
    /// How long a provider may leave health checks unanswered [default: 30s]
    #[arg(long, env = "UNDRIFT_PROVIDER_SILENCE_TIMEOUT", value_name = "DURATION")]
    provider_silence_timeout: Option<Period>,
    /// How long a provider may take over any call but an apply [default: 30m]
    #[arg(long, env = "UNDRIFT_PROVIDER_CALL_TIMEOUT", value_name = "DURATION")]
    provider_call_timeout: Option<Period>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
    Trace,
}

impl Settings {
    /// Resolves relative paths against `base`.
    pub fn within(mut self, base: &Path) -> Self {
        let single = [&mut self.data_dir, &mut self.webhook_secret_file].into_iter().flatten();
        for path in single.chain(&mut self.plugin_dir) {
            *path = base.join(&path);
        }
        if let Some(url) = &mut self.history_url {
            url.base = base.to_owned();
        }
        self
    }

    /// Takes from `other` each setting that `self` does not have.
    pub fn or(self, other: Self) -> Self {
        Self {
            listen: self.listen.or(other.listen),
            external_url: self.external_url.or(other.external_url),
            data_dir: self.data_dir.or(other.data_dir),
            plugin_dir: if self.plugin_dir.is_empty() { other.plugin_dir } else { self.plugin_dir },
            registry: self.registry.or(other.registry),
            log_format: self.log_format.or(other.log_format),
            log_level: self.log_level.or(other.log_level),
            concurrency: self.concurrency.or(other.concurrency),
            grace_period: self.grace_period.or(other.grace_period),
            webhook_secret_file: self.webhook_secret_file.or(other.webhook_secret_file),
            history_url: self.history_url.or(other.history_url),
            history_retention: self.history_retention.or(other.history_retention),
            provider_max_age: self.provider_max_age.or(other.provider_max_age),
            provider_memory: self.provider_memory.or(other.provider_memory),
            provider_max_growth: self.provider_max_growth.or(other.provider_max_growth),
            provider_calls_per_second: (self.provider_calls_per_second)
                .or(other.provider_calls_per_second),
            call_budget: if self.call_budget.is_empty() {
                other.call_budget
            } else {
                self.call_budget
            },
            provider_start_timeout: self.provider_start_timeout.or(other.provider_start_timeout),
            provider_silence_timeout: (self.provider_silence_timeout)
                .or(other.provider_silence_timeout),
            provider_call_timeout: self.provider_call_timeout.or(other.provider_call_timeout),
        }
    }

    /// Whether these settings differ from `running` in a way that a reload cannot apply.
    pub fn needs_restart(&self, running: &Self) -> bool {
        Self { webhook_secret_file: running.webhook_secret_file.clone(), ..self.clone() }
            != *running
    }

    pub fn apply_to(&self, options: &mut Options) {
        fn set<T>(place: &mut T, given: Option<T>) {
            if let Some(given) = given {
                *place = given;
            }
        }
        let length = |period: Option<Period>| period.map(|period| period.0);
        options.plugin_dirs = self.plugin_dir.clone();
        options.call_budgets = self.call_budget.iter().map(|budget| budget.0.clone()).collect();
        options.registry = self.registry.clone();
        set(&mut options.concurrency, self.concurrency.map(|count| count.get().into()));
        set(&mut options.grace, length(self.grace_period));
        let pool = &mut options.pool;
        pool.max_age = self.provider_max_age.map(|age| age.0);
        set(&mut pool.memory_budget, self.provider_memory.map(|size| Some(size.0)));
        set(&mut pool.max_growth, self.provider_max_growth.map(|size| size.0));
        pool.calls_per_second = self.provider_calls_per_second.map(|rate| rate.0);
        set(&mut pool.deadlines.start, length(self.provider_start_timeout));
        set(&mut pool.deadlines.silence, length(self.provider_silence_timeout));
        set(&mut pool.deadlines.call, length(self.provider_call_timeout));
    }
}

fn one_or_many<'de, D, T>(from: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: de::DeserializeOwned,
{
    let list = match serde_yaml::Value::deserialize(from)? {
        one @ serde_yaml::Value::String(_) => serde_yaml::Value::Sequence(vec![one]),
        list => list,
    };
    Vec::deserialize(list).map_err(de::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::environment::Environment;

    #[test]
    fn every_setting_of_the_pool_reaches_it_and_a_flag_wins() {
        let file: Settings = serde_yaml::from_str(
            "{providerMaxAge: 0, providerMemory: 1.5GiB, providerMaxGrowth: 64M, concurrency: 3,
              providerCallsPerSecond: 2.5, providerStartTimeout: 1s, providerSilenceTimeout: 2s,
              providerCallTimeout: 3s, gracePeriod: 4s, pluginDir: a, callBudget: aws=5,
              registry: example.test}",
        )
        .unwrap();
        let flags = Settings { grace_period: "5s".parse().ok(), ..Settings::default() };
        let mut options = Options::new("/data".into(), Environment::default());
        flags.or(file.within("/etc".as_ref())).apply_to(&mut options);
        let pool = &options.pool;
        let limits = &options.pool.deadlines;
        let times =
            [pool.max_age.unwrap(), limits.start, limits.silence, limits.call, options.grace];
        assert_eq!(times.map(|time| time.as_secs()), [0, 1, 2, 3, 5]);
        assert_eq!((pool.memory_budget, pool.max_growth), (Some(3 << 29), 64_000_000));
        assert_eq!((pool.calls_per_second, options.concurrency), (Some(2.5), 3));
        assert_eq!(options.call_budgets, ["aws=5".parse().unwrap()]);
        assert_eq!(options.plugin_dirs, [PathBuf::from("/etc/a")]);
        assert_eq!(options.registry.as_deref(), Some("example.test"));
    }
}
