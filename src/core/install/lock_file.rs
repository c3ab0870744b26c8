//! `.terraform.lock.hcl`, and the daemon's pins, which are a file of the same form.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::literal::Node;
use super::{Installer, LockFileMode, files};
use crate::address::ProviderAddress;
use crate::config::version::Version;
use crate::diagnostic::Diagnostic;

pub const NAME: &str = ".terraform.lock.hcl";
/// OpenTofu's own, so that the file does not change with the tool that last wrote it.
const HEADER: &str = "# This file is maintained automatically by \"tofu init\".\n\
                      # Manual edits may be lost in future updates.\n";

#[derive(Clone, Debug)]
pub struct Lock {
    pub version: Version,
    /// In the normal form, which OpenTofu insists on. Only a note for readers.
    pub constraints: String,
    /// A package must match one of them.
    pub hashes: BTreeSet<String>,
}

pub type LockFile = BTreeMap<ProviderAddress, Lock>;

pub struct Locks {
    pub user: LockFile,
    pub pins: LockFile,
}

impl Installer {
    pub(super) fn locks(&self) -> Result<Locks, Diagnostic> {
        let pins = match &self.options.lock_file {
            LockFileMode::PinAt(path) => read(path)?,
            _ => LockFile::new(),
        };
        Ok(Locks { user: read(&self.options.root.join(NAME))?, pins })
    }

    /// Records `chosen`, and forgets every other provider, as far as the mode allows.
    pub(super) fn save_locks(&self, old: &Locks, mut chosen: LockFile) -> Result<(), Diagnostic> {
        match &self.options.lock_file {
            LockFileMode::Update if !same(&old.user, &chosen) => {
                files::write(&self.options.root.join(NAME), &render(&chosen))?;
                self.report.message(format!("Wrote {NAME}; keep it in version control"));
            }
            LockFileMode::ReadOnly if !same(&old.user, &chosen) => {
                let summary = format!("{NAME} is read-only, so it does not get the new hashes");
                self.report.warning(Diagnostic::warning(summary));
            }
            LockFileMode::PinAt(path) => {
                chosen.retain(|provider, _| {
                    old.user.get(provider).is_none_or(|l| l.hashes.is_empty())
                });
                if !same(&old.pins, &chosen) {
                    files::write(path, &render(&chosen))?;
                }
            }
            LockFileMode::Update | LockFileMode::ReadOnly => {}
        }
        Ok(())
    }
}

/// A change of constraints alone does not rewrite the file, in the other tools either.
fn same(old: &LockFile, new: &LockFile) -> bool {
    let agree = |a: &Lock, b: &Lock| a.version == b.version && a.hashes == b.hashes;
    old.keys().eq(new.keys()) && old.values().zip(new.values()).all(|(a, b)| agree(a, b))
}

fn read(path: &Path) -> Result<LockFile, Diagnostic> {
    let Some(file) = Node::read(path)? else { return Ok(LockFile::new()) };
    decode(&file).map_err(|problem| {
        Diagnostic::error(format!("cannot use {}: {problem}", path.display()))
            .with_detail("Restore it from version control, or delete it and run `undrift init`.")
    })
}

fn decode(file: &Node) -> Result<LockFile, String> {
    let mut locks = LockFile::new();
    for (kind, labelled) in file.entries() {
        let Some((label, block)) = labelled.entries().next().filter(|_| kind == "provider") else {
            return Err(format!("expected a provider block, not \"{kind}\""));
        };
        let provider = label.parse().ok().filter(|p: &ProviderAddress| !p.host.is_empty());
        let provider = provider.ok_or(format!("\"{label}\" is not a provider's full address"))?;
        let lock = decode_lock(block).map_err(|problem| format!("{provider} {problem}"))?;
        if locks.insert(provider, lock).is_some() {
            return Err(format!("{label} is listed twice"));
        }
    }
    Ok(locks)
}

fn decode_lock(block: &Node) -> Result<Lock, String> {
    let known = ["version", "constraints", "hashes"];
    if let Some((name, _)) = block.entries().find(|(name, _)| !known.contains(name)) {
        return Err(format!("has the unknown argument \"{name}\""));
    }
    let text = |name| block.get(name).and_then(Node::text).unwrap_or_default();
    let hash = |item: &Node| item.text().filter(|hash| hash.contains(':')).map(str::to_owned);
    let hashes = block.get("hashes").into_iter().flat_map(Node::items).map(hash);
    Ok(Lock {
        version: text("version").parse().map_err(|_| "has no valid version")?,
        constraints: text("constraints").to_owned(),
        hashes: hashes.collect::<Option<_>>().ok_or("has a malformed hash")?,
    })
}

fn render(locks: &LockFile) -> String {
    let mut text = HEADER.to_owned();
    for (provider, Lock { version, constraints, hashes }) in locks {
        text += &format!("\nprovider \"{provider}\" {{\n");
        text += &match constraints.as_str() {
            "" => format!("  version = \"{version}\"\n"),
            _ => format!("  version     = \"{version}\"\n  constraints = {constraints:?}\n"),
        };
        if !hashes.is_empty() {
            let lines: String = hashes.iter().map(|hash| format!("    {hash:?},\n")).collect();
            text += &format!("  hashes = [\n{lines}  ]\n");
        }
        text += "}\n";
    }
    text
}
