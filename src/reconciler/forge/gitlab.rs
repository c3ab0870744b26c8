//! GitLab, where a pull request is a merge request and a comment is a note.

use async_trait::async_trait;
use jiff::Timestamp;
use reqwest::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value as Json, json};
use tokio::sync::OnceCell;

use super::address::encode;
use super::{
    Client, Comment, CommitStatus, Forge, ForgeError, ForgeResult, NewPullRequest, PullRequest,
    PullState, Review, StatusState, User,
};

/// The lowest access level that may push.
const DEVELOPER: u32 = 30;
/// The text of the system note that GitLab adds for an approval.
const APPROVAL_NOTE: &str = "approved this merge request";

pub struct Gitlab {
    client: Client,
    /// `/projects/ID`
    path: String,
    own_login: OnceCell<String>,
}

#[derive(Deserialize)]
struct Account {
    id: i64,
    username: String,
}

#[derive(Deserialize)]
struct MergeRequest {
    iid: u64,
    web_url: String,
    #[serde(default)]
    title: String,
    state: String,
    author: Option<Account>,
    source_project_id: Option<i64>,
    target_project_id: i64,
    source_branch: String,
    target_branch: String,
    sha: Option<String>,
    merge_commit_sha: Option<String>,
    squash_commit_sha: Option<String>,
    merged_at: Option<Timestamp>,
}

#[derive(Deserialize)]
struct Note {
    id: u64,
    author: Option<Account>,
    body: String,
    #[serde(default)]
    system: bool,
    created_at: Option<Timestamp>,
}

#[derive(Deserialize)]
struct Approvals {
    approved_by: Vec<Approver>,
}

#[derive(Deserialize)]
struct Approver {
    user: Account,
    /// Older GitLab releases lack this field.
    approved_at: Option<Timestamp>,
}

/// A version of a merge request's diff. GitLab makes a version for each push.
#[derive(Deserialize)]
struct DiffVersion {
    head_commit_sha: String,
    created_at: Timestamp,
}

impl From<Account> for User {
    fn from(account: Account) -> Self {
        Self { id: account.id, login: account.username }
    }
}

impl From<MergeRequest> for PullRequest {
    fn from(request: MergeRequest) -> Self {
        let state = match request.state.as_str() {
            // A merge request is locked while its merge is under way.
            "opened" | "locked" => PullState::Open,
            "merged" => PullState::Merged,
            _ => PullState::Closed,
        };
        let merge_commit = if state == PullState::Merged {
            // A fast-forward makes no merge commit.
            request.merge_commit_sha.or(request.squash_commit_sha).or(request.sha.clone())
        } else {
            None
        };
        Self {
            number: request.iid,
            url: request.web_url,
            title: request.title,
            state,
            author: request.author.map(Into::into).unwrap_or_default(),
            is_from_fork: request.source_project_id != Some(request.target_project_id),
            head_branch: request.source_branch,
            head_commit: request.sha.unwrap_or_default(),
            base_branch: request.target_branch,
            merge_commit,
            merged_at: request.merged_at,
        }
    }
}

impl Gitlab {
    pub fn new(client: Client, repository: &str) -> Self {
        let path = format!("/projects/{}", encode(repository));
        Self { client, path, own_login: OnceCell::new() }
    }

    fn request_path(&self, number: u64, subpath: &str) -> String {
        format!("{}/merge_requests/{number}{subpath}", self.path)
    }

    async fn write(&self, method: Method, path: &str, body: Json) -> ForgeResult<()> {
        self.client.write::<IgnoredAny>(method, path, &body).await.map(drop)
    }

    async fn notes(&self, number: u64) -> ForgeResult<Vec<Note>> {
        self.client.list(&self.request_path(number, "/notes?sort=asc&per_page=100")).await
    }

    /// When the current head commit was pushed.
    async fn head_pushed_at(&self, pull: &PullRequest) -> ForgeResult<Option<Timestamp>> {
        let path = self.request_path(pull.number, "/versions?per_page=100");
        let mut versions: Vec<DiffVersion> = self.client.list(&path).await?;
        versions.sort_by_key(|version| version.created_at);
        let of_head = versions.iter().rev().take_while(|it| it.head_commit_sha == pull.head_commit);
        Ok(of_head.last().map(|version| version.created_at))
    }

    async fn approval_time(&self, number: u64, user: &Account) -> ForgeResult<Option<Timestamp>> {
        let mut notes = self.notes(number).await?;
        notes.retain(|note| note.system && note.body == APPROVAL_NOTE);
        notes.retain(|note| note.author.as_ref().is_some_and(|author| author.id == user.id));
        Ok(notes.iter().filter_map(|note| note.created_at).max())
    }
}

#[async_trait]
impl Forge for Gitlab {
    fn text_limit(&self) -> usize {
        1_000_000
    }

    async fn git_token(&self) -> ForgeResult<String> {
        self.client.current_token().await
    }

    async fn default_branch(&self) -> ForgeResult<String> {
        #[derive(Deserialize)]
        struct Project {
            default_branch: Option<String>,
        }
        Ok(self.client.get::<Project>(&self.path).await?.default_branch.unwrap_or_default())
    }

    async fn open_pull_requests(&self) -> ForgeResult<Vec<PullRequest>> {
        let path = format!("{}/merge_requests?state=opened&per_page=100", self.path);
        Ok(self.client.list::<MergeRequest>(&path).await?.into_iter().map(Into::into).collect())
    }

    async fn pull_request(&self, number: u64) -> ForgeResult<PullRequest> {
        Ok(self.client.get::<MergeRequest>(&self.request_path(number, "")).await?.into())
    }

    async fn create_pull_request(&self, new: &NewPullRequest<'_>) -> ForgeResult<PullRequest> {
        let request = json!({
            "source_branch": new.head_branch,
            "target_branch": new.base_branch,
            "title": new.title,
            "description": new.body,
        });
        let path = format!("{}/merge_requests", self.path);
        Ok(self.client.write::<MergeRequest>(Method::POST, &path, &request).await?.into())
    }

    async fn edit_pull_request(&self, number: u64, title: &str, body: &str) -> ForgeResult<()> {
        let text = json!({"title": title, "description": body});
        self.write(Method::PUT, &self.request_path(number, ""), text).await
    }

    async fn can_write(&self, user: &User) -> ForgeResult<bool> {
        #[derive(Deserialize)]
        struct Member {
            access_level: u32,
        }
        // `all` includes the members of the groups above the project.
        let path = format!("{}/members/all/{}", self.path, user.id);
        match self.client.get::<Member>(&path).await {
            Ok(member) => Ok(member.access_level >= DEVELOPER),
            Err(error) if error.has_status(404) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// A GitLab approval names no commit and may outlast a push, so it counts only if it is later
    /// than the push of the head commit.
    async fn approvals(&self, pull: &PullRequest) -> ForgeResult<Vec<Review>> {
        let given: Approvals =
            self.client.get(&self.request_path(pull.number, "/approvals")).await?;
        let Some(pushed_at) = self.head_pushed_at(pull).await? else { return Ok(Vec::new()) };
        let mut reviews = Vec::new();
        for Approver { user, mut approved_at } in given.approved_by {
            if approved_at.is_none() {
                approved_at = self.approval_time(pull.number, &user).await?;
            }
            if let Some(time) = approved_at.filter(|time| *time > pushed_at) {
                reviews.push(Review { by: user.into(), time });
            }
        }
        Ok(reviews)
    }

    async fn own_comments(&self, number: u64) -> ForgeResult<Vec<Comment>> {
        let own_login = self.own_login.get_or_try_init(|| self.client.own_login()).await?;
        let is_own = |note: &Note| note.author.as_ref().is_some_and(|it| it.username == *own_login);
        let mut notes = self.notes(number).await?;
        notes.retain(|note| !note.system && is_own(note));
        notes.sort_by_key(|note| note.id);
        Ok(notes.into_iter().map(|note| Comment { id: note.id, body: note.body }).collect())
    }

    async fn create_comment(&self, number: u64, body: &str) -> ForgeResult<()> {
        self.write(Method::POST, &self.request_path(number, "/notes"), json!({"body": body})).await
    }

    async fn edit_comment(&self, number: u64, id: u64, body: &str) -> ForgeResult<()> {
        let path = self.request_path(number, &format!("/notes/{id}"));
        self.write(Method::PUT, &path, json!({"body": body})).await
    }

    async fn delete_comment(&self, number: u64, id: u64) -> ForgeResult<()> {
        let path = self.request_path(number, &format!("/notes/{id}"));
        self.write(Method::DELETE, &path, Json::Null).await
    }

    async fn set_status(&self, commit: &str, status: &CommitStatus) -> ForgeResult<()> {
        let state = match status.state {
            StatusState::Pending => "pending",
            StatusState::Success => "success",
            StatusState::Failure => "failed",
        };
        let mut body =
            json!({"name": status.name, "state": state, "description": status.description});
        if let Some(url) = &status.url {
            body["target_url"] = json!(url);
        }
        let path = format!("{}/statuses/{}", self.path, encode(commit));
        match self.write(Method::POST, &path, body).await {
            // The commit status is in that state already. Only the message tells this from other
            // refusals.
            Err(ForgeError::Refused { status: 400, message, .. })
                if message.contains("Cannot transition status") =>
            {
                Ok(())
            }
            written => written,
        }
    }
}
