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

/// The revisions that stay unpacked, for a stack that has to go back to an earlier one.
const KEPT: usize = 5;
/// Parts a Flux revision from its digest, since one revision may be packed in several ways.
pub const DIGEST_MARK: char = '#';

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArtifactOrigin {
    pub artifact: Artifact,
    /// The root module within it; empty for its top.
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

/// What a Flux source says of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FluxArtifact {
    /// `KIND NAMESPACE/NAME`
    pub object: String,
    pub archive: Option<Archive>,
    /// Why it has no archive, or one that may be outdated.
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
    place: Place,
    env: Environment,
    /// It has a directory for each revision, with the file `id` and the directory `files`.
    dir: PathBuf,
}

enum Place {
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
    /// Also gives a key that is equal for two stores that may stand in for each other.
    pub fn new(
        artifact: Artifact,
        parent: &Path,
        env: &Environment,
        is_confined: bool,
    ) -> Result<(String, Self), SourceError> {
        let (name, access, state, place) = match artifact {
            Artifact::Oci { url, tag, digest, is_insecure, login } => {
                // Nobody gets what another's credentials have fetched.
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
                (url, access, state, Place::Registry(Box::new(registry), login))
            }
            Artifact::Flux(flux) => {
                (flux.object.clone(), String::new(), format!("{flux:?}"), Place::Flux(flux))
            }
        };
        let own = short_digest(&format!("{name} {access}"));
        Ok((
            format!("{own} {state}"),
            Self { name, place, env: env.clone(), dir: parent.join(own) },
        ))
    }

    async fn download(&self, id: &str, files: &Path) -> Result<(), SourceError> {
        match &self.place {
            Place::Registry(registry, login) => {
                registry.download(id, read(login)?.as_deref(), files).await.map_err(unavailable)
            }
            Place::Flux(FluxArtifact { archive: Some(archive), .. }) if flux_id(archive) == id => {
                download_archive(&archive.url, &archive.digest, &self.env, files)
                    .await
                    .map_err(unavailable)
            }
            Place::Flux(_) => {
                Err(SourceError::Unavailable(format!("{} no longer has it", self.name)))
            }
        }
    }

    /// The directory with the revision's files.
    async fn unpacked(&self, id: &str) -> Result<PathBuf, SourceError> {
        let place = self.dir.join(short_digest(id));
        if !place.exists() {
            create_private_dir(&self.dir).map_err(cannot("create", &self.dir))?;
            let draft = tempfile::tempdir_in(&self.dir).map_err(cannot("write in", &self.dir))?;
            self.download(id, &draft.path().join("files")).await?;
            fs::write(draft.path().join("id"), id).map_err(cannot("write in", draft.path()))?;
            // Another store of the same directory may have been quicker.
            if let Err(error) = fs::rename(draft.path(), &place)
                && !place.exists()
            {
                return Err(cannot("create", &place)(error));
            }
        }
        let used_now =
            File::open(place.join("id")).and_then(|id| id.set_modified(SystemTime::now()));
        used_now.map_err(cannot("use", &place))?;
        for (old, _) in self.kept().into_iter().skip(KEPT) {
            // What stays is tried again next time.
            let _ = fs::remove_dir_all(old);
        }
        Ok(place.join("files"))
    }

    /// The directories and ids of the unpacked revisions, the last used first.
    fn kept(&self) -> Vec<(PathBuf, String)> {
        let places = fs::read_dir(&self.dir).into_iter().flatten().flatten().map(|it| it.path());
        let mut kept: Vec<_> = places
            .filter_map(|it| Some((it.clone(), fs::read_to_string(it.join("id")).ok()?)))
            .collect();
        kept.sort_by_cached_key(|(place, _)| {
            place.join("id").metadata().and_then(|it| it.modified()).ok()
        });
        kept.reverse();
        kept
    }
}

fn read(login: &Option<Credential>) -> Result<Option<String>, SourceError> {
    match login {
        Some(Credential::File(path)) => {
            fs::read(path).and_then(decode_lines).map(Some).map_err(cannot("read", path))
        }
        Some(Credential::Text(text)) => Ok(Some(text.clone())),
        None => Ok(None),
    }
}

fn flux_id(archive: &Archive) -> String {
    format!("{}{DIGEST_MARK}{}", archive.revision, archive.digest)
}

/// Names each file by its content and mode, as git does.
fn list(dir: &Path) -> io::Result<WorkingTree> {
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
        let id = match &self.place {
            Place::Registry(registry, login) => {
                registry.resolve(read(login)?.as_deref()).await.map_err(unavailable)?
            }
            Place::Flux(FluxArtifact { archive: Some(archive), .. }) => flux_id(archive),
            Place::Flux(FluxArtifact { problem, .. }) => {
                return Err(SourceError::Unavailable(problem.clone().unwrap_or_default()));
            }
        };
        Ok(iter::once((DEFAULT_REF.to_owned(), id)).collect())
    }

    async fn find(&self, revision: &str) -> Result<String, SourceError> {
        let mut ids = self.kept().into_iter().map(|(_, id)| id);
        let kept = ids.find(|id| id.split(DIGEST_MARK).next() == Some(revision));
        Ok(kept.unwrap_or(revision.to_owned()))
    }

    async fn check_out(&self, id: &str) -> Result<(PathBuf, WorkingTree), SourceError> {
        let dir = self.unpacked(id).await?;
        blocking(move || {
            let dir = dir.canonicalize().map_err(cannot("find", &dir))?;
            let tree = list(&dir).map_err(cannot("read", &dir))?;
            Ok((dir, tree))
        })
        .await?
    }

    fn is_in_place(&self, dir: &Path) -> bool {
        dir.is_dir()
    }

    async fn changed_paths(&self, from: &str, to: &str) -> Option<Vec<PathBuf>> {
        let before = self.check_out(from).await.ok()?.1.files;
        let after = self.check_out(to).await.ok()?.1.files;
        let paths = before.keys().chain(after.keys());
        Some(paths.filter(|path| before.get(*path) != after.get(*path)).cloned().collect())
    }
}
