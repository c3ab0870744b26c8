//! What a trial has in place of the stack's directory, its record and the other stacks.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use tempfile::TempDir;

use crate::disk::create_private_dir;
use crate::reconcile::cycle::{CycleError, Fleet, SourceState};
use crate::reconcile::report::RunReport;
use crate::reconcile::upstreams::{DependencyWait, Upstreams};
use crate::reconcile::{LeftState, RecordStore, RecordStoreError, Refusal};
use crate::stack::Record;

/// A temporary directory within the data directory, removed on drop.
pub struct ScratchDir(TempDir);

fn parent(data_dir: &Path) -> PathBuf {
    data_dir.join("trials")
}

/// Removes the scratch directories that a killed daemon has left.
pub fn remove_leftovers(data_dir: &Path) {
    let _ = std::fs::remove_dir_all(parent(data_dir));
}

impl ScratchDir {
    pub fn new(data_dir: &Path) -> Result<Self, Refusal> {
        let parent = parent(data_dir);
        let made = create_private_dir(&parent).and_then(|()| TempDir::with_prefix_in("", &parent));
        made.map(Self).map_err(|error| {
            Refusal::Unavailable(format!("cannot write in {}: {error}", parent.display()))
        })
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

impl AsRef<Path> for ScratchDir {
    fn as_ref(&self) -> &Path {
        self.0.path()
    }
}

/// A record store that returns the record as it was when the trial began, and saves nothing.
pub struct RecordCopy(Vec<u8>);

impl RecordCopy {
    pub fn of(record: &Record) -> Self {
        Self(record.to_bytes())
    }
}

#[async_trait]
impl RecordStore for RecordCopy {
    async fn load(&self, _: &str) -> Result<Option<Vec<u8>>, RecordStoreError> {
        Ok(Some(self.0.clone()))
    }

    async fn save(&self, _: &str, _: Vec<u8>) -> Result<(), RecordStoreError> {
        Ok(())
    }
}

/// The fleet of a trial, which waits for no other stack and is seen by none.
pub struct EmptyFleet;

#[async_trait]
impl Fleet for EmptyFleet {
    fn dependency_cycle(&self) -> Option<Vec<String>> {
        None
    }

    fn has_dependants(&self) -> bool {
        false
    }

    fn upstreams(&self, _: &SourceState) -> Result<Upstreams, DependencyWait> {
        Ok(Upstreams::default())
    }

    async fn check_dependencies(&self, _: &SourceState) {}

    async fn claim_state(&self, _: &str) -> Result<(), CycleError> {
        Ok(())
    }

    async fn state_under_former_name(&self, _: &str) -> Result<Option<LeftState>, CycleError> {
        Ok(None)
    }

    fn applying(&self, _: &RunReport) {}
}
