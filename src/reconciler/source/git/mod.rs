//! Git as a source: one clone for each repository and set of credentials, shared by its stacks.

mod access;
mod clone;
mod preview;
mod publish;

use std::sync::Arc;
use std::time::Duration;

pub use self::access::Access;
pub use self::clone::GitClone;
pub use self::preview::{Footprint, Merge, MergeOutcome, PreviewClone, PreviewClones};
pub use self::publish::{ChangedFile, NewBranch, Publisher};
use super::repository::Repository;
use crate::git::Credentials;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GitOrigin {
    /// The repository's URL, or an absolute path.
    pub url: String,
    /// A branch, tag or commit. By default, the remote's default branch.
    pub reference: Option<String>,
    /// The root module within the repository; empty for its top.
    pub path: String,
    pub interval: Duration,
    pub credentials: Credentials,
}

/// Requests a fetch of the repositories whose `urls` a webhook gave, or of `all` if none matches.
/// Returns how many will be fetched.
pub fn fetch_for_webhook(all: &[Arc<Repository>], urls: &[String]) -> usize {
    let pushed: Vec<_> = urls.iter().map(|url| project(url)).collect();
    let named: Vec<_> = all.iter().filter(|it| pushed.contains(&project(it.url()))).collect();
    // A stack may know the repository by another name, such as a mirror's.
    let due = if named.is_empty() { all.iter().collect() } else { named };
    for repository in &due {
        repository.request_fetch();
    }
    due.len()
}

/// The repository's `owner/name`, which is the same over HTTPS and SSH whatever the host is called.
fn project(url: &str) -> String {
    let path = match url.split_once("://") {
        Some((_, rest)) => rest.split_once('/').map_or("", |(_, path)| path),
        None => url.split_once(':').map_or(url, |(_, path)| path),
    };
    path.trim_matches('/').trim_end_matches(".git").to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::project;

    #[test]
    fn a_repository_has_one_name_over_every_transport() {
        for url in [
            "https://example.com/Acme/infra.git",
            "https://user@example.com:8443/acme/infra/",
            "ssh://git@ssh.example.com:2222/acme/infra.git",
            "git@example.com:acme/infra.git",
        ] {
            assert_eq!(project(url), "acme/infra", "{url}");
        }
    }
}
