//! `StackSet` objects: a task for each scans its source, and keeps its `Stack` objects equal to
//! what is found there.

mod children;
mod object;
mod task;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{Config, Event, watcher};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use self::object::SetObject;
pub use self::object::{SET_KIND, SET_PLURAL, SetStatus};
use super::Shared;
use super::watch::{WATCH_SECONDS, api};

/// Never ends. Without a namespace it follows all.
pub async fn follow(shared: &Arc<Shared>, namespace: Option<&str>) {
    let config = Config { label_selector: shared.settings.selector.clone(), ..Config::default() };
    let api = api::<SetObject>(&shared.client, namespace);
    let mut events = watcher(api, config.timeout(WATCH_SECONDS)).default_backoff().boxed();
    // By uid.
    let mut tasks: BTreeMap<String, (watch::Sender<SetObject>, AbortOnDropHandle<()>)> =
        BTreeMap::new();
    let mut listed = Vec::new();
    let mut has_warned = false;
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitDone) => {
                tasks.retain(|uid, _| listed.contains(uid));
                has_warned = false;
            }
            Ok(Event::Delete(set)) => drop(tasks.remove(set.uid())),
            Ok(Event::InitApply(set) | Event::Apply(set)) => {
                let uid = set.uid().to_owned();
                if !listed.contains(&uid) {
                    listed.push(uid.clone());
                }
                if set.is_deleted() {
                    tasks.remove(&uid);
                } else if let Some((sender, _)) = tasks.get(&uid) {
                    sender.send_replace(set);
                } else {
                    let (sender, receiver) = watch::channel(set);
                    let task = tokio::spawn(task::run(shared.clone(), receiver));
                    tasks.insert(uid, (sender, AbortOnDropHandle::new(task)));
                }
            }
            // Helm does not add a new definition in an upgrade, and Stacks work without this one.
            Err(error) if !std::mem::replace(&mut has_warned, true) => tracing::warn!(
                "cannot watch StackSets; if their definition is missing, apply the output of \
                 `undrift crd stackset`: {error}"
            ),
            Err(_) => {}
        }
    }
}
