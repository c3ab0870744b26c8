//! How an edit of a state reaches the daemon: as a file in its data directory.
//!
//! Whoever can write a state can have any object deleted and any provider run. The API's token
//! must not be enough for that, so a request over HTTP only names the file. The file may hold a
//! state, so it is encrypted with the request's id, which is never on disk.

use std::io;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::address::{InstanceAddress, Target};
use crate::backend::VersionChoice;
use crate::disk::write_private;
use crate::state::encryption::aes_gcm;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StateEdit {
    Import {
        address: InstanceAddress,
        id: String,
    },
    Push {
        document: String,
        force: bool,
    },
    Move {
        source: Target,
        destination: Target,
    },
    Remove {
        addresses: Vec<Target>,
    },
    /// Writes back an earlier state, unless the stored one no longer has the serial `from`.
    Rollback {
        choice: VersionChoice,
        from: Option<u64>,
    },
    /// Copies the state from the backend where the stack last found it to the one that it now
    /// names.
    Migrate {
        force: bool,
    },
}

#[derive(Debug, thiserror::Error)]
pub(super) enum RequestError {
    #[error(
        "the daemon's data directory has no such request; run the command on the daemon's \
         machine, and give --data-dir that directory"
    )]
    Missing,
    #[error("the request is for another stack, or from another version")]
    Mismatched,
}

/// A request's file in the data directory. Removed on drop, because it may hold a state.
pub struct RequestFile {
    pub id: String,
    path: PathBuf,
}

fn path_of(data_dir: &Path, id: Uuid) -> PathBuf {
    data_dir.join(format!("request-{:.32}", hex::encode(Sha256::digest(id))))
}

impl RequestFile {
    pub fn write(data_dir: &Path, stack: &str, edit: &StateEdit) -> io::Result<Self> {
        let owner = data_dir.metadata()?.uid();
        let id = Uuid::new_v4();
        let file = Self { id: id.to_string(), path: path_of(data_dir, id) };
        let encrypted = aes_gcm::encrypt(id.as_bytes(), &[], serde_json::to_vec(&(stack, edit))?);
        write_private(&file.path, &encrypted.map_err(io::Error::other)?)?;
        // Give the file to the data directory's owner, because root may be asking a daemon that
        // runs as another user.
        let written = std::fs::File::from(rustix::fs::open(
            &file.path,
            rustix::fs::OFlags::RDONLY | rustix::fs::OFlags::NOFOLLOW,
            rustix::fs::Mode::empty(),
        )?);
        fchown(&written, Some(owner), None)?;
        Ok(file)
    }

    /// Reads the request and removes its file, so that it can be used only once.
    pub(super) fn take(data_dir: &Path, id: &str, stack: &str) -> Result<StateEdit, RequestError> {
        let id: Uuid = id.parse().map_err(|_| RequestError::Missing)?;
        let path = path_of(data_dir, id);
        let bytes = std::fs::read(&path).map_err(|_| RequestError::Missing)?;
        std::fs::remove_file(&path).map_err(|_| RequestError::Missing)?;
        let bytes = aes_gcm::decrypt(id.as_bytes(), &[], &bytes).unwrap_or_default();
        match serde_json::from_slice::<(String, StateEdit)>(&bytes) {
            Ok((meant_for, edit)) if meant_for == stack => Ok(edit),
            _ => Err(RequestError::Mismatched),
        }
    }
}

impl Drop for RequestFile {
    fn drop(&mut self) {
        // Usually the daemon has already removed the file.
        let _ = std::fs::remove_file(&self.path);
    }
}
