//! Which daemon a command asks, how it knows that daemon, and which token it sends.

use std::path::{Path, PathBuf};

use super::logins::{Logins, SavedLogin};
use crate::daemon::{DEFAULT_LISTEN, DataDir};
use crate::diagnostic::Diagnostic;
use crate::environment::Environment;
use crate::server::{Client, ClientError, Token, server_url, trusting_only};
use crate::tls::{Authorities, Tls};

/// What the flags and their variables say. The paths are absolute.
#[derive(Clone)]
pub struct Target {
    pub server: Option<String>,
    pub data_dir: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
}

pub struct Connection {
    pub client: Client,
    pub data_dir: DataDir,
    /// As [`Logins`] knows it.
    pub server: String,
    pub ca_file: Option<PathBuf>,
    /// Whether the token is from `undrift login`.
    uses_login: bool,
    /// Why there is no token, if there is none.
    tokenless: Option<Diagnostic>,
}

impl Target {
    pub fn connect(self, env: &Environment) -> Result<Connection, Diagnostic> {
        let has_token = env.get("UNDRIFT_TOKEN").is_some();
        let logins = if has_token { Logins::none() } else { Logins::read(env)? };
        let last_login = logins.last_server().filter(|_| self.data_dir.is_none());
        let data_dir = DataDir::of_running_daemon(self.data_dir, env);
        let local = data_dir.address();
        let given = self.server.as_deref().or(local.as_deref()).or(last_login);
        let server = address(given.unwrap_or(DEFAULT_LISTEN))?;
        let login = logins.find(&server);

        let ca_file = self.ca_file.or_else(|| login?.ca_file.clone());
        let tls = match (&ca_file, data_dir.certificate()) {
            (Some(file), _) => trusting_also(file)?,
            (None, Some(own)) if local.as_ref() == Some(&server) => trusting_only(own),
            (None, _) => Tls::default(),
        };
        let token = login.map_or_else(|| data_dir.token(env), SavedLogin::token);
        let client = Client::new(&server, token.as_ref().ok().cloned(), &tls, env);
        Ok(Connection {
            client: client.map_err(Diagnostic::error)?,
            uses_login: login.is_some(),
            tokenless: token.err(),
            data_dir,
            server,
            ca_file,
        })
    }
}

/// One spelling for each daemon.
fn address(server: &str) -> Result<String, Diagnostic> {
    let url = server_url(server).map_err(Diagnostic::error)?;
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

fn trusting_also(file: &Path) -> Result<Tls, Diagnostic> {
    let pem = std::fs::read(file).and_then(crate::syntax::decode_lines);
    let pem =
        pem.map_err(|it| Diagnostic::error(format!("cannot read {}: {it}", file.display())))?;
    Ok(Tls { authorities: Authorities::SystemAnd(pem.into_bytes()), ..Tls::default() })
}

impl Connection {
    pub fn explain(&self, error: &ClientError) -> Diagnostic {
        let explained = Diagnostic::error(error);
        match error {
            ClientError::Unreachable { .. } | ClientError::Foreign { .. } => explained
                .with_detail("Start it with `undrift run`, or say where it is with --server."),
            ClientError::Untrusted { .. } => explained.with_detail(
                "Use a name that is in the certificate, and give its authority as --ca-file.",
            ),
            _ if error.is_unauthorized() => self.explain_unauthorized(explained),
            _ => explained,
        }
    }

    fn explain_unauthorized(&self, refusal: Diagnostic) -> Diagnostic {
        if self.uses_login {
            return Diagnostic::error("your session has ended").with_detail("Run `undrift login`.");
        }
        let summary = match &self.tokenless {
            Some(why) => Diagnostic::error(format!("the daemon needs its token: {why}")),
            None => refusal,
        };
        summary.with_detail(
            "Set UNDRIFT_TOKEN, or give --data-dir the daemon's data directory, or run `undrift login`.",
        )
    }
}

impl SavedLogin {
    pub fn token(&self) -> Result<Token, Diagnostic> {
        Token::new(&self.token).map_err(Diagnostic::error)
    }
}
