//! Writes a state again that only a fallback can read, so that a new key takes effect although no
//! resource changes, and a later commit can drop the old one.

use super::load::LoadedStack;
use super::state::{seen, version};
use super::{Context, CycleError, Loader, lock};
use crate::source::Stake;
use crate::stack::{Findings, Mode, StateChange, Transition};
use crate::state::State;

/// Only a revision that is applied gets to set the key, and only one that was committed: under a
/// passphrase that someone is still typing, the state would be lost.
pub fn is_due(context: &Context<'_>, stack: &LoadedStack, findings: &Findings) -> bool {
    let store = &stack.state.store;
    let least_mode = if store.cipher().encrypts() { Mode::Safe } else { Mode::Auto };
    store.needs_reencryption()
        && context.policy.mode >= least_mode
        && context.policy.is_open(context.now())
        && findings.is_ready()
        && findings.revision.tree.is_some()
}

/// Gives the state as it is then stored.
pub async fn reencrypt(
    context: &Context<'_>,
    loader: &dyn Loader,
    stack: &LoadedStack,
    checked: &State,
    memory: &mut super::Memory,
) -> Result<State, CycleError> {
    loader.wait_until_files_settle(Stake::Replacement).await?;
    let held = lock::take(context, stack).await?;
    let written = async {
        if version(&held.guard.state()) != version(checked) {
            return Err(CycleError::StateMoved);
        }
        held.guard.reencrypt().await?;
        let seen = seen(&stack.state, &held.guard.state());
        Ok(context
            .record
            .advance(Transition::StateRead { seen, change: StateChange::None })
            .await?)
    };
    let written = written.await;
    let state = lock::release(context, stack, held, None, memory).await?;
    written?;
    tracing::info!("wrote the state with its new encryption method");
    Ok(state)
}
