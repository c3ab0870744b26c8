//! Requests to a forge's API: one at a time, conditional, page by page, and within its rate limit.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use reqwest::header::{self, HeaderMap, HeaderValue};
use reqwest::{Method, RequestBuilder, StatusCode, redirect};
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};
use url::Url;

use super::address::repository_path;
use super::github_app::{self, InstallationToken};
use super::rate_limit::RateLimit;
use super::{
    Address, ForgeError, ForgeKind, ForgeLogin, ForgeResult, ForgeSettings, read_credential,
};
use crate::environment::Environment;
use crate::limits::{FORGE_ANSWER_BYTES, FORGE_PAGES};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 5;
/// GitHub asks for this pause between two requests that change something.
const GITHUB_WRITE_PAUSE: Duration = Duration::from_secs(1);
/// Above this size, the cache of responses for conditional requests is cleared.
const MAX_CACHE_BYTES: usize = 64 << 20;

pub struct Client {
    address: Address,
    login: ForgeLogin,
    http: reqwest::Client,
    /// Locked for the length of a request, so that requests are sent one at a time.
    session: Mutex<Session>,
}

#[derive(Default)]
struct Session {
    rate_limit: RateLimit,
    /// The responses that had an ETag, by path and query.
    cached: HashMap<String, Response>,
    next_write: Option<Instant>,
    installation: Option<InstallationToken>,
}

#[derive(Clone)]
struct Response {
    /// The method and the path, for messages.
    request: String,
    is_unchanged: bool,
    headers: HeaderMap,
    body: Bytes,
}

impl Client {
    pub fn new(settings: &ForgeSettings, env: &Environment) -> ForgeResult<Self> {
        // A renamed repository answers with a redirect. Only same-origin redirects are followed,
        // since the token is for this host alone.
        let policy = redirect::Policy::custom(|attempt| {
            let is_same_site =
                attempt.previous().iter().all(|it| it.origin() == attempt.url().origin());
            if is_same_site && attempt.previous().len() <= MAX_REDIRECTS {
                attempt.follow()
            } else {
                attempt.stop()
            }
        });
        let http = crate::net::http_client(env)
            .and_then(|builder| builder.redirect(policy).timeout(REQUEST_TIMEOUT).build())
            .map_err(|error| ForgeError::Settings(root_cause(&error)))?;
        let ForgeSettings { address, login } = settings.clone();
        Ok(Self { address, login, http, session: Mutex::default() })
    }

    /// Fetches `path`, which is relative to the API's base URL and may have a query.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> ForgeResult<T> {
        self.read(path).await?.parse()
    }

    /// Fetches every page of a list. `path` must have a query.
    pub async fn list<T: DeserializeOwned>(&self, path: &str) -> ForgeResult<Vec<T>> {
        let mut all = Vec::new();
        let mut page = path.to_owned();
        let mut last_body = Bytes::new();
        for number in 1..=FORGE_PAGES {
            let response = self.read(&page).await?;
            // A list that is not paginated gives the same response for every page.
            if response.body == last_body {
                return Ok(all);
            }
            let items = response.parse::<Option<Vec<T>>>()?.unwrap_or_default();
            let has_items = !items.is_empty();
            all.extend(items);
            page = match next_page(path, &response.headers) {
                Some(next) => next,
                // Some of Gitea's lists have no `Link` header, only a total count.
                None if has_items && total_count(&response.headers) > Some(all.len()) => {
                    format!("{path}&page={}", number + 1)
                }
                None => return Ok(all),
            };
            last_body = response.body;
        }
        let problem = format!("it has more than the limit of {FORGE_PAGES} pages");
        Err(ForgeError::BadAnswer { request: describe(&Method::GET, path), problem })
    }

    /// Sends a request that changes something. A null `body` is not sent.
    pub async fn write<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &Json,
    ) -> ForgeResult<T> {
        let mut session = self.session.lock().await;
        if let Some(time) = session.next_write {
            sleep_until(time).await;
        }
        let token = self.token(&mut session).await?;
        let mut request = self.request(method.clone(), path, &token)?;
        if !body.is_null() {
            request = request.json(body);
        }
        let response = self.execute(&mut session, request, describe(&method, path)).await;
        if self.address.kind == ForgeKind::Github {
            session.next_write = Some(Instant::now() + GITHUB_WRITE_PAUSE);
        }
        response?.parse()
    }

    /// The login under which this client's comments appear.
    pub async fn own_login(&self) -> ForgeResult<String> {
        let (account, field, suffix): (Json, _, _) = match (&self.login, self.address.kind) {
            (ForgeLogin::GithubApp { id, private_key, .. }, _) => {
                let mut session = self.session.lock().await;
                let jwt = github_app::sign_jwt(id, private_key)?;
                let app = self.request_as_app(&mut session, Method::GET, "/app", &jwt).await?;
                (app, "slug", "[bot]")
            }
            (_, ForgeKind::Gitlab) => (self.get("/user").await?, "username", ""),
            _ => (self.get("/user").await?, "login", ""),
        };
        let name = account[field].as_str().ok_or_else(|| ForgeError::BadAnswer {
            request: "the question for the token's own account".into(),
            problem: format!("it has no {field}"),
        })?;
        Ok(format!("{name}{suffix}"))
    }

    async fn read(&self, path: &str) -> ForgeResult<Response> {
        let mut session = self.session.lock().await;
        let token = self.token(&mut session).await?;
        let mut request = self.request(Method::GET, path, &token)?;
        let cached = session.cached.get(path).cloned();
        if let Some(tag) = cached.as_ref().and_then(|cached| cached.headers.get(header::ETAG)) {
            request = request.header(header::IF_NONE_MATCH, tag);
        }
        let response = self.execute(&mut session, request, describe(&Method::GET, path)).await?;
        if response.is_unchanged
            && let Some(mut cached) = cached
        {
            // An unchanged page may have gained a link to a next page.
            cached.headers.extend(response.headers);
            return Ok(cached);
        }
        if response.headers.contains_key(header::ETAG) {
            if session.cached.values().map(|it| it.body.len()).sum::<usize>() > MAX_CACHE_BYTES {
                session.cached.clear();
            }
            session.cached.insert(path.to_owned(), response.clone());
        }
        Ok(response)
    }

    pub async fn current_token(&self) -> ForgeResult<String> {
        self.token(&mut *self.session.lock().await).await
    }

    async fn token(&self, session: &mut Session) -> ForgeResult<String> {
        let (id, installation_id, private_key) = match &self.login {
            ForgeLogin::Token(token) => return read_credential(token),
            ForgeLogin::GithubApp { id, installation_id, private_key } => {
                (id, installation_id, private_key)
            }
        };
        if let Some(installation) = session.installation.as_ref().filter(|it| it.is_fresh()) {
            return Ok(installation.token.clone());
        }
        let jwt = github_app::sign_jwt(id, private_key)?;
        let installation_id = match installation_id {
            Some(id) => *id,
            None => {
                let path = repository_path(&self.address.repository);
                let path = format!("{path}/installation");
                let found: github_app::Installation =
                    self.request_as_app(session, Method::GET, &path, &jwt).await?;
                found.id
            }
        };
        let path = format!("/app/installations/{installation_id}/access_tokens");
        let issued = self.request_as_app(session, Method::POST, &path, &jwt).await?;
        Ok(session.installation.insert(issued).token.clone())
    }

    async fn request_as_app<T: DeserializeOwned>(
        &self,
        session: &mut Session,
        method: Method,
        path: &str,
        jwt: &str,
    ) -> ForgeResult<T> {
        let request = self.request(method.clone(), path, jwt)?;
        self.execute(session, request, describe(&method, path)).await?.parse()
    }

    fn request(&self, method: Method, path: &str, token: &str) -> ForgeResult<RequestBuilder> {
        let (name, value) = match self.address.kind {
            ForgeKind::Github => ("authorization", format!("Bearer {token}")),
            ForgeKind::Gitlab => ("private-token", token.to_owned()),
            ForgeKind::Gitea => ("authorization", format!("token {token}")),
        };
        let mut value = match HeaderValue::from_str(&value) {
            Ok(value) if !token.is_empty() => value,
            _ => return Err(ForgeError::Settings("the token must be one line of text".into())),
        };
        value.set_sensitive(true);
        let url = format!("{}{path}", self.address.api_url);
        let request = self.http.request(method, url).header(name, value);
        Ok(match self.address.kind {
            ForgeKind::Github => request
                .header(header::ACCEPT, "application/vnd.github+json")
                .header("x-github-api-version", "2022-11-28"),
            _ => request.header(header::ACCEPT, "application/json"),
        })
    }

    async fn execute(
        &self,
        session: &mut Session,
        builder: RequestBuilder,
        request: String,
    ) -> ForgeResult<Response> {
        if let Some(until) = session.rate_limit.blocks_until(Timestamp::now()) {
            return Err(ForgeError::RateLimited { until });
        }
        let unreachable = |error: reqwest::Error| ForgeError::Unreachable {
            host: self.address.api_url.clone(),
            cause: root_cause(&error),
        };
        let mut incoming = builder.send().await.map_err(unreachable)?;
        let status = incoming.status();
        let headers = incoming.headers().clone();
        let mut body = Vec::new();
        while let Some(chunk) = incoming.chunk().await.map_err(unreachable)? {
            body.extend_from_slice(&chunk);
            if body.len() > FORGE_ANSWER_BYTES {
                let problem = format!("it is over the limit of {} MiB", FORGE_ANSWER_BYTES >> 20);
                return Err(ForgeError::BadAnswer { request, problem });
            }
        }
        let is_unchanged = status == StatusCode::NOT_MODIFIED;
        let has_failed = !status.is_success() && !is_unchanged;
        let message = if has_failed { error_message(status, &body) } else { String::new() };
        if let Some(until) =
            session.rate_limit.observe(status, &headers, &message, Timestamp::now())
        {
            return Err(ForgeError::RateLimited { until });
        }
        if status == StatusCode::UNAUTHORIZED {
            session.installation = None;
        }
        if has_failed {
            return Err(ForgeError::Refused { request, status: status.as_u16(), message });
        }
        Ok(Response { request, is_unchanged, headers, body: body.into() })
    }
}

impl Response {
    fn parse<T: DeserializeOwned>(&self) -> ForgeResult<T> {
        let body = if self.body.is_empty() { b"null" } else { &self.body[..] };
        let parsed =
            serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(body));
        // The parser's own message would quote the response, which may hold a token.
        parsed.map_err(|error| ForgeError::BadAnswer {
            request: self.request.clone(),
            problem: format!("it is not the expected JSON, at {}; check apiUrl", error.path()),
        })
    }
}

fn describe(method: &Method, path: &str) -> String {
    format!("{method} {}", path.split('?').next().unwrap_or_default())
}

/// The path of the next page. Takes only the query from the forge's link, which may name the forge
/// by another address.
fn next_page(first_page: &str, headers: &HeaderMap) -> Option<String> {
    let texts = |name| headers.get_all(name).iter().filter_map(|value| value.to_str().ok());
    let mut links =
        texts("link").flat_map(|all| all.split('<')).filter_map(|it| it.split_once('>'));
    if let Some((link, _)) = links.find(|(_, parameters)| parameters.contains("rel=\"next\"")) {
        let path = first_page.split('?').next()?;
        return Some(format!("{path}?{}", Url::parse(link).ok()?.query()?));
    }
    let number: u32 = texts("x-next-page").next()?.parse().ok()?;
    Some(format!("{first_page}&page={number}"))
}

fn total_count(headers: &HeaderMap) -> Option<usize> {
    headers.get("x-total-count")?.to_str().ok()?.parse().ok()
}

fn error_message(status: StatusCode, body: &[u8]) -> String {
    let json: Json = serde_json::from_slice(body).unwrap_or_default();
    let parts = [&json["message"], &json["error"], &json["errors"][0]["message"]];
    let parts = parts.into_iter().filter(|part| !part.is_null());
    let texts: Vec<_> =
        parts.map(|part| part.as_str().map_or_else(|| part.to_string(), str::to_owned)).collect();
    if texts.is_empty() {
        return status.canonical_reason().unwrap_or_default().to_owned();
    }
    texts.join(": ").chars().filter(|c| !c.is_control()).take(300).collect()
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
