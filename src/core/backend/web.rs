//! HTTP for the backends: requests, signed if need be, and what their failures mean.

use std::fmt::{self, Display};
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqsign::SigningCredential;
use serde::de::DeserializeOwned;
use url::Url;

use super::arguments::Arguments;
use super::error::{causes, printable};
use super::signer::Signer;
use super::verbatim::{VerbatimClient, has_dot_segment};
use super::{BackendError, Result};
use crate::environment::Environment;
use crate::tls::{Authorities, Tls};
use crate::{limits, net};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Follows no redirect: one would turn a write into a read, or take credentials elsewhere.
#[derive(Clone)]
pub struct Web {
    client: reqwest::Client,
    verbatim: Arc<VerbatimClient>,
}

/// A proxy's address may hold a password.
impl fmt::Debug for Web {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Web")
    }
}

#[derive(Clone)]
pub struct Call {
    pub method: Method,
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub body: Bytes,
    /// Whether `AccessDenied` is an ordinary answer, which casts no doubt on the credentials.
    pub may_be_denied: bool,
}

pub struct Reply {
    /// Completes "cannot …".
    action: String,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

pub fn escape_path(path: &str) -> String {
    path.split('/').map(escape).collect::<Vec<_>>().join("/")
}

pub fn form(pairs: &[(impl AsRef<str>, impl AsRef<str>)]) -> String {
    let pair = |(k, v): &(_, _)| [escape(AsRef::as_ref(k)), escape(AsRef::as_ref(v))].join("=");
    pairs.iter().map(pair).collect::<Vec<_>>().join("&")
}

/// The URL that the argument `name` gives.
pub fn address(arguments: &Arguments, name: &str, text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| arguments.invalid(name, "must be an http or https URL"))
}

/// The parts of a path as Go's `path.Join` leaves them: without empty ones, and with dots resolved.
pub fn clean_parts(path: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part != ".." || parts.pop_if(|last| *last != "..").is_none() {
            parts.push(part);
        }
    }
    parts
}

impl Call {
    pub fn new(method: Method, url: impl Into<String>) -> Self {
        Self {
            method,
            url: url.into(),
            headers: Vec::new(),
            body: Bytes::new(),
            may_be_denied: false,
        }
    }

    pub fn query(mut self, name: &str, value: &str) -> Self {
        self.url.push(if self.url.contains('?') { '&' } else { '?' });
        self.url.push_str(&form(&[(name, value)]));
        self
    }

    pub fn header(self, name: &str, value: impl Into<String>) -> Self {
        self.headers([(name, value)])
    }

    pub fn headers(
        mut self,
        headers: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        self.headers.extend(headers.into_iter().map(|(k, v)| (k.into(), v.into())));
        self
    }

    pub fn body(mut self, content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        self.body = body.into().into();
        self.header("content-type", content_type)
    }

    pub fn json(self, body: impl Into<Vec<u8>>) -> Self {
        self.body("application/json", body)
    }

    pub fn form(self, pairs: &[(impl AsRef<str>, impl AsRef<str>)]) -> Self {
        self.body("application/x-www-form-urlencoded", form(pairs))
    }

    fn into_request(mut self, action: &str) -> Result<http::Request<Bytes>> {
        if !matches!(self.method, Method::GET | Method::HEAD | Method::DELETE) {
            self.headers.push(("content-length".into(), self.body.len().to_string()));
        }
        let start = http::Request::builder().method(self.method).uri(self.url);
        let request = self.headers.into_iter().fold(start, |request, (k, v)| request.header(k, v));
        request.body(self.body).map_err(|error| BackendError::failed(action, error))
    }
}

impl Web {
    /// With the stack's proxies and authorities.
    pub fn new(arguments: &Arguments) -> Result<Self> {
        Self::with(arguments, &arguments.around.env, Tls::default())
    }

    pub fn with(arguments: &Arguments, proxies: &Environment, mut tls: Tls) -> Result<Self> {
        if let (Authorities::System, Some(file)) =
            (&tls.authorities, arguments.variable(&["SSL_CERT_FILE"]))
        {
            tls.authorities = Authorities::SystemAnd(arguments.file(&file)?);
        }
        let tls = (tls.client_config())
            .map_err(|error| arguments.error(format!("cannot use a PEM text or file: {error}")))?;
        let client = net::http_client(proxies).and_then(|builder| {
            let builder = builder.redirect(reqwest::redirect::Policy::none());
            builder.tls_backend_preconfigured(tls.clone()).build()
        });
        let client = client.map_err(|error| arguments.error(causes(&error.without_url())))?;
        let verbatim = VerbatimClient { tls, proxies: net::Proxies::new(proxies) };
        Ok(Self { client, verbatim: Arc::new(verbatim) })
    }

    /// A status that says "later" is [`BackendError::Unavailable`]; any other is a reply.
    pub async fn send(&self, action: &str, call: Call) -> Result<Reply> {
        self.exchange(action, call.into_request(action)?).await?.unless_busy()
    }

    /// Credentials that are refused are dropped. If they were kept from an earlier call, the call
    /// is made once more with fresh ones.
    pub async fn send_signed(
        &self,
        action: &str,
        call: Call,
        signer: &Signer<impl SigningCredential>,
    ) -> Result<Reply> {
        let mut is_second_try = false;
        loop {
            let (mut parts, body) = call.clone().into_request(action)?.into_parts();
            let signed = signer.sign(&mut parts).await;
            let signed = signed.map_err(|error| super::identity::failure(action, &error))?;
            let reply = self.exchange(action, http::Request::from_parts(parts, body)).await?;
            if !reply.refuses_credentials(call.may_be_denied) {
                return reply.unless_busy();
            }
            signer.forget(&signed).await;
            if signed.is_fresh || is_second_try {
                return Ok(reply);
            }
            is_second_try = true;
        }
    }

    pub async fn exchange(&self, action: &str, request: http::Request<Bytes>) -> Result<Reply> {
        // Without the URL, whose query may hold a token.
        let broken = |error: reqwest::Error| match error.is_builder() {
            true => BackendError::failed(action, causes(&error.without_url())),
            false => BackendError::unavailable(action, causes(&error.without_url())),
        };
        let mut response = if has_dot_segment(request.uri()) {
            let sent = self.verbatim.execute(request).await;
            sent.map_err(|error| BackendError::unavailable(action, causes(&*error)))?
        } else {
            let request = reqwest::Request::try_from(request).map_err(broken)?;
            self.client.execute(request).await.map_err(broken)?
        };
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            body.extend_from_slice(&chunk);
            if body.len() as u64 > limits::STATE_BYTES {
                return Err(BackendError::failed(action, "the answer is too large"));
            }
        }
        let (status, headers) = (response.status(), response.headers().clone());
        Ok(Reply { action: action.to_owned(), status, headers, body })
    }
}

impl Reply {
    pub fn code(&self) -> u16 {
        self.status.as_u16()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn refuses_credentials(&self, may_be_denied: bool) -> bool {
        // AWS gives these with the status 400.
        const STALE: [&str; 6] = [
            "ExpiredToken",
            "ExpiredTokenException",
            "InvalidSignatureException",
            "InvalidToken",
            "TokenRefreshRequired",
            "UnrecognizedClientException",
        ];
        match self.code() {
            400 => self.error_code().is_some_and(|code| STALE.contains(&code.as_str())),
            401 => true,
            403 => !may_be_denied || self.error_code().is_some_and(|code| code != "AccessDenied"),
            _ => false,
        }
    }

    pub fn unless_busy(self) -> Result<Self> {
        match self.code() {
            408 | 429 | 500 | 502.. => Err(self.busy()),
            _ => Ok(self),
        }
    }

    pub fn ok(self) -> Result<Self> {
        if self.status.is_success() { Ok(self) } else { Err(self.refusal()) }
    }

    pub fn busy(&self) -> BackendError {
        BackendError::unavailable(&self.action, self.explanation())
    }

    pub fn refusal(&self) -> BackendError {
        self.failure(self.explanation())
    }

    pub fn failure(&self, problem: impl Display) -> BackendError {
        BackendError::failed(&self.action, problem)
    }

    /// The cloud's name for the error, such as `NoSuchKey`.
    pub fn error_code(&self) -> Option<String> {
        let named = self.header("x-ms-error-code").map(str::to_owned);
        let code = named.or_else(|| self.detail("Code", &["/__type", "/error/code", "/error"]))?;
        code.rsplit('#').next().map(str::to_owned)
    }

    /// The text of an XML element, or else of the first of some JSON fields.
    fn detail(&self, element: &str, pointers: &[&str]) -> Option<String> {
        let text = std::str::from_utf8(&self.body).ok()?;
        if let Ok(json) = serde_json::from_str::<serde_json::Value>(text) {
            return pointers.iter().find_map(|at| json.pointer(at)?.as_str()).map(str::to_owned);
        }
        let (_, rest) = text.split_once(&format!("<{element}>"))?;
        Some(quick_xml::escape::unescape(rest.split('<').next()?).ok()?.into_owned())
    }

    /// Only what the clouds put in their errors: a whole body might echo the state.
    fn explanation(&self) -> String {
        let fields = [
            "/error/message",
            "/error_description",
            "/message",
            "/Message",
            "/errors/0/detail",
            "/errors/0/title",
        ];
        let parts = [self.error_code(), self.detail("Message", &fields)].into_iter().flatten();
        parts.fold(self.status.to_string(), |all, part| format!("{all}: {}", printable(&part)))
    }

    pub fn json<T: DeserializeOwned>(self) -> Result<T> {
        let reply = self.ok()?;
        serde_json::from_slice(&reply.body).map_err(|_| reply.not_understood())
    }

    pub fn xml<T: DeserializeOwned>(self) -> Result<T> {
        let reply = self.ok()?;
        quick_xml::de::from_reader(reply.body.as_slice()).map_err(|_| reply.not_understood())
    }

    fn not_understood(&self) -> BackendError {
        self.failure("the answer is not in the expected form")
    }
}
