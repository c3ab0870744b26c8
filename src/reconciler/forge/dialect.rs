//! Implements `Forge` for the forges that share GitHub's API. A `Dialect` holds what differs
//! between them.

use async_trait::async_trait;

use super::github_style::Repository;
use super::{Comment, CommitStatus, Forge, ForgeResult, NewPullRequest, PullRequest, Review, User};

#[async_trait]
pub trait Dialect: Send + Sync {
    const TEXT_LIMIT: usize;

    fn repository(&self) -> &Repository;

    async fn has_write_access(&self, user: &User) -> ForgeResult<bool>;
}

#[async_trait]
impl<T: Dialect> Forge for T {
    fn text_limit(&self) -> usize {
        T::TEXT_LIMIT
    }

    async fn git_token(&self) -> ForgeResult<String> {
        self.repository().client.current_token().await
    }

    async fn default_branch(&self) -> ForgeResult<String> {
        self.repository().default_branch().await
    }

    async fn open_pull_requests(&self) -> ForgeResult<Vec<PullRequest>> {
        self.repository().open_pull_requests().await
    }

    async fn pull_request(&self, number: u64) -> ForgeResult<PullRequest> {
        self.repository().pull_request(number).await
    }

    async fn create_pull_request(&self, new: &NewPullRequest<'_>) -> ForgeResult<PullRequest> {
        self.repository().create_pull_request(new).await
    }

    async fn edit_pull_request(&self, number: u64, title: &str, body: &str) -> ForgeResult<()> {
        self.repository().edit_pull_request(number, title, body).await
    }

    async fn can_write(&self, user: &User) -> ForgeResult<bool> {
        self.has_write_access(user).await
    }

    async fn approvals(&self, pull: &PullRequest) -> ForgeResult<Vec<Review>> {
        self.repository().approvals(pull).await
    }

    async fn own_comments(&self, number: u64) -> ForgeResult<Vec<Comment>> {
        self.repository().own_comments(number).await
    }

    async fn create_comment(&self, number: u64, body: &str) -> ForgeResult<()> {
        self.repository().create_comment(number, body).await
    }

    async fn edit_comment(&self, _: u64, id: u64, body: &str) -> ForgeResult<()> {
        self.repository().edit_comment(id, body).await
    }

    async fn delete_comment(&self, _: u64, id: u64) -> ForgeResult<()> {
        self.repository().delete_comment(id).await
    }

    async fn set_status(&self, commit: &str, status: &CommitStatus) -> ForgeResult<()> {
        self.repository().set_status(commit, status).await
    }
}
