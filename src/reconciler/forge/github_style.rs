//! The part of GitHub's API that Gitea has too, with the same paths and fields.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use jiff::Timestamp;
use reqwest::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value as Json, json};
use tokio::sync::OnceCell;

use super::address::{encode, repository_path};
use super::{
    Client, Comment, CommitStatus, ForgeResult, NewPullRequest, PullRequest, PullState, Review,
    StatusState, User,
};

pub struct Repository {
    pub client: Client,
    /// `/repos/OWNER/NAME`
    pub path: String,
    /// The query that asks for the largest pages.
    page_size: &'static str,
    /// The token's login, or `None` if the token may not query its own account.
    own_login: OnceCell<Option<String>>,
    /// The author of the first comment that this client wrote, used when `own_login` is `None`.
    commenter: OnceLock<String>,
}

#[derive(Deserialize)]
struct Pull {
    number: u64,
    html_url: String,
    #[serde(default)]
    title: String,
    state: String,
    /// `None` for an account that was deleted.
    user: Option<User>,
    head: Branch,
    base: Branch,
    merged_at: Option<Timestamp>,
    merge_commit_sha: Option<String>,
}

#[derive(Deserialize)]
struct Branch {
    #[serde(rename = "ref")]
    name: String,
    #[serde(default)]
    sha: String,
    repo: Option<RepositoryName>,
}

#[derive(PartialEq, Deserialize)]
struct RepositoryName {
    id: Option<i64>,
    full_name: Option<String>,
}

#[derive(Deserialize)]
struct IssueComment {
    id: u64,
    user: Option<User>,
    body: Option<String>,
}

#[derive(Deserialize)]
struct PullReview {
    user: Option<User>,
    state: String,
    commit_id: Option<String>,
    submitted_at: Option<Timestamp>,
    /// Only Gitea sets this field. GitHub uses the state `DISMISSED`.
    #[serde(default)]
    dismissed: bool,
}

impl From<Pull> for PullRequest {
    fn from(pull: Pull) -> Self {
        let state = match pull.state.as_str() {
            "open" => PullState::Open,
            _ if pull.merged_at.is_some() => PullState::Merged,
            _ => PullState::Closed,
        };
        // Before the merge, GitHub gives a test merge commit in this field.
        let merge_commit = if state == PullState::Merged { pull.merge_commit_sha } else { None };
        Self {
            number: pull.number,
            url: pull.html_url,
            title: pull.title,
            state,
            author: pull.user.unwrap_or_default(),
            is_from_fork: pull.head.repo.is_none() || pull.head.repo != pull.base.repo,
            head_branch: pull.head.name,
            head_commit: pull.head.sha,
            base_branch: pull.base.name,
            merge_commit,
            merged_at: pull.merged_at,
        }
    }
}

impl Repository {
    pub fn new(client: Client, name: &str, page_size: &'static str) -> Self {
        let path = repository_path(name);
        Self { client, path, page_size, own_login: OnceCell::new(), commenter: OnceLock::new() }
    }

    async fn write(&self, method: Method, subpath: &str, body: Json) -> ForgeResult<()> {
        let path = format!("{}{subpath}", self.path);
        self.client.write::<IgnoredAny>(method, &path, &body).await.map(drop)
    }

    pub async fn default_branch(&self) -> ForgeResult<String> {
        #[derive(Deserialize)]
        struct Details {
            default_branch: String,
        }
        Ok(self.client.get::<Details>(&self.path).await?.default_branch)
    }

    pub async fn open_pull_requests(&self) -> ForgeResult<Vec<PullRequest>> {
        let path = format!("{}/pulls?state=open&{}", self.path, self.page_size);
        // Gitea lists null for a pull request that it cannot load.
        let pulls = self.client.list::<Option<Pull>>(&path).await?;
        Ok(pulls.into_iter().flatten().map(Into::into).collect())
    }

    pub async fn pull_request(&self, number: u64) -> ForgeResult<PullRequest> {
        Ok(self.client.get::<Pull>(&format!("{}/pulls/{number}", self.path)).await?.into())
    }

    pub async fn create_pull_request(&self, new: &NewPullRequest<'_>) -> ForgeResult<PullRequest> {
        let NewPullRequest { head_branch, base_branch, title, body } = new;
        let pull = json!({"head": head_branch, "base": base_branch, "title": title, "body": body});
        let path = format!("{}/pulls", self.path);
        Ok(self.client.write::<Pull>(Method::POST, &path, &pull).await?.into())
    }

    pub async fn edit_pull_request(&self, number: u64, title: &str, body: &str) -> ForgeResult<()> {
        let text = json!({"title": title, "body": body});
        self.write(Method::PATCH, &format!("/pulls/{number}"), text).await
    }

    /// Whether `user` may push. The API reports the role `maintain` as `write`, and `triage` as
    /// `read`.
    pub async fn can_write(&self, user: &User) -> ForgeResult<bool> {
        #[derive(Deserialize)]
        struct Access {
            permission: String,
        }
        if user.login.is_empty() {
            return Ok(false);
        }
        let path = format!("{}/collaborators/{}/permission", self.path, encode(&user.login));
        match self.client.get::<Access>(&path).await {
            Ok(access) => Ok(["write", "admin", "owner"].contains(&access.permission.as_str())),
            Err(error) if error.has_status(404) => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub async fn approvals(&self, pull: &PullRequest) -> ForgeResult<Vec<Review>> {
        let path = format!("{}/pulls/{}/reviews?{}", self.path, pull.number, self.page_size);
        let mut reviews = self.client.list::<PullReview>(&path).await?;
        reviews.sort_by_key(|review| review.submitted_at);
        let mut standing = BTreeMap::new();
        for review in reviews {
            let (Some(by), Some(time)) = (review.user, review.submitted_at) else { continue };
            let is_of_head = review.commit_id.as_ref() == Some(&pull.head_commit);
            match review.state.as_str() {
                "APPROVED" if is_of_head && !review.dismissed => {
                    standing.insert(by.login.clone(), Review { by, time });
                }
                "APPROVED" | "DISMISSED" | "CHANGES_REQUESTED" | "REQUEST_CHANGES" => {
                    standing.remove(&by.login);
                }
                // A comment leaves the reviewer's earlier approval as it was.
                _ => {}
            }
        }
        Ok(standing.into_values().collect())
    }

    async fn own_login(&self) -> ForgeResult<Option<&String>> {
        let ask = async || match self.client.own_login().await {
            Err(error) if error.has_status(403) || error.has_status(404) => Ok(None),
            answer => answer.map(Some),
        };
        Ok(self.own_login.get_or_try_init(ask).await?.as_ref().or(self.commenter.get()))
    }

    pub async fn is_own_app(&self, user: &User) -> ForgeResult<bool> {
        Ok(user.login.ends_with("[bot]") && self.own_login().await? == Some(&user.login))
    }

    pub async fn own_comments(&self, number: u64) -> ForgeResult<Vec<Comment>> {
        let Some(own_login) = self.own_login().await? else { return Ok(Vec::new()) };
        let path = format!("{}/issues/{number}/comments?{}", self.path, self.page_size);
        let mut comments = self.client.list::<IssueComment>(&path).await?;
        comments.retain(|it| it.user.as_ref().is_some_and(|user| user.login == *own_login));
        comments.sort_by_key(|comment| comment.id);
        let plain = |it: IssueComment| Comment { id: it.id, body: it.body.unwrap_or_default() };
        Ok(comments.into_iter().map(plain).collect())
    }

    pub async fn create_comment(&self, number: u64, body: &str) -> ForgeResult<()> {
        let path = format!("{}/issues/{number}/comments", self.path);
        let written: IssueComment =
            self.client.write(Method::POST, &path, &json!({"body": body})).await?;
        if let Some(user) = written.user {
            self.commenter.get_or_init(|| user.login);
        }
        Ok(())
    }

    pub async fn edit_comment(&self, id: u64, body: &str) -> ForgeResult<()> {
        self.write(Method::PATCH, &format!("/issues/comments/{id}"), json!({"body": body})).await
    }

    pub async fn delete_comment(&self, id: u64) -> ForgeResult<()> {
        self.write(Method::DELETE, &format!("/issues/comments/{id}"), Json::Null).await
    }

    pub async fn set_status(&self, commit: &str, status: &CommitStatus) -> ForgeResult<()> {
        let state = match status.state {
            StatusState::Pending => "pending",
            StatusState::Success => "success",
            StatusState::Failure => "failure",
        };
        let mut body =
            json!({"context": status.name, "state": state, "description": status.description});
        if let Some(url) = &status.url {
            body["target_url"] = json!(url);
        }
        self.write(Method::POST, &format!("/statuses/{}", encode(commit)), body).await
    }
}
