//! Derives a forge's API address, and the repository's name there, from the repository's git URL.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;

use super::{ForgeError, ForgeKind, ForgeResult};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub kind: ForgeKind,
    /// The API's base URL, without a trailing slash.
    pub api_url: String,
    /// `OWNER/NAME`. On GitLab, subgroups may come between the two.
    pub repository: String,
}

impl Address {
    /// If `api_url` or `repository` is not given, it is derived from `git_url`.
    pub fn new(
        kind: ForgeKind,
        git_url: &str,
        api_url: Option<&str>,
        repository: Option<&str>,
    ) -> ForgeResult<Self> {
        let remote = parse_remote(git_url);
        let path = match &remote {
            Some(url) => percent_decode_str(url.path()).decode_utf8_lossy().into_owned(),
            None => git_url.to_owned(),
        };
        let parts = path_parts(&path);
        let api_url = match api_url {
            Some(given) => checked_api_url(kind, given)?,
            None => default_api_url(kind, remote.as_ref(), &parts)?,
        };
        let repository = match repository {
            Some(given) => path_parts(given),
            None if kind == ForgeKind::Gitlab && remote.is_some() => {
                strip_site_prefix(parts, &api_url)
            }
            None => parts[parts.len().saturating_sub(2)..].to_vec(),
        };
        let fits = repository.len() == 2 || (kind == ForgeKind::Gitlab && repository.len() > 2);
        if !fits || repository.iter().any(|part| matches!(*part, "." | "..")) {
            return Err(ForgeError::Settings("set repository to its name, as OWNER/NAME".into()));
        }
        Ok(Self { kind, api_url, repository: repository.join("/") })
    }
}

/// The API path of a repository on GitHub or Gitea.
pub(super) fn repository_path(name: &str) -> String {
    format!("/repos/{}", name.split('/').map(encode).collect::<Vec<_>>().join("/"))
}

/// Percent-encodes one segment of a URL's path.
pub(super) fn encode(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, ESCAPED).to_string()
}

fn path_parts(path: &str) -> Vec<&str> {
    let path = path.trim_end_matches('/');
    let path = path.strip_suffix(".git").unwrap_or(path);
    path.split('/').filter(|part| !part.is_empty()).collect()
}

/// Parses a URL, or git's short form `user@host:path`. Returns `None` for a local repository.
fn parse_remote(address: &str) -> Option<Url> {
    let url = if address.contains("://") {
        Url::parse(address).ok()?
    } else {
        let (host, path) = address.split_once(':').filter(|(host, _)| !host.contains('/'))?;
        Url::parse(&format!("ssh://{host}/{path}")).ok()?
    };
    url.has_host().then_some(url)
}

fn api_path(kind: ForgeKind) -> &'static str {
    match kind {
        ForgeKind::Github => "/api/v3",
        ForgeKind::Gitlab => "/api/v4",
        ForgeKind::Gitea => "/api/v1",
    }
}

fn checked_api_url(kind: ForgeKind, given: &str) -> ForgeResult<String> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none()
            && url.query().is_none()
            && url.fragment().is_none()
    };
    let Some(url) = Url::parse(given.trim()).ok().filter(is_plain) else {
        let problem = "apiUrl must be an http:// or https:// address, without a login or a query";
        return Err(ForgeError::Settings(problem.into()));
    };
    let address = url.as_str().trim_end_matches('/');
    // Only GitHub serves its API at the root of a host. For the others, a bare host names the site.
    if url.path() == "/" && kind != ForgeKind::Github {
        return Ok(format!("{address}{}", api_path(kind)));
    }
    Ok(address.to_owned())
}

fn default_api_url(kind: ForgeKind, remote: Option<&Url>, parts: &[&str]) -> ForgeResult<String> {
    let Some(remote) = remote else {
        return Err(ForgeError::Settings("set apiUrl, since source.git.url has no host".into()));
    };
    let host = remote.host_str().unwrap_or_default().to_lowercase();
    let mut site = match remote.scheme() {
        "http" | "https" => remote.origin().ascii_serialization(),
        _ => format!("https://{host}"),
    };
    match kind {
        ForgeKind::Github if host == "github.com" || host.ends_with(".github.com") => {
            return Ok("https://api.github.com".into());
        }
        ForgeKind::Github if host.ends_with(".ghe.com") => {
            return Ok(format!("https://api.{host}"));
        }
        ForgeKind::Gitea => {
            for part in &parts[..parts.len().saturating_sub(2)] {
                site = format!("{site}/{}", encode(part));
            }
        }
        ForgeKind::Github | ForgeKind::Gitlab => {}
    }
    Ok(format!("{site}{}", api_path(kind)))
}

/// Drops the path prefix under which a GitLab instance is served, if it has such a prefix.
fn strip_site_prefix<'a>(parts: Vec<&'a str>, api_url: &str) -> Vec<&'a str> {
    let api_path = Url::parse(api_url).map(|url| url.path().to_owned()).unwrap_or_default();
    let site = path_parts(api_path.trim_end_matches("/api/v4"));
    let is_below = parts.len() >= site.len() && parts.iter().zip(&site).all(|(a, b)| a == b);
    parts[if is_below { site.len() } else { 0 }..].to_vec()
}

#[cfg(test)]
mod tests {
    use super::ForgeKind::*;
    use super::*;

    #[test]
    fn the_api_and_the_name_follow_from_the_git_address() {
        for (kind, git_url, api_url, expected) in [
            (Github, "git@github.com:a/b.git", None, "https://api.github.com a/b"),
            (Github, "https://u:p@git.test/a/b/", None, "https://git.test/api/v3 a/b"),
            (Github, "https://acme.ghe.com/a/b", None, "https://api.acme.ghe.com a/b"),
            (Gitlab, "ssh://git@git.test:22/a/b/c.git", None, "https://git.test/api/v4 a/b/c"),
            (Gitlab, "https://x.test/g/a/b", Some("https://x.test/g/api/v4/"), "/g/api/v4 a/b"),
            (Gitea, "http://x.test:3000/git/a/b.git", None, "http://x.test:3000/git/api/v1 a/b"),
            (Gitea, "/srv/a/b.git", Some("https://x.test"), "https://x.test/api/v1 a/b"),
            (Gitea, "/srv/a/b.git", None, "set apiUrl, since source.git.url has no host"),
            (Gitea, "https://x.test/b", None, "as OWNER/NAME"),
            (Gitea, "https://x.test/a/b", Some("https://u:p@x.test"), "a login or a query"),
        ] {
            let found = match Address::new(kind, git_url, api_url, None) {
                Ok(address) => format!("{} {}", address.api_url, address.repository),
                Err(error) => error.to_string(),
            };
            assert!(found.ends_with(expected), "{git_url}: {found}");
        }
    }
}
