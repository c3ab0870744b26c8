//! The commands that suspend a stack or pause some of its resources, and those that undo this.

use jiff::Timestamp;

use super::commands::{check_note, command_span};
use super::records::RecordFailure;
use super::report::{Trigger, messages};
use super::{Entry, Reconciler, Refusal, Shared};
use crate::stack::{Pattern, Pause, Period, Phase, Reason, Status, Suspension, Transition};

fn end_of(period: Period) -> Timestamp {
    Timestamp::now().checked_add(period.0).unwrap_or(Timestamp::MAX)
}

impl Reconciler {
    /// Suspends a stack, also across restarts. A running apply starts no further change, except the
    /// create of a replacement whose delete has begun.
    pub async fn suspend(
        &self,
        name: &str,
        period: Option<Period>,
        reason: String,
        actor: &str,
    ) -> Result<Status, Refusal> {
        let entry = self.active(name)?;
        check_note("reason", &reason)?;
        let terms = Suspension { until: period.map(end_of), reason, by: actor.to_owned() };
        let before = entry.record.get().await?.suspension();
        entry.record.advance(Transition::Suspended(terms.clone())).await?;
        entry.interrupt();
        let after = entry.record.get().await?.suspension();
        let mut message = terms.to_string();
        if after.as_ref() != Some(&terms) {
            message += "; but an earlier suspension lasts longer, and stands";
        }
        // A repeated command changes nothing, so it raises no event.
        if before.as_ref() != Some(&terms) {
            self.0.announce_command(name, Reason::Suspended, message, Some(actor));
        }
        command_span(name).in_scope(|| {
            self.0.publish(&entry, |view| {
                view.status.suspension = after;
                match view.status.phase {
                    Phase::Applying => view.status.message = messages::SUSPENDING.into(),
                    _ => view.suspend(),
                }
            });
        });
        entry.wake(Trigger::Timer);
        Ok(entry.status())
    }

    pub async fn resume(&self, name: &str, actor: &str) -> Result<Status, Refusal> {
        let entry = self.active(name)?;
        let was_suspended = entry.record.get().await?.is_suspended();
        entry.record.advance(Transition::Resumed).await?;
        if entry.definition().spec.suspend {
            if was_suspended {
                let message = "only its field `suspend` now keeps it suspended".to_owned();
                self.0.announce_command(name, Reason::Suspended, message, Some(actor));
            }
            return Err(Refusal::SuspendedBySpec);
        }
        if was_suspended {
            self.0.announce_command(name, Reason::Resumed, messages::RESUMED.into(), Some(actor));
        }
        command_span(name).in_scope(|| self.0.publish(&entry, |view| view.resume()));
        entry.wake_for(Trigger::Request, actor);
        Ok(entry.status())
    }

    pub async fn pause(
        &self,
        name: &str,
        pattern: Pattern,
        period: Period,
        reason: String,
        actor: &str,
    ) -> Result<Status, Refusal> {
        let entry = self.active(name)?;
        let pattern = Pattern(pattern.0.trim().to_owned());
        if pattern.0.is_empty() {
            return Err(Refusal::Invalid("the pattern is empty; * fits every resource".into()));
        }
        check_note("pattern", &pattern.0)?;
        check_note("reason", &reason)?;
        let pause = Pause {
            pattern,
            until: Some(end_of(period)),
            reason,
            by: actor.to_owned(),
            pull_request: None,
            unused: false,
        };
        self.0.add_pauses(&entry, &[pause]).await?;
        Ok(entry.status())
    }

    /// Ends the pauses that have exactly this pattern.
    pub async fn unpause(
        &self,
        name: &str,
        pattern: Pattern,
        actor: &str,
    ) -> Result<Status, Refusal> {
        let entry = self.active(name)?;
        let mut pauses = entry.record.get().await?.pauses().to_vec();
        pauses.retain(|pause| pause.pattern.0 == pattern.0.trim());
        if pauses.is_empty() {
            return Err(Refusal::NotPaused(pattern.0));
        }
        self.0.end_pauses(&entry, &pauses, &format!("{actor} has ended it"), Some(actor)).await?;
        Ok(entry.status())
    }
}

impl Shared {
    /// Adds pauses. Once this returns, no change to a matching resource starts.
    pub async fn add_pauses(&self, entry: &Entry, pauses: &[Pause]) -> Result<(), Refusal> {
        match entry.record.advance(Transition::Paused(pauses)).await {
            Err(RecordFailure::Refused(why)) => return Err(Refusal::Invalid(why.to_string())),
            saved => saved?,
        }
        // A running cycle made its decision without these pauses, so interrupt it, unless it is
        // applying only other resources.
        let status = entry.status();
        let mut addresses = status.changes.iter().map(|change| &change.address);
        let is_affected = addresses.any(|address| pauses.iter().any(|it| it.fits_address(address)));
        if status.phase != Phase::Applying || is_affected {
            entry.interrupt();
        }
        for pause in pauses {
            self.announce_command(&entry.name, Reason::Paused, pause.to_string(), Some(&pause.by));
        }
        self.show_pauses(entry).await?;
        entry.wake(Trigger::Timer);
        Ok(())
    }

    /// Ends pauses. `why` completes the sentence "the pause has ended: ".
    pub async fn end_pauses(
        &self,
        entry: &Entry,
        pauses: &[Pause],
        why: &str,
        actor: Option<&str>,
    ) -> Result<(), Refusal> {
        entry.record.advance(Transition::Unpaused(pauses)).await?;
        for pause in pauses {
            let message = messages::unpaused(pause, why);
            self.announce_command(&entry.name, Reason::Unpaused, message, actor);
        }
        self.show_pauses(entry).await?;
        match actor {
            Some(actor) => entry.wake_for(Trigger::Request, actor),
            None => entry.wake(Trigger::Request),
        }
        Ok(())
    }

    async fn show_pauses(&self, entry: &Entry) -> Result<(), Refusal> {
        let record = entry.record.get().await?;
        self.publish(entry, |view| view.show_pauses(record.pauses()));
        Ok(())
    }
}
