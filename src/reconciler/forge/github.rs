//! GitHub, and GitHub Enterprise.

use async_trait::async_trait;

use super::dialect::Dialect;
use super::github_style::Repository;
use super::{Client, ForgeResult, User};

pub struct Github(Repository);

impl Github {
    pub fn new(client: Client, repository: &str) -> Self {
        Self(Repository::new(client, repository, "per_page=100"))
    }
}

#[async_trait]
impl Dialect for Github {
    const TEXT_LIMIT: usize = 65_536;

    fn repository(&self) -> &Repository {
        &self.0
    }

    async fn has_write_access(&self, user: &User) -> ForgeResult<bool> {
        // Apps are not listed as collaborators, so this App's own pull requests need an exception.
        if self.0.is_own_app(user).await? {
            return Ok(true);
        }
        self.0.can_write(user).await
    }
}
