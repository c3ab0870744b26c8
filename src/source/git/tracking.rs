//! Keeps one stack's working directory at its ref's newest commit, or else at the last good one.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep_until, timeout};

use super::GitOrigin;
use super::repository::{Checkout, Fetch, Refs, Repository};
use crate::git::without_credentials;
use crate::source::follow::Bell;
use crate::source::route::Route;
use crate::source::workdir::{Label, Tree, Workdir, inside};
use crate::source::{SourceError, blocking};

/// How long a cycle that has a commit to work with waits for the remote.
const PATIENCE: Duration = Duration::from_secs(10);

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
    origin: GitOrigin,
    workdir: Workdir,
    confined: bool,
    opened: Instant,
    head: watch::Sender<Option<Head>>,
    held: Mutex<Held>,
}

impl Tracking {
    pub fn new(
        repository: Arc<Repository>,
        origin: GitOrigin,
        workdir: Workdir,
        confined: bool,
    ) -> Result<Self, SourceError> {
        if let Some(name) = origin.reference.as_deref().filter(|name| !is_ref_name(name)) {
            let refusal = format!("source.git.ref {name:?} is not a branch, tag or commit");
            return Err(SourceError::Refused(refusal));
        }
        let (head, held) = (watch::Sender::new(None), Mutex::default());
        Ok(Self { repository, origin, workdir, confined, opened: Instant::now(), head, held })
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
            let has_moved = before.is_some_and(|before| before.commit.ok() != commit.ok());
            if retry || has_moved || self.fetch_missing_parts().await {
                bell.ring();
            }
            let since = tokio::select! {
                _ = fetches.changed() => continue,
                _ = wishes.changed() => *wishes.borrow(),
                () = sleep_until(ended + self.origin.interval) => ended,
            };
            self.repository.fetch(since).await;
        }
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
        let reference = self.origin.reference.as_deref();
        let url = without_credentials(&self.origin.url);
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
            (Ok(commit), _) if intact && held.commit.as_ref() == Some(&commit) => {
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
        if !is_hexadecimal(commit) {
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
            let url = without_credentials(&self.origin.url);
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
        let tree = checkout.tree();
        self.examine(&checkout, &tree)?;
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
        let root = inside("source.git.path", &self.origin.path)?;
        let mut missing = checkout.working_tree.missing_submodules.iter();
        if let Some((path, error)) = missing.find(|(path, _)| root.starts_with(path)) {
            let problem = format!("the submodule {path:?} could not be fetched: {error}");
            return Err(SourceError::Unavailable(problem));
        }
        if !dir.join(root).is_dir() {
            let refusal =
                format!("it has no directory {:?}: correct source.git.path", self.origin.path);
            return Err(SourceError::Refused(refusal));
        }
        Ok(())
    }

    /// A commit of another repository or ref is not this stack's last good one.
    fn identity(&self) -> String {
        let named =
            serde_json::json!([without_credentials(&self.origin.url), self.origin.reference]);
        hex::encode(Sha256::digest(named.to_string()))
    }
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

fn is_hexadecimal(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_ref_name(name: &str) -> bool {
    let special = |c: char| c.is_control() || " ~^:?*[\\".contains(c);
    !name.is_empty()
        && !name.starts_with(['-', '+'])
        && !name.contains(special)
        && !name.contains("..")
}

/// The refs in the clone that a name may mean, best first.
fn candidates(reference: Option<&str>) -> Vec<String> {
    let branch = |name: &str| format!("refs/remotes/origin/{name}");
    match reference {
        None | Some("HEAD") => vec!["refs/default/HEAD".into(), branch("main"), branch("master")],
        // Nobody may move a pinned stack by naming a branch after its commit.
        Some(name) if name.len() >= 40 && is_hexadecimal(name) => Vec::new(),
        Some(name) if name.starts_with("refs/tags/") => vec![name.into()],
        Some(name) => match name.strip_prefix("refs/heads/") {
            Some(name) => vec![branch(name)],
            None => vec![branch(name), format!("refs/tags/{name}")],
        },
    }
}
