//! The page that lists a stack's earlier states.

use axum::extract::{Path, State};
use maud::{Markup, html};

use super::session::Session;
use super::{Refused, frame, parts, refused, stack_path};
use crate::backend::{StateHistory, VersionSummary};
use crate::server::Served;

pub fn link(name: &str) -> String {
    stack_path(name).replacen("/stacks/", "/states/", 1)
}

pub async fn show(
    State(server): Served,
    session: Session,
    Path(name): Path<String>,
) -> Result<Markup, Refused> {
    let history = server.stacks.state_history(&name).await.map_err(refused)?;
    Ok(frame::page(&session, &format!("States of {name}"), None, page(&name, &history)))
}

fn page(name: &str, history: &StateHistory) -> Markup {
    let command = format!("undrift state rollback SERIAL --stack {}", shell_words::quote(name));
    html! {
        // Each view downloads every version, so the script must not fetch the page again.
        a #static .back href=(stack_path(name)) { "← " (name) }
        div.heading { h1 { "Earlier states" } }
        p.hint { "To go back to one, run " code { (command) } " on the daemon's machine." }
        @for warning in &history.warnings { p.notice.warn { (parts::sentence(warning)) } }
        @if history.versions.is_empty() { p.card.empty { "There is no state yet." } } @else {
            ul.card.rows { @for version in &history.versions { li { (row(version)) } } }
        }
    }
}

fn row(version: &VersionSummary) -> Markup {
    let forgets = &version.difference.forgets;
    html! {
        b { "Serial " (version.serial) }
        @if version.current { span.tag.good { "current" } }
        span.faint { "lineage " (format!("{:.8}", version.lineage)) }
        span.faint { (parts::counted(version.resources, "resource")) }
        @if version.time.is_some() { span.faint { (parts::time(version.time)) } }
        @if !forgets.is_empty() {
            details {
                summary { "Would forget " (parts::counted(forgets.len(), "object")) }
                @for address in forgets { div { code { (address) } } }
            }
        }
    }
}
