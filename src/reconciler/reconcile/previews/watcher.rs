//! Polls the forge of each repository whose stacks have previews, and keeps a task for each of its
//! open pull requests.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::broadcast::Receiver;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

use super::error::PullError;
use super::merges::Merges;
use super::pull::{PullMemory, PullUpdate};
use crate::forge::{Forge, ForgeError, ForgeSettings, PullRequest};
use crate::reconcile::{Definition, Reconciler};
use crate::reconcile::{Entry, loader};
use crate::source::Origin;
use crate::sync::lock;

/// The shortest time between two updates of the set of watchers.
const MIN_REGROUP_INTERVAL: Duration = Duration::from_millis(500);
/// The shortest time between two polls, however many webhooks arrive.
const MIN_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How long the name of the repository's default branch is cached.
const DEFAULT_BRANCH_AGE: Duration = Duration::from_secs(5 * 60);

/// Returns `None` for a stack that does not preview pull requests.
fn settings_of(stack: &Definition) -> Option<Result<ForgeSettings, ForgeError>> {
    let is_wanted = stack.spec.previews.enabled && !stack.resolved.destroying;
    if !is_wanted {
        return None;
    }
    stack.forge_settings().transpose()
}

/// Keeps one watcher for each set of stacks that have the same forge, repository and login.
pub async fn supervise(reconciler: Reconciler) {
    let mut watchers: Vec<(ForgeSettings, DropGuard)> = Vec::new();
    loop {
        let mut notices = reconciler.subscribe();
        let mut wanted = Vec::new();
        for entry in reconciler.0.entries() {
            match settings_of(&entry.definition()) {
                Some(Ok(settings)) if wanted.contains(&settings) => {}
                Some(Ok(settings)) => wanted.push(settings),
                Some(Err(error)) => set_forge_error(&entry, Some(error.to_string())),
                None => {
                    lock(&entry.previews.pulls).clear();
                    lock(&entry.previews.forge_error).take();
                }
            }
        }
        watchers.retain(|(settings, _)| wanted.contains(settings));
        wanted.retain(|settings| !watchers.iter().any(|(known, _)| known == settings));
        for settings in wanted {
            let stop = CancellationToken::new();
            let watcher = Watcher::new(reconciler.clone(), settings.clone());
            tokio::spawn(stop.clone().run_until_cancelled_owned(watcher.run()));
            watchers.push((settings, stop.drop_guard()));
        }
        // Any notice may mean that the stacks have changed, and so may an error from missing some.
        let _ = notices.recv().await;
        sleep(MIN_REGROUP_INTERVAL).await;
    }
}

fn set_forge_error(entry: &Entry, error: Option<String>) {
    let before = std::mem::replace(&mut *lock(&entry.previews.forge_error), error.clone());
    match error {
        Some(error) if before.as_ref() != Some(&error) => {
            tracing::warn!(stack = entry.name, "pull requests are not up to date: {error}");
        }
        None if before.is_some() => {
            tracing::info!(stack = entry.name, "pull requests are up to date again")
        }
        _ => {}
    }
}

struct Watcher {
    reconciler: Reconciler,
    settings: ForgeSettings,
    wakes: Receiver<Arc<[String]>>,
    default_branch: Option<(String, Instant)>,
    pulls: BTreeMap<u64, TrackedPull>,
}

type Updated = (PullMemory, Result<(), PullError>);

/// An open pull request and its update task. Dropping this stops the plans of its commit.
struct TrackedPull {
    head_commit: String,
    base_branch: String,
    task: AbortOnDropHandle<Updated>,
    /// The forge's error, if the last update failed on the forge.
    forge_error: Option<ForgeError>,
    /// The last failure of any other kind, which has been logged.
    logged: Option<String>,
}

impl Watcher {
    fn new(reconciler: Reconciler, settings: ForgeSettings) -> Self {
        let wakes = reconciler.0.previews.wakes.subscribe();
        Self { reconciler, settings, wakes, default_branch: None, pulls: BTreeMap::new() }
    }

    fn stacks(&self) -> Vec<Arc<Entry>> {
        let mut entries = self.reconciler.0.entries();
        entries.retain(|it| {
            settings_of(&it.definition()).is_some_and(|it| it.as_ref() == Ok(&self.settings))
        });
        entries
    }

    async fn run(mut self) {
        loop {
            self.wakes = self.wakes.resubscribe();
            let stacks = self.stacks();
            if self.reconciler.0.leading.load(SeqCst) {
                let error = self.poll(&stacks).await.err().map(|error| error.to_string());
                for entry in stacks.iter().filter(|entry| !entry.removed.is_cancelled()) {
                    set_forge_error(entry, error.clone());
                }
            } else {
                self.pulls.clear();
            }
            self.wait_for_next_poll(&stacks).await;
        }
    }

    /// Waits until the next poll is due, or something has happened to the repository or its stacks.
    async fn wait_for_next_poll(&mut self, stacks: &[Arc<Entry>]) {
        let mut interval = None;
        let mut own_urls = Vec::new();
        for stack in stacks.iter().map(|entry| entry.definition()) {
            if let Origin::Git(origin) = loader::origin(&stack) {
                interval = Some(origin.interval.min(interval.unwrap_or(Duration::MAX)));
            }
            own_urls.extend(stack.spec.source.git.as_ref().map(|git| git.url.clone()));
        }
        let interval = interval.unwrap_or(MIN_POLL_INTERVAL);
        let repository = self.settings.address.repository.to_lowercase();
        let is_own = |url: &String| {
            let name = url.trim_end_matches('/').trim_end_matches(".git").to_lowercase();
            own_urls.contains(url) || name.ends_with(&repository)
        };
        let woken = async {
            sleep(MIN_POLL_INTERVAL).await;
            while let Ok(urls) = self.wakes.recv().await {
                if urls.is_empty() || urls.iter().any(is_own) {
                    break;
                }
            }
        };
        let _ = timeout(interval, woken).await;
    }

    async fn poll(&mut self, stacks: &[Arc<Entry>]) -> Result<(), PullError> {
        let Some(first) = stacks.first() else { return Ok(()) };
        let Some(forge) = self.reconciler.forge_of(&first.definition())? else { return Ok(()) };
        let open = forge.open_pull_requests().await?;
        let followers = self.by_branch(&*forge, stacks, &open).await?;
        let mut earlier = std::mem::take(&mut self.pulls);
        for pull in open.iter().filter(|pull| !pull.head_commit.is_empty()) {
            // The forge's pages may overlap while pull requests are being opened.
            if let Some(stacks) = followers.get(&pull.base_branch)
                && !self.pulls.contains_key(&pull.number)
            {
                let update = PullUpdate {
                    reconciler: self.reconciler.clone(),
                    forge: forge.clone(),
                    pull: pull.clone(),
                    stacks: stacks.clone(),
                };
                self.pulls.insert(pull.number, track(update, earlier.remove(&pull.number)));
            }
        }
        drop(earlier);
        for (branch, entries) in &followers {
            let is_open =
                |number: &u64| self.pulls.get(number).is_some_and(|it| it.base_branch == *branch);
            for entry in entries {
                lock(&entry.previews.pulls).retain(|number, _| is_open(number));
            }
        }

        // One stack's error must not stop a merge from approving changes in the others.
        let mut merges = Merges::new(&self.reconciler, &*forge, &open);
        let mut result = Ok(());
        for entry in stacks {
            result = result.and(merges.settle(entry).await);
        }
        let failed = self.pulls.values().find_map(|pull| pull.forge_error.clone());
        failed.map_or(result, |error| Err(error.into()))
    }

    /// The stacks, by the branch that each follows.
    async fn by_branch(
        &mut self,
        forge: &dyn Forge,
        stacks: &[Arc<Entry>],
        open: &[PullRequest],
    ) -> Result<BTreeMap<String, Vec<Arc<Entry>>>, ForgeError> {
        let mut by_branch = BTreeMap::<_, Vec<_>>::new();
        for entry in stacks {
            let stack = entry.definition();
            let branch =
                match stack.spec.source.git.as_ref().and_then(|git| git.reference.as_deref()) {
                    None | Some("HEAD") if open.is_empty() => String::new(),
                    None | Some("HEAD") => self.default_branch(forge).await?,
                    Some(name) => name.strip_prefix("refs/heads/").unwrap_or(name).to_owned(),
                };
            by_branch.entry(branch).or_default().push(entry.clone());
        }
        Ok(by_branch)
    }

    async fn default_branch(&mut self, forge: &dyn Forge) -> Result<String, ForgeError> {
        if let Some((name, asked)) = &self.default_branch
            && asked.elapsed() < DEFAULT_BRANCH_AGE
        {
            return Ok(name.clone());
        }
        let name = forge.default_branch().await?;
        self.default_branch = Some((name.clone(), Instant::now()));
        Ok(name)
    }
}

/// Starts an update of the pull request, unless one of the same commit is still running.
fn track(update: PullUpdate, earlier: Option<TrackedPull>) -> TrackedPull {
    let PullRequest { number, head_commit, base_branch, .. } = update.pull.clone();
    let earlier =
        earlier.filter(|it| it.head_commit == head_commit && it.base_branch == base_branch);
    let mut memory = PullMemory::default();
    let mut forge_error = None;
    let mut logged = None;
    if let Some(mut earlier) = earlier {
        match (&mut earlier.task).now_or_never() {
            None => return earlier,
            Some(Ok((kept, result))) => {
                memory = kept;
                match result {
                    Ok(()) => {}
                    Err(PullError::Forge(error)) => forge_error = Some(error),
                    Err(error) => logged = Some(error.to_string()),
                }
            }
            Some(Err(_)) => logged = Some("an internal error ended its preview".to_owned()),
        }
        if let Some(error) = logged.as_ref().filter(|error| earlier.logged.as_ref() != Some(error))
        {
            tracing::warn!("pull request #{number} cannot be previewed: {error}");
        }
    }
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        let result = update.run(&mut memory).await;
        (memory, result)
    }));
    TrackedPull { head_commit, base_branch, task, forge_error, logged }
}
