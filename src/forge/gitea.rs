//! Gitea.

use std::collections::BTreeMap;

use async_trait::async_trait;
use serde::Deserialize;

use super::github_style::Repository;
use super::{
    Client, Comment, CommitStatus, Forge, ForgeError, ForgeResult, NewPullRequest, PullRequest,
    Review, User,
};

pub struct Gitea(Repository);

#[derive(Deserialize)]
struct Team {
    permission: String,
    units_map: Option<BTreeMap<String, String>>,
}

impl Team {
    fn can_write(&self) -> bool {
        let on_code = self.units_map.as_ref().and_then(|units| units.get("repo.code"));
        ["admin", "owner"].contains(&self.permission.as_str())
            || on_code.is_some_and(|access| ["write", "admin", "owner"].contains(&access.as_str()))
    }
}

impl Gitea {
    pub fn new(client: Client, repository: &str) -> Self {
        Self(Repository::new(client, repository, "limit=50"))
    }

    /// Only a repository's administrators may ask for someone's rights. Anyone may ask who can be
    /// assigned: that is its writers, and also the members of teams that can only read.
    async fn can_write_by_assignees(&self, user: &User) -> ForgeResult<bool> {
        let Repository { client, path, .. } = &self.0;
        let assignees: Vec<User> = client.get(&format!("{path}/assignees")).await?;
        if !assignees.iter().any(|assignee| assignee.login == user.login) {
            return Ok(false);
        }
        let teams: Vec<Team> = match client.get(&format!("{path}/teams")).await {
            // The repository is a person's.
            Err(error) if error.has_status(405) => Vec::new(),
            teams => teams?,
        };
        if teams.iter().all(Team::can_write) {
            return Ok(true);
        }
        Err(ForgeError::Settings(
            "Gitea does not say who may write; make the token's user an administrator of the repository"
                .into(),
        ))
    }
}

#[async_trait]
impl Forge for Gitea {
    /// Gitea sets none itself, but a text column of MySQL's does.
    fn text_limit(&self) -> usize {
        65_535
    }

    async fn git_token(&self) -> ForgeResult<String> {
        self.0.client.current_token().await
    }

    async fn default_branch(&self) -> ForgeResult<String> {
        self.0.default_branch().await
    }

    async fn open_pull_requests(&self) -> ForgeResult<Vec<PullRequest>> {
        self.0.open_pull_requests().await
    }

    async fn pull_request(&self, number: u64) -> ForgeResult<PullRequest> {
        self.0.pull_request(number).await
    }

    async fn create_pull_request(&self, new: &NewPullRequest<'_>) -> ForgeResult<PullRequest> {
        self.0.create_pull_request(new).await
    }

    async fn edit_pull_request(&self, number: u64, title: &str, body: &str) -> ForgeResult<()> {
        self.0.edit_pull_request(number, title, body).await
    }

    async fn can_write(&self, user: &User) -> ForgeResult<bool> {
        match self.0.can_write(user).await {
            Err(error) if error.has_status(403) => self.can_write_by_assignees(user).await,
            answer => answer,
        }
    }

    async fn approvals(&self, pull: &PullRequest) -> ForgeResult<Vec<Review>> {
        self.0.approvals(pull).await
    }

    async fn own_comments(&self, number: u64) -> ForgeResult<Vec<Comment>> {
        self.0.own_comments(number).await
    }

    async fn create_comment(&self, number: u64, body: &str) -> ForgeResult<()> {
        self.0.create_comment(number, body).await
    }

    async fn edit_comment(&self, _: u64, id: u64, body: &str) -> ForgeResult<()> {
        self.0.edit_comment(id, body).await
    }

    async fn delete_comment(&self, _: u64, id: u64) -> ForgeResult<()> {
        self.0.delete_comment(id).await
    }

    async fn set_status(&self, commit: &str, status: &CommitStatus) -> ForgeResult<()> {
        self.0.set_status(commit, status).await
    }
}
