//! `POST /keep`.

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};

use super::api::read_json;
use super::{Failure, Served, Server};
use crate::auth::Principal;
use crate::reconcile::{KeepRequest, Kept, Refusal};

pub async fn keep(
    State(server): Served,
    principal: Principal,
    Path(name): Path<String>,
    body: Body,
) -> Result<Json<Kept>, Failure> {
    let shape = r#"be empty, or have "addresses": ["ADDRESS"] and "pullRequest": true"#;
    let request = read_json(body, shape).await?;
    Ok(Json(server.keep(&name, request, &principal).await?))
}

impl Server {
    /// The caller has checked that `principal` may do this.
    pub(super) async fn keep(
        &self,
        name: &str,
        request: KeepRequest,
        principal: &Principal,
    ) -> Result<Kept, Refusal> {
        let stacks = self.stacks.clone();
        let stack = name.to_owned();
        let actor = principal.name.clone();
        // In a task of its own, so that a client that hangs up leaves no pull request without its pauses.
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
