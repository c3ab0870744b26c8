//! What a job for `keep` works with while it runs in a stack's task.

use std::sync::Arc;

use crate::engine::Control;
use crate::reconcile::loader::{LoadCache, SourceLoader};
use crate::reconcile::{Definition, Entry, Shared};

pub struct JobContext<'a> {
    pub(super) shared: &'a Shared,
    pub(super) entry: &'a Entry,
    pub(super) stack: Arc<Definition>,
    pub(super) loader: SourceLoader<'a>,
    pub(super) control: Control,
}

impl<'a> JobContext<'a> {
    pub fn new(shared: &'a Shared, entry: &'a Entry, cache: &'a mut LoadCache) -> Self {
        let stack = entry.definition();
        let stop = entry.removed.child_token();
        let control = Control {
            parallelism: stack.spec.parallelism as usize,
            stop: stop.clone(),
            abort: stop.clone(),
            ..Control::default()
        };
        let loader = SourceLoader::new(shared, stack.clone(), &entry.record, cache, stop);
        Self { shared, entry, stack, loader, control }
    }
}
