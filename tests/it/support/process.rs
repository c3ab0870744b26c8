//! A program while it runs, and what it left when it ended.

use std::fmt;
use std::fs;
use std::io::Write;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{poll, wait_until};

/// A running program. Dropping it kills the program, and prints its output if the test is failing.
pub struct Running {
    command: String,
    child: Child,
    // Files, unlike pipes, never fill up and are not held open by a grandchild.
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        command.stdin(Stdio::piped());
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot run {line}: {error}"));
        Self { command: line, child, stdout, stderr }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn type_in(&mut self, text: &str) -> &mut Self {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
        self
    }

    pub fn signal(&mut self, signal: Signal) -> &mut Self {
        assert!(self.is_running(), "cannot signal a program that has ended");
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// The standard output and standard error so far.
    pub fn output(&self) -> String {
        text_of(&self.stdout) + &text_of(&self.stderr)
    }

    #[track_caller]
    pub fn wait_for_output(&mut self, text: &str) -> &mut Self {
        poll(|| (!self.is_running() || self.output().contains(text)).then_some(()));
        assert!(self.output().contains(text), "it never said {text:?}");
        self
    }

    /// Closes the program's input and waits for its end.
    #[track_caller]
    pub fn wait(&mut self) -> Finished {
        self.child.stdin = None;
        let status = poll(|| self.child.try_wait().unwrap()).expect("the program never ended");
        Finished {
            command: self.command.clone(),
            code: status.code(),
            stdout: text_of(&self.stdout),
            stderr: text_of(&self.stderr),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("$ {}\n{}", self.command, self.output());
        }
    }
}

fn text_of(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file.path()).unwrap_or_default()).into_owned()
}

/// A program that has ended, with its exit code and output.
#[must_use = "check how it ended"]
pub struct Finished {
    command: String,
    /// The exit code, or `None` if a signal ended the program.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    #[track_caller]
    pub fn ok(&self) -> &Self {
        self.exits(0)
    }

    /// Asserts that the program exited with 1 and printed this reason.
    #[track_caller]
    pub fn fails(&self, reason: &str) -> &Self {
        self.exits(1).says(reason)
    }

    /// Asserts that the standard output or the standard error contains `text`.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.mentions(text), "expected {text:?} from {self}");
        self
    }

    #[track_caller]
    pub fn never_says(&self, text: &str) -> &Self {
        assert!(!self.mentions(text), "did not expect {text:?} from {self}");
        self
    }

    fn mentions(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    /// The standard output of a run that must have succeeded.
    #[track_caller]
    pub fn text(&self) -> String {
        self.ok().stdout.clone()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self}"))
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "$ {} (exit {:?})\n{}{}", self.command, self.code, self.stdout, self.stderr)
    }
}

/// Stops a process, and waits until it has stopped. The signal reaches only one thread, and the
/// others go on working until the scheduler has run that thread.
pub fn freeze(id: Pid) {
    kill_process(id, Signal::STOP).unwrap();
    wait_until("every thread to stop", || {
        let mut threads = std::fs::read_dir(format!("/proc/{}/task", id.as_raw_pid())).unwrap();
        threads.all(|thread| {
            let status = std::fs::read_to_string(thread.unwrap().path().join("status"));
            status.is_ok_and(|text| text.contains("T (stopped)"))
        })
    });
}
