//! A temporary root module, with a home directory and an environment of its own.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{Finished, Running, inherited_variable};

/// The only variables that a program inherits from the test run. The lab exports them.
const LAB_VARIABLES: [&str; 13] = [
    "PATH",
    "UNDRIFT_PLUGIN_DIR",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_ENDPOINT_URL",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "HTTP_PROXY",
    "NO_PROXY",
    "PG_CONN_STR",
    "KUBECONFIG",
    "KUBE_CONFIG_PATH",
    "KUBECACHEDIR",
];

/// Programs that run often and briefly, and so are told to collect garbage late.
const GO_TOOLS: [&str; 4] = ["helm", "kubectl", "terraform", "tofu"];

/// A temporary directory. Programs start in its subdirectory `work`, and `../home` is their `HOME`.
pub struct Project {
    top: PathBuf,
    env: BTreeMap<String, OsString>,
    _removed_on_drop: TempDir,
}

impl Project {
    pub fn empty() -> Self {
        let dir = tempfile::Builder::new().prefix("undrift-test-").tempdir().unwrap();
        let top = dir.path().canonicalize().unwrap();
        let in_lab = inherited_variable("UNDRIFT_LAB").is_some();
        let env = LAB_VARIABLES
            .into_iter()
            .filter(|name| in_lab || *name == "PATH")
            .filter_map(|name| Some((name.to_owned(), inherited_variable(name)?.into())))
            .collect();
        let mut project = Self { top, env, _removed_on_drop: dir };
        fs::create_dir(project.root()).unwrap();

        // With a mirror as the only method, a plain `init` works and no tool asks a registry.
        let home = project.home();
        let mirror = project.env.get("UNDRIFT_PLUGIN_DIR").map_or(home.clone(), PathBuf::from);
        let method = format!("filesystem_mirror {{\npath = {mirror:?}\n}}");
        project.write(home.join("cli.tfrc"), format!("provider_installation {{\n{method}\n}}\n"));
        project
            .set_env("TF_CLI_CONFIG_FILE", home.join("cli.tfrc"))
            .set_env("HOME", home)
            .set_env("CHECKPOINT_DISABLE", "1")
            .set_env("AWS_EC2_METADATA_DISABLED", "true");
        // Without the lab's AWS, the provider must fail on loopback and not look for the real one.
        if in_lab && !project.env.contains_key("AWS_ENDPOINT_URL") {
            project.set_env("AWS_ENDPOINT_URL", "http://127.0.0.1:1");
        }
        project
    }

    /// A project with this `main.tf`.
    pub fn new(main: &str) -> Self {
        let project = Self::empty();
        project.write("main.tf", main);
        project
    }

    pub fn set_env(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.env.insert(name.to_owned(), value.as_ref().to_owned());
        self
    }

    pub fn unset_env(&mut self, name: &str) -> &mut Self {
        self.env.remove(name);
        self
    }

    pub fn root(&self) -> PathBuf {
        self.top.join("work")
    }

    pub fn home(&self) -> PathBuf {
        self.top.join("home")
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root().join(path)
    }

    /// Writes in one step, so that a running daemon never sees half a file.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(path);
        let draft = self.top.join(super::unique("draft-"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, content).unwrap();
        fs::rename(draft, path).unwrap();
        self
    }

    /// Writes an executable file by way of `install`. If this process opened the file, a child that
    /// another test is just starting could inherit the descriptor, and Linux refuses to run a file
    /// that is open for writing.
    #[track_caller]
    pub fn write_executable(&self, path: impl AsRef<Path>, content: &str) -> &Self {
        let draft = self.top.join(super::unique("draft-"));
        fs::write(&draft, content).unwrap();
        let mut install = self.command("install -D -m 755");
        Running::start(install.arg(draft).arg(self.path(path))).wait().ok();
        self
    }

    /// Replaces text in a file, and fails the test if the file lacks that text.
    #[track_caller]
    pub fn edit(&self, path: impl AsRef<Path>, from: &str, to: &str) -> &Self {
        let text = self.read(&path);
        assert!(text.contains(from), "no {from:?} in:\n{text}");
        self.write(path, text.replace(from, to))
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        self.try_read(&path).unwrap_or_else(|| panic!("cannot read {}", path.as_ref().display()))
    }

    pub fn try_read(&self, path: impl AsRef<Path>) -> Option<String> {
        fs::read_to_string(self.path(path)).ok()
    }

    #[track_caller]
    pub fn read_json(&self, path: impl AsRef<Path>) -> Value {
        serde_json::from_str(&self.read(path)).unwrap()
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.path(path).exists()
    }

    /// A file's permission bits.
    pub fn mode(&self, path: impl AsRef<Path>) -> u32 {
        fs::metadata(self.path(path)).unwrap().permissions().mode() & 0o777
    }

    /// Removes a file or a whole directory.
    pub fn remove(&self, path: impl AsRef<Path>) -> &Self {
        let path = self.path(path);
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }.unwrap();
        self
    }

    /// A command line, split as a shell would. The program `undrift` is the one under test.
    pub fn command(&self, line: &str) -> Command {
        let words = shell_words::split(line).unwrap();
        let (program, arguments) = words.split_first().unwrap();
        let is_go_tool = GO_TOOLS.contains(&program.as_str());
        let program = if program == "undrift" { env!("CARGO_BIN_EXE_undrift") } else { program };
        let mut command = Command::new(program);
        command.args(arguments).current_dir(self.root()).env_clear().envs(&self.env);
        if is_go_tool {
            command.env("GOGC", "400");
        }
        command
    }

    /// Starts a command line in the background.
    pub fn start(&self, line: &str) -> Running {
        Running::start(&mut self.command(line))
    }

    /// Runs a command line to its end, with nothing on its input.
    #[track_caller]
    pub fn run(&self, line: &str) -> Finished {
        self.start(line).wait()
    }

    #[track_caller]
    pub fn undrift(&self, arguments: &str) -> Finished {
        self.run(&format!("undrift {arguments}"))
    }

    #[track_caller]
    pub fn tofu(&self, arguments: &str) -> Finished {
        self.run(&format!("tofu {arguments}"))
    }

    #[track_caller]
    pub fn terraform(&self, arguments: &str) -> Finished {
        self.run(&format!("terraform {arguments}"))
    }
}
