//! Tests of what only an adapter can ask of the reconciler, and of behaviour that depends on time.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::json;
use tempfile::TempDir;
use tokio::time::sleep;

use super::*;
use crate::environment::Environment;
use crate::stack::{Mode, Output, Phase, Platform, Status};

const MINUTE: Duration = Duration::from_secs(60);
const FILE: &str = "resource \"undrift_file\" \"a\" {\n path = \"a\"\n content = \"1\"\n}\n";

struct Fleet {
    reconciler: Reconciler,
    dir: TempDir,
}

impl Fleet {
    fn start(adjust: impl FnOnce(&mut Options)) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let env = Environment::from_iter([("PATH", "/usr/bin:/bin")]);
        let mut options = Options::new(dir.path().to_owned(), env);
        adjust(&mut options);
        Self { reconciler: Reconciler::start(options).unwrap(), dir }
    }

    async fn run(&self, definition: &Definition) -> Status {
        self.reconciler.put(definition.clone());
        self.reconciler.reconcile_and_wait(&definition.name, "admin").await.unwrap()
    }

    /// The path of a file in the working directory of the stack `web`.
    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join("stacks/web/checkout").join(name)
    }

    fn read(&self, name: &str) -> Option<String> {
        std::fs::read_to_string(self.path(name)).ok()
    }
}

fn stack(main: &str, fields: &str) -> Definition {
    let source = json!({"inline": {"main.tf": main}});
    let spec = serde_yaml::from_str(&format!("{{source: {source}, {fields}}}")).unwrap();
    Definition::new("web", spec, "/".into())
}

fn confined(main: &str, fields: &str) -> Definition {
    let mut stack = stack(main, fields);
    stack.resolved.platform = Platform::Kubernetes;
    stack.resolved.confinement = Some(Confinement::default());
    stack
}

#[track_caller]
fn expect(status: &Status, phase: Phase, words: &str) {
    assert!(status.phase == phase && status.message.contains(words), "{status:#?}");
}

#[tokio::test(start_paused = true)]
async fn what_checks_skip_is_read_by_a_full_plan_within_ten_minutes() {
    let fleet = Fleet::start(|_| ());
    fleet.run(&stack(FILE, "skipCheck: ['*.a']")).await;
    for _ in 0..2 {
        std::fs::write(fleet.path("a"), "tampered").unwrap();
        sleep(7 * MINUTE).await;
        assert_eq!(fleet.read("a").unwrap(), "tampered");
        for _ in 0..4 * 60 {
            if fleet.read("a").unwrap() != "1" {
                sleep(MINUTE / 60).await;
            }
        }
        assert_eq!(fleet.read("a").unwrap(), "1");
        fleet.reconciler.reconcile_and_wait("web", "admin").await.unwrap();
    }
}

struct Panics;

#[async_trait]
impl RecordStore for Panics {
    async fn load(&self, stack: &str) -> Result<Option<Vec<u8>>, RecordStoreError> {
        assert_ne!(stack, "faulty");
        Ok(None)
    }

    async fn save(&self, _: &str, _: Vec<u8>) -> Result<(), RecordStoreError> {
        Ok(())
    }
}

#[tokio::test]
async fn a_panic_fails_one_cycle_of_one_stack() {
    let fleet = Fleet::start(|options| {
        options.records = Some(Arc::new(Panics));
        options.concurrency = 1;
    });
    let faulty = Definition { name: "faulty".into(), ..stack(FILE, "") };
    for _ in 0..2 {
        expect(&fleet.run(&faulty).await, Phase::Failed, "internal error");
        expect(&fleet.run(&stack(FILE, "")).await, Phase::InSync, "");
    }
    assert!(fleet.reconciler.is_alive().await);

    fleet.reconciler.remove("faulty").await;
    assert!(!fleet.reconciler.metrics().unwrap().contains("faulty"));
}

#[tokio::test]
async fn once_leadership_is_lost_no_further_change_starts() {
    let main = r#"
        resource "terraform_data" "gated" {
          provisioner "local-exec" { command = "touch begun; until [ -e go ]; do sleep 0.05; done" }
        }"#;
    let later = FILE.replace("\"1\"", "terraform_data.gated.id");
    let fleet = Fleet::start(|_| ());
    let web = stack(&(later + main), "");
    let depose = async {
        while fleet.read("begun").is_none() {
            sleep(Duration::from_millis(10)).await;
        }
        fleet.reconciler.set_leading(false);
        std::fs::write(fleet.path("go"), "").unwrap();
    };
    let (status, ()) = tokio::join!(fleet.run(&web), depose);
    expect(&status, Phase::Pending, "interrupted");
    assert_eq!((status.resources, fleet.read("a")), (1, None));
    assert!(matches!(fleet.reconciler.reconcile("web", "admin"), Err(Refusal::Unavailable(_))));

    fleet.reconciler.set_leading(true);
    expect(&fleet.run(&web).await, Phase::InSync, "");
    assert!(fleet.read("a").is_some());
}

#[tokio::test]
async fn a_destroy_needs_no_approval_unless_the_max_mode_says_so() {
    for max_mode in [Mode::Auto, Mode::Safe] {
        let fleet = Fleet::start(|options| options.max_mode = max_mode);
        let mut web = stack(FILE, "");
        fleet.run(&web).await;
        web.resolved.destroying = true;
        let status = fleet.run(&web).await;
        if max_mode == Mode::Safe {
            expect(&status, Phase::AwaitingApproval, "--max-mode");
            assert!(!fleet.reconciler.view("web").unwrap().destroyed);
            web.spec.approve = status.approval_id;
        }
        assert_eq!(fleet.run(&web).await.resources, 0);
        assert!(fleet.reconciler.view("web").unwrap().destroyed && fleet.read("a").is_none());
    }
}

#[tokio::test]
async fn the_outputs_of_a_stack_on_another_replica_arrive_with_their_marks() {
    let main = FILE.replace("\"1\"", "var.key") + "variable \"key\" {}";
    let fleet = Fleet::start(|_| ());
    let web = stack(&main, "mode: manual, varsFrom: [{stack: keys}]");
    expect(&fleet.run(&web).await, Phase::Blocked, "keys, which does not exist");

    let key = Output { value: "canary".into(), sensitive: true };
    let outputs = Some(Arc::new([("key".to_owned(), key)].into()));
    let mut notices = fleet.reconciler.subscribe();
    fleet
        .reconciler
        .set_elsewhere("keys", Some(Upstream { ready: true, outputs, ..Upstream::default() }));
    while fleet.reconciler.status("web").unwrap().phase == Phase::Blocked {
        notices.recv().await.unwrap();
    }
    let plan = fleet.reconciler.view("web").unwrap().plan;
    assert!(plan.text.contains("(sensitive value)") && !json!(plan).to_string().contains("canary"));

    fleet
        .reconciler
        .approve("web", plan.approval_id.as_ref().unwrap(), Vec::new(), String::new(), "admin")
        .await
        .unwrap();
    fleet.run(&web).await;
    assert_eq!(fleet.read("a").unwrap(), "canary");
    assert_eq!(*fleet.reconciler.view("web").unwrap().resources, ["undrift_file.a"]);
    assert!(fleet.reconciler.detail("web").unwrap().graph.contains_key("undrift_file.a"));
}

#[tokio::test]
async fn a_confined_author_is_refused_all_that_is_outside_the_source() {
    let fleet = Fleet::start(|_| ());
    let outside = fleet.dir.path().join("outside");
    std::fs::write(&outside, "").unwrap();
    let provisioner = "resource \"terraform_data\" \"p\" {\n provisioner \"local-exec\" { command = \"true\" }\n}";
    for (main, fields, words) in [
        (FILE.to_owned(), "env: {GIT_SSH_COMMAND: 'true'}", "may not set GIT_SSH_COMMAND"),
        (FILE.to_owned(), "env: {HOME: .}", "may not set HOME"),
        (FILE.to_owned(), "varFiles: [../../../outside]", "outside the stack's source"),
        (format!("output \"o\" {{ value = file({outside:?}) }}"), "", "outside the stack's source"),
        (
            format!("terraform {{\n backend \"local\" {{ path = {outside:?} }}\n}}"),
            "",
            "outside the stack's own",
        ),
        (
            FILE.replace("path = \"a\"", &format!("path = {outside:?}")),
            "",
            "outside the stack's source",
        ),
        (provisioner.to_owned(), "", "provisioner"),
    ] {
        expect(&fleet.run(&confined(&main, fields)).await, Phase::Failed, words);
    }
    assert_eq!(std::fs::read(outside).unwrap(), b"");
    expect(&fleet.run(&confined(FILE, "")).await, Phase::InSync, "");
}

#[tokio::test]
async fn all_that_comes_from_a_secret_is_sensitive() {
    let main = FILE.replace("\"1\"", "upper(var.a)")
        + &FILE.replace("\"a\"", "\"b\"").replace("\"1\"", "upper(var.b)");
    let fields =
        "mode: manual, varsFrom: [{secretRef: {name: s}}], envFrom: [{secretRef: {name: s}}]";
    let mut web = confined(&(main + "variable \"a\" {}\nvariable \"b\" {}"), fields);
    let data =
        [("a", "canary-a"), ("TF_VAR_b", "canary-b")].map(|(k, v)| (k.to_owned(), v.to_owned()));
    web.resolved.secrets.insert("s".into(), data.into());
    let fleet = Fleet::start(|_| ());
    assert_eq!(fleet.run(&web).await.changes.len(), 2);
    let plan = json!(fleet.reconciler.view("web").unwrap().plan).to_string();
    assert!(!plan.to_lowercase().contains("canary"), "{plan}");
}
