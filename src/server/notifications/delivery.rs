//! Delivers one receiver's events in order, and retries after temporary failures.

use std::time::Duration;

use backon::Retryable;
use prometheus::IntCounterVec;
use reqwest::{StatusCode, header, redirect};
use serde_json::Value as Json;
use tokio::sync::mpsc;

use super::{Receiver, ReceiverError};
use crate::environment::Environment;
use crate::server::ExternalUrl;
use crate::server::client::{origin, root_cause};
use crate::stack::Event;

/// With the delays below, a delivery is retried for about six minutes.
const ATTEMPTS: u32 = 12;
const FIRST_DELAY: Duration = Duration::from_millis(500);
const MAX_DELAY: Duration = Duration::from_secs(75);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

pub struct DeliveryWorker {
    receiver: Receiver,
    http: Result<reqwest::Client, String>,
    counts: IntCounterVec,
}

#[derive(Debug, thiserror::Error)]
enum DeliveryFailure {
    #[error(transparent)]
    Receiver(#[from] ReceiverError),
    /// The HTTP client could not be built, for this root cause.
    #[error("{0}")]
    NoClient(String),
    #[error("{host}: {cause}")]
    Unreachable { host: String, cause: String },
    #[error("{host} answered {status}")]
    Rejected { host: String, status: StatusCode, retry_after: Option<Duration> },
}

impl DeliveryFailure {
    /// The shortest wait before the next attempt. `None` if a retry would fail in the same way.
    fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Receiver(_) | Self::NoClient(_) | Self::Unreachable { .. } => {
                Some(Duration::ZERO)
            }
            Self::Rejected { retry_after, .. } => *retry_after,
        }
    }
}

impl DeliveryWorker {
    pub fn new(receiver: Receiver, env: &Environment, counts: IntCounterVec) -> Self {
        // A redirect would turn the POST into a GET, and the event would seem to have arrived.
        let http = crate::net::http_client(env).and_then(|http| {
            http.redirect(redirect::Policy::none()).timeout(REQUEST_TIMEOUT).build()
        });
        Self { receiver, http: http.map_err(root_cause), counts }
    }

    pub async fn run(self, mut waiting: mpsc::Receiver<Event>, url: Option<ExternalUrl>) {
        let mut events = Vec::new();
        while waiting.recv_many(&mut events, self.receiver.batch_size()).await > 0 {
            let body = self.receiver.body(&events, url.as_ref());
            let result = match with_retries(|| self.post(&body)).await {
                Ok(()) => "sent",
                Err(why) => {
                    tracing::warn!(events = events.len(), "cannot notify a webhook: {why}");
                    "dropped"
                }
            };
            self.counts.with_label_values(&[result]).inc_by(events.drain(..).len() as u64);
        }
    }

    async fn post(&self, body: &Json) -> Result<(), DeliveryFailure> {
        let (url, token) = self.receiver.target()?;
        let host = origin(&url);
        let http = self.http.as_ref().map_err(|cause| DeliveryFailure::NoClient(cause.clone()))?;
        let mut request = http.post(url).json(body);
        if let Some(token) = token {
            request = request.bearer_auth(token.reveal());
        }
        let sent = request.send().await;
        let response = sent.map_err(|error| DeliveryFailure::Unreachable {
            host: host.clone(),
            cause: root_cause(error),
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let header = response.headers().get(header::RETRY_AFTER);
        let seconds = header.and_then(|value| value.to_str().ok()?.parse().ok());
        let is_temporary = status.is_server_error()
            || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
        let retry_after = is_temporary.then(|| Duration::from_secs(seconds.unwrap_or(0)));
        Err(DeliveryFailure::Rejected { host, status, retry_after })
    }
}

/// Calls `attempt` until it succeeds, fails for good or has used up its attempts.
async fn with_retries<F: Future<Output = Result<(), DeliveryFailure>>>(
    attempt: impl FnMut() -> F,
) -> Result<(), DeliveryFailure> {
    let delays: Vec<Duration> = (0..ATTEMPTS - 1).map(|n| FIRST_DELAY * (1 << n)).collect();
    attempt.retry(delays.into_iter()).adjust(next_delay).notify(log_retry).await
}

/// Lengthens the backoff's delay to the receiver's `Retry-After`. `None` ends the retries.
fn next_delay(failure: &DeliveryFailure, backoff: Option<Duration>) -> Option<Duration> {
    let requested = failure.retry_after()?;
    Some(backoff?.max(requested).min(MAX_DELAY))
}

fn log_retry(failure: &DeliveryFailure, _delay: Duration) {
    tracing::debug!("will try a webhook again: {failure}");
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    /// The times, in seconds, of the attempts to reach a receiver that always fails with
    /// `retry_after`.
    async fn attempts(retry_after: Option<Duration>) -> Vec<u64> {
        let start = Instant::now();
        let mut times = Vec::new();
        let attempt = || {
            times.push(start.elapsed().as_secs());
            let status = StatusCode::BAD_GATEWAY;
            async move { Err(DeliveryFailure::Rejected { host: "hook".into(), status, retry_after }) }
        };
        let failure = with_retries(attempt).await.unwrap_err();
        assert_eq!(failure.to_string(), "hook answered 502 Bad Gateway");
        times
    }

    #[tokio::test(start_paused = true)]
    async fn pauses_grow_and_heed_the_receiver_and_a_refusal_is_final() {
        let growing = [0, 0, 1, 3, 7, 15, 31, 63, 127, 202, 277, 352];
        assert_eq!(attempts(Some(Duration::ZERO)).await, growing);
        assert_eq!(attempts(Some(Duration::from_secs(30))).await[..3], [0, 30, 60]);
        assert_eq!(attempts(None).await, [0]);
    }
}
