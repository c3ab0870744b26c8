//! Works out from a forge's response headers how long to pause requests.

use jiff::{SignedDuration, Timestamp};
use reqwest::StatusCode;
use reqwest::header::HeaderMap;

/// The pause for a rate limit that gives no end time. It doubles with each refusal in a row.
const FIRST_PAUSE: SignedDuration = SignedDuration::from_mins(1);
/// The length of GitHub's rate limit window. A header that asks for more is taken for a mistake.
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_hours(1);

#[derive(Default)]
pub struct RateLimit {
    until: Option<Timestamp>,
    refusals_in_a_row: u32,
}

impl RateLimit {
    /// The time before which no request may be sent, if that time is still in the future.
    pub fn blocks_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.until.filter(|until| *until > now)
    }

    /// Updates the limit from a response. Returns the end of the pause if the request was refused
    /// for a rate limit.
    pub fn observe(
        &mut self,
        status: StatusCode,
        headers: &HeaderMap,
        message: &str,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let text = |name: &str| headers.get(name)?.to_str().ok();
        let number = |name: &str| text(name)?.trim().parse::<i64>().ok();
        // GitLab's headers lack the `x-` prefix.
        let either = |name: &str| number(name).or(number(&format!("x-{name}")));
        let is_used_up = either("ratelimit-remaining") == Some(0);
        let reset = either("ratelimit-reset").and_then(|it| Timestamp::from_second(it).ok());
        let reset = if is_used_up { reset.map(|reset| reset.duration_since(now)) } else { None };
        let retry_date = || jiff::fmt::rfc2822::parse(text("retry-after")?).ok();
        let retry_after = match number("retry-after") {
            Some(seconds) => Some(SignedDuration::from_secs(seconds)),
            None => retry_date().map(|date| date.timestamp().duration_since(now)),
        };

        // GitHub's secondary limits may answer 403 with no header at all.
        let names_limit = is_used_up || retry_after.is_some() || message.contains("rate limit");
        let is_refusal = status == StatusCode::TOO_MANY_REQUESTS
            || (status == StatusCode::FORBIDDEN && names_limit);
        let mut pause = if status.is_success() { reset } else { retry_after.or(reset) };
        if is_refusal {
            pause.get_or_insert(FIRST_PAUSE * (1 << self.refusals_in_a_row.min(6)));
            self.refusals_in_a_row += 1;
        } else {
            self.refusals_in_a_row = 0;
        }
        self.until = pause.and_then(|pause| now.checked_add(pause.min(LONGEST_PAUSE)).ok());
        is_refusal.then(|| self.until.unwrap_or(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_documented_answer_gives_its_pause() {
        let now = Timestamp::from_second(1000).unwrap();
        for (status, headers, message, is_refusal, until) in [
            (200, "x-ratelimit-remaining=7 x-ratelimit-reset=1500", "", false, None),
            (200, "x-ratelimit-remaining=0 x-ratelimit-reset=1500", "", false, Some(1500)),
            (403, "x-ratelimit-remaining=0 x-ratelimit-reset=1500", "", true, Some(1500)),
            (403, "x-ratelimit-remaining=9 retry-after=30", "", true, Some(1030)),
            (403, "x-ratelimit-remaining=9", "a secondary rate limit", true, Some(1060)),
            (403, "x-ratelimit-remaining=9", "not accessible", false, None),
            (429, "ratelimit-remaining=0 ratelimit-reset=1200", "", true, Some(1200)),
            (429, "retry-after=9223372036854775807", "", true, Some(4600)),
            (503, "retry-after=5", "", false, Some(1005)),
        ] {
            let pairs = headers.split(' ').map(|pair| pair.split_once('=').unwrap());
            let map = pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            let mut limit = RateLimit::default();
            let refusal = limit.observe(status.try_into().unwrap(), &map.collect(), message, now);
            assert_eq!(refusal.is_some(), is_refusal, "{status} {headers}");
            assert_eq!(limit.blocks_until(now).map(Timestamp::as_second), until, "{headers}");
        }
    }
}
