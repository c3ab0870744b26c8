//! Pull requests, comments and commit statuses on GitHub, GitLab and Gitea.
//!
//! A [`Forge`] stands for one repository. It never retries a request, since its callers poll.

mod address;
mod client;
mod dialect;
mod gitea;
mod github;
mod github_app;
mod github_style;
mod gitlab;
mod rate_limit;

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::address::Address;
use self::client::Client;
use crate::environment::Environment;
use crate::git::Credential;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ForgeKind {
    Github,
    Gitlab,
    Gitea,
}

/// Everything needed to create a [`Forge`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForgeSettings {
    pub address: Address,
    pub login: ForgeLogin,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ForgeLogin {
    Token(Credential),
    /// Without `installation_id`, the installation that covers the repository is looked up.
    GithubApp {
        id: String,
        installation_id: Option<u64>,
        private_key: Credential,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ForgeError {
    #[error("source.git.forge: {0}")]
    Settings(String),
    #[error("the forge at {host} cannot be reached: {cause}")]
    Unreachable { host: String, cause: String },
    #[error("the forge's rate limit is used up until {until:.0}")]
    RateLimited { until: Timestamp },
    #[error("the forge answered {status} to {request}: {message}")]
    Refused { request: String, status: u16, message: String },
    #[error("the forge's answer to {request} cannot be used: {problem}")]
    BadAnswer { request: String, problem: String },
}

impl ForgeError {
    fn has_status(&self, wanted: u16) -> bool {
        matches!(self, Self::Refused { status, .. } if *status == wanted)
    }
}

pub type ForgeResult<T> = Result<T, ForgeError>;

/// A pull request, or on GitLab a merge request.
#[derive(Clone, Debug, PartialEq)]
pub struct PullRequest {
    pub number: u64,
    /// The URL of the pull request's web page.
    pub url: String,
    pub title: String,
    pub state: PullState,
    pub author: User,
    /// Whether the head branch is in another repository, or in a deleted repository.
    pub is_from_fork: bool,
    pub head_branch: String,
    pub head_commit: String,
    pub base_branch: String,
    /// Once merged, the commit that brought the changes into the base branch.
    pub merge_commit: Option<String>,
    pub merged_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PullState {
    Open,
    Merged,
    Closed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct User {
    #[serde(default)]
    pub id: i64,
    pub login: String,
}

pub struct NewPullRequest<'a> {
    pub head_branch: &'a str,
    pub base_branch: &'a str,
    pub title: &'a str,
    pub body: &'a str,
}

#[derive(Clone, Debug)]
pub struct Comment {
    pub id: u64,
    pub body: String,
}

/// A reviewer's approval that still stands.
#[derive(Clone, Debug)]
pub struct Review {
    pub by: User,
    pub time: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CommitStatus {
    /// A later status of the same name replaces this status.
    pub name: String,
    pub state: StatusState,
    /// At most 140 characters.
    pub description: String,
    pub url: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatusState {
    Pending,
    Success,
    Failure,
}

#[async_trait]
pub trait Forge: Send + Sync {
    /// The most bytes that a comment, or a pull request's text, may have.
    fn text_limit(&self) -> usize;

    /// The password for git to use with the repository over HTTP.
    async fn git_token(&self) -> ForgeResult<String>;

    async fn default_branch(&self) -> ForgeResult<String>;

    async fn open_pull_requests(&self) -> ForgeResult<Vec<PullRequest>>;

    /// The open pull request from this branch of the repository itself, not of a fork.
    async fn pull_request_of_branch(&self, branch: &str) -> ForgeResult<Option<PullRequest>> {
        let open = self.open_pull_requests().await?;
        Ok(open.into_iter().find(|it| !it.is_from_fork && it.head_branch == branch))
    }

    async fn pull_request(&self, number: u64) -> ForgeResult<PullRequest>;

    async fn create_pull_request(&self, new: &NewPullRequest<'_>) -> ForgeResult<PullRequest>;

    async fn edit_pull_request(&self, number: u64, title: &str, body: &str) -> ForgeResult<()>;

    /// Whether the user may push to the repository.
    async fn can_write(&self, user: &User) -> ForgeResult<bool>;

    /// The approvals of the pull request's head commit, one for each reviewer.
    async fn approvals(&self, pull: &PullRequest) -> ForgeResult<Vec<Review>>;

    /// The comments that were written with this client's login, oldest first.
    async fn own_comments(&self, number: u64) -> ForgeResult<Vec<Comment>>;

    async fn create_comment(&self, number: u64, body: &str) -> ForgeResult<()>;

    async fn edit_comment(&self, number: u64, id: u64, body: &str) -> ForgeResult<()>;

    async fn delete_comment(&self, number: u64, id: u64) -> ForgeResult<()>;

    async fn set_status(&self, commit: &str, status: &CommitStatus) -> ForgeResult<()>;
}

/// Creates a client without sending any request. `env` gives the proxy settings.
pub fn connect(settings: &ForgeSettings, env: &Environment) -> ForgeResult<Arc<dyn Forge>> {
    let client = Client::new(settings, env)?;
    let repository = &settings.address.repository;
    Ok(match settings.address.kind {
        ForgeKind::Github => Arc::new(github::Github::new(client, repository)),
        ForgeKind::Gitlab => Arc::new(gitlab::Gitlab::new(client, repository)),
        ForgeKind::Gitea => Arc::new(gitea::Gitea::new(client, repository)),
    })
}

/// Reads a credential. This is done at each use, so that the credential can be rotated.
fn read_credential(credential: &Credential) -> ForgeResult<String> {
    let text = match credential {
        Credential::Text(text) => text.clone(),
        Credential::File(path) => {
            std::fs::read(path).and_then(crate::syntax::decode_lines).map_err(|error| {
                ForgeError::Settings(format!("cannot read {}: {error}", path.display()))
            })?
        }
    };
    Ok(text.trim().to_owned())
}
