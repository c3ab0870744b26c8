//! Runs a resource's provisioners in order, and reports what they say.

use std::collections::VecDeque;

use super::Applier;
use crate::address::ObjectAddress;
use crate::config::ProvisionerKind;
use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::engine::graph::BoundProvisioner;
use crate::engine::run::{Place, Run};
use crate::engine::{Activity, Event};
use crate::value::Value;

/// The last lines of output, which an error quotes.
const QUOTED_LINES: usize = 40;

/// What one provisioner says, on its way to the observer.
pub(super) struct Transcript<'a> {
    run: &'a Run<'a>,
    address: &'a ObjectAddress,
    provisioner: ProvisionerKind,
    /// Whether an argument is sensitive or ephemeral, so that any line might give it away.
    pub is_hidden: bool,
    last_lines: VecDeque<String>,
}

impl Applier<'_> {
    /// Runs those of `provisioners` that are for this occasion, in order. None starts once the
    /// lock is lost or a write has failed, whatever its `on_failure` says. A request to stop lets
    /// them run, since a new object whose provisioners were skipped would have to be replaced.
    pub(super) async fn provision(
        &self,
        provisioners: &[BoundProvisioner],
        on_destroy: bool,
        address: &ObjectAddress,
        place: &Place<'_>,
    ) -> Result<(), Diagnostics> {
        for provisioner in provisioners.iter().filter(|p| p.block.on_destroy == on_destroy) {
            self.run.allow_provisioner(provisioner)?;
            let config = provisioner.config(place)?;
            self.run.engine.secrets.learn(&config);
            let mut connection = None;
            if provisioner.is_remote() {
                connection = provisioner.connection_config(place)?;
                connection.iter().for_each(|connection| self.run.engine.secrets.learn(connection));
            }
            self.lock.may_start_changes().await.map_err(|error| {
                Diagnostic::error("no further change was started").with_detail(error)
            })?;
            let kind = provisioner.block.kind;
            let finished = self.run.announce(address, Activity::Provision(kind), None);
            let result = self
                .execute(kind, address, &config, connection.as_ref())
                .await
                .map_err(|error| error.at(&provisioner.block.span));
            finished(result.is_ok(), None);
            match result {
                Err(error)
                    if provisioner.block.continue_on_failure
                        && !self.run.control.abort.is_cancelled() =>
                {
                    self.run.report([error.about(address).demoted()]);
                }
                result => result?,
            }
        }
        Ok(())
    }

    async fn execute(
        &self,
        provisioner: ProvisionerKind,
        address: &ObjectAddress,
        config: &Value,
        connection: Option<&Value>,
    ) -> Result<(), Diagnostic> {
        let is_hidden = config.marks_deep().any();
        let last_lines = VecDeque::new();
        let mut transcript =
            Transcript { run: &self.run, address, provisioner, is_hidden, last_lines };
        if is_hidden {
            transcript.show("(output suppressed due to a sensitive value in its configuration)");
        }
        let result = match provisioner {
            ProvisionerKind::LocalExec => self.local_exec(config, &mut transcript).await,
            _ => {
                Box::pin(self.run_remotely(provisioner, config, connection, &mut transcript)).await
            }
        };
        result.map_err(|failure| transcript.into_error(&failure))
    }
}

impl Transcript<'_> {
    /// A line of our own about what is being done.
    pub fn note(&self, line: &str) {
        if !self.is_hidden {
            self.show(&self.run.engine.secrets.scrub(line));
        }
    }

    /// A line that the command printed.
    pub fn output(&mut self, line: &str) {
        if !self.is_hidden {
            let line = self.run.engine.secrets.scrub(line);
            self.show(&line);
            self.last_lines.drain(..self.last_lines.len().saturating_sub(QUOTED_LINES - 1));
            self.last_lines.push_back(line);
        }
    }

    fn show(&self, line: &str) {
        let (address, provisioner) = (self.address, self.provisioner);
        self.run.notice(Event::Output { address, provisioner, line });
    }

    fn into_error(self, failure: &str) -> Diagnostic {
        let name = self.provisioner.name();
        let error = Diagnostic::error(format!("the {name} provisioner failed: {failure}"));
        if self.last_lines.is_empty() {
            return error;
        }
        error.with_detail(Vec::from(self.last_lines).join("\n"))
    }
}
