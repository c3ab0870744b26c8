//! Follows Stacks and StackSets, and the names of changing Secrets and ConfigMaps, into the directory.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use futures::{Stream, StreamExt};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::PartialObjectMeta;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{Config, Event, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::object::{Neighbour, Object, Stack};
use super::{Shared, flux, sets};
use crate::stack::FluxKind;

/// A watch is opened anew this often, which bounds how long a dead connection can hide changes.
pub const WATCH_SECONDS: u32 = 60;

/// Never ends. Without a namespace it follows all.
pub async fn follow(shared: &Arc<Shared>, namespace: Option<&str>) {
    tokio::join!(
        stacks(shared, namespace),
        sets::follow(shared, namespace),
        flux::follow(shared, namespace, FluxKind::GitRepository),
        flux::follow(shared, namespace, FluxKind::OciRepository),
        flux::follow(shared, namespace, FluxKind::Bucket),
        neighbours::<Secret>(shared, namespace, Neighbour::Secret),
        neighbours::<ConfigMap>(shared, namespace, Neighbour::ConfigMap),
    );
}

pub fn api<K>(client: &Client, namespace: Option<&str>) -> Api<K>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
{
    namespace.map_or_else(|| Api::all(client.clone()), |it| Api::namespaced(client.clone(), it))
}

async fn stacks(shared: &Shared, namespace: Option<&str>) {
    let config = Config { label_selector: shared.settings.selector.clone(), ..Config::default() };
    let mut events = events::<Object>(api(&shared.client, namespace), config).boxed();
    let (mut listed, mut first) = (Vec::new(), true);
    while let Some(event) = events.next().await {
        match event {
            Event::Init => listed.clear(),
            Event::InitApply(object) => listed.push(object.into()),
            Event::InitDone => {
                shared.directory.replace(namespace, std::mem::take(&mut listed));
                shared.unlisted.fetch_sub(usize::from(std::mem::take(&mut first)), SeqCst);
            }
            Event::Apply(object) => shared.directory.put(object.into()),
            Event::Delete(object) => shared.directory.remove(&Stack::from(object).key),
        }
    }
}

/// Receives only metadata, and keeps none of it. Those that a Stack names are read one by one.
async fn neighbours<K>(shared: &Shared, namespace: Option<&str>, named: fn(String) -> Neighbour)
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    K: Clone + DeserializeOwned + Debug + Send + 'static,
{
    let api = api::<PartialObjectMeta<K>>(&shared.client, namespace);
    let mut events = events(api, Config::default()).boxed();
    while let Some(event) = events.next().await {
        match event {
            Event::Init | Event::InitApply(_) => {}
            Event::InitDone => shared.directory.alarm_all(),
            Event::Apply(object) | Event::Delete(object) => {
                let namespace = object.namespace().unwrap_or_default();
                shared.directory.changed(&namespace, &named(object.name_any()));
            }
        }
    }
}

fn events<K>(api: Api<K>, config: Config) -> impl Stream<Item = Event<K>> + Send
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    watcher(api, config.timeout(WATCH_SECONDS)).default_backoff().filter_map(|event| {
        let logged = event.inspect_err(|e| tracing::warn!("cannot watch {}: {e}", K::plural(&())));
        std::future::ready(logged.ok())
    })
}
