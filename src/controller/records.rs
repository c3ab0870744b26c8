//! Each stack's record, in a Secret beside its Stack, and the claim that says who may run it.
//!
//! A replica runs a stack only while the Secret names its term. Every write checks that, so a
//! replica that has been replaced can record nothing, and therefore start no apply.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use k8s_openapi::ByteString;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, ListParams, PostParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde::{Deserialize, Serialize};

use super::calls::{Fault, Outcome, call};
use super::directory::Directory;
use super::election::{self, Term};
use super::object::Stack;
use super::record_parts::RecordParts;
use super::{names, origins, watch};
use crate::reconcile::{LeftState, RecordStore, Upstream};
use crate::stack::{Record, SeenState, Transition};
use crate::sync::lock;

const TYPE: &str = "undrift.dev/record";
const CLAIM: &str = "undrift.dev/claim";
const STACK: &str = "undrift.dev/stack";
/// A label: the digest of where the stack's state is.
const STATE: &str = "undrift.dev/state";
const RECORD: &str = "record";
const PUBLISHED: &str = "upstream.v1";
/// Half of what a Secret can hold, so that a record, or the index of its parts, always has room.
const PUBLISHED_BYTES: usize = 512 << 10;
const ATTEMPTS: usize = 5;

pub struct Records {
    client: Client,
    directory: Arc<Directory>,
    /// Those that are watched; `None` is all.
    namespaces: Vec<Option<String>>,
    /// By stack: the claim that we have made, or have tried to.
    claims: Mutex<HashMap<String, String>>,
    /// By stack: the state that was last marked with its origin.
    marked: Mutex<HashMap<String, SeenState>>,
}

/// What a stack tells its dependants on other replicas.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Published {
    pub uid: String,
    pub generation: i64,
    pub upstream: Upstream,
}

impl Records {
    pub fn new(client: Client, directory: Arc<Directory>, namespaces: Vec<Option<String>>) -> Self {
        Self { client, directory, namespaces, claims: Mutex::default(), marked: Mutex::default() }
    }

    /// Whether the record already names this term.
    pub async fn is_claimed(&self, stack: &str, term: &Term) -> Outcome<bool> {
        let secret = self.get(stack).await?;
        Ok(secret.is_some_and(|it| it.annotations().get(CLAIM) == Some(&term.to_string())))
    }

    /// Returns the term that has the stack, if it is another's and has not ended.
    pub async fn claim(&self, object: &Stack, term: &Term) -> Outcome<Option<Term>> {
        let stack = object.key.as_str();
        let (api, name) = self.place(stack);
        let mut secret = self.get(stack).await?.unwrap_or_default();
        let other = secret.annotations().get(CLAIM).and_then(|it| Term::parse(it));
        if let Some(other) = other.filter(|other| other != term)
            && self.lasts(&other).await?
        {
            return Ok(Some(other));
        }
        lock(&self.claims).insert(stack.to_owned(), term.to_string());
        // What took the record may have taken the state too, and only the status still tells of it.
        if value(&secret, RECORD).is_none() && object.status.stack.resources > 0 {
            set(&mut secret, RECORD, Some(Record::in_place_of_lost().to_bytes()));
        }
        secret.metadata.name = Some(name.clone());
        secret.type_ = Some(TYPE.into());
        secret.labels_mut().insert(names::MANAGED_BY.0.into(), names::MANAGED_BY.1.into());
        secret.annotations_mut().insert(STACK.into(), stack.into());
        secret.annotations_mut().insert(CLAIM.into(), term.to_string());
        let (purpose, how) = (format!("write the Secret {name:?}"), PostParams::default());
        match secret.metadata.resource_version {
            Some(_) => call(purpose, api.replace(&name, &how, &secret)).await?,
            None => call(purpose, api.create(&how, &secret)).await?,
        };
        Ok(None)
    }

    /// Asked after the claim was read. A term never comes back, so a no is final.
    async fn lasts(&self, term: &Term) -> Outcome<bool> {
        let leases = Api::<Lease>::namespaced(self.client.clone(), &term.namespace);
        match call("read another replica's Lease", leases.get_opt(&term.lease)).await {
            Ok(lease) => Ok(lease.as_ref().and_then(election::holder) == Some(&term.holder)),
            // Another installation's, which we may not see.
            Err(Fault::Refused(_)) => Ok(true),
            Err(fault) => Err(fault),
        }
    }

    pub fn has_claim(&self, stack: &str) -> bool {
        lock(&self.claims).contains_key(stack)
    }

    /// Ends our claim, if there is one. With `discard` the record goes too, unless it may tell
    /// of a lock or a create that a later Stack of this name must know about.
    pub async fn release(&self, stack: &str, discard: bool) -> Outcome {
        let (api, name) = self.place(stack);
        match self.ours(stack).await {
            Ok(secret)
                if discard
                    && let Ok(record) = self.record_in(stack, &secret).await
                    && is_disposable(record.as_deref()) =>
            {
                if let Some(state) = parse(record).as_ref().and_then(Record::state) {
                    origins::mark(&self.client, stack, state).await?;
                }
                let unchanged =
                    Preconditions { resource_version: secret.resource_version(), uid: None };
                let how = DeleteParams::default().preconditions(unchanged);
                call(format!("delete the Secret {name:?}"), api.delete(&name, &how)).await?;
            }
            Ok(_) => self.update(stack, |it| drop(it.annotations_mut().remove(CLAIM))).await?,
            Err(Fault::Refused(_)) => {}
            Err(fault) => return Err(fault),
        }
        lock(&self.claims).remove(stack);
        lock(&self.marked).remove(stack);
        Ok(())
    }

    /// Gives the record of a Stack whose directory has moved to the Stack that takes its place,
    /// before that one exists.
    pub async fn copy(&self, old: &str, new: &str) -> Outcome {
        let Some(source) = self.get(old).await? else { return Ok(()) };
        let Some(record) = parse(self.record_in(old, &source).await?) else { return Ok(()) };
        if record.open_run().is_some() {
            return Err(Fault::Refused(format!("the move of {old} waits for its apply to end")));
        }
        let record =
            record.after(Transition::Moved).map_err(|it| Fault::Refused(it.to_string()))?;
        if self.get(new).await?.is_some() {
            return Ok(());
        }
        let (api, name) = self.place(new);
        let mut secret = Secret { type_: Some(TYPE.into()), ..Secret::default() };
        secret.metadata.name = Some(name.clone());
        let parts = RecordParts { api: api.clone(), owner: &secret };
        let stored = parts.split(&record.to_bytes()).await?;
        set(&mut secret, RECORD, Some(stored));
        let purpose = format!("write the Secret {name:?}");
        call(purpose, api.create(&PostParams::default(), &secret)).await.map(drop)
    }

    pub async fn publish(&self, stack: &str, published: Option<&Published>) -> Outcome {
        let bytes = published.and_then(|it| serde_json::to_vec(it).ok());
        let fits = bytes.as_ref().is_none_or(|bytes| bytes.len() <= PUBLISHED_BYTES);
        self.update(stack, |it| set(it, PUBLISHED, bytes.clone().filter(|_| fits))).await?;
        let too_large = "the outputs are over 512 KiB, too large to pass to dependent Stacks";
        if fits { Ok(()) } else { Err(Fault::Refused(too_large.into())) }
    }

    pub async fn published(&self, stack: &str) -> Outcome<Option<Published>> {
        let secret = self.get(stack).await?;
        Ok(secret.and_then(|it| serde_json::from_slice(value(&it, PUBLISHED)?).ok()))
    }

    fn place(&self, stack: &str) -> (Api<Secret>, String) {
        let (namespace, name) = stack.split_once('/').unwrap_or_default();
        (Api::namespaced(self.client.clone(), namespace), names::record_secret(name))
    }

    async fn get(&self, stack: &str) -> Outcome<Option<Secret>> {
        let (api, name) = self.place(stack);
        match call(format!("read the Secret {name:?}"), api.get_opt(&name)).await? {
            Some(secret) if secret.type_.as_deref() != Some(TYPE) => Err(Fault::Refused(format!(
                "the Secret {name:?} is not undrift's, and has the name that this Stack's record \
                 needs; rename one of them"
            ))),
            secret => Ok(secret),
        }
    }

    async fn record_in(&self, stack: &str, secret: &Secret) -> Outcome<Option<Vec<u8>>> {
        let Some(stored) = value(secret, RECORD) else { return Ok(None) };
        RecordParts { api: self.place(stack).0, owner: secret }.join(stored).await.map(Some)
    }

    async fn ours(&self, stack: &str) -> Outcome<Secret> {
        let claim = lock(&self.claims).get(stack).cloned();
        let names_us =
            |it: &Secret| claim.is_some() && it.annotations().get(CLAIM) == claim.as_ref();
        let lost = || Fault::Refused("this replica no longer has the stack".into());
        self.get(stack).await?.filter(names_us).ok_or_else(lost)
    }

    async fn update(&self, stack: &str, edit: impl Fn(&mut Secret)) -> Outcome {
        let (api, name) = self.place(stack);
        let (purpose, how) = (format!("write the Secret {name:?}"), PostParams::default());
        let mut attempts = 1..ATTEMPTS;
        loop {
            let before = self.ours(stack).await?;
            let mut secret = before.clone();
            edit(&mut secret);
            if secret == before {
                return Ok(());
            }
            match call(&purpose, api.replace(&name, &how, &secret)).await {
                Err(Fault::Conflict(_)) if attempts.next().is_some() => {}
                outcome => return outcome.map(drop),
            }
        }
    }

    /// Keeps two Stacks on different replicas from sharing a state. Each says what it wants before
    /// it looks for others, so of two that come at once, at least one sees the other.
    async fn reserve(&self, stack: &str, digest: String) -> Outcome {
        self.update(stack, |it| drop(it.labels_mut().insert(STATE.into(), digest.clone()))).await?;
        let same_state = ListParams::default().labels(&format!("{STATE}={digest}"));
        for namespace in &self.namespaces {
            let api = watch::api::<Secret>(&self.client, namespace.as_deref());
            let records = call("list the records", api.list_metadata(&same_state)).await?;
            let users = records.iter().filter_map(|it| it.annotations().get(STACK));
            if let Some(other) =
                users.filter(|it| *it != stack).find_map(|it| self.directory.get(it))
            {
                self.update(stack, |it| drop(it.labels_mut().remove(STATE))).await?;
                let other = &other.key;
                return Err(Fault::Refused(format!("the stack {other:?} has the same state")));
            }
        }
        Ok(())
    }

    async fn write(&self, stack: &str, bytes: Vec<u8>) -> Outcome {
        let identity = |record: Option<Record>| Some(record?.state()?.identity.clone());
        let before = self.ours(stack).await?;
        if let Some(after) = identity(Record::parse(&bytes).ok()).filter(|it| !it.is_empty()) {
            let digest = names::digest(&after);
            // The label alone may be left from a look that was never finished.
            if identity(parse(self.record_in(stack, &before).await?)) != Some(after)
                || before.labels().get(STATE) != Some(&digest)
            {
                self.reserve(stack, digest).await?;
            }
        }
        let parts = RecordParts { api: self.place(stack).0, owner: &before };
        let obsolete =
            parts.replaced_by(value(&before, RECORD).unwrap_or_default(), &bytes).await?;
        let stored = parts.split(&bytes).await?;
        self.update(stack, |it| set(it, RECORD, Some(stored.clone()))).await?;
        parts.delete(obsolete).await;
        self.mark_origin(stack, &bytes).await;
        Ok(())
    }

    /// A failure must not fail the run, so it is tried again with the next write and the release.
    async fn mark_origin(&self, stack: &str, record: &[u8]) {
        let Some(state) = Record::parse(record).ok().and_then(|it| it.state().cloned()) else {
            return;
        };
        if state.lineage.is_empty() || lock(&self.marked).get(stack) == Some(&state) {
            return;
        }
        match origins::mark(&self.client, stack, &state).await {
            Ok(()) => drop(lock(&self.marked).insert(stack.to_owned(), state)),
            Err(fault) => tracing::warn!("{fault}"),
        }
    }
}

#[async_trait]
impl RecordStore for Records {
    async fn load(&self, stack: &str) -> Result<Option<Vec<u8>>, String> {
        let secret = self.ours(stack).await.map_err(|fault| fault.to_string())?;
        self.record_in(stack, &secret).await.map_err(|fault| fault.to_string())
    }

    async fn save(&self, stack: &str, bytes: Vec<u8>) -> Result<(), String> {
        self.write(stack, bytes).await.map_err(|fault| fault.to_string())
    }

    async fn states_of_origin(&self, stack: &str, origin: &str) -> Result<Vec<LeftState>, String> {
        origins::left_states(&self.client, stack, origin).await.map_err(|fault| fault.to_string())
    }
}

/// The command that ends a claim by hand.
pub fn how_to_free(stack: &Stack) -> String {
    let name = names::record_secret(&stack.name);
    format!("kubectl -n {} annotate secret {name} {CLAIM}-", stack.namespace)
}

fn value<'a>(secret: &'a Secret, key: &str) -> Option<&'a [u8]> {
    Some(&secret.data.as_ref()?.get(key)?.0)
}

fn set(secret: &mut Secret, key: &str, bytes: Option<Vec<u8>>) {
    match bytes {
        Some(bytes) => secret.data.get_or_insert_default().insert(key.into(), ByteString(bytes)),
        None => secret.data.as_mut().and_then(|data| data.remove(key)),
    };
}

fn parse(record: Option<Vec<u8>>) -> Option<Record> {
    Record::parse(&record?).ok()
}

/// A record that cannot be read, such as a newer undrift's, may tell of anything.
fn is_disposable(record: Option<&[u8]>) -> bool {
    record.is_none_or(|bytes| {
        Record::parse(bytes)
            .is_ok_and(|record| record.open_run().is_none() && record.unknown_outcomes().is_empty())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_that_cannot_be_read_outlives_its_stack() {
        assert!(is_disposable(None));
        assert!(is_disposable(Some(&Record::fresh().to_bytes())));
        for unreadable in [r#"{"version": 999}"#, "{", ""] {
            assert!(!is_disposable(Some(unreadable.as_bytes())), "{unreadable:?}");
        }
    }
}
