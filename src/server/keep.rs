//! The API's route `keep`, which turns a stack's drift into a patch or a pull request.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};

use super::json_body::read_json;
use super::{ApiError, Server, ServerState};
use crate::auth::Principal;
use crate::reconcile::{KeepRequest, Kept, Refusal};

pub async fn keep(
    State(server): ServerState,
    principal: Principal,
    Path(name): Path<String>,
    body: Body,
) -> Result<Json<Kept>, ApiError> {
    let shape = r#"be empty, or have "addresses": ["ADDRESS"] and "pullRequest": true"#;
    let request = read_json(body, shape).await?;
    Ok(Json(server.keep(&name, request, &principal).await?))
}

impl Server {
    /// Keeps the drift of the stack `name`. The caller must have checked that `principal` may do
    /// so.
    pub(super) async fn keep(
        &self,
        name: &str,
        request: KeepRequest,
        principal: &Principal,
    ) -> Result<Kept, Refusal> {
        let stacks = self.stacks.clone();
        let stack = name.to_owned();
        let actor = principal.name.clone();
        // Run in a separate task, so that a client that disconnects cannot leave a pull request
        // without its pauses.
        let done = tokio::spawn(async move { stacks.keep(&stack, request, &actor).await }).await;
        let done = done.unwrap_or_else(|error| Err(Refusal::Unavailable(error.to_string())));
        let visible = self.visible_to(principal).await;
        let mut kept = done.map_err(|refusal| match refusal {
            Refusal::Failed(why) => Refusal::Failed(visible.redact_message(name, why)),
            refusal => refusal,
        })?;
        for value in &mut kept.not_kept {
            value.reason = visible.redact_message(name, std::mem::take(&mut value.reason));
        }
        Ok(kept)
    }
}
