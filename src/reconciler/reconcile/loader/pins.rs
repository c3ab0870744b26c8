//! Keeps a stack's pinned providers and modules in its record, so that a failover to another disk
//! upgrades nothing.

use std::io;
use std::path::{Path, PathBuf};

use crate::disk::{if_present, write_private};
use crate::reconcile::cycle::CycleError;
use crate::reconcile::records::RecordCell;
use crate::stack::Transition;

pub fn file(home: &Path) -> PathBuf {
    home.join("pins.lock.hcl")
}

pub fn module_file(home: &Path) -> PathBuf {
    home.join("module-pins.json")
}

pub async fn restore(record: &RecordCell, home: &Path) -> Result<(), CycleError> {
    restore_file(&file(home), record.get().await?.pins())
}

/// Restores the module pins from the record, which undoes those of a revision that could not be
/// planned.
pub async fn restore_modules(record: &RecordCell, home: &Path) -> Result<(), CycleError> {
    restore_file(&module_file(home), record.get().await?.module_pins())
}

pub fn restore_file(path: &Path, kept: Option<&str>) -> Result<(), CycleError> {
    let restored = match (kept, read(path)?.as_deref()) {
        (kept, here) if kept == here => Ok(()),
        (Some(kept), _) => write_private(path, kept.as_bytes()),
        (None, _) => std::fs::remove_file(path),
    };
    restored.map_err(|cause| unusable(path, cause))
}

pub async fn save(record: &RecordCell, home: &Path) -> Result<(), CycleError> {
    Ok(record.advance(Transition::ProvidersPinned(read(&file(home))?)).await?)
}

/// Call this only once the revision has been planned. Until then the stack may fall back to the
/// previous revision, which needs its own pins.
pub async fn save_modules(record: &RecordCell, pins: Option<String>) -> Result<(), CycleError> {
    Ok(record.advance(Transition::ModulesPinned(pins)).await?)
}

pub fn read(path: &Path) -> Result<Option<String>, CycleError> {
    if_present(std::fs::read_to_string(path)).map_err(|cause| unusable(path, cause))
}

fn unusable(path: &Path, cause: io::Error) -> CycleError {
    CycleError::File { field: "", operation: "use", path: path.to_owned(), cause }
}
