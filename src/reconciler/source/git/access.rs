//! How git reaches a remote: its credentials and environment, and what a confined stack may name.

use std::path::Path;

use sha2::{Digest, Sha256};

use super::GitOrigin;
use crate::environment::Environment;
use crate::git::{Credential, Credentials, Git, Login, Session, is_local, without_credentials};
use crate::source::SourceError;
use crate::syntax::decode_lines;

pub struct Access {
    pub url: String,
    credentials: Credentials,
    confined: bool,
    daemon_env: Environment,
    /// The stack's variables that affect git and differ from the daemon's.
    stack_env: Environment,
}

impl Access {
    pub fn new(
        origin: &GitOrigin,
        daemon_env: &Environment,
        stack_env: &Environment,
        confined: bool,
    ) -> Result<Self, SourceError> {
        let GitOrigin { url, credentials, .. } = origin.clone();
        let Credentials { token, ssh_key, known_hosts, .. } = &credentials;
        let refuse = |why: &str| {
            Err(SourceError::Refused(format!(
                "source.git.url {:?} {why}",
                without_credentials(&url)
            )))
        };
        if url.is_empty() || url.starts_with('-') || url.contains(char::is_control) {
            return refuse("is not a repository's address");
        }
        if confined && is_local(&url) {
            return refuse("is on the daemon's own machine: use an https:// or ssh:// address");
        }
        let is_file = |it: &&Option<Credential>| matches!(it, Some(Credential::File(_)));
        if confined && [token, ssh_key, known_hosts].iter().any(is_file) {
            return refuse("cannot use credentials in the daemon's files: use secretRef");
        }
        let affects_git = |name: &str| {
            let is_proxy = name.to_uppercase().ends_with("_PROXY");
            let is_git_setting = name == "HOME"
                || ["GIT_", "SSH_", "SSL_CERT_"].iter().any(|prefix| name.starts_with(prefix));
            is_proxy || (!confined && is_git_setting)
        };
        let is_override =
            |(name, value): &(&str, &str)| affects_git(name) && daemon_env.get(name) != Some(value);
        let stack_env = stack_env.iter().filter(is_override).collect();
        Ok(Self { url, credentials, confined, daemon_env: daemon_env.clone(), stack_env })
    }

    pub fn with_token(mut self, token: Credential) -> Self {
        self.credentials = Credentials { token: Some(token), ..Credentials::default() };
        self
    }

    /// The key of the shared clone. Two stacks have equal keys only if each may see all that the
    /// other can fetch.
    pub fn key(&self) -> String {
        let Credentials { username, token, ssh_key, known_hosts } = &self.credentials;
        let secrets = [token, ssh_key, known_hosts].map(|credential| {
            credential.as_ref().map(|credential| match credential {
                Credential::File(path) => ("file", path.to_string_lossy()),
                Credential::Text(text) => ("text", text.into()),
            })
        });
        let env: Vec<_> = self.stack_env.iter().collect();
        let all = serde_json::json!([self.url, self.confined, username, secrets, env]);
        hex::encode(Sha256::digest(all.to_string())).chars().take(32).collect()
    }

    /// A git command runner without credentials, for work that needs no remote.
    pub fn local(&self) -> Git {
        let env = self.daemon_env.iter().chain(self.stack_env.iter());
        Git::new(&env.collect())
            .network_only(self.confined)
            .with_config("core.hooksPath", "/dev/null")
            .with_config("core.autocrlf", "false")
            .with_config("maintenance.autoDetach", "false")
            .with_config("http.lowSpeedLimit", "1")
            .with_config("http.lowSpeedTime", "60")
    }

    /// A git command runner with the remote's credentials. Copies of keys are written to `scratch`.
    pub fn session(&self, scratch: &Path) -> Result<Session, SourceError> {
        let mut git = self.local();
        if is_local(&self.url) {
            // Git otherwise refuses the submodules that lie beside a local repository.
            git = git.with_config("protocol.file.allow", "always");
        }
        git = git.with_ssh_arguments(&["-oConnectTimeout=30", "-oServerAliveInterval=20"]);
        let login = Login { url: self.url.clone(), credentials: self.credentials.clone() };
        Ok(login.session(git, scratch, decode_lines)?)
    }
}
