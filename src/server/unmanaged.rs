//! The API's routes for the objects that no state holds.

use axum::Json;
use axum::extract::{Path, State};
use axum::response::{AppendHeaders, IntoResponse};

use super::{Failure, Served, Server};
use crate::auth::{Action, Principal};
use crate::reconcile::Refusal;
use crate::unmanaged::{Gap, ImportText, Report};

impl Server {
    /// It names no stack that `principal` may not view.
    pub(super) async fn unmanaged(
        &self,
        name: &str,
        principal: &Principal,
    ) -> Result<Report, Refusal> {
        let mut report = Report::clone(&*self.stacks.unmanaged(name).await?);
        report.gaps = Gap::visible(&report.gaps, |stack| principal.may(Action::View, stack));
        Ok(report)
    }
}

pub async fn objects(
    State(server): Served,
    principal: Principal,
    Path(name): Path<String>,
) -> Result<impl IntoResponse, Failure> {
    let report = server.unmanaged(&name, &principal).await?;
    let partial = report.is_partial().then_some(("undrift-partial", "true"));
    Ok((AppendHeaders(partial), Json(report.to_array())))
}

pub async fn report(
    State(server): Served,
    principal: Principal,
    Path(name): Path<String>,
) -> Result<Json<Report>, Failure> {
    Ok(Json(server.unmanaged(&name, &principal).await?))
}

pub async fn import_blocks(
    State(server): Served,
    principal: Principal,
    Path(name): Path<String>,
) -> Result<Json<ImportText>, Failure> {
    let mut blocks = server.stacks.import_blocks(&name).await?;
    blocks.gaps = Gap::visible(&blocks.gaps, |stack| principal.may(Action::View, stack));
    Ok(Json(blocks))
}
