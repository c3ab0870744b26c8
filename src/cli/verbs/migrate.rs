//! Copies the state of every workspace from one backend to another.

use super::refuse;
use crate::backend::{
    BackendError, DEFAULT_WORKSPACE, Holder, Locked, Settings, Store, WorkspaceChoice,
};
use crate::cli::Fallible;
use crate::cli::context::Context;
use crate::cli::flags::Locking;
use crate::state::State;

pub struct Migration {
    moves: Vec<Move>,
    /// Whether a workspace that is to be copied holds anything.
    pub has_state: bool,
}

struct Move {
    workspace: String,
    from: Store,
    to: Store,
}

pub struct Terms<'a> {
    pub locking: &'a Locking,
    /// Overwrite other state without asking.
    pub force: bool,
    /// Leave a backup in place of the source, which a later `init` could copy over newer state.
    pub empty_source: bool,
}

impl Migration {
    /// Fails, with nothing copied, if the new backend cannot hold one of the workspaces.
    pub async fn survey(context: &Context, from: &Settings, to: &Settings) -> Fallible<Self> {
        let mut migration = Self { moves: Vec::new(), has_state: false };
        let choices = [from, to].map(|settings| settings.workspace_choice(&context.env));
        for workspace in context.open(from, DEFAULT_WORKSPACE).await?.workspaces().await? {
            let from = context.open(from, &workspace).await?;
            let new_name = match &choices {
                [WorkspaceChoice::Only(_), WorkspaceChoice::Any | WorkspaceChoice::Only(_)] => {
                    DEFAULT_WORKSPACE.to_owned()
                }
                // A cloud block goes by full names, so a prefix's workspaces stay where they are.
                [_, WorkspaceChoice::Listed] if to.kind == "cloud" => {
                    from.hosted_workspace().await?.map_or(workspace.clone(), |hosted| hosted.name)
                }
                _ => workspace.clone(),
            };
            let holds = from.needs_recovery().await?
                || from.read().await?.is_some_and(|state| !state.is_empty());
            let to = match context.open(to, &new_name).await {
                Err(_) if !holds => continue,
                opened => opened?,
            };
            if from.identity() != to.identity() && (holds || workspace != DEFAULT_WORKSPACE) {
                if let Some(other) =
                    migration.moves.iter().find(|it| it.to.identity() == to.identity())
                {
                    return refuse(
                        format!(
                            "\"{}\" and \"{workspace}\" would become one workspace",
                            other.workspace
                        ),
                        "Nothing was copied. Move or delete one of them first.",
                    );
                }
                migration.has_state |= holds;
                migration.moves.push(Move { workspace, from, to });
            }
        }
        Ok(migration)
    }

    pub async fn run(&self, context: &Context, terms: Terms<'_>) -> Fallible {
        // All are copied before any is emptied, so that a failure leaves the old backend whole.
        for one in &self.moves {
            one.to.register_workspace().await?;
            let copy = async |state: State| {
                let onto = async |to: &Locked| one.copy(context, state, to, terms.force).await;
                context.locked(&one.to, terms.locking, "migration", onto).await
            };
            if one.from.runs_remotely().await? {
                copy(read_between_runs(&one.from).await?).await?;
                continue;
            }
            let locked = async |from: &Locked| copy(from.state()).await;
            context.locked(&one.from, terms.locking, "migration", locked).await?;
        }
        for one in self.moves.iter().filter(|_| terms.empty_source) {
            let empty = async |from: &Locked| {
                context.back_up(&one.workspace, from).await?;
                Ok(from.write(State::default()).await?)
            };
            context.locked(&one.from, terms.locking, "migration", empty).await?;
        }
        Ok(())
    }
}

/// The state of a workspace that undrift may not lock, unless someone is changing it.
async fn read_between_runs(store: &Store) -> Fallible<State> {
    if let Holder::Somebody(holder) = store.holder().await? {
        return Err(BackendError::Locked(holder).into());
    }
    Ok(store.read().await?.unwrap_or_default())
}

impl Move {
    async fn copy(&self, context: &Context, state: State, to: &Locked, force: bool) -> Fallible {
        let (present, workspace) = (to.state(), &self.workspace);
        if state.is_empty() {
            // This makes the workspace exist, and never puts nothing in place of something.
            return Ok(to.write(present).await?);
        }
        if !present.is_empty() && !present.same_content(&state) {
            let question = format!(
                "The new backend has other state for the workspace \"{workspace}\". Overwrite it?"
            );
            if !force && !context.confirm(&question, "-force-copy").await? {
                return refuse("not approved", "Give -reconfigure to use the state that is there.");
            }
            context.back_up(workspace, to).await?;
        }
        let serial = state.serial.max(present.serial.saturating_add(1));
        to.overwrite(State { serial, ..state }).await?;
        context.terminal.say(format_args!("- Copied the state of the workspace \"{workspace}\""));
        Ok(())
    }
}
