//! The lab's Gitea on loopback, with users, tokens and repositories.

use std::path::PathBuf;
use std::process::Command;

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::daemon::{HttpResponse, request, send, try_send};
use super::{ReservedPort, Running, lab, poll, reserve_port};

/// The password of every user.
pub const PASSWORD: &str = "correct-horse-1";

/// A Gitea server, which is killed on drop.
pub struct Gitea {
    /// The server's URL, without a final slash.
    pub url: String,
    /// The site's administrator, named `root`.
    pub admin: User,
    process: Option<Running>,
    port: ReservedPort,
    dir: TempDir,
}

#[derive(Clone)]
pub struct User {
    pub name: String,
    /// An API token with every scope.
    pub token: String,
    server_url: String,
}

impl Gitea {
    pub fn start() -> Self {
        let dir = tempfile::Builder::new().prefix("undrift-gitea-").tempdir().unwrap();
        let admin = User { name: "root".into(), token: String::new(), server_url: String::new() };
        let port = reserve_port();
        let url = format!("http://127.0.0.1:{}", port.number);
        let mut gitea = Self { url, admin, process: None, port, dir };
        // Written only once: Gitea adds the secrets that it generates, and a restart needs them.
        std::fs::write(gitea.dir.path().join("app.ini"), gitea.settings()).unwrap();
        gitea.serve();
        let create = format!(
            "admin user create --admin --username root --password {PASSWORD} \
             --email root@example.org --must-change-password=false"
        );
        Running::start(&mut gitea.command(&create)).wait().ok();
        gitea.admin = gitea.sign_in("root");
        gitea
    }

    /// Ends the server as a power cut would. Its data stays.
    pub fn stop(&mut self) {
        self.process = None;
    }

    /// Starts the server again at the same address.
    pub fn restart(&mut self) {
        self.stop();
        self.serve();
    }

    /// Makes a user, whose address is `NAME@example.org`.
    #[track_caller]
    pub fn user(&self, name: &str) -> User {
        let user = json!({
            "username": name,
            "email": format!("{name}@example.org"),
            "password": PASSWORD,
            "must_change_password": false,
        });
        self.admin.call(Method::POST, "/admin/users", &user);
        self.sign_in(name)
    }

    /// Makes an empty private repository `root/NAME`, whose default branch is `main`. Returns its
    /// URL.
    #[track_caller]
    pub fn repository(&self, name: &str) -> String {
        let repository = json!({"name": name, "private": true, "default_branch": "main"});
        self.admin.call(Method::POST, "/user/repos", &repository);
        format!("{}/root/{name}.git", self.url)
    }

    /// Gives a user `read`, `write` or `admin` on `root/NAME`.
    #[track_caller]
    pub fn grant(&self, repository: &str, user: &User, permission: &str) {
        let path = format!("/repos/root/{repository}/collaborators/{}", user.name);
        self.admin.call(Method::PUT, &path, &json!({"permission": permission}));
    }

    #[track_caller]
    fn sign_in(&self, name: &str) -> User {
        let url = format!("{}/api/v1/users/{name}/tokens", self.url);
        let wanted = json!({"name": "test", "scopes": ["all"]});
        let made = send(request(Method::POST, &url).basic_auth(name, Some(PASSWORD)).json(&wanted));
        let made: Value = serde_json::from_str(&made.is(201).text).unwrap();
        let token = made["sha1"].as_str().unwrap().to_owned();
        User { name: name.to_owned(), token, server_url: self.url.clone() }
    }

    fn serve(&mut self) {
        let mut process = Running::start(&mut self.command("web"));
        let health = format!("{}/api/healthz", self.url);
        let answers =
            || try_send(request(Method::GET, &health)).is_ok_and(|answer| answer.code == 200);
        poll(|| (!process.is_running() || answers()).then_some(()));
        assert!(process.is_running(), "Gitea did not start");
        self.process = Some(process);
    }

    fn command(&self, arguments: &str) -> Command {
        let dir = self.dir.path();
        let mut command = Command::new(PathBuf::from(lab("UNDRIFT_LAB")).join("gitea/bin/gitea"));
        command.arg("--config").arg(dir.join("app.ini")).arg("--work-path").arg(dir);
        command.args(arguments.split_whitespace()).current_dir(dir);
        command.env_clear().env("PATH", lab("PATH")).env("HOME", dir).env("USER", "git");
        command.env("GOGC", "400");
        command
    }

    fn settings(&self) -> String {
        let port = self.port.number;
        let dir = self.dir.path().display();
        format!(
            "RUN_MODE = prod
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
PATH = {dir}/gitea.db
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 60000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[oauth2]
JWT_SIGNING_ALGORITHM = RS256
[log]
LEVEL = Warn
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
[picture]
DISABLE_GRAVATAR = true
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = channel
[webhook]
ALLOWED_HOST_LIST = loopback
[api]
MAX_RESPONSE_ITEMS = 5
"
        )
    }
}

impl User {
    /// Sends a request below `/api/v1` that must succeed. Returns null for an empty body.
    #[track_caller]
    pub fn call(&self, method: Method, path: &str, body: &Value) -> Value {
        let answer = self.try_call(method, path, body);
        assert!((200..300).contains(&answer.code), "{path}: {} {}", answer.code, answer.text);
        serde_json::from_str(&answer.text).unwrap_or_default()
    }

    #[track_caller]
    pub fn try_call(&self, method: Method, path: &str, body: &Value) -> HttpResponse {
        let url = format!("{}/api/v1{path}", self.server_url);
        let request = request(method, &url).bearer_auth(&self.token);
        send(if body.is_null() { request } else { request.json(body) })
    }

    /// A list has at most five items on a page, so that clients have to turn pages.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call(Method::GET, path, &Value::Null)
    }

    /// A repository's address with this user's token in it, for `git push`.
    pub fn remote(&self, url: &str) -> String {
        url.replacen("://", &format!("://{}:{}@", self.name, self.token), 1)
    }
}
