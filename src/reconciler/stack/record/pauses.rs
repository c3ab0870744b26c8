//! The lifecycle of pauses and of a suspension: requested, and then ended by a command or by
//! expiry.

use jiff::Timestamp;

use super::{Record, Refused};
use crate::limits::PAUSES;
use crate::stack::{Pause, Suspension};

/// The pauses, and the suspension, that have expired by some time.
#[derive(Clone, Debug, Default)]
pub struct Expired {
    pub pauses: Vec<Pause>,
    pub suspension: bool,
}

impl Record {
    pub fn is_suspended(&self) -> bool {
        self.suspended
    }

    /// `None` if the stack is not suspended. A record from an earlier release has no terms, and
    /// gets the default ones.
    pub fn suspension(&self) -> Option<Suspension> {
        self.suspended.then(|| self.suspension.clone().unwrap_or_default())
    }

    pub fn pauses(&self) -> &[Pause] {
        &self.pauses
    }

    pub fn expired(&self, now: Timestamp) -> Expired {
        Expired {
            pauses: self.pauses.iter().filter(|it| it.has_expired(now)).cloned().collect(),
            suspension: self.suspension().is_some_and(|it| it.has_expired(now)),
        }
    }

    /// When the next pause, or the suspension, runs out.
    pub fn next_expiry(&self) -> Option<Timestamp> {
        let of_pauses = self.pauses.iter().filter_map(|pause| pause.until);
        of_pauses.chain(self.suspension().and_then(|it| it.until)).min()
    }

    /// Suspends the stack, keeping an existing suspension if that lasts longer. Otherwise `suspend
    /// --all --for 1h` would end by resuming a stack that someone else has suspended indefinitely.
    pub(super) fn suspend(&mut self, terms: Suspension) {
        if !self.suspension().is_some_and(|present| present.outlasts(&terms)) {
            self.suspended = true;
            self.suspension = Some(terms);
        }
    }

    pub(super) fn resume(&mut self) {
        self.suspended = false;
        self.suspension = None;
    }

    /// Adds pauses. Each replaces an earlier pause with the same pattern and pull request.
    pub(super) fn add_pauses(&mut self, pauses: &[Pause]) -> Result<(), Refused> {
        for pause in pauses {
            let is_replaced =
                |it: &Pause| it.pattern == pause.pattern && it.pull_request == pause.pull_request;
            self.pauses.retain(|earlier| !is_replaced(earlier));
            self.pauses.push(pause.clone());
        }
        if self.pauses.len() > PAUSES {
            return Err(Refused::TooManyPauses);
        }
        Ok(())
    }

    pub(super) fn end_expired(&mut self, now: Timestamp) {
        self.pauses.retain(|pause| !pause.has_expired(now));
        if self.suspension().is_some_and(|it| it.has_expired(now)) {
            self.resume();
        }
    }
}
