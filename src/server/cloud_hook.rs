//! `/hooks/cloud`: audit records that a cloud pushes, and the way of all records to the stacks.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::gate::bearer_token;
use super::token::same_secret;
use super::{Failure, Served, Server, read_body, read_secret};
use crate::cloud_events::{Delivery, DeliveryError, Outcome};
use crate::limits::CLOUD_BODY_BYTES;
use crate::reconcile::Refusal;
use crate::sync::lock;

/// So many of the largest records fit into one request to another replica.
const RECORDS_AT_ONCE: usize = 50;

pub async fn receive(
    State(server): Served,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Failure> {
    server.check_cloud_token(&uri, &headers)?;
    let _slot = server.hook_slots.acquire().await;
    let count_as_invalid = || server.reconciler.count_cloud_records(Outcome::Invalid, 1);
    let body = read_body(body, CLOUD_BODY_BYTES).await.inspect_err(|_| count_as_invalid())?;
    let parsed = tokio::task::spawn_blocking(move || Delivery::parse(&body)).await;
    let parsed = parsed.map_err(|error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    let delivery = parsed.inspect_err(|_| count_as_invalid())?;
    if let Some(code) = &delivery.validation_code {
        return Ok(Json(json!({"validationResponse": code})).into_response());
    }
    let matched = server.deliver_cloud_records(&delivery).await?;
    Ok((StatusCode::ACCEPTED, Json(json!({"matched": matched}))).into_response())
}

/// The handshake of the CloudEvents webhook specification. No callback address is ever requested.
pub async fn consent(
    State(server): Served,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    server.check_cloud_token(&uri, &headers)?;
    let Some(origin) = headers.get("webhook-request-origin") else {
        return Err(Failure::new(StatusCode::BAD_REQUEST, "WebHook-Request-Origin is missing"));
    };
    let terms = [(header::ALLOW.as_str(), "POST, OPTIONS"), ("webhook-allowed-rate", "*")];
    Ok((terms, [("webhook-allowed-origin", origin.clone())], ()).into_response())
}

impl Server {
    /// Gives how many records named an instance. After an error the sender should try again, since
    /// the replica that runs the stack may not have them.
    pub async fn deliver_cloud_records(&self, delivery: &Delivery) -> Result<usize, Refusal> {
        let mut outcomes = Vec::new();
        let mut refusal = None;
        for records in delivery.records.chunks(RECORDS_AT_ONCE) {
            // The shards that can be reached get every record, whatever becomes of another.
            match self.stacks.take_cloud_records(records).await {
                Ok(taken) => outcomes.extend(taken),
                Err(refused) => refusal = Some(refused),
            }
            tokio::task::yield_now().await;
        }
        if let Some(refusal) = refusal {
            return Err(refusal);
        }
        let count = |wanted: Outcome| outcomes.iter().filter(|it| **it == wanted).count();
        for outcome in Outcome::ALL {
            self.reconciler.count_cloud_records(outcome, count(outcome));
        }
        self.reconciler.count_cloud_records(Outcome::Unmatched, delivery.unchanged);
        self.reconciler.count_cloud_records(Outcome::Invalid, delivery.invalid);
        Ok(count(Outcome::Matched))
    }

    /// The token may be in the query, since Pub/Sub cannot be given a header to send. The files are
    /// read each time, so that they can be rotated.
    fn check_cloud_token(&self, uri: &Uri, headers: &HeaderMap) -> Result<(), Failure> {
        let files = lock(&self.cloud_token_files).clone();
        if files.is_empty() {
            let advice = "add an http entry to cloudEvents to take audit records";
            return Err(Failure::new(StatusCode::FORBIDDEN, advice));
        }
        let mut query = uri.query().unwrap_or_default().split('&');
        let in_query = query.find_map(|pair| pair.strip_prefix("token="));
        let in_query =
            in_query.map(|it| percent_encoding::percent_decode_str(it).decode_utf8_lossy());
        let given = [bearer_token(headers), in_query.as_deref()];

        let mut failure = Failure::new(StatusCode::UNAUTHORIZED, "the token is missing or wrong");
        for file in files {
            match read_secret(&file) {
                Ok(token) if given.iter().flatten().any(|it| same_secret(&token, it)) => {
                    return Ok(());
                }
                Ok(_) => {}
                Err(error) => {
                    tracing::error!("cannot read {}: {error}", file.display());
                    let problem = "cannot read a tokenFile of cloudEvents";
                    failure = Failure::new(StatusCode::SERVICE_UNAVAILABLE, problem);
                }
            }
        }
        self.metrics.count_if_denial(failure.status);
        Err(failure)
    }
}

impl From<DeliveryError> for Failure {
    fn from(error: DeliveryError) -> Self {
        let status = match error {
            DeliveryError::NotUnderstood => StatusCode::BAD_REQUEST,
            DeliveryError::TooManyRecords => StatusCode::PAYLOAD_TOO_LARGE,
        };
        Self::new(status, error)
    }
}
