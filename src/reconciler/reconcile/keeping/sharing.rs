//! Lets the other stacks that read the same files object to one stack's edits.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::JobContext;
use super::git::{branch, publisher};
use super::planner::{EditPlanner, StackReading};
use super::proposal::Proposal;
use crate::disk::resolve;
use crate::keep::{FileEdit, Planner, Reason, changed_outputs, render, side_effect};
use crate::limits::KEEP_PLANS;
use crate::reconcile::cycle::CycleError;
use crate::reconcile::loader::FilesRead;
use crate::reconcile::{Definition, Entry, Reconciler, Refusal};
use crate::stack::{GitSource, Source, branch_digest, sibling};
use crate::sync::lock;

/// The stacks that other replicas of the controller run.
#[async_trait]
pub trait OtherReplicas: Sync {
    /// Adds the other replicas' objections to those of this replica's `own` review. Refuses if a
    /// stack that may share the source is in no replica's review.
    async fn all_objections(
        &self,
        edits: &SharedEdits,
        own: EditReview,
    ) -> Result<Vec<Objection>, Refusal>;

    fn have_dependants(&self, stack: &str) -> bool;
}

/// A stack's proposal, as other stacks see it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SharedEdits {
    stack: String,
    source: Source,
    revision: String,
    /// The top of the source, with symbolic links resolved. Other stacks share this path only if
    /// the source is a directory.
    top: PathBuf,
    /// The stack's directory, relative to `top`.
    dir: PathBuf,
    all: Vec<FileEdit>,
    /// The edits of each of the proposal's candidates by itself.
    candidates: Vec<Vec<FileEdit>>,
}

/// What the stacks of one daemon make of some edits.
#[derive(Serialize, Deserialize)]
pub struct EditReview {
    /// Every stack that the daemon runs, whether or not the edits affect it.
    pub stacks: BTreeSet<String>,
    pub objections: Vec<Objection>,
}

#[derive(Serialize, Deserialize)]
pub struct Objection {
    /// The candidate's index in the proposal.
    pub candidate: usize,
    pub reason: Reason,
}

impl SharedEdits {
    pub(super) fn of(stack: &Definition, proposal: &Proposal) -> Self {
        let Proposal { choice, location, revision } = proposal;
        let top = resolve(&location.top);
        let alone = |candidate| render(candidate).into_iter().flatten().map(|it| it.edit).collect();
        Self {
            stack: stack.name.clone(),
            source: Source { inline: None, ..stack.spec.source.clone() },
            revision: revision.clone(),
            dir: resolve(&location.dir).strip_prefix(&top).map(Path::to_owned).unwrap_or_default(),
            top,
            all: choice.files.iter().map(|file| file.edit.clone()).collect(),
            candidates: choice.candidates.iter().map(alone).collect(),
        }
    }

    /// Whether `other` is another stack that may read one of the edited files.
    pub(super) async fn may_affect(&self, reconciler: &Reconciler, other: &Entry) -> bool {
        other.name != self.stack
            && self.has_same_tree(reconciler, other).await
            && (self.may_be_behind(other) || !self.files_used_by(other).is_empty())
    }

    /// Whether the stack `name`, whose source is `theirs`, may get its files from where the edited
    /// ones are. This goes by the two specs alone, so it also answers for a stack that is not running.
    pub fn may_share_source(&self, name: &str, theirs: &Source) -> bool {
        let own = &self.source;
        if let (Some(a), Some(b)) = (&own.git, &theirs.git) {
            let names_other_branch = branch(a).zip(branch(b)).is_some_and(|(a, b)| a != b);
            return repository(a) == repository(b) && !names_other_branch;
        }
        let has_same_map = own.config_map.is_some() && own.config_map == theirs.config_map;
        let is_same = own.follows_the_same_as(theirs) || has_same_map;
        let is_in_same_namespace = sibling(&self.stack, "") == sibling(name, "");
        (own.path.is_some() && theirs.path.is_some())
            || (is_same && (own.oci.is_some() || is_in_same_namespace))
    }

    /// Whether a merged edit would reach the other stack's files.
    async fn has_same_tree(&self, reconciler: &Reconciler, other: &Entry) -> bool {
        let definition = other.definition();
        let theirs = &definition.spec.source;
        if !self.may_share_source(&other.name, theirs) {
            return false;
        }
        // One stack may name the branch that the other follows as the default branch.
        let name = match [&self.source, theirs].map(|it| it.git.as_ref().and_then(branch)) {
            [Some(name), None] | [None, Some(name)] => name,
            _ => return true,
        };
        match publisher(reconciler, &definition) {
            Ok(clone) => !clone.differs_from_default_branch(name).await,
            Err(_) => true,
        }
    }

    /// Whether the other stack must load its newest files to tell which it reads.
    fn may_be_behind(&self, other: &Entry) -> bool {
        let read = lock(&other.keeping.files_read).clone();
        let definition = other.definition();
        match &definition.spec.source.path {
            Some(path) => !read.is_complete && self.is_near(&resolve(&definition.base.join(path))),
            None => !read.is_complete || read.revision != self.revision,
        }
    }

    /// Whether a stack in the directory `dir` is close enough to call one of the edited modules.
    /// Outside a git working tree, nothing shows where the project ends.
    fn is_near(&self, dir: &Path) -> bool {
        dir.starts_with(&self.top) || self.top.starts_with(dir) || !self.top.join(".git").exists()
    }

    /// Whether the other stack has read another commit or artifact than the edited one, as when it
    /// cannot fetch. What it has read then says nothing of the edited files.
    fn is_other_revision(&self, read: &FilesRead) -> bool {
        let Source { git, oci, flux, .. } = &self.source;
        (git.is_some() || oci.is_some() || flux.is_some()) && read.revision != self.revision
    }

    /// The edited files that the other stack has read, or may read if it has not been planned.
    fn files_used_by(&self, other: &Entry) -> Vec<String> {
        let definition = other.definition();
        let read = lock(&other.keeping.files_read).clone();
        let (top, dir) = match &definition.spec.source.path {
            Some(path) => (self.top.clone(), resolve(&definition.base.join(path))),
            None => {
                let top = resolve(&read.checkout);
                let dir = top.join(definition.spec.source.directory().unwrap_or_default());
                (top, resolve(&dir))
            }
        };
        let is_known = read.is_complete && !self.is_other_revision(&read);
        let may_read_any =
            !is_known && (definition.spec.source.path.is_none() || self.is_near(&dir));
        let paths: Vec<_> = read.paths.iter().map(|path| resolve(path)).collect();
        // A stack inside the editing stack's directory may call that as a module, as examples do.
        // Without a checkout, its directory may be a link to anywhere.
        let own_dir = top.join(&self.dir);
        let is_apart =
            top.is_absolute() && !dir.starts_with(&own_dir) && !own_dir.starts_with(&dir);
        let is_used = |edit: &&FileEdit| {
            let file = top.join(&edit.path);
            // A subdirectory is likely to hold a module, which any stack may call.
            let is_private = is_apart && file.parent() == Some(&own_dir);
            paths.contains(&file) || (may_read_any && !is_private)
        };
        self.all.iter().filter(is_used).map(|edit| edit.path.clone()).collect()
    }

    /// Objects to each candidate that edits one of `files`.
    fn objections_to(&self, files: &[String], reason: &Reason) -> Vec<Objection> {
        let candidates = self.candidates.iter().enumerate();
        let concerned =
            candidates.filter(|(_, edits)| edits.iter().any(|it| files.contains(&it.path)));
        concerned.map(|(candidate, _)| Objection { candidate, reason: reason.clone() }).collect()
    }
}

fn repository(git: &GitSource) -> String {
    branch_digest(&GitSource { reference: None, ..git.clone() })
}

pub async fn review(
    context: &mut JobContext<'_>,
    edits: &SharedEdits,
) -> Result<Vec<Objection>, Refusal> {
    let mut reading = plan_if_needed(context, edits).await;
    if let Err(error) = &reading
        && context.loader.check_out_more_after(error).await
    {
        reading = plan_if_needed(context, edits).await;
    }
    context.entry.keeping.note_files(&context.loader);
    let files = edits.files_used_by(context.entry);
    if files.is_empty() {
        return Ok(Vec::new());
    }
    let Ok(Some(mut reading)) = reading else {
        return Ok(
            edits.objections_to(&files, &Reason::UnprovenInStack(context.stack.name.clone()))
        );
    };
    if edits.source.path.is_some() {
        reading.location.top.clone_from(&edits.top);
    }
    let Some(reason) = objection(context, &reading, &edits.all, &files).await else {
        return Ok(Vec::new());
    };
    let mut objections = Vec::new();
    if (2..=KEEP_PLANS).contains(&edits.candidates.len()) {
        for (candidate, alone) in edits.candidates.iter().enumerate() {
            let reason = objection(context, &reading, alone, &files).await;
            objections.extend(reason.map(|reason| Objection { candidate, reason }));
        }
    }
    Ok(if objections.is_empty() { edits.objections_to(&files, &reason) } else { objections })
}

/// Loads the stack, and plans it unless it is known to read no edited file or is at another
/// revision. Only a plan shows which files its expressions read.
async fn plan_if_needed(
    context: &mut JobContext<'_>,
    edits: &SharedEdits,
) -> Result<Option<StackReading>, CycleError> {
    let loaded = context.load().await?;
    context.entry.keeping.note_files(&context.loader);
    let read = lock(&context.entry.keeping.files_read).clone();
    let is_unaffected = read.is_complete && edits.files_used_by(context.entry).is_empty();
    if is_unaffected || edits.is_other_revision(&read) {
        return Ok(None);
    }
    context.plan(loaded).await.map(Some)
}

/// Plans the edits to `files`, and returns why this stack objects, if it does. The reason reveals
/// only the stack's name, because the caller may not be allowed to see more.
async fn objection(
    context: &JobContext<'_>,
    reading: &StackReading,
    edits: &[FileEdit],
    files: &[String],
) -> Option<Reason> {
    let edits: Vec<_> = edits.iter().filter(|edit| files.contains(&edit.path)).cloned().collect();
    if edits.is_empty() {
        return None;
    }
    let name = context.stack.name.clone();
    match (EditPlanner { context, reading }).plan(&edits).await {
        Ok(plan) => {
            let is_changed = side_effect(&reading.reference, &plan).is_some()
                || !changed_outputs(&reading.reference, &plan).is_empty();
            is_changed.then_some(Reason::SharedWithStack(name))
        }
        Err(Reason::ChangesSetting(_)) => Some(Reason::SharedWithStack(name)),
        Err(_) => Some(Reason::UnprovenInStack(name)),
    }
}
