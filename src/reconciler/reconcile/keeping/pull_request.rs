//! Opens or updates a stack's pull request for kept drift, and pauses the resources that it covers.
//! A stack has at most one such pull request.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::failed;
use super::git::{branch, publisher};
use super::pauses::pauses_for;
use super::proposal::Proposal;
use crate::forge::{Forge, NewPullRequest, PullRequest, PullState};
use crate::keep::SearchResult;
use crate::reconcile::previews::code_span;
use crate::reconcile::trial::ScratchDir;
use crate::reconcile::{Definition, Entry, Reconciler, Refusal};
use crate::source::{ChangedFile, NewBranch, SourceError};
use crate::stack::{Pattern, origin_digest};

const PAUSE_REASON: &str = "its drift is to be kept";
/// How many values a pull request's description lists. Its diff has all of them.
const MAX_LISTED: usize = 40;

pub struct PullRequestDraft<'a> {
    reconciler: &'a Reconciler,
    entry: &'a Entry,
    stack: Arc<Definition>,
    forge: Arc<dyn Forge>,
    branch: String,
    open: Option<PullRequest>,
    /// The resources that are already paused for the open pull request.
    pub paused: Vec<Pattern>,
}

/// The stack's name in a form that is safe in a branch name and a title.
fn plain_name(stack: &Definition) -> String {
    stack.name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-")
}

/// The name includes a digest, because two daemons may each have a stack of the same name in one
/// repository.
fn branch_name(stack: &Definition) -> String {
    let reference = stack.spec.source.git.as_ref().and_then(|git| git.reference.as_ref());
    let identity = serde_json::json!([stack.name, origin_digest(&stack.spec), reference]);
    let digest = hex::encode(Sha256::digest(identity.to_string()));
    format!("undrift/keep-{:.100}-{digest:.6}", plain_name(stack))
}

impl<'a> PullRequestDraft<'a> {
    pub async fn begin(reconciler: &'a Reconciler, entry: &'a Entry) -> Result<Self, Refusal> {
        let stack = entry.definition();
        let Some(forge) = reconciler.forge_of(&stack).map_err(failed)? else {
            let problem = "a pull request needs source.git.forge; without one, keep gives a patch";
            return Err(Refusal::Invalid(problem.into()));
        };
        let branch = branch_name(&stack);
        let open = forge.pull_request_of_branch(&branch).await.map_err(failed)?;
        let record = entry.record.get().await?;
        let url = open.as_ref().map(|pull| &pull.url);
        let pauses =
            record.pauses().iter().filter(|it| url.is_some() && it.pull_request.as_ref() == url);
        let paused = pauses.map(|pause| pause.pattern.clone()).collect();
        Ok(Self { reconciler, entry, stack, forge, branch, open, paused })
    }

    /// Pushes the edits and returns the pull request's URL. If there is nothing to keep, an open
    /// pull request is left as it is.
    pub async fn publish(
        mut self,
        proposal: &Proposal,
        actor: &str,
    ) -> Result<Option<String>, Refusal> {
        // The pull request may have been merged or closed while the edits were planned.
        if let Some(pull) = &self.open
            && self.forge.pull_request(pull.number).await.map_err(failed)?.state != PullState::Open
        {
            self.open = None;
            self.paused.clear();
        }
        let choice = &proposal.choice;
        if choice.files.is_empty() {
            return Ok(self.open.map(|pull| pull.url));
        }
        let base = self.base_branch().await?;
        let title = format!("Keep drift in {}", plain_name(&self.stack));
        self.push(proposal, &title).await?;
        let body = description(&self.stack.name, choice, actor);
        let url = match &self.open {
            Some(pull) => {
                self.forge.edit_pull_request(pull.number, &title, &body).await.map_err(failed)?;
                pull.url.clone()
            }
            None => {
                let head_branch = &self.branch;
                let new =
                    NewPullRequest { head_branch, base_branch: &base, title: &title, body: &body };
                self.forge.create_pull_request(&new).await.map_err(failed)?.url
            }
        };
        let mut pauses = pauses_for(choice, actor, PAUSE_REASON);
        pauses.retain(|pause| !self.paused.contains(&pause.pattern));
        pauses.iter_mut().for_each(|pause| pause.pull_request = Some(url.clone()));
        self.reconciler.0.add_pauses(self.entry, &pauses).await.map_err(|refusal| {
            Refusal::Unavailable(format!("{url} is open, but nothing is paused for it: {refusal}"))
        })?;
        Ok(Some(url))
    }

    async fn base_branch(&self) -> Result<String, Refusal> {
        let git = self.stack.spec.source.git.as_ref();
        let Some(name) = git.and_then(branch) else {
            return self.forge.default_branch().await.map_err(failed);
        };
        if !publisher(self.reconciler, &self.stack).map_err(failed)?.has_branch(name).await {
            return Err(failed(format!("the stack follows {name:?}, which is not a branch")));
        }
        Ok(name.to_owned())
    }

    async fn push(&self, proposal: &Proposal, message: &str) -> Result<(), Refusal> {
        let files = proposal.choice.files.iter().map(|file| ChangedFile {
            path: &file.original.path,
            before: &file.original.content,
            after: &file.content,
        });
        let branch = NewBranch {
            name: &self.branch,
            parent: &proposal.revision,
            message,
            files: files.collect(),
            may_drop_commits: self.open.is_none(),
        };
        let publisher = publisher(self.reconciler, &self.stack).map_err(failed)?;
        let scratch = || ScratchDir::new(&self.reconciler.0.options.data_dir);
        let pushed = publisher.push(&branch, scratch()?.as_ref()).await;
        let is_http =
            self.stack.spec.source.git.as_ref().is_some_and(|it| it.url.starts_with("http"));
        if !is_http || !matches!(pushed, Err(SourceError::Git(_))) {
            return pushed.map_err(failed);
        }
        // The source's own credentials are often read-only, so try again with the forge's token.
        let publisher = publisher.with_token(self.forge.git_token().await.map_err(failed)?);
        publisher.push(&branch, scratch()?.as_ref()).await.map_err(failed)
    }
}

fn description(stack: &str, choice: &SearchResult, actor: &str) -> String {
    let kept = choice.kept.iter().map(|(address, attribute)| (address.to_string(), attribute));
    let not_kept = choice.not_kept.iter().map(|it| (it.address.clone(), &it.attribute));
    let name = |(address, attribute): (String, &String)| match attribute.as_str() {
        "" => address,
        _ => format!("{address}.{attribute}"),
    };
    let mut text = format!(
        "{} has asked to keep what was changed by hand in the stack {}.\n\n\
         A plan with this patch leaves these as they are now, and changes no other object:\n\n{}\n\
         Their resources are paused until this pull request is merged or closed. \
         If it is closed, their drift is treated like any other.\n",
        code_span(actor),
        code_span(stack),
        list(kept.map(name).collect()),
    );
    if !choice.outputs.is_empty() {
        let outputs = list(choice.outputs.iter().map(ToString::to_string).collect());
        text += &format!("\nThese outputs follow the new values:\n\n{outputs}");
    }
    if !choice.not_kept.is_empty() {
        let values = list(not_kept.map(name).collect());
        text += &format!("\nThese are not kept, and `undrift keep` says why:\n\n{values}");
    }
    text
}

fn list(items: Vec<String>) -> String {
    let listed = items.iter().take(MAX_LISTED).map(|item| format!("- {}\n", code_span(item)));
    let more = items.len().saturating_sub(MAX_LISTED);
    listed.chain((more > 0).then(|| format!("- and {more} more\n"))).collect()
}
