//! `cloudEvents` in `undrift.yaml`: where audit records come from.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use url::Url;

#[derive(Clone, Default)]
pub struct Feeds {
    pub queues: BTreeSet<Url>,
    /// Files that each hold a token for `POST /hooks/cloud`.
    pub token_files: Vec<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FeedEntry {
    sqs: Option<SqsFeed>,
    http: Option<HttpFeed>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct SqsFeed {
    queue_url: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct HttpFeed {
    token_file: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum FeedError {
    #[error("cloudEvents[{0}]: needs exactly one of sqs, http")]
    Kind(usize),
    #[error(
        "cloudEvents[{0}].sqs.queueUrl: must be a queue's URL, such as \
         https://sqs.eu-west-1.amazonaws.com/123456789012/undrift"
    )]
    QueueUrl(usize),
}

impl Feeds {
    /// Validates the entries. Relative paths are resolved against `base`.
    pub fn new(entries: Vec<FeedEntry>, base: &Path) -> Result<Self, FeedError> {
        let mut feeds = Self::default();
        for (index, entry) in entries.into_iter().enumerate() {
            match (entry.sqs, entry.http) {
                (Some(sqs), None) => {
                    let url = queue_url(&sqs.queue_url).ok_or(FeedError::QueueUrl(index))?;
                    feeds.queues.insert(url);
                }
                (None, Some(http)) => feeds.token_files.push(base.join(http.token_file)),
                _ => return Err(FeedError::Kind(index)),
            }
        }
        Ok(feeds)
    }

    pub fn is_empty(&self) -> bool {
        self.queues.is_empty() && self.token_files.is_empty()
    }
}

/// Parses a queue's URL, which may hold no password since it appears in logs and metrics.
fn queue_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    let is_plain = url.username().is_empty() && url.password().is_none() && url.query().is_none();
    let is_web = matches!(url.scheme(), "http" | "https");
    (is_plain && is_web && url.path() != "/").then_some(url)
}
