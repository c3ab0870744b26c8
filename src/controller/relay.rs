//! Tells this replica's reconciler about a Stack that others depend on and that it may not run.

use super::Shared;
use super::calls::{Fault, Outcome};
use super::object::Stack;
use super::records::Published;
use crate::reconcile::Upstream;

/// One for each name, so that older outputs never overtake newer ones.
#[derive(Default)]
pub struct Relay {
    /// The last that was heard.
    known: Option<Published>,
}

impl Relay {
    pub async fn pass_on(&mut self, shared: &Shared, key: &str, stale: bool) -> Outcome {
        let dependants = shared.directory.dependants(key);
        let stack = shared.directory.get(key).filter(|stack| stack.needs_running());
        let upstream = match stack {
            _ if dependants.is_empty() => {
                self.known = None;
                None
            }
            Some(stack) => {
                self.listen(shared, &stack, stale).await?;
                Some(self.upstream(&stack))
            }
            // Deleted together with a dependant, which needs the outputs for its own destroy.
            None => {
                let needed = dependants.iter().any(|it| it.deleting);
                let last = self.known.as_ref().filter(|_| needed);
                last.map(|it| Upstream { ready: false, ..it.upstream.clone() })
            }
        };
        shared.reconciler.set_elsewhere(key, upstream);
        Ok(())
    }

    async fn listen(&mut self, shared: &Shared, stack: &Stack, stale: bool) -> Outcome {
        if let Some(view) = shared.reconciler.view(&stack.key).filter(|it| it.generation > 0) {
            let (uid, generation) = (stack.uid.clone(), view.generation);
            self.known = Some(Published { uid, generation, upstream: view.upstream });
        } else if stale {
            match shared.records.published(&stack.key).await {
                // The record of a deleted Stack may go before we hear of the deletion.
                Ok(None) | Err(Fault::Refused(_)) => {
                    self.known.iter_mut().for_each(|it| it.upstream.ready = false);
                }
                published => self.known = published?,
            }
        }
        Ok(())
    }

    /// A Stack is not ready while its newest spec has yet to be tried.
    fn upstream(&self, stack: &Stack) -> Upstream {
        let known = self.known.as_ref().filter(|it| it.uid == stack.uid);
        Upstream {
            ready: known.is_some_and(|it| it.upstream.ready && it.generation >= stack.generation),
            outputs: known.and_then(|it| it.upstream.outputs.clone()),
            commits: known.map(|it| it.upstream.commits.clone()).unwrap_or_default(),
            depends_on: stack.dependencies.iter().cloned().collect(),
        }
    }
}
