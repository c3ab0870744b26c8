//! An OCI artifact, or the artifact of a Flux source, as a remote. Each revision is unpacked once.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{io, iter};

use async_trait::async_trait;
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use super::repository::{DEFAULT_REF, Refs, Remote};
use super::{SourceError, blocking, cannot};
use crate::diagnostic::Diagnostic;
use crate::disk::create_private_dir;
use crate::environment::Environment;
use crate::git::{Credential, WorkingTree};
use crate::install::artifact::{Registry, download_archive};
use crate::syntax::decode_lines;

/// How many revisions stay unpacked, for a stack that has to go back to an earlier revision.
const MAX_CACHED_REVISIONS: usize = 5;
/// Separates a Flux revision from its digest, since one revision may be packed in several ways.
pub const DIGEST_SEPARATOR: char = '#';

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArtifactOrigin {
    pub artifact: Artifact,
    /// The root module's directory within the artifact; empty for the top.
    pub path: String,
    pub interval: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Artifact {
    Oci {
        url: String,
        tag: Option<String>,
        digest: Option<String>,
        is_insecure: bool,
        /// A Docker configuration with the registry's login.
        login: Option<Credential>,
    },
    Flux(FluxArtifact),
}

/// The status of a Flux source object.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FluxArtifact {
    /// `KIND NAMESPACE/NAME`
    pub object: String,
    pub archive: Option<Archive>,
    /// Why the source has no archive, or why its archive may be outdated.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
pub struct Archive {
    pub url: String,
    pub digest: String,
    pub revision: String,
}

pub struct ArtifactStore {
    name: String,
    upstream: Upstream,
    env: Environment,
    /// Holds a directory for each revision, with the file `id` and the directory `files`.
    dir: PathBuf,
}

enum Upstream {
    Registry(Box<Registry>, Option<Credential>),
    Flux(FluxArtifact),
}

fn short_digest(text: &str) -> String {
    format!("{:.32}", hex::encode(Sha256::digest(text)))
}

fn unavailable(error: Diagnostic) -> SourceError {
    SourceError::Unavailable(error.to_string())
}

impl ArtifactStore {
    /// Returns a key and the store. Two stores with equal keys are interchangeable.
    pub fn new(
        artifact: Artifact,
        parent: &Path,
        env: &Environment,
        is_confined: bool,
    ) -> Result<(String, Self), SourceError> {
        let (name, access, state, upstream) = match artifact {
            Artifact::Oci { url, tag, digest, is_insecure, login } => {
                // The credentials are part of the directory's name, so that no stack gets files
                // that another stack's credentials fetched.
                let secret = match &login {
                    Some(Credential::Text(text)) => text.clone(),
                    file => format!("{file:?}"),
                };
                let access = format!("{secret} {:?} {is_confined}", env.get("DOCKER_AUTH_CONFIG"));
                let state =
                    format!("{tag:?} {digest:?} {is_insecure} {:?}", env.get("SSL_CERT_FILE"));
                let registry = Registry::new(&url, tag, digest, is_insecure, env, is_confined);
                let registry =
                    registry.map_err(|it| SourceError::Refused(format!("source.oci: {it}")))?;
                (url, access, state, Upstream::Registry(Box::new(registry), login))
            }
            Artifact::Flux(flux) => {
                (flux.object.clone(), String::new(), format!("{flux:?}"), Upstream::Flux(flux))
            }
        };
        let dir_name = short_digest(&format!("{name} {access}"));
        let key = format!("{dir_name} {state}");
        let store = Self { name, upstream, env: env.clone(), dir: parent.join(dir_name) };
        Ok((key, store))
    }

    async fn download(&self, id: &str, files: &Path) -> Result<(), SourceError> {
        match &self.upstream {
            Upstream::Registry(registry, login) => {
                let login = read_login(login)?;
                registry.download(id, login.as_deref(), files).await.map_err(unavailable)
            }
            Upstream::Flux(FluxArtifact { archive: Some(archive), .. })
                if flux_id(archive) == id =>
            {
                download_archive(&archive.url, &archive.digest, &self.env, files)
                    .await
                    .map_err(unavailable)
            }
            Upstream::Flux(_) => {
                Err(SourceError::Unavailable(format!("{} no longer has it", self.name)))
            }
        }
    }

    /// Downloads the revision unless it is cached, and returns the directory with its files.
    async fn unpack(&self, id: &str) -> Result<PathBuf, SourceError> {
        let revision_dir = self.dir.join(short_digest(id));
        if !revision_dir.exists() {
            create_private_dir(&self.dir).map_err(cannot("create", &self.dir))?;
            let staging = tempfile::tempdir_in(&self.dir).map_err(cannot("write in", &self.dir))?;
            self.download(id, &staging.path().join("files")).await?;
            fs::write(staging.path().join("id"), id).map_err(cannot("write in", staging.path()))?;
            // Another store that shares this directory may have unpacked the revision first.
            if let Err(error) = fs::rename(staging.path(), &revision_dir)
                && !revision_dir.exists()
            {
                return Err(cannot("create", &revision_dir)(error));
            }
        }
        let touched =
            File::open(revision_dir.join("id")).and_then(|id| id.set_modified(SystemTime::now()));
        touched.map_err(cannot("use", &revision_dir))?;
        for (old, _) in self.cached().into_iter().skip(MAX_CACHED_REVISIONS) {
            // A revision that cannot be removed now is tried again on the next call.
            let _ = fs::remove_dir_all(old);
        }
        Ok(revision_dir.join("files"))
    }

    /// The directories and ids of the unpacked revisions, most recently used first.
    fn cached(&self) -> Vec<(PathBuf, String)> {
        let places = fs::read_dir(&self.dir).into_iter().flatten().flatten().map(|it| it.path());
        let mut cached: Vec<_> = places
            .filter_map(|it| Some((it.clone(), fs::read_to_string(it.join("id")).ok()?)))
            .collect();
        cached.sort_by_cached_key(|(revision_dir, _)| {
            revision_dir.join("id").metadata().and_then(|it| it.modified()).ok()
        });
        cached.reverse();
        cached
    }
}

fn read_login(login: &Option<Credential>) -> Result<Option<String>, SourceError> {
    match login {
        Some(Credential::File(path)) => {
            fs::read(path).and_then(decode_lines).map(Some).map_err(cannot("read", path))
        }
        Some(Credential::Text(text)) => Ok(Some(text.clone())),
        None => Ok(None),
    }
}

fn flux_id(archive: &Archive) -> String {
    format!("{}{DIGEST_SEPARATOR}{}", archive.revision, archive.digest)
}

/// Lists the files in `dir`, each with an id made from its content and mode, as git does.
fn list_files(dir: &Path) -> io::Result<WorkingTree> {
    let mut tree = WorkingTree::default();
    for entry in WalkDir::new(dir) {
        let entry = entry?;
        let content = match entry.path().read_link() {
            Ok(target) => format!("link {}", target.display()),
            Err(_) if entry.file_type().is_dir() => continue,
            Err(_) => {
                let mut digest = Sha256::new();
                let mut file = io::BufReader::new(File::open(entry.path())?);
                while let chunk @ [_, ..] = io::BufRead::fill_buf(&mut file)? {
                    digest.update(chunk);
                    let length = chunk.len();
                    io::BufRead::consume(&mut file, length);
                }
                format!(
                    "{:o} {}",
                    fs::metadata(entry.path())?.mode() & 0o100,
                    hex::encode(digest.finalize())
                )
            }
        };
        tree.files
            .insert(entry.path().strip_prefix(dir).unwrap_or(entry.path()).to_owned(), content);
    }
    Ok(tree)
}

#[async_trait]
impl Remote for ArtifactStore {
    fn url(&self) -> &str {
        &self.name
    }

    async fn fetch_refs(&self) -> Result<Refs, SourceError> {
        let id = match &self.upstream {
            Upstream::Registry(registry, login) => {
                registry.resolve(read_login(login)?.as_deref()).await.map_err(unavailable)?
            }
            Upstream::Flux(FluxArtifact { archive: Some(archive), .. }) => flux_id(archive),
            Upstream::Flux(FluxArtifact { problem, .. }) => {
                return Err(SourceError::Unavailable(problem.clone().unwrap_or_default()));
            }
        };
        Ok(iter::once((DEFAULT_REF.to_owned(), id)).collect())
    }

    async fn find(&self, revision: &str) -> Result<String, SourceError> {
        let mut ids = self.cached().into_iter().map(|(_, id)| id);
        let cached = ids.find(|id| id.split(DIGEST_SEPARATOR).next() == Some(revision));
        Ok(cached.unwrap_or(revision.to_owned()))
    }

    async fn check_out(&self, id: &str) -> Result<(PathBuf, WorkingTree), SourceError> {
        let dir = self.unpack(id).await?;
        blocking(move || {
            let dir = dir.canonicalize().map_err(cannot("find", &dir))?;
            let tree = list_files(&dir).map_err(cannot("read", &dir))?;
            Ok((dir, tree))
        })
        .await?
    }

    fn is_checkout_intact(&self, dir: &Path) -> bool {
        dir.is_dir()
    }

    async fn changed_paths(&self, from: &str, to: &str) -> Option<Vec<PathBuf>> {
        let before = self.check_out(from).await.ok()?.1.files;
        let after = self.check_out(to).await.ok()?.1.files;
        let paths = before.keys().chain(after.keys());
        Some(paths.filter(|path| before.get(*path) != after.get(*path)).cloned().collect())
    }
}
