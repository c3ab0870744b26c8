//! One process of the daemon: the real pipeline and engine, with the model's parts around them.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::world::World;
use crate::address::ModulePath;
use crate::backend::{DEFAULT_WORKSPACE, Store, Surroundings};
use crate::config::Snapshot;
use crate::engine::{Control, Engine, Memo, Plan, Project, ProjectOptions, Secrets};
use crate::environment::Environment;
use crate::install::{InstallOptions, LockFileMode};
use crate::provider::Launch;
use crate::reconcile::cycle::{
    self, Context, CycleError, Fleet, Loader, Memory, OpenState, SourceState, StartedEngine,
};
use crate::reconcile::records::RecordCell;
use crate::reconcile::report::{Announced, RunReport, Trigger, next_view};
use crate::reconcile::upstreams::{DependencyWait, UpstreamOutputs, UpstreamSummary, Upstreams};
use crate::reconcile::{Definition, LeftState, View};
use crate::source::DestructiveAction;
use crate::stack::{Event, Fallback, Mode, Policy, Revision, StackSpec};
use crate::state::State;

const SPEC: &str = "
source: {git: {url: memory}}
ignoreDrift: [{match: m_thing.e, attributes: [value]}]
watch: [{match: m_thing.a, attributes: [tags_all]}]
rules:
  - {match: m_thing.b, when: 'endswith(try(after.value, \"\"), \"/2\")', then: deny}
  - {match: m_thing.b, cause: drift, then: approve}
  - {match: m_thing.f, actions: [update], cause: config, then: approve}";

const CHECK: &str = "check \"a\" {\nassert {\ncondition = m_thing.a.value == \"a\"\nerror_message = \"No.\"\n}\n}\n";

/// One commit of the stack. Each number counts the edits made to one resource or setting.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Commit {
    pub id: u32,
    pub account: u32,
    pub b: u32,
    pub c: u32,
    pub d: u32,
    /// Edits of an attribute under `ignoreDrift`.
    pub e: u32,
    pub comment: u32,
    /// Edits of a file that only the data source reads.
    pub code: u32,
    pub has_typo: bool,
    /// Whether the provider has a default tag, which it puts on `c`.
    pub has_default_tag: bool,
    /// Whether `c` has `prevent_destroy`, and a `check` block looks at `a`.
    pub has_guards: bool,
}

impl Commit {
    /// The configuration. `b` depends on `a`, whose drift is ignored. An edit of `d` replaces `d`
    /// and `e`.
    fn text(&self) -> String {
        let Self { account, b, c, d, e, comment, .. } = self;
        let thing = |resource: &str, name: &str, value: &str, more: &str| {
            format!(
                "resource \"m_thing\" \"{resource}\" {{\nname = \"{name}\"\nvalue = \"{value}\"\n{more}}}\n"
            )
        };
        let tag = if self.has_default_tag { "team" } else { "" };
        let guard = |text| if self.has_guards { text } else { "" };
        [
            format!(
                "# {comment}\nprovider \"m\" {{\naccount = \"{account}\"\ntag = \"{tag}\"\n}}\n"
            ),
            guard(CHECK).to_owned(),
            "data \"m_code\" \"code\" {}\n".to_owned(),
            thing("a", "a", "a", "lifecycle { ignore_changes = [value] }\n"),
            thing("b", "b", &format!("${{m_thing.a.value}}/{b}"), ""),
            thing("c", "c", &c.to_string(), guard("lifecycle { prevent_destroy = true }\n")),
            thing("d", &format!("d{d}"), "", ""),
            thing("e", "e${m_thing.d.id}", &e.to_string(), ""),
            (if self.has_typo { "locals { typo = nothing }\n" } else { "" }).to_owned(),
            thing("f", "f", "${data.m_code.code.value}", ""),
        ]
        .concat()
    }
}

pub struct Daemon {
    pub record: RecordCell,
    stack: Definition,
    disk: String,
    loader: CommitLoader,
    memory: Memory,
    pub observer: Observer,
}

/// The view and the events that the stack has published.
#[derive(Default)]
pub struct Observer {
    pub view: Mutex<View>,
    pub events: Mutex<Vec<Event>>,
    announced: Mutex<Announced>,
}

struct ModelFleet<'a> {
    observer: &'a Observer,
    stack: &'a Definition,
    awaits_dependency: bool,
}

struct CommitLoader {
    world: World,
    root: PathBuf,
    store: Store,
    commit: Commit,
    planned: Option<Commit>,
    /// The newest commit, while the planned commit stands in for it.
    newest: Option<Commit>,
    engine: Option<Arc<Engine>>,
    memo: Arc<Memo>,
}

impl Daemon {
    /// Starts a process. `disk` names the directory of its journals.
    pub fn start(world: &World, root: &Path, disk: &str) -> Self {
        let mut spec: StackSpec = serde_yaml::from_str(SPEC).unwrap();
        spec.approvals = world.get().approvals;
        let around = Surroundings::new(root.to_owned(), Environment::default(), disk.into());
        Self {
            record: RecordCell::new("web", Arc::new(world.clone())),
            stack: Definition::new("web", spec, root.to_owned()),
            disk: disk.to_owned(),
            loader: CommitLoader {
                world: world.clone(),
                root: root.to_owned(),
                store: Store::over(Box::new(world.clone()), DEFAULT_WORKSPACE, &around),
                commit: Commit::default(),
                planned: None,
                newest: None,
                engine: None,
                memo: Arc::default(),
            },
            memory: Memory::default(),
            observer: Observer::default(),
        }
    }

    /// Runs one cycle. `commits` must be indexed by their ids.
    pub async fn cycle(&mut self, commits: &[Commit], awaits_dependency: bool, now: Timestamp) {
        let stop = CancellationToken::new();
        self.loader.world.get().stop = stop.clone();
        let record = self.record.get().await.unwrap();
        let planned = record.planned_revision().map(|id| id.parse::<usize>().unwrap());
        self.loader.planned = planned.map(|id| commits[id].clone());
        self.loader.commit = commits.last().unwrap().clone();
        self.loader.newest = None;
        let Self { record, stack, disk, loader, memory, observer } = self;
        let fleet = ModelFleet { observer, stack, awaits_dependency };
        let context = Context {
            actor: None,
            run_id: &now.to_string(),
            trigger: Trigger::Timer,
            stack,
            policy: Policy {
                spec: &stack.spec,
                mode: Mode::Safe,
                max_mode: Mode::Auto,
                destroying: false,
            },
            interval: Duration::from_secs(60),
            record,
            fleet: &fleet,
            disk,
            // In the model no colleague's run is ever half done, so a finding needs no second cycle
            // to confirm it.
            once: true,
            control: Control {
                parallelism: 1,
                stop,
                abandon_replacements: Some(CancellationToken::new()),
                ..Control::default()
            },
            clock: &|| now,
        };
        fleet.publish(&cycle::run(&context, loader, memory).await);
    }
}

impl ModelFleet<'_> {
    fn publish(&self, report: &RunReport) {
        let mut announced = self.observer.announced.lock().unwrap();
        let (next, events) = announced.next(report, self.stack, Mode::Safe);
        *announced = next;
        self.observer.events.lock().unwrap().extend(events);
        let mut view = self.observer.view.lock().unwrap();
        *view = next_view(&view, report, self.stack, Mode::Safe);
    }
}

#[async_trait]
impl Fleet for ModelFleet<'_> {
    fn dependency_cycle(&self) -> Option<Vec<String>> {
        None
    }

    fn has_dependants(&self) -> bool {
        false
    }

    fn upstreams(&self, _: &SourceState) -> Result<Upstreams, DependencyWait> {
        let wait = self.awaits_dependency.then(|| "waiting for the stack network".to_owned());
        let summary = UpstreamSummary { wait, ..UpstreamSummary::default() };
        Ok(Upstreams { summary, ..Upstreams::default() })
    }

    async fn check_dependencies(&self, _: &SourceState) {}

    async fn claim_state(&self, _: &str) -> Result<(), CycleError> {
        Ok(())
    }

    async fn state_under_former_name(&self, _: &str) -> Result<Option<LeftState>, CycleError> {
        Ok(None)
    }

    fn applying(&self, report: &RunReport) {
        self.publish(report);
    }
}

impl CommitLoader {
    fn new_engine(&self, text: &str) -> Engine {
        let root = self.root.clone();
        let install = InstallOptions {
            root: root.clone(),
            data_dir: root.join("data"),
            modules_dir: None,
            cache_dir: root.join("cache"),
            plugin_dirs: vec![root.clone()],
            registry: None,
            modules: Default::default(),
            env: Environment::default(),
            fetch: false,
            upgrade: false,
            lock_file: LockFileMode::Update,
            progress: None,
        };
        let options = ProjectOptions {
            install,
            workspace: DEFAULT_WORKSPACE.into(),
            variables: Vec::new(),
            cwd: root.clone(),
            confined_to: Vec::new(),
            allow_provisioners: false,
            overlay: None,
        };
        let snapshot = Snapshot {
            names: Default::default(),
            modules: [(ModulePath::root(), ".".into())].into(),
            files: [(".".into(), [("main.tf".into(), text.into())].into())].into(),
        };
        let mut project = Project::restore(options, snapshot).unwrap();
        project.config.fill_hosts(&|provider| provider.with_host("example.org"));
        let launch = Launch {
            root,
            env: Environment::default(),
            plugins: Default::default(),
            host_reader: Default::default(),
        };
        project.into_engine(&launch, Arc::new(self.world.clone()))
    }
}

#[async_trait]
impl Loader for CommitLoader {
    async fn read_source(&mut self, _: bool) -> Result<SourceState, CycleError> {
        self.world.get().code = self.commit.code.to_string();
        Ok(self.source().unwrap())
    }

    async fn open(&mut self, _: &UpstreamOutputs, _: bool) -> Result<OpenState, CycleError> {
        let text = self.commit.text();
        let engines = &mut self.world.get().engines;
        let engine = engines.entry(text).or_insert_with_key(|text| Arc::new(self.new_engine(text)));
        self.engine = Some(engine.clone());
        Ok(OpenState { store: self.store.clone(), directory: None, origin: None, init_dir: None })
    }

    async fn start(&mut self, _: &State) -> Result<StartedEngine, CycleError> {
        let engine = self.engine().unwrap();
        let memo = self.memo.clone();
        Ok(StartedEngine { engine, memo, explain: Default::default() })
    }

    async fn revision(&mut self, _: &Plan) -> Result<Revision, CycleError> {
        let name = self.commit.id.to_string();
        let inputs = format!("{:?}", Commit { id: 0, code: 0, ..self.commit.clone() });
        let fallback = self.newest.as_ref().map(|_| Fallback::Corrects);
        Ok(Revision {
            tree: Some(name.clone()),
            name,
            files: inputs.clone(),
            inputs,
            hooks: None,
            fallback,
        })
    }

    async fn wait_until_files_settle(&self, _: DestructiveAction) -> Result<(), CycleError> {
        Ok(())
    }

    async fn fall_back(&mut self, _: Fallback) -> Result<bool, CycleError> {
        let planned = self.planned.take_if(|planned| *planned != self.commit);
        self.newest = planned.map(|planned| std::mem::replace(&mut self.commit, planned));
        Ok(self.newest.is_some())
    }

    fn note_planned(&mut self) {}

    fn source(&self) -> Option<SourceState> {
        Some(SourceState {
            revision: self.newest.as_ref().unwrap_or(&self.commit).id.to_string(),
            commit: None,
            first_seen: Instant::now(),
            error: self.world.get().remote_is_down.then(|| "cannot fetch".into()),
            has_other_workspace: false,
        })
    }

    fn engine(&self) -> Option<Arc<Engine>> {
        self.engine.clone()
    }

    fn secrets(&self) -> Arc<Secrets> {
        Arc::default()
    }
}
