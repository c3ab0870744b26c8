//! Carries a stack's choice of providers from disk to disk, so that a failover upgrades nothing.

use std::io;
use std::path::{Path, PathBuf};

use crate::disk::{if_present, write_private};
use crate::reconcile::cycle::CycleError;
use crate::reconcile::records::RecordCell;
use crate::stack::Transition;

pub fn file(home: &Path) -> PathBuf {
    home.join("pins.lock.hcl")
}

pub async fn restore(record: &RecordCell, home: &Path) -> Result<(), CycleError> {
    let restored = match (record.get().await?.pins(), read(home)?.as_deref()) {
        (kept, here) if kept == here => Ok(()),
        (Some(kept), _) => write_private(&file(home), kept.as_bytes()),
        (None, _) => std::fs::remove_file(file(home)),
    };
    restored.map_err(|cause| unusable(home, cause))
}

pub async fn save(record: &RecordCell, home: &Path) -> Result<(), CycleError> {
    Ok(record.advance(Transition::ProvidersPinned(read(home)?)).await?)
}

fn read(home: &Path) -> Result<Option<String>, CycleError> {
    if_present(std::fs::read_to_string(file(home))).map_err(|cause| unusable(home, cause))
}

fn unusable(home: &Path, cause: io::Error) -> CycleError {
    CycleError::File { field: "", verb: "use", path: file(home), cause }
}
