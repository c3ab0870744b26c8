//! Gitea, which has GitHub's API but its own rules on who may see permissions.

use std::collections::BTreeMap;

use async_trait::async_trait;
use serde::Deserialize;

use super::dialect::Dialect;
use super::github_style::Repository;
use super::{Client, ForgeError, ForgeResult, User};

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

    /// Infers write access when the token may not query permissions, which only a repository's
    /// administrators may. Anyone may list the possible assignees: those are the writers, and also
    /// the members of teams that can only read.
    async fn can_write_by_assignees(&self, user: &User) -> ForgeResult<bool> {
        let Repository { client, path, .. } = &self.0;
        let assignees: Vec<User> = client.get(&format!("{path}/assignees")).await?;
        if !assignees.iter().any(|assignee| assignee.login == user.login) {
            return Ok(false);
        }
        let teams: Vec<Team> = match client.get(&format!("{path}/teams")).await {
            // The repository belongs to a user, and so has no teams.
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
impl Dialect for Gitea {
    /// Gitea sets no limit itself, but a MySQL text column does.
    const TEXT_LIMIT: usize = 65_535;

    fn repository(&self) -> &Repository {
        &self.0
    }

    async fn has_write_access(&self, user: &User) -> ForgeResult<bool> {
        match self.0.can_write(user).await {
            Err(error) if error.has_status(403) => self.can_write_by_assignees(user).await,
            answer => answer,
        }
    }
}
