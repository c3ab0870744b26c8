//! What only a person at a terminal gets: colour, hidden input and a console that goes on.

use std::ffi::CStr;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use super::TWO_RESOURCES;
use crate::support::{Project, poll, wait_for};

/// A program with a pseudo-terminal for its three streams.
struct Terminal {
    child: Child,
    keyboard: File,
    shown: Arc<Mutex<Vec<u8>>>,
    reader: Option<JoinHandle<()>>,
}

/// Both ends of a new pseudo-terminal. Unlike those of `openpty`, they are close-on-exec from the
/// start, so no program of another test can keep them open.
#[expect(unsafe_code, reason = "the standard library has no pseudo-terminals")]
fn pseudo_terminal() -> [File; 2] {
    let open = |path: &str| {
        File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(path).unwrap()
    };
    let ours = open("/dev/ptmx");
    let mut name = [0_u8; 64];
    // SAFETY: the descriptor is open, and the buffer has the length that is given.
    unsafe {
        assert_eq!(libc::unlockpt(ours.as_raw_fd()), 0);
        assert_eq!(libc::ptsname_r(ours.as_raw_fd(), name.as_mut_ptr().cast(), name.len()), 0);
    }
    let theirs = open(CStr::from_bytes_until_nul(&name).unwrap().to_str().unwrap());
    [ours, theirs]
}

impl Terminal {
    fn start(mut command: Command) -> Self {
        let [keyboard, device] = pseudo_terminal();
        let end = || device.try_clone().unwrap();
        let child = command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        let shown = Arc::<Mutex<Vec<u8>>>::default();
        let mut source = keyboard.try_clone().unwrap();
        let sink = shown.clone();
        let reader = std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = source.read(&mut buffer) {
                sink.lock().unwrap().extend(&buffer[..count]);
            }
        });
        Self { child, keyboard, shown, reader: Some(reader) }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.shown.lock().unwrap()).replace("\r\n", "\n")
    }

    fn answer(mut self, question: &str, answer: &str) -> Self {
        let asked = poll(|| self.text().contains(question).then_some(()));
        assert!(asked.is_some(), "no {question:?} in:\n{}", self.text());
        self.keyboard.write_all(answer.as_bytes()).unwrap();
        self
    }

    fn exits(mut self, code: i32) -> String {
        let status = wait_for("the program's end", || self.child.try_wait().unwrap());
        self.reader.take().unwrap().join().unwrap();
        assert_eq!(status.code(), Some(code), "{}", self.text());
        self.text()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn colour_is_for_terminals_that_want_it() {
    let project = Project::new(TWO_RESOURCES);
    let plain = project.undrift("plan").ok().never_says("\x1b").text();
    let coloured = Terminal::start(project.command("undrift plan")).exits(0);
    assert!(coloured.contains("\x1b[32m+\x1b[0m resource"), "{coloured}");
    assert_eq!(regex::Regex::new("\x1b\\[[0-9]+m").unwrap().replace_all(&coloured, ""), plain);
    for (name, value) in [("NO_COLOR", "1"), ("TERM", "dumb"), ("TF_CLI_ARGS", "-no-color")] {
        let mut command = project.command("undrift plan");
        command.env(name, value);
        assert_eq!(Terminal::start(command).exits(0), plain, "{name}");
    }

    project.write("main.tf", "resource {");
    project.undrift("plan").exits(1).never_says("\x1b");
    assert!(Terminal::start(project.command("undrift plan")).exits(1).contains('\x1b'));
    for line in ["undrift plan -no-color", "undrift plan -no-color -no-such-flag"] {
        assert!(!Terminal::start(project.command(line)).exits(1).contains('\x1b'), "{line}");
    }
}

#[test]
fn a_sensitive_answer_is_not_echoed_but_the_approval_is() {
    let project = Project::new(
        "variable \"key\" { sensitive = true }\noutput \"o\" {\nvalue = var.key\nsensitive = true\n}",
    );
    let shown = Terminal::start(project.command("undrift apply"))
        .answer("var.key\n\n  Enter a value: ", "canary\n")
        .answer("approves.\n\n  Enter a value: ", "yes\n")
        .exits(0);
    assert!(shown.contains("Enter a value: yes") && !shown.contains("canary"), "{shown}");
    assert_eq!(project.undrift("output -raw o").text(), "canary");
}

#[test]
fn the_console_goes_on_after_an_error() {
    let project = Project::new(TWO_RESOURCES);
    let shown = Terminal::start(project.command("undrift console -no-color"))
        .answer("> ", "var.none\n")
        .answer("error", "max(6 * 7,\n1)\n")
        .answer("42\n", "exit\n")
        .exits(0);
    assert!(shown.contains("<console>:1:1"), "{shown}");
}
