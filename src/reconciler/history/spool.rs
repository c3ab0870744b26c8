//! The entries that the store does not have yet, each in a file of its own.
//!
//! A file is removed only once the store has its entry, and storing an entry twice changes nothing.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::{Conditions, HistoryError, Run};
use crate::disk::{if_present, write_private};
use crate::sync::lock;

const VERSION: u64 = 1;

/// What one report or command adds to the history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub stack: String,
    pub kind: EntryKind,
    /// `None` after a check that found nothing, which only shows that conditions have ended.
    pub run: Option<Run>,
    pub conditions: Conditions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EntryKind {
    /// The run is about to make its first change. This entry is stored if the run never ends.
    Applying,
    /// The run has done something, so it is always stored.
    Acted,
    /// The run is stored only if one of its conditions is new.
    Observed,
}

#[derive(Serialize, Deserialize)]
struct SpoolFile<T> {
    version: u64,
    entry: T,
}

pub(super) struct Spool {
    dir: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    next_number: u64,
    /// The entries to deliver, by file number. An entry is held in memory only if its file lacks
    /// it.
    waiting: BTreeMap<u64, Option<Arc<Entry>>>,
    /// The entries of runs that are applying, by run id. Their files are delivered only if a later
    /// process finds them.
    applying: BTreeMap<String, (u64, Arc<Entry>)>,
}

impl Spool {
    /// Opens the spool, and also returns the runs whose process died while they applied. A file
    /// that cannot be read, such as a file of a later version, is left as it is.
    pub fn open(dir: PathBuf) -> io::Result<(Self, Vec<Run>)> {
        let mut state = State::default();
        let mut unfinished = Vec::new();
        for file in if_present(fs::read_dir(&dir))?.into_iter().flatten() {
            let path = file?.path();
            let Some(number) = number_of(&path) else { continue };
            state.next_number = state.next_number.max(number.saturating_add(1));
            match read(&path) {
                Ok(entry) => {
                    state.waiting.insert(number, None);
                    if entry.kind == EntryKind::Applying {
                        unfinished.extend(entry.run);
                    }
                }
                Err(error) => tracing::warn!("{error}; it is left as it is"),
            }
        }
        unfinished.sort_by_key(|run| run.started);
        Ok((Self { dir, state: Mutex::new(state) }, unfinished))
    }

    /// Adds an entry, and returns once it is on disk. A run's final entry replaces its `Applying`
    /// entry.
    pub fn add(&self, entry: Entry) {
        let id = entry.run.as_ref().map(|run| run.id.clone()).unwrap_or_default();
        let begun = lock(&self.state).applying.get(&id).map(|(number, _)| *number);
        let number = begun.unwrap_or_else(|| self.take_number());
        let written = self.write(number, &entry);
        if let Err(error) = &written {
            tracing::warn!("{error}; the run waits in memory");
        }
        let mut state = lock(&self.state);
        if entry.kind == EntryKind::Applying {
            state.applying.insert(id, (number, Arc::new(entry)));
        } else {
            state.applying.remove(&id);
            state.waiting.insert(number, written.is_err().then(|| Arc::new(entry)));
        }
    }

    /// Adds an entry without writing it to disk, for an entry whose loss would not matter.
    pub fn add_in_memory(&self, entry: Entry) {
        let number = self.take_number();
        lock(&self.state).waiting.insert(number, Some(Arc::new(entry)));
    }

    /// Queues the run `id` as it was when it began to apply. Returns false if it has not begun to
    /// apply.
    pub fn abandon(&self, id: &str) -> bool {
        let mut state = lock(&self.state);
        let Some((number, entry)) = state.applying.remove(id) else { return false };
        state.waiting.insert(number, Some(entry));
        true
    }

    pub fn applying(&self) -> Vec<Arc<Entry>> {
        lock(&self.state).applying.values().map(|(_, entry)| entry.clone()).collect()
    }

    pub fn is_applying(&self, id: &str) -> bool {
        lock(&self.state).applying.contains_key(id)
    }

    /// The numbers of the entries that wait, oldest first.
    pub fn waiting(&self) -> Vec<u64> {
        lock(&self.state).waiting.keys().copied().collect()
    }

    pub fn count_waiting(&self) -> usize {
        lock(&self.state).waiting.len()
    }

    /// The entry with this number, or `None` if someone has removed its file.
    pub fn get(&self, number: u64) -> Result<Option<Arc<Entry>>, HistoryError> {
        if let Some(Some(entry)) = lock(&self.state).waiting.get(&number) {
            return Ok(Some(entry.clone()));
        }
        let path = self.path(number);
        if matches!(path.try_exists(), Ok(false)) {
            return Ok(None);
        }
        read(&path).map(|entry| Some(Arc::new(entry)))
    }

    pub fn remove(&self, number: u64) {
        let path = self.path(number);
        if let Err(error) = fs::remove_file(&path)
            && path.exists()
        {
            tracing::warn!("cannot remove {}: {error}", path.display());
        }
        lock(&self.state).waiting.remove(&number);
    }

    /// Tries again to write the entries that are only in memory.
    pub fn save_unsaved(&self) {
        let waiting = lock(&self.state).waiting.clone();
        for (number, entry) in waiting {
            if let Some(entry) = entry
                && self.write(number, &entry).is_ok()
            {
                lock(&self.state).waiting.insert(number, None);
            }
        }
    }

    fn take_number(&self) -> u64 {
        let mut state = lock(&self.state);
        let number = state.next_number;
        state.next_number = number.saturating_add(1);
        number
    }

    fn path(&self, number: u64) -> PathBuf {
        self.dir.join(format!("{number:012}.json"))
    }

    fn write(&self, number: u64, entry: &Entry) -> Result<(), HistoryError> {
        let path = self.path(number);
        let bytes = serde_json::to_vec(&SpoolFile { version: VERSION, entry })?;
        write_private(&path, &bytes).map_err(HistoryError::file("write", &path))
    }
}

fn number_of(path: &Path) -> Option<u64> {
    path.file_name()?.to_str()?.strip_suffix(".json")?.parse().ok()
}

fn read(path: &Path) -> Result<Entry, HistoryError> {
    let failed = HistoryError::file("read", path);
    let bytes = fs::read(path).map_err(&failed)?;
    let file: SpoolFile<&serde_json::value::RawValue> =
        serde_json::from_slice(&bytes).map_err(|error| failed(error.into()))?;
    if file.version > VERSION {
        return Err(HistoryError::Newer(path.display().to_string()));
    }
    serde_json::from_str(file.entry.get()).map_err(|error| failed(error.into()))
}
