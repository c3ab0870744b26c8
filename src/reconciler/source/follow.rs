//! Debounces file events into one notification, sent only if a file that matters has changed.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::digests::{DigestCache, FileDigests, FileSet};
use super::watcher::{Watch, Watcher};
use super::{SourceError, blocking};
use crate::sync::lock;

/// A burst of events has ended once no event has come for this long.
const DEBOUNCE: Duration = Duration::from_millis(150);
/// A burst is cut short here, so that a busy file cannot hide an edit.
const LONGEST_BURST: Duration = Duration::from_secs(5);
/// How often to check whether a write or checkout that held up a delete has ended.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long files that people edit must have been left alone before a delete.
const SETTLE_TIME: Duration = Duration::from_secs(2);
/// How long files must have been left alone before a replacement, if only blocks were edited.
const SHORT_SETTLE_TIME: Duration = Duration::from_millis(300);
/// Entries that a `.git` directory has while its working tree is between two commits.
const CHECKOUT_MARKERS: [&str; 3] = ["index.lock", "rebase-merge", "rebase-apply"];

/// Why files cannot be trusted to be complete.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unsettled {
    #[error("the files changed while the plan was made")]
    Changed,
    #[error("{0} is still being written")]
    Writing(String),
    #[error("git is changing the files: finish its work, or remove {} if it has crashed", .0.display())]
    Checkout(PathBuf),
}

/// The worst that acting on half-written files could do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DestructiveAction {
    Replacement,
    Removal,
}

/// A flag that is set when the source has changed, and wakes the task that waits for a change.
#[derive(Clone)]
pub(super) struct Trigger(watch::Sender<bool>);

impl Trigger {
    pub fn fire(&self) {
        self.0.send_replace(true);
    }

    pub fn reset(&self) {
        self.0.send_replace(false);
    }
}

struct State {
    file_set: FileSet,
    cache: DigestCache,
    /// The digests that the follower's owner was last given or notified of.
    reported: Option<FileDigests>,
    /// The digests from the most recent scan.
    latest: FileDigests,
    /// When a scan last found a file changed.
    edited_at: Instant,
    /// When a scan last found a change other than an edit to an ordinary file of blocks.
    values_edited_at: Instant,
}

struct Shared {
    watch: Watch,
    trigger: Trigger,
    state: Mutex<State>,
}

/// Watches a set of files for changes, until it is dropped.
pub struct FileWatch {
    shared: Arc<Shared>,
    _listening: AbortOnDropHandle<()>,
    settle_task: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl FileWatch {
    pub(super) fn start(watcher: &Arc<Watcher>, file_set: FileSet) -> Self {
        let now = Instant::now();
        let state = Mutex::new(State {
            file_set,
            cache: DigestCache::default(),
            reported: None,
            latest: FileDigests::default(),
            edited_at: now,
            values_edited_at: now,
        });
        let trigger = Trigger(watch::Sender::new(false));
        let shared = Arc::new(Shared { watch: Watch::new(watcher), trigger, state });
        let _listening = AbortOnDropHandle::new(tokio::spawn(shared.clone().listen()));
        Self { shared, _listening, settle_task: Mutex::default() }
    }

    /// Returns once the files differ from what was last read or reported. Cancel safe.
    pub async fn changed(&self) {
        // `wait_for` fails only when the sender is gone, and `self` holds the sender.
        let _ = self.shared.trigger.0.subscribe().wait_for(|is_set| *is_set).await;
        self.shared.trigger.reset();
    }

    /// Returns once the files have changed and their writer has closed them.
    pub async fn wait_until_saved(&self) {
        self.changed().await;
        while self.shared.watch.open_written_file().is_some() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Fails while a process that has written to one of the files still has that file open.
    pub fn ensure_closed(&self) -> Result<(), Unsettled> {
        self.shared.writing().map_or(Ok(()), Err)
    }

    /// Waits until the followed `file` has gone unchanged for a moment.
    pub async fn wait_until_settled(&self, file: &Path) -> Result<(), Unsettled> {
        let now = self.shared.with_state(Shared::scan).await.map_err(|_| Unsettled::Changed)?;
        self.wait_until_unchanged(&now, Some((file, DestructiveAction::Removal))).await
    }

    pub(super) fn trigger(&self) -> Trigger {
        self.shared.trigger.clone()
    }

    pub(super) async fn read(&self) -> Result<FileDigests, SourceError> {
        self.shared
            .with_state(|shared, state| {
                let digests = shared.scan(state);
                state.reported.insert(digests).clone()
            })
            .await
    }

    /// Follows `subject` from now on. Returns the digests that its files had at `time`, when
    /// `earlier` was taken.
    pub(super) async fn widen(
        &self,
        file_set: FileSet,
        earlier: &FileDigests,
        time: SystemTime,
    ) -> Result<FileDigests, SourceError> {
        let earlier = earlier.clone();
        let widen = move |shared: &Shared, state: &mut State| {
            if state.file_set == file_set {
                return earlier;
            }
            state.file_set = file_set;
            let now = shared.scan(state);
            let then = now.as_of(&earlier, time);
            if then != now {
                shared.trigger.fire();
            }
            state.reported.insert(then).clone()
        };
        self.shared.with_state(widen).await
    }

    /// Fails unless the files still match `reading`. For files that people edit in place, `edited`
    /// gives their path, and the files must also have gone unchanged for a moment.
    pub(super) async fn wait_until_unchanged(
        &self,
        digests: &FileDigests,
        edited: Option<(&Path, DestructiveAction)>,
    ) -> Result<(), Unsettled> {
        if let Some((root, stake)) = edited {
            let rested = self.shared.with_state(move |_, state| match stake {
                DestructiveAction::Removal => state.edited_at + SETTLE_TIME,
                DestructiveAction::Replacement => {
                    (state.edited_at + SHORT_SETTLE_TIME).max(state.values_edited_at + SETTLE_TIME)
                }
            });
            sleep_until(rested.await.unwrap_or_else(|_| Instant::now() + SETTLE_TIME)).await;
            if let Some(unfinished_write) = self.shared.unfinished_write(root) {
                let task = tokio::spawn(self.shared.clone().fire_when_settled(root.to_owned()));
                *lock(&self.settle_task) = Some(AbortOnDropHandle::new(task));
                return Err(unfinished_write);
            }
        }
        match self.shared.with_state(Shared::scan).await {
            Ok(now) if digests.agrees_with(&now) => Ok(()),
            _ => {
                self.shared.trigger.fire();
                Err(Unsettled::Changed)
            }
        }
    }
}

impl Shared {
    async fn with_state<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self, &mut State) -> T + Send + 'static,
    ) -> Result<T, SourceError> {
        let shared = self.clone();
        blocking(move || work(&shared, &mut lock(&shared.state))).await
    }

    /// Reads the files, updates the watch to cover them, and records when they changed.
    fn scan(&self, state: &mut State) -> FileDigests {
        let (mut digests, interests) = state.cache.read(&state.file_set);
        self.watch.set(interests);
        if digests != state.latest {
            // A directory that is new to the watch may have changed since it was read.
            digests = state.cache.read(&state.file_set).0;
            if !state.latest.values_agree_with(&digests) {
                state.values_edited_at = Instant::now();
            }
            if !state.latest.agrees_with(&digests) {
                state.edited_at = Instant::now();
            }
            state.latest = digests.clone();
        }
        digests
    }

    async fn listen(self: Arc<Self>) {
        loop {
            self.watch.event().await;
            let deadline = Instant::now() + LONGEST_BURST;
            loop {
                let has_event = timeout(DEBOUNCE, self.watch.event()).await.is_ok();
                let is_busy = has_event || self.watch.open_written_file().is_some();
                if !is_busy || Instant::now() >= deadline {
                    break;
                }
            }
            let report_change = |shared: &Self, state: &mut State| {
                let current = shared.scan(state);
                let previous = state.reported.replace(current);
                if previous != state.reported {
                    shared.trigger.fire();
                }
            };
            if self.with_state(report_change).await.is_err() {
                self.trigger.fire();
            }
        }
    }

    fn writing(&self) -> Option<Unsettled> {
        Some(Unsettled::Writing(self.watch.open_written_file()?.to_string_lossy().into_owned()))
    }

    fn unfinished_write(&self, root: &Path) -> Option<Unsettled> {
        if let Some(writing) = self.writing() {
            return Some(writing);
        }
        let git_dir = root.canonicalize().ok()?.ancestors().find_map(git_dir)?;
        let mut marks = CHECKOUT_MARKERS.iter().map(|mark| git_dir.join(mark));
        marks.find(|mark| mark.exists()).map(Unsettled::Checkout)
    }

    async fn fire_when_settled(self: Arc<Self>, root: PathBuf) {
        while self.unfinished_write(&root).is_some() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        self.trigger.fire();
    }
}

/// The git directory of `dir`. In a linked working tree or a submodule, `.git` is a file that holds
/// that directory's path.
fn git_dir(dir: &Path) -> Option<PathBuf> {
    let git = dir.join(".git");
    if !git.is_file() {
        return git.is_dir().then_some(git);
    }
    Some(dir.join(std::fs::read_to_string(git).ok()?.strip_prefix("gitdir:")?.trim()))
}
