//! The daemon's one inotify instance. Each event goes to the listeners that watch its file.
//!
//! Directories are watched rather than files, since editors save by renaming.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Once};
use std::time::{Duration, Instant};

use notify::event::ModifyKind;
use notify::{Config, ErrorKind, Event, EventKind, EventKindMask, PathOp};
use notify::{RecommendedWatcher, Watcher as _};
use tokio::sync::Notify;

use super::file_names::{is_configuration, is_ignored};
use crate::sync::lock;

/// How long a written file counts as open. Some system calls change a file without opening it, so
/// no close event follows.
const LONGEST_WRITE: Duration = Duration::from_secs(60);

/// The entries of one directory that a listener watches.
#[derive(Clone, Default)]
pub struct Interest {
    pub names: BTreeSet<OsString>,
    pub configuration: bool,
    /// Whether to report entries that are added or removed.
    pub listing: bool,
}

impl Interest {
    fn reads(&self, name: &OsStr) -> bool {
        self.names.contains(name) || self.configuration && is_configuration(name)
    }
}

#[derive(Default)]
struct Inbox {
    trigger: Notify,
    /// Files written to and not closed yet.
    writing: Mutex<BTreeMap<PathBuf, Instant>>,
}

/// Listeners by directory, and then by the address of their inbox.
type Listeners = HashMap<PathBuf, HashMap<usize, (Arc<Inbox>, Interest)>>;

pub struct Watcher {
    /// `None` if inotify is unavailable. Changes are then found by the next cycle.
    system: Mutex<Option<RecommendedWatcher>>,
    /// Never locked during a call to `system`, whose thread needs this lock to deliver events.
    listeners: Arc<Mutex<Listeners>>,
    limit_warning: Once,
}

impl Watcher {
    pub fn start() -> Arc<Self> {
        let listeners = Arc::<Mutex<Listeners>>::default();
        let handler_listeners = listeners.clone();
        let handler = move |event| dispatch(&lock(&handler_listeners), event);
        let kinds = EventKindMask::CORE | EventKindMask::ACCESS_CLOSE;
        let system = RecommendedWatcher::new(handler, Config::default().with_event_kinds(kinds));
        let system = system.inspect_err(|error| {
            tracing::warn!("cannot watch files, so edits wait for the next cycle: {error}");
        });
        Arc::new(Self { system: Mutex::new(system.ok()), listeners, limit_warning: Once::new() })
    }

    /// Applies `operations`, and skips those that fail, as for a directory that is gone.
    fn update(&self, system: &mut RecommendedWatcher, mut operations: Vec<PathOp>) {
        while let Err(error) = system.update_paths(std::mem::take(&mut operations)) {
            if matches!(error.source.kind, ErrorKind::MaxFilesWatch) {
                self.limit_warning.call_once(|| {
                    tracing::warn!(
                        "some edits wait for the next cycle: raise fs.inotify.max_user_watches"
                    );
                });
            }
            if error.origin.is_none() || error.remaining.is_empty() {
                return;
            }
            operations = error.remaining;
        }
    }
}

fn dispatch(listeners: &Listeners, event: notify::Result<Event>) {
    match event {
        Ok(event) if !event.need_rescan() => {
            for path in &event.paths {
                deliver(listeners, event.kind, path);
            }
        }
        _ => {
            for (inbox, _) in listeners.values().flat_map(HashMap::values) {
                inbox.trigger.notify_one();
            }
        }
    }
}

fn deliver(listeners: &Listeners, kind: EventKind, path: &Path) {
    let Some((dir, name)) = path.parent().zip(path.file_name()) else { return };
    let written = matches!(kind, EventKind::Modify(ModifyKind::Data(_)));
    for (inbox, interest) in listeners.get(dir).into_iter().flat_map(HashMap::values) {
        if interest.reads(name) {
            let mut writing = lock(&inbox.writing);
            if written {
                writing.insert(path.to_owned(), Instant::now());
            } else if !matches!(kind, EventKind::Modify(ModifyKind::Metadata(_))) {
                writing.retain(|file, _| !file.starts_with(path));
            }
        } else if !interest.listing || written || kind.is_access() || is_ignored(name) {
            continue;
        }
        inbox.trigger.notify_one();
    }
}

/// One listener's subscription to the watcher.
pub struct Watch {
    watcher: Arc<Watcher>,
    inbox: Arc<Inbox>,
    directories: Mutex<BTreeSet<PathBuf>>,
}

impl Watch {
    pub fn new(watcher: &Arc<Watcher>) -> Self {
        Self { watcher: watcher.clone(), inbox: Arc::default(), directories: Mutex::default() }
    }

    /// Replaces the watched set, with no gap between the old and the new. Each directory is watched
    /// anew, since another directory may have taken its path.
    pub fn set(&self, interests: BTreeMap<PathBuf, Interest>) {
        let mut system = lock(&self.watcher.system);
        let id = Arc::as_ptr(&self.inbox).addr();
        let directories = interests.keys().cloned().collect();
        let before = std::mem::replace(&mut *lock(&self.directories), directories);
        lock(&self.inbox.writing)
            .retain(|file, _| file.parent().is_some_and(|dir| interests.contains_key(dir)));
        let mut operations = Vec::new();
        let mut listeners = lock(&self.watcher.listeners);
        for dir in before.into_iter().filter(|dir| !interests.contains_key(dir)) {
            let others = listeners.entry(dir.clone()).or_default();
            others.remove(&id);
            if others.is_empty() {
                listeners.remove(&dir);
                operations.push(PathOp::unwatch(dir));
            }
        }
        for (dir, interest) in interests {
            listeners.entry(dir.clone()).or_default().insert(id, (self.inbox.clone(), interest));
            operations.push(PathOp::watch_non_recursive(dir));
        }
        drop(listeners);
        if let Some(system) = &mut *system {
            self.watcher.update(system, operations);
        }
    }

    pub async fn event(&self) {
        self.inbox.trigger.notified().await;
    }

    /// The name of a file that has been written to and is still open.
    pub fn open_written_file(&self) -> Option<OsString> {
        let mut writing = lock(&self.inbox.writing);
        writing.retain(|_, written| written.elapsed() < LONGEST_WRITE);
        writing.keys().find_map(|file| file.file_name()).map(OsStr::to_owned)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.set(BTreeMap::new());
    }
}
