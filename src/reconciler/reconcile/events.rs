//! The recent events of all stacks, in memory and in a file of JSON lines.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Mutex;

use super::commands::command_span;
use super::report::messages;
use super::{Notice, Shared};
use crate::disk::write_private;
use crate::stack::{Event, EventType, Reason, Suspension};
use crate::sync::lock;

const VERSION: u64 = 1;
const MAX_PER_STACK: usize = 1000;
const MAX_TOTAL: usize = 20_000;

pub(super) struct EventLog(Mutex<Log>);

struct Log {
    path: PathBuf,
    events: VecDeque<Event>,
    counts: HashMap<String, usize>,
    /// How many events the file holds. `None` if the file must be rewritten before anything is
    /// appended.
    lines: Option<usize>,
}

impl EventLog {
    /// Loads the log. Lines that cannot be parsed, such as one truncated by a crash, are skipped.
    pub fn open(path: PathBuf) -> io::Result<Self> {
        let bytes = std::fs::read(&path).unwrap_or_default();
        let lines = bytes.split(|byte| *byte == b'\n');
        let header = lines.clone().next().and_then(|line| serde_json::from_slice(line).ok());
        let version = header.and_then(|header: serde_json::Value| header.get("version")?.as_u64());
        // Refuse a newer format, because adding an event would rewrite the file without the lines
        // that could not be parsed.
        if let Some(newer) = version.filter(|version| *version > VERSION) {
            return Err(io::Error::other(format!(
                "{} is from a newer undrift, in format {newer}; upgrade undrift, or remove the file",
                path.display()
            )));
        }
        let mut log = Log { path, events: VecDeque::new(), counts: HashMap::new(), lines: None };
        lines.filter_map(|line| serde_json::from_slice(line).ok()).for_each(|it| log.push(it));
        Ok(Self(Mutex::new(log)))
    }

    pub fn recent(&self, stack: Option<&str>) -> Vec<Event> {
        let wanted = |event: &&Event| stack.is_none_or(|stack| event.stack == stack);
        lock(&self.0).events.iter().filter(wanted).cloned().collect()
    }

    fn add(&self, event: &Event) {
        let mut log = lock(&self.0);
        log.push(event.clone());
        if let Err(error) = log.store(event) {
            tracing::warn!("cannot keep an event in {}: {error}", log.path.display());
        }
    }
}

impl Log {
    fn push(&mut self, event: Event) {
        let count = self.counts.entry(event.stack.clone()).or_default();
        *count += 1;
        let oldest = if *count > MAX_PER_STACK {
            self.events.iter().position(|other| other.stack == event.stack)
        } else if self.events.len() >= MAX_TOTAL {
            Some(0)
        } else {
            None
        };
        if let Some(dropped) = oldest.and_then(|at| self.events.remove(at))
            && let Some(count) = self.counts.remove(&dropped.stack).filter(|count| *count > 1)
        {
            self.counts.insert(dropped.stack, count - 1);
        }
        self.events.push_back(event);
    }

    fn store(&mut self, event: &Event) -> io::Result<()> {
        let line = |event| serde_json::to_string(event).unwrap_or_default() + "\n";
        self.lines = Some(match self.lines.take() {
            Some(lines) if lines < 2 * self.events.len().max(MAX_PER_STACK) => {
                let mut file = std::fs::File::options().append(true).open(&self.path)?;
                file.write_all(line(event).as_bytes())?;
                lines + 1
            }
            _ => {
                let all: String = self.events.iter().map(line).collect();
                let header = serde_json::json!({"format": "undrift events", "version": VERSION});
                write_private(&self.path, format!("{header}\n{all}").as_bytes())?;
                self.events.len()
            }
        });
        Ok(())
    }
}

impl Shared {
    /// Emits the event for a change of the spec's field `suspend`, whose author is not known.
    pub fn announce_suspend_field(&self, stack: &str, suspended: bool) {
        if suspended {
            let message = Suspension::default().to_string();
            self.announce_command(stack, Reason::Suspended, message, None);
        } else {
            self.announce_command(stack, Reason::Resumed, messages::RESUMED.into(), None);
        }
    }

    /// Emits an event for something that happens to a stack outside of its runs.
    pub fn announce_command(
        &self,
        stack: &str,
        reason: Reason,
        message: String,
        actor: Option<&str>,
    ) {
        let event = Event::new(jiff::Timestamp::now(), stack, reason, message);
        let event = Event { actor: actor.map(str::to_owned), ..event };
        self.record_command(&event);
        command_span(stack).in_scope(|| self.announce(event));
    }

    /// Logs an event, stores it, and sends it to subscribers.
    pub fn announce(&self, event: Event) {
        let Event { reason, address, actor, message, .. } = &event;
        match event.kind {
            EventType::Normal => tracing::info!(%reason, address, actor, "{message}"),
            EventType::Warning => tracing::warn!(%reason, address, actor, "{message}"),
        }
        self.events.add(&event);
        self.notify(Notice::Event(event));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_noisy_stack_crowds_out_only_its_own_events_and_a_torn_line_loses_no_others() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("events.jsonl");
        let event = |stack: &str, number: usize| {
            Event::new(jiff::Timestamp::UNIX_EPOCH, stack, Reason::Created, number.to_string())
        };
        let log = EventLog::open(path.clone()).unwrap();
        log.add(&event("quiet", 0));
        (0..3 * MAX_PER_STACK).for_each(|number| log.add(&event("noisy", number)));
        std::fs::File::options().append(true).open(&path).unwrap().write_all(b"{\"ti").unwrap();
        EventLog::open(path.clone()).unwrap().add(&event("quiet", 1));

        let log = EventLog::open(path).unwrap();
        assert_eq!(log.recent(Some("quiet")), [event("quiet", 0), event("quiet", 1)]);
        let noisy = log.recent(Some("noisy"));
        assert_eq!((noisy.len(), &noisy[0]), (MAX_PER_STACK, &event("noisy", 2 * MAX_PER_STACK)));
    }
}
