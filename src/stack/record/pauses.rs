//! The life of pauses and of a suspension: asked for, and then ended by hand or by the clock.

use jiff::Timestamp;

use super::{Record, Refused};
use crate::limits::PAUSES;
use crate::stack::{Pause, Suspension};

/// What has run out by some time.
#[derive(Clone, Debug, Default)]
pub struct Expired {
    pub pauses: Vec<Pause>,
    pub suspension: bool,
}

impl Record {
    pub fn is_suspended(&self) -> bool {
        self.suspended
    }

    /// None if it is not suspended. Earlier releases kept no terms.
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

    /// The longer of two suspensions stands. Otherwise `suspend --all --for 1h` would end by
    /// resuming a stack that someone else has suspended for good.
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

    /// A pause takes the place of an earlier one with its pattern and pull request.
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
