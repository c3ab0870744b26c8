//! Rewrites a state that only a fallback encryption method can read. A new key then takes effect
//! even though no resource changes, and a later commit can drop the old key.

use super::load::LoadedStack;
use super::state::{seen, version};
use super::{Context, CycleError, Loader, lock};
use crate::source::DestructiveAction;
use crate::stack::{Findings, Mode, StateChange, Transition};
use crate::state::State;

/// Whether to re-encrypt now. The revision that sets the key must be fully applied, and must be
/// committed: a state encrypted with a half-typed passphrase would be lost.
pub fn is_due(context: &Context<'_>, stack: &LoadedStack, findings: &Findings) -> bool {
    let store = &stack.state.store;
    let least_mode = if store.cipher().encrypts() { Mode::Safe } else { Mode::Auto };
    store.needs_reencryption()
        && context.policy.mode >= least_mode
        && context.policy.is_open(context.now())
        && findings.is_ready()
        && findings.revision.tree.is_some()
}

/// Rewrites the state under the lock, and returns it as stored.
pub async fn reencrypt(
    context: &Context<'_>,
    loader: &dyn Loader,
    stack: &LoadedStack,
    checked: &State,
    memory: &mut super::Memory,
) -> Result<State, CycleError> {
    loader.wait_until_files_settle(DestructiveAction::Replacement).await?;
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
