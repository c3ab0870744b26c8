//! The one place where a cycle's result becomes a status.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::assess::Assessment;
use super::findings::MOST_ERRORS;
use super::{Cycle, Ending, Halt, Step, Verdict, quote, words};
use crate::backend::BackendError;
use crate::diagnostic::Diagnostics;
use crate::reconcile::{PlanView, View};
use crate::stack::{Phase, Reason, Wait};
use crate::sync::lock;

/// For what is likely to pass by itself, such as someone's lock.
const SOON: Duration = Duration::from_secs(5);

/// Where a stack stands.
struct Standing {
    phase: Phase,
    reason: Option<Reason>,
    message: String,
    ending: Ending,
    errors: Vec<String>,
}

impl Standing {
    fn fine(
        phase: Phase,
        reason: Option<Reason>,
        message: String,
        again_within: Option<Duration>,
    ) -> Self {
        Self {
            phase,
            reason,
            message,
            ending: Ending::Succeeded { again_within },
            errors: Vec::new(),
        }
    }

    fn failed(reason: Reason, message: String, errors: Vec<String>) -> Self {
        Self { phase: Phase::Failed, reason: Some(reason), message, ending: Ending::Failed, errors }
    }
}

impl Cycle<'_> {
    pub(super) async fn conclude(mut self, result: Step<Verdict>) -> Ending {
        let mut view = self.entry.view();
        view.destroyed = false;
        let checked = result.is_ok();
        let standing = match result {
            Err(Halt::Suspended) => return self.skip(View::suspend),
            Err(Halt::Stopped) => return self.skip(interrupted),
            Ok(Verdict::Assessed(found, errors)) => self.assessed(&found, &errors, &mut view).await,
            Ok(Verdict::NothingToDestroy) => {
                view.show(PlanView::default());
                (view.destroyed, view.upstream.ready) = (true, false);
                Standing::fine(Phase::InSync, None, words::DESTROYED.into(), None)
            }
            Err(halt) => self.halted(halt, &mut view),
        };
        let Standing { phase, reason, mut message, ending, errors } = standing;
        if let Some(problem) = &self.stale {
            message =
                format!("{message}; using the last good commit, since {}", self.scrub(problem));
        }
        let now = Some(Timestamp::now());
        view.set(phase, reason, message);
        view.errors = errors.into();
        view.status.last_check = now;
        match ending {
            Ending::Failed => view.upstream.ready = false,
            _ if checked => view.status.last_success = now,
            _ => {}
        }
        if let Ok(record) = self.record().await {
            view.status.applied_revision = record.applied_revision;
            if record.suspended {
                view.suspend();
            }
        }
        self.publish(|shown| *shown = view);
        ending
    }

    fn skip(&self, change: fn(&mut View)) -> Ending {
        self.publish(change);
        Ending::Skipped
    }

    fn publish(&self, change: impl FnOnce(&mut View)) {
        self.shared.publish(self.entry, |view| {
            change(view);
            view.status.mode = self.mode;
            view.upstream.depends_on = self.stack.dependencies();
            if view.status.phase != Phase::Pending {
                view.generation = self.stack.resolved.generation;
            }
        });
    }

    fn halted(&mut self, halt: Halt, view: &mut View) -> Standing {
        let standing = match halt {
            Halt::Failed(reason, errors) => {
                let message = errors.to_string();
                if !self.session.conditions.has_raised(reason) {
                    self.raise_error(reason, None, &message);
                }
                Standing::failed(reason, self.scrub(&message), self.quoted(&errors))
            }
            Halt::Lost { message, id } => {
                self.raise(Reason::StateLost, id.clone(), None, message.clone());
                view.show(PlanView {
                    approval_id: Some(id),
                    text: format!("{message}\n"),
                    ..PlanView::default()
                });
                Standing::failed(Reason::StateLost, message, Vec::new())
            }
            Halt::Locked(holder) => {
                let key = holder.as_ref().map(|it| it.id.clone()).unwrap_or_default();
                let message = BackendError::Locked(holder).to_string();
                self.raise(Reason::StateLocked, key, None, message.clone());
                view.show(PlanView::default());
                Standing::fine(Phase::Blocked, Some(Reason::StateLocked), message, Some(SOON))
            }
            Halt::Blocked(message) => {
                view.upstream.ready = false;
                Standing::fine(Phase::Blocked, None, message, None)
            }
            Halt::Unsure(message) => Standing::fine(Phase::Pending, None, message, Some(SOON)),
            Halt::Moved | Halt::Stopped | Halt::Suspended => {
                let message = "someone else keeps writing the state".to_owned();
                Standing::fine(Phase::Blocked, None, message, Some(SOON))
            }
        };
        self.session.conditions.end_cycle(false);
        standing
    }

    async fn assessed(
        &mut self,
        found: &Assessment,
        errors: &Diagnostics,
        view: &mut View,
    ) -> Standing {
        self.note_findings(found);
        self.session.suspicion = Some(found.outline().to_string());
        let stuck = self.session.convergence.1.stuck();
        let stuck: Vec<_> = stuck
            .map(|(at, action, names)| (at.to_string(), words::stuck(at, action, names)))
            .collect();
        lock(&self.entry.counts).not_converging = stuck.len();
        for (address, message) in &stuck {
            self.raise(
                Reason::NotConverging,
                address.clone(),
                Some(address.clone()),
                message.clone(),
            );
        }
        let approval = words::approval(&self.stack, self.mode, &found.decision);
        if let Some((id, message)) = &approval {
            self.raise(Reason::ApprovalRequired, id.clone(), None, message.clone());
        }
        self.raise_errors(Reason::PlanFailed, &found.plan.diagnostics);
        self.session.conditions.end_cycle(!found.has_unread());

        view.show(self.plan_view(found).await);
        if let (Some(state), Some(loaded)) = (&self.session.state, &self.session.loaded) {
            let secrets = loaded.engine.secrets();
            let outputs = super::shown::published_outputs(state, Some(&loaded.engine), secrets);
            view.shown_outputs = Arc::new(super::shown::shown_outputs(&outputs, secrets));
            view.upstream.outputs = Some(Arc::new(outputs));
        }
        view.status.unknown = found.plan.unread().map(ToString::to_string).collect();
        view.upstream.ready = found.is_applied() && !self.stack.resolved.destroying;
        let waits = |wait| found.decision.waiting.values().any(|it| *it == wait);
        let (count, now) = (found.proposals.len(), Timestamp::now());
        let opening = self.stack.spec.windows.iter().filter_map(|it| it.next_opening(now)).min();
        let again =
            opening.filter(|_| waits(Wait::Window)).map(|at| at.duration_since(now).unsigned_abs());
        if errors.has_errors() {
            let message = self.scrub(&errors.to_string());
            Standing::failed(Reason::ApplyFailed, message, self.quoted(errors))
        } else if found.has_unread() {
            let cause = self.scrub(&found.plan.diagnostics.to_string());
            let errors = self.quoted(&found.plan.diagnostics);
            Standing::failed(Reason::PlanFailed, format!("a read failed: {cause}"), errors)
        } else if waits(Wait::Observed) {
            Standing::fine(Phase::Drifted, None, words::observed(&found.proposals), None)
        } else if let Some((_, message)) = approval {
            Standing::fine(Phase::AwaitingApproval, Some(Reason::ApprovalRequired), message, again)
        } else if let Some((_, message)) = stuck.into_iter().next().filter(|_| waits(Wait::Paused))
        {
            // No back-off follows, so that the rest are still corrected on time.
            Standing::fine(Phase::Failed, Some(Reason::NotConverging), message, again)
        } else if waits(Wait::Window) {
            Standing::fine(Phase::Blocked, None, words::window(count, opening), again)
        } else if count > 0 {
            let message = format!("{} left for the next cycle", words::changes(count));
            Standing::fine(Phase::Pending, None, message, Some(2 * SOON))
        } else if self.stack.resolved.destroying && found.many_gone {
            Standing::fine(Phase::Blocked, None, words::MANY_GONE.into(), None)
        } else {
            view.destroyed = self.stack.resolved.destroying;
            let message =
                if view.destroyed { words::DESTROYED } else { "matches its configuration" };
            Standing::fine(Phase::InSync, None, message.into(), None)
        }
    }

    fn quoted(&self, diagnostics: &Diagnostics) -> Vec<String> {
        let errors = diagnostics.iter().filter(|it| it.is_error()).take(MOST_ERRORS);
        errors.map(|error| self.scrub(&quote::with_source(error))).collect()
    }

    pub(super) fn scrub(&self, text: &str) -> String {
        let text = self.secrets.scrub(text);
        self.session.loaded.iter().fold(text, |text, loaded| loaded.engine.secrets().scrub(&text))
    }
}

fn interrupted(view: &mut View) {
    if view.status.phase == Phase::Applying {
        view.set(
            Phase::Pending,
            None,
            "its apply was interrupted; all that was done is saved".into(),
        );
    }
}
