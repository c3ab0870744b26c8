//! GitHub, and GitHub Enterprise.

use async_trait::async_trait;

use super::github_style::Repository;
use super::{
    Client, Comment, CommitStatus, Forge, ForgeResult, NewPullRequest, PullRequest, Review, User,
};

pub struct Github(Repository);

impl Github {
    pub fn new(client: Client, repository: &str) -> Self {
        Self(Repository::new(client, repository, "per_page=100"))
    }
}

#[async_trait]
impl Forge for Github {
    fn text_limit(&self) -> usize {
        65_536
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
        // The collaborators do not list Apps, so this one's own pull requests need the exception.
        if self.0.is_own_app(user).await? {
            return Ok(true);
        }
        self.0.can_write(user).await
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
