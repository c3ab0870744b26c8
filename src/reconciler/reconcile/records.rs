//! Storage for stacks' records, and each stack's cached copy of its record.

use std::io;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use async_trait::async_trait;
use futures::FutureExt;
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;

use crate::disk::{if_present, write_private};
use crate::stack::{Record, RecordError, Refused, Transition};
use crate::state::State;

/// Why a [`RecordStore`] has failed. The message is shown in the stack's status.
#[derive(Debug, thiserror::Error)]
pub enum RecordStoreError {
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("{0}")]
    Task(#[from] tokio::task::JoinError),
    /// A request to the service that holds the records has failed.
    #[error("{0}")]
    Service(Box<dyn std::error::Error + Send + Sync>),
}

/// Stores each stack's record as private bytes.
#[async_trait]
pub trait RecordStore: Send + Sync {
    async fn load(&self, stack: &str) -> Result<Option<Vec<u8>>, RecordStoreError>;

    /// Returns once the bytes would survive a crash. Called only when they have changed. After an
    /// error, `load` is called before the next `save`.
    async fn save(&self, stack: &str, bytes: Vec<u8>) -> Result<(), RecordStoreError>;

    /// Lists the non-empty states that other stacks with this origin keep under their own names,
    /// whether or not those stacks are still configured.
    async fn states_of_origin(
        &self,
        _stack: &str,
        _origin: &str,
    ) -> Result<Vec<LeftState>, RecordStoreError> {
        Ok(Vec::new())
    }
}

/// A state that is stored under another stack's name.
pub struct LeftState {
    pub stack: String,
    /// Where the state is stored, for use in messages.
    pub place: String,
    pub written: Option<Timestamp>,
    /// Whether the state's stack is known to be deleted, even if this daemon has not stopped
    /// running it yet.
    pub is_deleted: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum RecordFailure {
    #[error("cannot read the stack's record: {0}")]
    Read(RecordStoreError),
    #[error("cannot read the stack's record: {0}")]
    Parse(RecordError),
    #[error("cannot save the stack's record: {0}")]
    Save(RecordStoreError),
    #[error("cannot save the stack's record: this daemon no longer runs the stack")]
    NoLongerRunHere,
    #[error(transparent)]
    Refused(#[from] Refused),
}

/// A stack's own directory within the data directory.
pub(super) fn home(data_dir: &Path, stack: &str) -> PathBuf {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    let mut name = utf8_percent_encode(stack, ESCAPED).to_string();
    if name.len() > 200 {
        name = format!("{name:.160}.{:.32}", hex::encode(Sha256::digest(stack)));
    }
    data_dir.join("stacks").join(name)
}

/// The data directory's id, which is generated at random when the directory is first used.
pub(super) fn disk_id(data_dir: &Path) -> io::Result<String> {
    let path = data_dir.join("id");
    match std::fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let id = uuid::Uuid::new_v4().to_string();
            write_private(&path, id.as_bytes()).map(|()| id)
        }
        read => read,
    }
}

pub(super) struct RecordFiles {
    pub data_dir: PathBuf,
}

impl RecordFiles {
    fn path(&self, stack: &str) -> PathBuf {
        home(&self.data_dir, stack).join("record.json")
    }
}

#[async_trait]
impl RecordStore for RecordFiles {
    async fn load(&self, stack: &str) -> Result<Option<Vec<u8>>, RecordStoreError> {
        let path = self.path(stack);
        let bytes = if_present(tokio::fs::read(&path).await);
        bytes.map_err(|cause| RecordStoreError::File { path, cause })
    }

    async fn save(&self, stack: &str, bytes: Vec<u8>) -> Result<(), RecordStoreError> {
        let path = self.path(stack);
        let target = path.clone();
        let written = tokio::task::spawn_blocking(move || write_private(&target, &bytes)).await;
        written
            .unwrap_or_else(|e| Err(e.into()))
            .map_err(|cause| RecordStoreError::File { path, cause })
    }

    async fn states_of_origin(
        &self,
        stack: &str,
        origin: &str,
    ) -> Result<Vec<LeftState>, RecordStoreError> {
        let own_home = home(&self.data_dir, stack);
        let homes = self.data_dir.join("stacks");
        let origin = origin.to_owned();
        let search = move || {
            let entries = if_present(std::fs::read_dir(&homes))?.into_iter().flatten();
            let others = entries.flatten().map(|entry| entry.path()).filter(|it| *it != own_home);
            Ok(others.filter_map(|home| left_state(&home, &origin)).collect())
        };
        let found: io::Result<_> = tokio::task::spawn_blocking(search).await?;
        found.map_err(|cause| RecordStoreError::File { path: self.data_dir.clone(), cause })
    }
}

fn left_state(home: &Path, origin: &str) -> Option<LeftState> {
    let record = Record::parse(&std::fs::read(home.join("record.json")).ok()?).ok()?;
    let seen = record.state().filter(|seen| seen.origin.as_deref() == Some(origin))?;
    let path = Path::new(seen.identity.strip_prefix("local:")?);
    // A state that cannot be parsed may hold anything.
    if State::parse(&std::fs::read(path).ok()?).is_ok_and(|state| state.resources.is_empty()) {
        return None;
    }
    Some(LeftState {
        stack: percent_decode_str(home.file_name()?.to_str()?).decode_utf8_lossy().into_owned(),
        place: seen.identity.clone(),
        is_deleted: false,
        written: path
            .metadata()
            .and_then(|it| it.modified())
            .ok()
            .and_then(|it| it.try_into().ok()),
    })
}

/// One stack's record, shared by its cycles and the commands that reach it meanwhile.
pub struct RecordCell {
    stack: String,
    store: Arc<dyn RecordStore>,
    cached: Mutex<Option<Arc<Record>>>,
    stale: AtomicBool,
}

impl RecordCell {
    pub fn new(stack: &str, store: Arc<dyn RecordStore>) -> Self {
        Self {
            stack: stack.to_owned(),
            store,
            cached: Mutex::default(),
            stale: AtomicBool::default(),
        }
    }

    pub async fn get(&self) -> Result<Arc<Record>, RecordFailure> {
        let mut cached = self.cached.lock().await;
        let record = self.take(&mut cached).await?;
        Ok(cached.insert(record).clone())
    }

    /// Whether the stack's state was last seen at the location `identity`.
    pub async fn has_seen(&self, identity: &str) -> bool {
        // Other stacks call this too, and must not fail if loading this stack's record panics.
        let Ok(Ok(record)) = AssertUnwindSafe(self.get()).catch_unwind().await else {
            return false;
        };
        record.state().is_some_and(|state| state.identity == identity)
    }

    /// Applies a transition, which is the only way to change the record. The change takes effect
    /// only if it could be saved.
    pub async fn advance(&self, transition: Transition<'_>) -> Result<(), RecordFailure> {
        let mut cached = self.cached.lock().await;
        let before = self.take(&mut cached).await?;
        let after = Record::clone(&before).after(transition);
        *cached = Some(match &after {
            Ok(after) if *after != *before => {
                self.store
                    .save(&self.stack, after.to_bytes())
                    .await
                    .map_err(RecordFailure::Save)?;
                Arc::new(after.clone())
            }
            _ => before,
        });
        Ok(after.map(drop)?)
    }

    /// Drops the cached record, because another replica may have written it.
    pub fn forget(&self) {
        self.stale.store(true, SeqCst);
    }

    async fn take(&self, cached: &mut Option<Arc<Record>>) -> Result<Arc<Record>, RecordFailure> {
        let is_stale = self.stale.swap(false, SeqCst);
        match cached.take() {
            Some(record) if !is_stale => Ok(record),
            _ => self.load().await.map(Arc::new),
        }
    }

    async fn load(&self) -> Result<Record, RecordFailure> {
        match self.store.load(&self.stack).await.map_err(RecordFailure::Read)? {
            Some(bytes) => Record::parse(&bytes).map_err(RecordFailure::Parse),
            None => Ok(Record::fresh()),
        }
    }
}
