//! Extracts the audit records from a request's body or a queue's message, whichever cloud sent it.

use base64::prelude::*;
use serde::Deserialize;
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::record::{AuditRecord, Parsed};
use super::{azure, cloudtrail, google};
use crate::limits::{CLOUD_DELIVERY_RECORDS, CLOUD_RECORD_BYTES};

/// The deepest nesting that is unwrapped: enough for a list of SNS messages, each with an
/// EventBridge event.
const MAX_ENVELOPES: usize = 4;

#[derive(Default)]
pub struct Delivery {
    /// The records of calls that changed something.
    pub records: Vec<AuditRecord>,
    /// The number of records of calls that only read, or that failed.
    pub unchanged: usize,
    pub invalid: usize,
    /// Set if Event Grid asks whether this endpoint wants its events.
    pub validation_code: Option<String>,
    /// Whether the records came in a queue's envelope, whose sender redelivers whatever is refused.
    is_enveloped: bool,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum DeliveryError {
    #[error(
        "the body is not JSON with a CloudTrail record, a Google Cloud audit log entry or an Azure \
         Event Grid event"
    )]
    NotUnderstood,
    #[error("the body has more than {CLOUD_DELIVERY_RECORDS} records")]
    TooManyRecords,
}

impl Delivery {
    pub fn parse(body: &[u8]) -> Result<Self, DeliveryError> {
        let text = std::str::from_utf8(body).map_err(|_| DeliveryError::NotUnderstood)?;
        let mut delivery = Self::default();
        delivery.add(text.trim_start_matches('\u{feff}').trim(), 0)?;
        let has_only_invalid = delivery.invalid > 0 && delivery.invalid == delivery.count();
        if has_only_invalid && !delivery.is_enveloped {
            return Err(DeliveryError::NotUnderstood);
        }
        Ok(delivery)
    }

    fn count(&self) -> usize {
        self.records.len() + self.unchanged + self.invalid
    }

    /// Adds the records in `text`. A list is split before its items are parsed, so that only one
    /// record at a time is held as a JSON tree.
    fn add(&mut self, text: &str, depth: usize) -> Result<(), DeliveryError> {
        if self.count() >= CLOUD_DELIVERY_RECORDS {
            return Err(DeliveryError::TooManyRecords);
        }
        if depth <= MAX_ENVELOPES {
            if let Some(items) = list_in(text) {
                return items.iter().try_for_each(|item| self.add(item.get(), depth + 1));
            }
            if text.len() <= CLOUD_RECORD_BYTES
                && let Ok(json) = serde_json::from_str(text)
            {
                return self.add_object(&json, depth);
            }
        }
        self.invalid += 1;
        Ok(())
    }

    fn add_object(&mut self, json: &Json, depth: usize) -> Result<(), DeliveryError> {
        if let Some(message) = enveloped_message(json) {
            self.is_enveloped = true;
            return self.add(message.trim(), depth + 1);
        }
        if let Some(code) = azure::validation_code(json) {
            self.validation_code = Some(code);
            return Ok(());
        }
        match parse_record(json) {
            Parsed::Change(record) => self.records.push(record),
            Parsed::NoChange => self.unchanged += 1,
            Parsed::Invalid => self.invalid += 1,
        }
        Ok(())
    }
}

/// The items of a JSON array, or the records of a CloudTrail log file.
fn list_in(text: &str) -> Option<Vec<&RawValue>> {
    #[derive(Deserialize)]
    struct LogFile<'a> {
        #[serde(rename = "Records", borrow)]
        records: Vec<&'a RawValue>,
    }
    if text.starts_with('[') {
        return serde_json::from_str(text).ok();
    }
    serde_json::from_str::<LogFile<'_>>(text).ok().map(|file| file.records)
}

/// The content of an SNS notification or a Pub/Sub push message. Empty if it cannot be decoded.
fn enveloped_message(json: &Json) -> Option<String> {
    if json["Type"] == "Notification" {
        return json["Message"].as_str().map(str::to_owned);
    }
    let message = json["message"].as_object()?;
    let data = message.get("data").and_then(Json::as_str).unwrap_or_default();
    let bytes = BASE64_STANDARD.decode(data).or_else(|_| BASE64_URL_SAFE.decode(data));
    Some(String::from_utf8(bytes.unwrap_or_default()).unwrap_or_default())
}

fn parse_record(json: &Json) -> Parsed {
    if json["detail"].is_object() {
        cloudtrail::parse(&json["detail"])
    } else if json["protoPayload"].is_object() {
        google::parse(json)
    } else if azure::event_type(json).is_some_and(|it| it.starts_with("Microsoft.")) {
        azure::parse(json)
    } else {
        cloudtrail::parse(json)
    }
}
