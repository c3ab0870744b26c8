//! A stack's token or key for git, and the one host that they are given to.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use tempfile::NamedTempFile;
use url::Url;

use super::{Git, GitError};

/// Answers from the environment, so that the token is in no file and on no command line.
const HELPER: &str = r#"!f() { test "$1" = get && printf 'username=%s\npassword=%s\n' "$UNDRIFT_GIT_USER" "$UNDRIFT_GIT_TOKEN"; }; f"#;
const SSH_PORT: u16 = 22;

#[derive(Clone, PartialEq, Eq)]
pub enum Credential {
    /// Read at each use, so that it can be rotated.
    File(PathBuf),
    Text(String),
}

impl std::fmt::Debug for Credential {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::File(path) => path.fmt(f),
            Self::Text(_) => f.write_str("(hidden)"),
        }
    }
}

/// Turns the bytes of a file, as someone saved it, into text.
pub type Decode = fn(Vec<u8>) -> io::Result<String>;

fn cannot(verb: &str, path: &Path) -> impl Fn(io::Error) -> GitError {
    move |cause| GitError::Credential(format!("cannot {verb} {}: {cause}", path.display()))
}

impl Credential {
    fn text(&self, decode: Decode) -> Result<String, GitError> {
        let (bytes, name) = match self {
            Self::File(path) => (std::fs::read(path), path.as_path()),
            Self::Text(text) => (Ok(text.clone().into()), Path::new("the credential")),
        };
        Ok(bytes.and_then(decode).map_err(cannot("read", name))?.trim().to_owned())
    }

    /// ssh refuses a key that others can read, or that lacks its final newline.
    fn private_copy(&self, dir: &Path, decode: Decode) -> Result<NamedTempFile, GitError> {
        let mut file = NamedTempFile::new_in(dir).map_err(cannot("write in", dir))?;
        writeln!(file, "{}", self.text(decode)?).map_err(cannot("write in", dir))?;
        Ok(file)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Credentials {
    /// Goes with the token. By default the URL's, or one that GitHub, GitLab and Gitea accept.
    pub username: Option<String>,
    pub token: Option<Credential>,
    pub ssh_key: Option<Credential>,
    pub known_hosts: Option<Credential>,
}

/// A repository's address, and the credentials that belong to its host.
#[derive(Clone)]
pub struct Login {
    pub url: String,
    pub credentials: Credentials,
}

/// Git with the credentials, whose files last as long as this does.
pub struct Session {
    pub git: Git,
    _files: Vec<NamedTempFile>,
}

impl Login {
    /// `scratch` is a directory for the copies of keys.
    pub fn session(&self, git: Git, scratch: &Path, decode: Decode) -> Result<Session, GitError> {
        let mut git = self.with_token(git, decode)?;
        let mut files = Vec::new();
        if let Some(key) = &self.credentials.ssh_key {
            let file = key.private_copy(scratch, decode)?;
            git = git.with_ssh_arguments(&["-oIdentitiesOnly=yes", &option("IdentityFile", &file)]);
            files.push(file);
        }
        if let Some(hosts) = &self.credentials.known_hosts {
            let file = hosts.private_copy(scratch, decode)?;
            let hosts = option("UserKnownHostsFile", &file);
            git = git.with_ssh_arguments(&["-oStrictHostKeyChecking=yes", &hosts]);
            files.push(file);
        }
        Ok(Session { git, _files: files })
    }

    /// The same credentials for another repository, if that is on their host and can use them.
    pub fn for_sibling(&self, other: &Url) -> Option<Self> {
        let own = parse(&self.url)?;
        if !own.host_str()?.eq_ignore_ascii_case(other.host_str()?) {
            return None;
        }
        let all = self.credentials.clone();
        let ssh_port = |url: &Url| url.port().unwrap_or(SSH_PORT);
        let credentials = match (own.scheme(), other.scheme()) {
            ("ssh", "ssh") if ssh_port(&own) != ssh_port(other) => return None,
            (_, "ssh") => Credentials { token: None, ..all },
            ("ssh", "https") if other.port().is_none() => {
                Credentials { username: all.username, token: all.token, ..Credentials::default() }
            }
            ("http" | "https", _) if own.origin() == other.origin() => {
                let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
                let user = Some(decoded(own.username())).filter(|name| !name.is_empty());
                let password = own.password().map(decoded).map(Credential::Text);
                let (username, token) = (all.username.or(user), all.token.or(password));
                Credentials { username, token, ..Credentials::default() }
            }
            _ => return None,
        };
        let Credentials { token, ssh_key, known_hosts, .. } = &credentials;
        let is_useful = token.is_some() || ssh_key.is_some() || known_hosts.is_some();
        is_useful.then(|| Self { url: other.to_string(), credentials })
    }

    fn with_token(&self, git: Git, decode: Decode) -> Result<Git, GitError> {
        let url = Url::parse(&self.url).ok().filter(|url| url.scheme().starts_with("http"));
        let (Some(token), Some(url)) = (&self.credentials.token, url) else { return Ok(git) };
        let token = token.text(decode)?;
        let in_url = Some(url.username()).filter(|name| !name.is_empty());
        let user = self.credentials.username.as_deref().or(in_url).unwrap_or("x-access-token");
        if token.is_empty() || token.contains('\n') || user.contains('\n') {
            return Err(GitError::Credential("the git token must be one line of text".into()));
        }
        // For this host alone: a submodule or a redirect may lead to anyone's.
        let helper = format!("credential.{}.helper", url.origin().ascii_serialization());
        let mut git = git.with_config(&helper, "").with_config(&helper, HELPER).hiding(&token);
        git.env.set("UNDRIFT_GIT_USER", user);
        git.env.set("UNDRIFT_GIT_TOKEN", token);
        Ok(git)
    }
}

/// A URL, or git's short form `user@host:path` as one.
fn parse(address: &str) -> Option<Url> {
    if address.contains("://") {
        return Url::parse(address).ok();
    }
    let (host, _) = address.split_once(':').filter(|(host, _)| !host.contains('/'))?;
    Url::parse(&format!("ssh://{host}/")).ok()
}

fn option(name: &str, file: &NamedTempFile) -> String {
    format!("-o{name}=\"{}\"", file.path().to_string_lossy().replace('%', "%%"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_go_only_to_their_own_host() {
        let secret = Some(Credential::Text("secret".into()));
        let credentials =
            Credentials { token: secret.clone(), ssh_key: secret, ..Credentials::default() };
        for (own, other, expected) in [
            ("https://a.test/x", "https://A.test:443/y", "token"),
            ("https://a.test/x", "ssh://git@a.test/y", "key"),
            ("git@a.test:x", "ssh://git@a.test:22/y", "key"),
            ("git@a.test:x", "https://a.test/y", "token"),
            ("git@a.test:x", "http://a.test/y", ""),
            ("git@a.test:x", "ssh://git@a.test:2222/y", ""),
            ("https://a.test/x", "http://a.test/y", ""),
            ("https://a.test/x", "https://a.test:8443/y", ""),
            ("https://a.test/x", "https://a.test.b.test/y", ""),
            ("/srv/x", "https://a.test/y", ""),
        ] {
            let login = Login { url: own.into(), credentials: credentials.clone() };
            let given = login.for_sibling(&other.parse().unwrap()).map(|it| it.credentials);
            let given = match given.map(|it| (it.token.is_some(), it.ssh_key.is_some())) {
                None => "",
                Some((true, false)) => "token",
                Some((false, true)) => "key",
                Some(_) => "both or neither",
            };
            assert_eq!(given, expected, "{own} {other}");
        }
    }
}
