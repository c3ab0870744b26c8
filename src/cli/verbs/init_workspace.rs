//! The workspace that `init` leaves selected, where a backend's settings restrict the choice.

use crate::backend::{DEFAULT_WORKSPACE, Settings, WorkspaceChoice};
use crate::cli::Fallible;
use crate::cli::backend_record::Record;
use crate::cli::context::Context;
use crate::diagnostic::Diagnostic;

/// The workspace to start from in the `new` backend, without asking it. A selection that only
/// repeats the name in a `cloud` block ends with that block.
pub fn carried_over(context: &Context, new: &Settings) -> String {
    let old = Record::read(&context.data).ok().flatten().and_then(|it| it.settings().ok());
    let old = old.map(|settings| settings.workspace_choice(&context.env));
    match (old, new.workspace_choice(&context.env)) {
        _ if context.env.get("TF_WORKSPACE").is_some() => context.workspace.clone(),
        (_, WorkspaceChoice::Only(name)) => name,
        (Some(WorkspaceChoice::Only(_)), WorkspaceChoice::Any) => DEFAULT_WORKSPACE.to_owned(),
        _ => context.workspace.clone(),
    }
}

/// Creates the workspace that the settings name, or finds `wanted` among those that they allow.
/// None if a person has yet to choose.
pub async fn settle(
    context: &Context,
    settings: &Settings,
    wanted: String,
) -> Fallible<Option<String>> {
    let store = context.open(settings, &wanted).await?;
    match settings.workspace_choice(&context.env) {
        WorkspaceChoice::Only(_) => store.register_workspace().await?,
        WorkspaceChoice::Listed if context.env.get("TF_WORKSPACE").is_none() => {
            return Ok(choose(context, wanted, store.workspaces().await?));
        }
        WorkspaceChoice::Listed | WorkspaceChoice::Any => {}
    }
    Ok(Some(wanted))
}

fn choose(context: &Context, wanted: String, mut names: Vec<String>) -> Option<String> {
    if names.contains(&wanted) {
        return Some(wanted);
    }
    // A selection that has gone is never exchanged for another workspace's state.
    if names.len() == 1 && wanted == DEFAULT_WORKSPACE {
        return names.pop();
    }
    let warning = Diagnostic::warning("none of the backend's workspaces is selected").with_detail(
        "Run `undrift workspace list`, then `undrift workspace select` or `undrift workspace new`.",
    );
    context.terminal.report([&warning]);
    None
}

/// Keeps the choice for later commands, unless `TF_WORKSPACE` makes it.
pub fn remember(context: &Context, workspace: &str) -> Fallible {
    if workspace != context.workspace && context.env.get("TF_WORKSPACE").is_none() {
        context.data.select(workspace)?;
        context.terminal.say(format_args!("- Selected the workspace \"{workspace}\""));
    }
    Ok(())
}
