//! Keeps one stack's working directory at its ref's newest commit, or else at the last good one.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep_until, timeout};

use super::follow::Bell;
use super::reach::{Extent, Reach, below, may_name_files};
use super::repository::{Checkout, DEFAULT_REF, Fetch, Refs, Repository};
use super::route::Route;
use super::workdir::{Label, Tree, Workdir};
use super::{SourceError, blocking};
use crate::git::{WorkingTree, without_credentials};

/// How long a cycle that has a commit to work with waits for the remote.
const PATIENCE: Duration = Duration::from_secs(10);

/// What a stack follows in its repository.
pub struct Target {
    /// The field of the spec that names it, for messages.
    pub field: &'static str,
    /// A branch, tag or commit. By default, the remote's default branch.
    pub reference: Option<String>,
    /// The root module's directory, from the top.
    pub root: PathBuf,
    pub interval: Duration,
    pub extent: Extent,
}

/// What the stack uses of the commit in its working directory.
struct Used {
    reach: Reach,
    /// Set if the working directory has only what is in `reach`.
    rest: Option<Arc<WorkingTree>>,
    /// What the stack has really read, from the top.
    read: BTreeSet<PathBuf>,
}

/// What the remote last said of the ref.
#[derive(Clone)]
struct Head {
    asked: Instant,
    commit: Result<String, String>,
}

#[derive(Default)]
struct Held {
    /// The commit in the working directory.
    commit: Option<String>,
    /// The answer whose commit could not be checked out, and why. The next fetch tries again.
    failed: Option<(Instant, String)>,
    waited: bool,
    /// The newest commit that was put there, if parts of it could not be fetched, and those parts.
    incomplete: Option<(String, BTreeSet<PathBuf>)>,
    /// Whether more of that commit has been fetched since.
    outdated: bool,
    used: Option<Used>,
    /// Whether the stack has turned out to need files that it does not name, or may have.
    needs_whole_tree: bool,
}

impl Held {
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

pub struct Tracking {
    repository: Arc<Repository>,
    target: Target,
    workdir: Workdir,
    confined: bool,
    opened: Instant,
    head: watch::Sender<Option<Head>>,
    held: Mutex<Held>,
}

impl Tracking {
    pub fn new(
        repository: Arc<Repository>,
        target: Target,
        workdir: Workdir,
        confined: bool,
    ) -> Result<Self, SourceError> {
        if let Some(name) = target.reference.as_deref().filter(|name| !is_ref_name(name)) {
            let refusal = format!("source.git.ref {name:?} is not a branch, tag or commit");
            return Err(SourceError::Refused(refusal));
        }
        let (head, held) = (watch::Sender::new(None), Mutex::default());
        Ok(Self { repository, target, workdir, confined, opened: Instant::now(), head, held })
    }

    /// Fetches when due or asked, hears of other stacks' fetches, and rings when the answer is new.
    pub async fn poll(self: Arc<Self>, bell: Bell) {
        let (mut fetches, mut wishes) = (self.repository.fetches(), self.repository.wishes());
        self.repository.fetch(self.opened).await;
        loop {
            let Some(Fetch { started, ended, refs }) = fetches.borrow_and_update().clone() else {
                return;
            };
            let commit = match refs {
                Ok(refs) => self.resolve(&refs).await,
                Err(error) => Err(error),
            };
            let before =
                self.head.send_replace(Some(Head { asked: started, commit: commit.clone() }));
            let retry = self.held.try_lock().is_ok_and(|held| held.failed.is_some());
            let is_news = match (before.map(|before| before.commit), &commit) {
                (Some(Ok(from)), Ok(to)) => from != *to && self.is_concerned(&from, to).await,
                (Some(Ok(_)), Err(_)) | (Some(Err(_)), Ok(_)) => true,
                (Some(Err(_)), Err(_)) | (None, _) => false,
            };
            if retry || is_news || self.fetch_missing_parts().await {
                bell.ring();
            }
            let since = tokio::select! {
                _ = fetches.changed() => continue,
                _ = wishes.changed() => *wishes.borrow(),
                () = sleep_until(ended + self.target.interval) => ended,
            };
            self.repository.fetch(since).await;
        }
    }

    /// Whether the step between two commits touches a file that the stack names or has read. If
    /// not, the stack takes the new commit at its next check.
    async fn is_concerned(&self, from: &str, to: &str) -> bool {
        let Some(changed) = self.repository.changed_paths(from, to).await else { return true };
        let held = self.held.lock().await;
        let (Some(used), Some(_), None) = (&held.used, &held.commit, &held.failed) else {
            return true;
        };
        let was_read = |path: &Path| path.ancestors().take(2).any(|it| used.read.contains(it));
        changed.iter().any(|path| used.reach.is_touched_by(path) || was_read(path))
    }

    /// Notes the paths that the stack has asked for. Gives one that the commit has and the working
    /// directory lacks, in which case the next update brings the whole tree.
    pub async fn note_read(&self, paths: BTreeSet<PathBuf>) -> Option<PathBuf> {
        let mut held = self.held.lock().await;
        let used = held.used.as_mut()?;
        used.read = paths;
        let all = &used.rest.as_ref()?.files;
        let is_lacking =
            |path: &&PathBuf| !used.reach.names(path) && below(all, path).next().is_some();
        let lacking = used.read.iter().find(is_lacking)?.clone();
        (held.needs_whole_tree, held.outdated) = (true, true);
        Some(lacking)
    }

    /// For a failure that a missing file could explain. True if the next update brings more files.
    /// The files of a module are all found by their paths, so only a plan or a unit can lack one.
    pub async fn widen(&self, has_loaded: bool) -> bool {
        let mut held = self.held.lock().await;
        let may_lack =
            |used: &Used| used.rest.is_some() && (has_loaded || used.reach.has_terragrunt);
        if !held.used.as_ref().is_some_and(may_lack) {
            return false;
        }
        (held.needs_whole_tree, held.outdated) = (true, true);
        true
    }

    /// Tries again for the submodules and large files that are missing, and tells whether any came.
    async fn fetch_missing_parts(&self) -> bool {
        let incomplete = self.held.try_lock().ok().and_then(|held| held.incomplete.clone());
        let Some((commit, missing)) = incomplete else { return false };
        let checkout = self.repository.check_out(&commit).await;
        let has_more = checkout.is_ok_and(|it| !missing.is_subset(&it.working_tree.unfetched()));
        if has_more {
            self.held.lock().await.outdated = true;
        }
        has_more
    }

    pub async fn refresh(&self) {
        let (now, mut head) = (Instant::now(), self.head.subscribe());
        self.repository.hurry();
        let answered = head.wait_for(|head| head.as_ref().is_some_and(|head| head.asked >= now));
        // A late answer still starts a cycle when it comes.
        let _ = timeout(PATIENCE, answered).await;
    }

    async fn resolve(&self, refs: &Refs) -> Result<String, String> {
        let reference = self.target.reference.as_deref();
        let url = without_credentials(self.repository.url());
        let found: Vec<_> =
            candidates(reference).iter().filter_map(|name| refs.get(name)).collect();
        match (found.as_slice(), reference.filter(|name| *name != "HEAD")) {
            // Otherwise whoever may push either one could take the stack from the other.
            ([branch, tag], Some(name)) if branch != tag => {
                return Err(format!(
                    "{url} has both a branch and a tag {name:?}: set source.git.ref to \
                     refs/heads/{name} or refs/tags/{name}"
                ));
            }
            ([commit, ..], _) => return Ok((*commit).clone()),
            ([], _) => {}
        }
        let Some(name) = reference else {
            return Err(format!("{url} has no default branch: set source.git.ref"));
        };
        let missing = format!("{url} has no branch, tag or commit {name:?}");
        let elsewhere = name.starts_with("refs/") || name.len() >= 4 && is_hexadecimal(name);
        if !elsewhere {
            return Err(missing);
        }
        self.repository.find(name).await.map_err(|error| format!("{missing}: {error}"))
    }

    /// With `verify`, the files are compared with what was put there even if the commit is the same.
    pub async fn update(&self, verify: bool) -> Result<Update, SourceError> {
        let mut held = self.held.lock().await;
        let mut intact = true;
        if verify || held.commit.is_none() {
            let workdir = self.workdir.clone();
            let found = blocking(move || workdir.holds()).await?;
            let found = found.filter(|(label, _)| label.origin == self.identity());
            intact =
                found.as_ref().is_some_and(|(label, intact)| *intact && label.newest.is_none());
            found.iter().for_each(|(label, _)| held.note_unfetched(label));
            held.commit = found.map(|(label, _)| label.newest.unwrap_or(label.commit));
        }
        intact &= !held.outdated;
        let Head { asked, commit: newest } = self.head(&mut held).await;
        let failed = held.failed.take().filter(|(when, _)| *when == asked);
        let problem = match (newest, failed) {
            (Err(problem), _) => problem,
            (Ok(commit), _)
                if intact && held.used.is_some() && held.commit.as_ref() == Some(&commit) =>
            {
                return Ok(Update { commit, stale: None, wrote: false });
            }
            (Ok(_), Some(failed)) => held.failed.insert(failed).1.clone(),
            (Ok(commit), None) => match self.place(&commit, &mut held).await {
                Ok(()) => return Ok(Update { commit, stale: None, wrote: true }),
                Err(error) => {
                    let problem = format!("cannot check out {commit}: {error}");
                    held.failed.insert((asked, problem)).1.clone()
                }
            },
        };
        let Some(commit) = held.commit.clone() else {
            return Err(SourceError::Unavailable(problem));
        };
        if !intact {
            self.place(&commit, &mut held).await?;
        }
        Ok(Update { commit, stale: Some(problem), wrote: !intact })
    }

    /// Puts an earlier commit in the working directory. The next update undoes that.
    pub async fn go_back_to(&self, commit: &str) -> Result<Update, SourceError> {
        let mut held = self.held.lock().await;
        if commit.starts_with('-') || commit.starts_with("refs/") {
            return Err(SourceError::Refused(format!("{commit:?} is not a commit")));
        }
        if held.commit.is_none() {
            // This cycle has gone back already, and is starting again.
            return Ok(Update { commit: commit.to_owned(), stale: None, wrote: false });
        }
        let commit = self.repository.find(commit).await?;
        // With no commit held, the next update reads the label, and finds the newest there.
        let newest = held.commit.clone();
        self.fill(&commit, newest, &mut held).await?;
        Ok(Update { commit, stale: None, wrote: true })
    }

    /// Waits for the first answer: once and briefly, if there is a commit to go on with.
    async fn head(&self, held: &mut Held) -> Head {
        let patience = match (&held.commit, std::mem::replace(&mut held.waited, true)) {
            (None, _) => Duration::MAX,
            (Some(_), false) => PATIENCE,
            (Some(_), true) => Duration::ZERO,
        };
        // The wait's end is seen below.
        let _ = timeout(patience, self.head.subscribe().wait_for(Option::is_some)).await;
        let known = self.head.borrow().clone();
        known.unwrap_or_else(|| {
            let url = without_credentials(self.repository.url());
            let silent =
                Head { asked: self.opened, commit: Err(format!("{url} has not answered yet")) };
            // Makes the answer, when it comes, count as news.
            self.head.send_modify(|head| *head = head.take().or(Some(silent.clone())));
            silent
        })
    }

    async fn place(&self, commit: &str, held: &mut Held) -> Result<(), SourceError> {
        self.fill(commit, None, held).await?;
        held.commit = Some(commit.to_owned());
        Ok(())
    }

    async fn fill(
        &self,
        commit: &str,
        newest: Option<String>,
        held: &mut Held,
    ) -> Result<(), SourceError> {
        let checkout = self.repository.check_out(commit).await?;
        let (root, extent) = (self.target.root.clone(), self.target.extent.clone());
        let needs_whole_tree = held.needs_whole_tree;
        let (checkout, tree, used) = blocking(move || {
            let (tree, used) = select(&checkout, &root, &extent, needs_whole_tree);
            (checkout, tree, used)
        })
        .await?;
        self.examine(&checkout, &tree)?;
        held.used = Some(used);
        let workdir = self.workdir.clone();
        let unfetched = checkout.working_tree.unfetched();
        let label = Label { origin: self.identity(), commit: commit.to_owned(), newest, unfetched };
        if held.incomplete.as_ref().is_none_or(|(known, _)| known != commit) {
            log_unfetched(&checkout);
        }
        held.note_unfetched(&label);
        (held.commit, held.outdated) = (None, false);
        blocking(move || {
            let _in_place = checkout;
            workdir.fill(&tree, Some(label))
        })
        .await?
    }

    fn examine(&self, checkout: &Checkout, tree: &Tree) -> Result<(), SourceError> {
        let dir = &checkout.dir;
        let leaves =
            |path: &&PathBuf| dir.join(path).is_symlink() && !Route::new(dir, path).stays_in(dir);
        if let Some(link) = tree.keys().filter(|_| self.confined).find(leaves) {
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

    /// A commit of another repository or ref is not this stack's last good one.
    fn identity(&self) -> String {
        let named =
            serde_json::json!([without_credentials(self.repository.url()), self.target.reference]);
        hex::encode(Sha256::digest(named.to_string()))
    }
}

/// The files that the stack in `root` gets.
fn select(
    checkout: &Checkout,
    root: &Path,
    extent: &Extent,
    needs_whole_tree: bool,
) -> (Tree, Used) {
    let all = &checkout.working_tree.files;
    let reach = match extent {
        Extent::Reachable(hints) => Reach::of(&checkout.dir, all, root, hints),
        Extent::Whole | Extent::Configuration => Reach::everything(),
    };
    let is_partial =
        matches!(extent, Extent::Reachable(_)) && !reach.is_unbounded && !needs_whole_tree;
    let tree = match extent {
        Extent::Configuration => {
            let is_link = |path: &Path| checkout.dir.join(path).is_symlink();
            checkout.tree(all.keys().filter(|path| may_name_files(path) || is_link(path)))
        }
        _ if is_partial => checkout.tree(reach.files(all)),
        _ => checkout.tree(all.keys()),
    };
    let lacks_files = is_partial && all.len() > tree.len();
    let rest = lacks_files.then(|| checkout.working_tree.clone());
    (tree, Used { reach, rest, read: BTreeSet::new() })
}

/// Only a stack that uses one of them fails, so the others would never say.
fn log_unfetched(checkout: &Checkout) {
    for (path, error) in &checkout.working_tree.missing_submodules {
        tracing::warn!("the submodule {path:?} could not be fetched: {error}");
    }
    if let Some(error) = &checkout.working_tree.lfs_error {
        tracing::warn!("files under Git LFS could not be fetched: {error}");
    }
}

pub fn is_hexadecimal(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub fn is_ref_name(name: &str) -> bool {
    let special = |c: char| c.is_control() || " ~^:?*[\\".contains(c);
    !name.is_empty()
        && !name.starts_with(['-', '+'])
        && !name.contains(special)
        && !name.contains("..")
}

/// The refs in the clone that a name may mean, best first.
pub fn candidates(reference: Option<&str>) -> Vec<String> {
    let branch = |name: &str| format!("refs/remotes/origin/{name}");
    match reference {
        None | Some("HEAD") => vec![DEFAULT_REF.into(), branch("main"), branch("master")],
        // Nobody may move a pinned stack by naming a branch after its commit.
        Some(name) if name.len() >= 40 && is_hexadecimal(name) => Vec::new(),
        Some(name) if name.starts_with("refs/tags/") => vec![name.into()],
        Some(name) => match name.strip_prefix("refs/heads/") {
            Some(name) => vec![branch(name)],
            None => vec![branch(name), format!("refs/tags/{name}")],
        },
    }
}
