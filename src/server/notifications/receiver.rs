//! One entry of `notifications`: where events go, which of them, and in what form.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value as Json, json};
use url::Url;

use crate::server::{ExternalUrl, Token, read_secret};
use crate::stack::{Event, EventType, Pattern, Reason};

/// Slack takes about one message a second, so events that wait share one.
const SLACK_BATCH: usize = 20;
/// Slack cuts a message at 40,000 characters.
const SLACK_MESSAGE: usize = 1500;

#[derive(Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Receiver {
    url: Option<String>,
    url_file: Option<PathBuf>,
    token_file: Option<PathBuf>,
    #[serde(default)]
    format: Format,
    stacks: Option<Vec<Pattern>>,
    reasons: Option<Vec<Reason>>,
    #[serde(rename = "type")]
    kind: Option<EventType>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Json,
    Slack,
}

impl Receiver {
    /// Makes its paths absolute, and checks that it can be used.
    pub fn settle(&mut self, base: &Path) -> Result<(), String> {
        for path in [&mut self.url_file, &mut self.token_file].into_iter().flatten() {
            *path = base.join(&path);
        }
        self.target().map(drop)
    }

    /// Checks all that can be checked where its files of secrets are not at hand.
    pub fn check_without_files(&self) -> Result<(), String> {
        if self.url.is_none() && self.url_file.is_some() {
            return Ok(());
        }
        Self { token_file: None, ..self.clone() }.target().map(drop)
    }

    /// Read at each use, so that the files can be rotated. No error repeats the address.
    pub(super) fn target(&self) -> Result<(Url, Option<Token>), String> {
        let unreadable = |path: &Path, error| format!("cannot read {}: {error}", path.display());
        let url = match (&self.url, &self.url_file) {
            (Some(url), None) => url.clone(),
            (None, Some(path)) => read_secret(path).map_err(|error| unreadable(path, error))?,
            _ => return Err("needs exactly one of url, urlFile".into()),
        };
        let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let token = self.token_file.as_ref();
        let token = token.map(|path| Token::read(path).map_err(|error| unreadable(path, error)));
        Ok((url.ok_or("needs an http:// or https:// address")?, token.transpose()?))
    }

    pub(super) fn wants(&self, event: &Event) -> bool {
        self.kind.is_none_or(|kind| kind == event.kind)
            && self.reasons.as_ref().is_none_or(|reasons| reasons.contains(&event.reason))
            && self.stacks.as_ref().is_none_or(|all| all.iter().any(|it| it.fits(&event.stack)))
    }

    /// How many events one request may carry.
    pub(super) fn batch(&self) -> usize {
        match self.format {
            Format::Json => 1,
            Format::Slack => SLACK_BATCH,
        }
    }

    pub(super) fn body(&self, events: &[Event], url: Option<&ExternalUrl>) -> Json {
        match self.format {
            Format::Json => json!(events.first()),
            Format::Slack => {
                let lines: Vec<_> = events.iter().map(|event| slack_line(event, url)).collect();
                json!({"text": lines.join("\n")})
            }
        }
    }
}

fn slack_line(event: &Event, url: Option<&ExternalUrl>) -> String {
    let sign = match event.kind {
        EventType::Normal => ":white_check_mark:",
        EventType::Warning => ":warning:",
    };
    let mut message: String = event.message.chars().take(SLACK_MESSAGE).collect();
    if message.contains('\n') {
        message = format!("```{message}```");
    }
    // Otherwise a resource's name could be a link, or call a whole channel.
    let escape = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let stack = match url {
        Some(url) => format!("<{}|{}>", url.of_stack(&event.stack), escape(&event.stack)),
        None => escape(&event.stack),
    };
    let actor = match &event.actor {
        Some(actor) if event.reason == Reason::Approved => {
            format!(" by {}", escape(actor))
        }
        _ => String::new(),
    };
    format!("{sign} *{stack}* {}{actor}: {}", event.reason, escape(&message))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(stack: &str, reason: Reason, message: &str) -> Event {
        Event::new(jiff::Timestamp::UNIX_EPOCH, stack, reason, message.into())
    }

    #[test]
    fn an_event_must_pass_every_filter_that_is_given() {
        let drift = event("prod-web", Reason::DriftDetected, "");
        for (filters, wanted) in [
            ("{}", true),
            ("{stacks: [dev, prod-*], type: Warning, reasons: [DriftDetected]}", true),
            ("{stacks: [dev]}", false),
            ("{stacks: [prod-*], type: Normal}", false),
            ("{reasons: [ApplyFailed]}", false),
        ] {
            let receiver: Receiver = serde_yaml::from_str(filters).unwrap();
            assert_eq!(receiver.wants(&drift), wanted, "{filters}");
        }
    }

    #[test]
    fn slack_s_markup_in_a_message_stays_text() {
        let line = slack_line(&event("web", Reason::Created, r#"a.b["<!channel> & co"]"#), None);
        assert_eq!(line, r#":white_check_mark: *web* Created: a.b["&lt;!channel&gt; &amp; co"]"#);
    }
}
