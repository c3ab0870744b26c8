//! Keeps one stack's working directory at its ref's newest commit, or else at the last good one.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep_until, timeout};

use super::error::RevisionError;
use super::follow::Trigger;
use super::reach::{CheckoutScope, Reach, below, may_refer_to_files};
use super::refs::{candidates, is_hexadecimal, is_ref_name};
use super::repository::{Checkout, Fetch, Refs, Repository};
use super::symlinks::is_escaping_symlink;
use super::workdir::{Label, Tree, Workdir};
use super::{SourceError, blocking};
use crate::git::{WorkingTree, without_credentials};

/// How long a cycle waits for the remote when the working directory already has a commit.
const FETCH_WAIT: Duration = Duration::from_secs(10);

/// What a stack follows in its repository.
pub struct Target {
    /// The field of the spec that names the repository, for messages.
    pub field: &'static str,
    /// A branch, tag or commit. By default, the remote's default branch.
    pub reference: Option<String>,
    /// The root module's directory, relative to the repository's top.
    pub root: PathBuf,
    pub interval: Duration,
    pub extent: CheckoutScope,
}

/// The files that the stack uses of the commit in its working directory.
struct UsedFiles {
    reach: Reach,
    /// The commit's full file list. Set only if the working directory lacks the files outside
    /// `reach`.
    full_tree: Option<Arc<WorkingTree>>,
    /// The paths that the stack has actually read, relative to the repository's top.
    read: BTreeSet<PathBuf>,
}

/// The commit that the ref pointed to at the last fetch.
#[derive(Clone)]
struct Head {
    fetch_started: Instant,
    commit: Result<String, RevisionError>,
}

/// What is known of the working directory.
#[derive(Default)]
struct WorkdirState {
    /// The commit in the working directory.
    commit: Option<String>,
    /// The start of the fetch whose commit could not be checked out, and the error. The checkout is
    /// tried again after the next fetch.
    failed: Option<(Instant, String)>,
    /// Whether an update has already waited for the first fetch.
    waited: bool,
    /// The newest commit that was checked out, with its submodules and LFS files that could not be
    /// fetched. `None` if nothing is missing.
    incomplete: Option<(String, BTreeSet<PathBuf>)>,
    /// Whether the working directory must be filled again, because more files are needed or have
    /// been fetched.
    outdated: bool,
    used: Option<UsedFiles>,
    /// Whether the stack needs, or may need, files that its configuration does not name.
    needs_whole_tree: bool,
}

impl WorkdirState {
    fn require_whole_tree(&mut self) {
        self.needs_whole_tree = true;
        self.outdated = true;
    }

    fn note_unfetched(&mut self, label: &Label) {
        if label.newest.is_none() {
            let Label { commit, unfetched, .. } = label.clone();
            self.incomplete = (!unfetched.is_empty()).then_some((commit, unfetched));
        }
    }
}

pub struct Update {
    pub commit: String,
    pub stale: Option<String>,
    pub wrote: bool,
}

pub struct RefTracker {
    repository: Arc<Repository>,
    target: Target,
    workdir: Workdir,
    confined: bool,
    opened: Instant,
    head: watch::Sender<Option<Head>>,
    state: Mutex<WorkdirState>,
}

impl RefTracker {
    pub fn new(
        repository: Arc<Repository>,
        target: Target,
        workdir: Workdir,
        confined: bool,
    ) -> Result<Self, SourceError> {
        if let Some(name) = &target.reference
            && !is_ref_name(name)
        {
            let refusal = format!("source.git.ref {name:?} is not a branch, tag or commit");
            return Err(SourceError::Refused(refusal));
        }
        Ok(Self {
            repository,
            target,
            workdir,
            confined,
            opened: Instant::now(),
            head: watch::Sender::new(None),
            state: Mutex::default(),
        })
    }

    /// Fetches at each interval and on request, and also uses other stacks' fetches. Fires the
    /// trigger when a fetch brings something new for this stack.
    pub async fn poll(self: Arc<Self>, trigger: Trigger) {
        let mut fetches = self.repository.fetches();
        let mut fetch_requests = self.repository.fetch_requests();
        self.repository.fetch(self.opened).await;
        loop {
            let Some(Fetch { started, ended, refs }) = fetches.borrow_and_update().clone() else {
                return;
            };
            let commit = match refs {
                Ok(refs) => self.resolve(&refs).await,
                Err(error) => Err(error),
            };
            let head = Head { fetch_started: started, commit: commit.clone() };
            let before = self.head.send_replace(Some(head));
            let retry = self.state.try_lock().is_ok_and(|state| state.failed.is_some());
            let has_changed = match (before.map(|before| before.commit), &commit) {
                (Some(Ok(from)), Ok(to)) => from != *to && self.is_affected(&from, to).await,
                (Some(Ok(_)), Err(_)) | (Some(Err(_)), Ok(_)) => true,
                (Some(Err(_)), Err(_)) | (None, _) => false,
            };
            if retry || has_changed || self.fetch_missing_parts().await {
                trigger.fire();
            }
            let since = tokio::select! {
                _ = fetches.changed() => continue,
                _ = fetch_requests.changed() => *fetch_requests.borrow(),
                () = sleep_until(ended + self.target.interval) => ended,
            };
            self.repository.fetch(since).await;
        }
    }

    /// Whether the diff between two commits touches a file that the stack can reach or has read. If
    /// not, the stack takes the new commit at its next check.
    async fn is_affected(&self, from: &str, to: &str) -> bool {
        let Some(changed) = self.repository.changed_paths(from, to).await else { return true };
        let state = self.state.lock().await;
        let (Some(used), Some(_), None) = (&state.used, &state.commit, &state.failed) else {
            return true;
        };
        let was_read = |path: &Path| path.ancestors().take(2).any(|it| used.read.contains(it));
        changed.iter().any(|path| used.reach.is_touched_by(path) || was_read(path))
    }

    /// Records the paths that the stack has read. Returns a path that the commit has and the
    /// working directory lacks, in which case the next update checks out the whole tree.
    pub async fn record_reads(&self, paths: BTreeSet<PathBuf>) -> Option<PathBuf> {
        let mut state = self.state.lock().await;
        let used = state.used.as_mut()?;
        used.read = paths;
        let all = &used.full_tree.as_ref()?.files;
        let is_lacking =
            |path: &&PathBuf| !used.reach.includes(path) && below(all, path).next().is_some();
        let lacking = used.read.iter().find(is_lacking)?.clone();
        state.require_whole_tree();
        Some(lacking)
    }

    /// Called after a failure that a missing file could explain. Returns true if the next update
    /// will bring more files. The search finds every file that a module needs in order to load, so
    /// only a plan or a Terragrunt unit can lack a file.
    pub async fn check_out_whole_tree(&self, has_loaded: bool) -> bool {
        let mut state = self.state.lock().await;
        let may_lack = |used: &UsedFiles| {
            used.full_tree.is_some() && (has_loaded || used.reach.has_terragrunt)
        };
        if !state.used.as_ref().is_some_and(may_lack) {
            return false;
        }
        state.require_whole_tree();
        true
    }

    /// Retries the submodules and LFS files that are missing, and returns whether any arrived.
    async fn fetch_missing_parts(&self) -> bool {
        let incomplete = self.state.try_lock().ok().and_then(|state| state.incomplete.clone());
        let Some((commit, missing)) = incomplete else { return false };
        let checkout = self.repository.check_out(&commit).await;
        let has_more = checkout.is_ok_and(|it| !missing.is_subset(&it.working_tree.unfetched()));
        if has_more {
            self.state.lock().await.outdated = true;
        }
        has_more
    }

    /// Returns whether the fetch ended in time.
    pub async fn refresh(&self) -> bool {
        let now = Instant::now();
        let mut head = self.head.subscribe();
        self.repository.request_fetch();
        let answered =
            head.wait_for(|head| head.as_ref().is_some_and(|head| head.fetch_started >= now));
        // A fetch that outlasts the timeout still starts a cycle when it ends.
        timeout(FETCH_WAIT, answered).await.is_ok()
    }

    async fn resolve(&self, refs: &Refs) -> Result<String, RevisionError> {
        let reference = self.target.reference.as_deref();
        let url = without_credentials(self.repository.url());
        let found: Vec<_> =
            candidates(reference).iter().filter_map(|name| refs.get(name)).collect();
        match (found.as_slice(), reference.filter(|name| *name != "HEAD")) {
            // If either took precedence, whoever may push that ref could take over the stack.
            ([branch, tag], Some(name)) if branch != tag => {
                return Err(RevisionError::Ambiguous { url, name: name.to_owned() });
            }
            ([commit, ..], _) => return Ok((*commit).clone()),
            ([], _) => {}
        }
        let Some(name) = reference else {
            return Err(RevisionError::NoDefaultBranch { url });
        };
        let may_be_unlisted =
            name.starts_with("refs/") || (name.len() >= 4 && is_hexadecimal(name));
        let name = name.to_owned();
        if !may_be_unlisted {
            return Err(RevisionError::UnknownRef { url, name });
        }
        let found = self.repository.find(&name).await;
        found.map_err(|error| RevisionError::Lookup { url, name, cause: Arc::new(error) })
    }

    /// Brings the working directory to the newest commit, or else keeps the last good commit. With
    /// `verify`, the files are compared with the manifest even if the commit is unchanged.
    pub async fn update(&self, verify: bool) -> Result<Update, SourceError> {
        let mut state = self.state.lock().await;
        let mut intact = true;
        if verify || state.commit.is_none() {
            let workdir = self.workdir.clone();
            let found = blocking(move || workdir.current_label()).await?;
            let found = found.filter(|(label, _)| label.origin == self.identity());
            intact =
                found.as_ref().is_some_and(|(label, intact)| *intact && label.newest.is_none());
            if let Some((label, _)) = &found {
                state.note_unfetched(label);
            }
            state.commit = found.map(|(label, _)| label.newest.unwrap_or(label.commit));
        }
        intact &= !state.outdated;
        let Head { fetch_started, commit: newest } = self.head(&mut state).await;
        let failed = state.failed.take().filter(|(when, _)| *when == fetch_started);
        let problem = match (newest, failed) {
            (Err(error), _) => error.to_string(),
            (Ok(commit), _)
                if intact && state.used.is_some() && state.commit.as_ref() == Some(&commit) =>
            {
                return Ok(Update { commit, stale: None, wrote: false });
            }
            (Ok(_), Some(failed)) => state.failed.insert(failed).1.clone(),
            (Ok(commit), None) => match self.check_out(&commit, &mut state).await {
                Ok(()) => return Ok(Update { commit, stale: None, wrote: true }),
                Err(error) => {
                    let problem = format!("cannot check out {commit}: {error}");
                    state.failed.insert((fetch_started, problem)).1.clone()
                }
            },
        };
        let Some(commit) = state.commit.clone() else {
            return Err(SourceError::Unavailable(problem));
        };
        if !intact {
            self.check_out(&commit, &mut state).await?;
        }
        Ok(Update { commit, stale: Some(problem), wrote: !intact })
    }

    /// Puts an earlier commit in the working directory. The next update undoes that.
    pub async fn roll_back_to(&self, commit: &str) -> Result<Update, SourceError> {
        let mut state = self.state.lock().await;
        if commit.starts_with('-') || commit.starts_with("refs/") {
            return Err(SourceError::Refused(format!("{commit:?} is not a commit")));
        }
        if state.commit.is_none() {
            // This cycle has gone back already, and is starting again.
            return Ok(Update { commit: commit.to_owned(), stale: None, wrote: false });
        }
        let commit = self.repository.find(commit).await?;
        // With no commit held, the next update reads the label, and finds the newest there.
        let newest = state.commit.clone();
        self.fill(&commit, newest, &mut state).await?;
        Ok(Update { commit, stale: None, wrote: true })
    }

    /// The result of the last fetch. Waits for the first fetch, but only once and briefly if the
    /// working directory already has a commit.
    async fn head(&self, state: &mut WorkdirState) -> Head {
        let max_wait = match (&state.commit, std::mem::replace(&mut state.waited, true)) {
            (None, _) => Duration::MAX,
            (Some(_), false) => FETCH_WAIT,
            (Some(_), true) => Duration::ZERO,
        };
        // After a timeout the head is still `None`, which is handled below.
        let _ = timeout(max_wait, self.head.subscribe().wait_for(Option::is_some)).await;
        let known = self.head.borrow().clone();
        known.unwrap_or_else(|| {
            let url = without_credentials(self.repository.url());
            let unanswered =
                Head { fetch_started: self.opened, commit: Err(RevisionError::NoAnswer { url }) };
            // Storing the error makes the first successful fetch count as a change.
            self.head.send_modify(|head| *head = head.take().or(Some(unanswered.clone())));
            unanswered
        })
    }

    async fn check_out(&self, commit: &str, state: &mut WorkdirState) -> Result<(), SourceError> {
        self.fill(commit, None, state).await?;
        state.commit = Some(commit.to_owned());
        Ok(())
    }

    async fn fill(
        &self,
        commit: &str,
        newest: Option<String>,
        state: &mut WorkdirState,
    ) -> Result<(), SourceError> {
        let checkout = self.repository.check_out(commit).await?;
        let root = self.target.root.clone();
        let extent = self.target.extent.clone();
        let needs_whole_tree = state.needs_whole_tree;
        let (checkout, tree, used) = blocking(move || {
            let (tree, used) = select_files(&checkout, &root, &extent, needs_whole_tree);
            (checkout, tree, used)
        })
        .await?;
        self.validate(&checkout, &tree)?;
        state.used = Some(used);
        let workdir = self.workdir.clone();
        let unfetched = checkout.working_tree.unfetched();
        let label = Label { origin: self.identity(), commit: commit.to_owned(), newest, unfetched };
        if state.incomplete.as_ref().is_none_or(|(known, _)| known != commit) {
            log_unfetched(&checkout);
        }
        state.note_unfetched(&label);
        state.commit = None;
        state.outdated = false;
        blocking(move || {
            let _in_place = checkout;
            workdir.fill(&tree, Some(label))
        })
        .await?
    }

    fn validate(&self, checkout: &Checkout, tree: &Tree) -> Result<(), SourceError> {
        let dir = &checkout.dir;
        if self.confined
            && let Some(link) = tree.keys().find(|path| is_escaping_symlink(dir, path))
        {
            let refusal = format!("the link {} leads outside the repository", link.display());
            return Err(SourceError::Refused(refusal));
        }
        let Target { root, field, .. } = &self.target;
        let mut missing = checkout.working_tree.missing_submodules.iter();
        if let Some((path, error)) = missing.find(|(path, _)| root.starts_with(path)) {
            let problem = format!("the submodule {path:?} could not be fetched: {error}");
            return Err(SourceError::Unavailable(problem));
        }
        if !dir.join(root).is_dir() {
            let refusal = format!("it has no directory {root:?}: correct {field}.path");
            return Err(SourceError::Refused(refusal));
        }
        Ok(())
    }

    /// A digest of the repository and ref, so that a commit from another repository or ref is not
    /// taken for this stack's last good commit.
    fn identity(&self) -> String {
        let named =
            serde_json::json!([without_credentials(self.repository.url()), self.target.reference]);
        hex::encode(Sha256::digest(named.to_string()))
    }
}

/// Selects the files for the working directory of the stack in `root`.
fn select_files(
    checkout: &Checkout,
    root: &Path,
    extent: &CheckoutScope,
    needs_whole_tree: bool,
) -> (Tree, UsedFiles) {
    let all = &checkout.working_tree.files;
    let reach = match extent {
        CheckoutScope::Reachable(hints) => Reach::of(&checkout.dir, all, root, hints),
        CheckoutScope::Whole | CheckoutScope::Configuration => Reach::everything(),
    };
    let is_partial =
        matches!(extent, CheckoutScope::Reachable(_)) && !reach.is_unbounded && !needs_whole_tree;
    let tree = match extent {
        CheckoutScope::Configuration => {
            let is_link = |path: &Path| checkout.dir.join(path).is_symlink();
            checkout.tree(all.keys().filter(|path| may_refer_to_files(path) || is_link(path)))
        }
        _ if is_partial => checkout.tree(reach.files(all)),
        _ => checkout.tree(all.keys()),
    };
    let lacks_files = is_partial && all.len() > tree.len();
    let full_tree = lacks_files.then(|| checkout.working_tree.clone());
    (tree, UsedFiles { reach, full_tree, read: BTreeSet::new() })
}

/// Logs the submodules and LFS files that could not be fetched. Only a stack that uses them fails,
/// so they might otherwise go unreported.
fn log_unfetched(checkout: &Checkout) {
    for (path, error) in &checkout.working_tree.missing_submodules {
        tracing::warn!("the submodule {path:?} could not be fetched: {error}");
    }
    if let Some(error) = &checkout.working_tree.lfs_error {
        tracing::warn!("files under Git LFS could not be fetched: {error}");
    }
}
