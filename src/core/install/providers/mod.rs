//! Chooses a version of each provider, and finds or installs it.

mod cache;
mod hashes;
mod registry;
mod signature;
mod sources;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use futures::future::join_all;

use super::hosts::PUBLIC_REGISTRIES;
use super::lock_file::{self, Lock, LockFile, Locks};
use super::{Installer, LockFileMode, files, needs_init};
use crate::address::ProviderAddress;
use crate::config::VersionConstraint;
use crate::config::version::{Constraints, Version};
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::provider::Plugin;

/// What a plugin reports as its version when it comes from `dev_overrides`.
const UNRELEASED: &str = "0.0.0";

/// This machine, by Go's names for its system and processor.
fn platform() -> (&'static str, &'static str) {
    use std::env::consts::{ARCH, OS};
    let arch = match ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        other => other,
    };
    (if OS == "macos" { "darwin" } else { OS }, arch)
}

pub fn platform_name() -> String {
    let (os, arch) = platform();
    format!("{os}_{arch}")
}

/// `HOST/NAMESPACE/NAME` under `base`.
fn provider_dir(base: &Path, provider: &ProviderAddress) -> PathBuf {
    base.join(provider.to_string())
}

/// One version of one provider, for this machine.
#[derive(Clone)]
struct Release {
    provider: ProviderAddress,
    version: Version,
}

impl Release {
    fn dir_in(&self, base: &Path) -> PathBuf {
        provider_dir(base, &self.provider).join(self.version.to_string()).join(platform_name())
    }
}

impl std::fmt::Display for Release {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.provider, self.version)
    }
}

impl Installer {
    /// Finds or installs every provider that is not built in. `wanted` must be all that the stack
    /// needs, for its state too: the others leave the lock file.
    pub async fn providers(
        &self,
        wanted: &BTreeMap<ProviderAddress, Vec<VersionConstraint>>,
    ) -> Result<BTreeMap<ProviderAddress, Plugin>, Diagnostics> {
        let locks = self.locks()?;
        let (mut plugins, mut chosen) = (BTreeMap::new(), LockFile::new());
        let mut released = Vec::new();
        for (provider, wishes) in wanted.iter().filter(|(provider, _)| !provider.is_builtin()) {
            if let Some(plugin) = self.dev_override(provider)? {
                plugins.insert(provider.clone(), plugin);
                chosen
                    .extend(locks.user.get(provider).map(|lock| (provider.clone(), lock.clone())));
            } else {
                released.push((provider, wishes));
            }
        }
        if self.options.fetch && self.options.lock_file == LockFileMode::ReadOnly {
            let needed = released.iter().map(|(provider, _)| *provider).chain(chosen.keys());
            must_list_exactly(&locks.user, &needed.collect())?;
        }
        let work: Vec<_> =
            released.iter().map(|(p, wishes)| self.provider(p, wishes, &locks)).collect();
        let mut problems = Diagnostics::new();
        for ((provider, _), result) in released.iter().zip(join_all(work).await) {
            if let Some((plugin, lock)) = problems.keep(result.map_err(|e| e.about(provider))) {
                plugins.insert((*provider).clone(), plugin);
                chosen.insert((*provider).clone(), lock);
            }
        }
        let plugins = problems.or(plugins)?;
        if self.options.fetch {
            self.save_locks(&locks, chosen)?;
        }
        Ok(plugins)
    }

    fn dev_override(&self, provider: &ProviderAddress) -> Result<Option<Plugin>, Diagnostic> {
        let mut overrides = self.cli.dev_overrides.iter();
        let found = overrides.find(|(pattern, _)| pattern.matches(provider, self.registry()));
        let Some((_, dir)) = found.filter(|_| self.options.plugin_dirs.is_empty()) else {
            return Ok(None);
        };
        self.report.warning(
            Diagnostic::warning(format!("dev_overrides takes {provider} from {}", dir.display()))
                .with_detail("Its version and checksums are not checked."),
        );
        Ok(Some(Plugin { version: UNRELEASED.into(), executable: executable(dir, provider)? }))
    }

    async fn provider(
        &self,
        provider: &ProviderAddress,
        wishes: &[VersionConstraint],
        locks: &Locks,
    ) -> Result<(Plugin, Lock), Diagnostic> {
        let wish = Wish::new(provider, wishes)?;
        let may_install = self.options.fetch || !self.options.plugin_dirs.is_empty();
        let version = match self.held_version(&wish, locks)? {
            Some(version) => version,
            None if may_install => self.select(&wish, locks).await?,
            None => return Err(needs_init(format!("{provider} is not in {}", lock_file::NAME))),
        };
        let mut hashes = [&locks.user, &locks.pins]
            .into_iter()
            .filter_map(|file| file.get(provider))
            .find(|lock| lock.version == version && !lock.hashes.is_empty())
            .map(|lock| lock.hashes.clone())
            .unwrap_or_default();
        let release = Release { provider: provider.clone(), version };
        let mut dir = self.place_of(&release);
        let present = executable(&dir, provider).is_ok();
        let usable = match (present, hashes.is_empty()) {
            (true, false) => self.hasher().confirm(&dir, &mut hashes).await?,
            (true, true) => !may_install,
            (false, _) => false,
        };
        if !usable && !may_install {
            return Err(needs_init(match present {
                true => format!("the installed {release} matches no checksum in the lock file"),
                false => format!("{release} is not installed"),
            }));
        } else if !usable {
            let installed = self.install(&release, &mut hashes).await;
            dir = installed.map_err(|error| self.mention_pin(error, &release, locks))?;
        } else if self.options.fetch {
            self.report.message(format!("Using {release}"));
        }
        let Release { version, .. } = release;
        let plugin =
            Plugin { version: version.to_string(), executable: executable(&dir, provider)? };
        Ok((plugin, Lock { version, constraints: wish.all.to_string(), hashes }))
    }

    /// A pin lies where its user would not think to look.
    fn mention_pin(&self, error: Diagnostic, release: &Release, locks: &Locks) -> Diagnostic {
        let pinned =
            locks.pins.get(&release.provider).is_some_and(|pin| pin.version == release.version);
        match &self.options.lock_file {
            LockFileMode::PinAt(_) if pinned && self.confined => error.with_detail(
                "This release is pinned. To choose again, require another version or commit a lock file.",
            ),
            LockFileMode::PinAt(path) if pinned => error.with_detail(format!(
                "This release is pinned in {}. To choose again, delete that file or commit a lock file.",
                path.display()
            )),
            _ => error,
        }
    }

    /// Where Terraform looks for an installed provider.
    fn place_of(&self, release: &Release) -> PathBuf {
        release.dir_in(&self.options.data_dir.join("providers"))
    }

    /// The version that an earlier choice binds us to.
    fn held_version(&self, wish: &Wish, locks: &Locks) -> Result<Option<Version>, Diagnostic> {
        let upgrade = self.options.upgrade;
        let editable = self.options.lock_file == LockFileMode::Update;
        match locks.user.get(wish.provider).filter(|_| !(upgrade && editable)) {
            Some(lock) if wish.allows(&lock.version) => Ok(Some(lock.version.clone())),
            Some(Lock { version, .. }) => {
                let (provider, file) = (wish.provider, lock_file::NAME);
                Err(wish
                    .error(format!(
                        "{file} holds {provider} at {version}, which does not meet {wish}"
                    ))
                    .with_detail("Run `undrift init -upgrade` to choose again."))
            }
            // Nobody can run `init -upgrade` on a pin, so it gives way to the configuration.
            None => Ok((locks.pins.get(wish.provider).map(|pin| pin.version.clone()))
                .filter(|version| !upgrade && wish.allows(version))),
        }
    }

    async fn select(&self, wish: &Wish<'_>, locks: &Locks) -> Result<Version, Diagnostic> {
        let provider = wish.provider;
        let offered = self.versions(provider).await?;
        // The team's choice for the same provider from the other public registry still stands.
        let twins = PUBLIC_REGISTRIES.map(|host| provider.with_host(host));
        let inherit = twins.contains(provider) && !self.options.upgrade;
        let inherited = twins.iter().filter(|_| inherit).filter_map(|twin| locks.user.get(twin));
        let mut preferred = inherited.map(|lock| &lock.version).chain(offered.iter().rev());
        if let Some(version) = preferred.find(|v| offered.contains(v) && wish.allows(v)) {
            return Ok(version.clone());
        }
        let error = wish.error(match wish.written {
            [] => format!("found no release of {provider}"),
            _ => format!("no version of {provider} meets {wish}"),
        });
        Err(self.explain_absence(error, provider, &offered))
    }
}

/// What the modules together ask of one provider's version.
struct Wish<'a> {
    provider: &'a ProviderAddress,
    written: &'a [VersionConstraint],
    all: Constraints,
}

impl<'a> Wish<'a> {
    fn new(
        provider: &'a ProviderAddress,
        written: &'a [VersionConstraint],
    ) -> Result<Self, Diagnostic> {
        let parse = |wish: &VersionConstraint| {
            wish.text
                .parse::<Constraints>()
                .map_err(|error| Diagnostic::error(error).at(&wish.span))
        };
        Ok(Self { provider, written, all: written.iter().map(parse).collect::<Result<_, _>>()? })
    }

    fn allows(&self, version: &Version) -> bool {
        self.all.allows(version)
    }

    fn error(&self, summary: String) -> Diagnostic {
        self.written.iter().fold(Diagnostic::error(summary), |error, wish| error.at(&wish.span))
    }
}

impl std::fmt::Display for Wish<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let texts: BTreeSet<_> = self.written.iter().map(|wish| wish.text.as_str()).collect();
        write!(f, "\"{}\"", Vec::from_iter(texts).join(", "))
    }
}

fn must_list_exactly(
    file: &LockFile,
    needed: &BTreeSet<&ProviderAddress>,
) -> Result<(), Diagnostic> {
    let listed = file.keys().collect();
    let Some(provider) = needed.symmetric_difference(&listed).next() else { return Ok(()) };
    let change = if needed.contains(provider) { "lacks" } else { "no longer needs" };
    Err(Diagnostic::error(format!("{} is read-only, but {change} {provider}", lock_file::NAME))
        .with_detail("Run `undrift init` without -lockfile=readonly."))
}

/// The program in an unpacked provider.
fn executable(dir: &Path, provider: &ProviderAddress) -> Result<PathBuf, Diagnostic> {
    let prefix = format!("terraform-provider-{}", provider.name);
    let is_program = |name: &&String| {
        let rest = name.strip_prefix(&prefix);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['_', '.']))
            && dir.join(name).is_file()
    };
    match files::names(dir)?.iter().find(is_program) {
        Some(name) => Ok(files::resolve(dir)?.join(name)),
        None => Err(Diagnostic::error(format!("the package holds no program named {prefix}"))),
    }
}
