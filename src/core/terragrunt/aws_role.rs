//! Assumes a unit's `iam_role`, and finds the AWS identity that its functions report.

use super::Result;
use super::context::Document;
use super::effects::Effects;
use crate::backend::{AwsIdentity, Surroundings};
use crate::diagnostic::{Diagnostic, Span};
use crate::environment::Environment;

/// Puts the credentials of the unit's `iam_role` in `env`, and returns when they expire.
pub fn assume_role(
    effects: &Effects,
    document: &Document,
    env: &mut Environment,
) -> Result<Option<jiff::Timestamp>> {
    let Some((role, span)) = find_role(effects, document)? else { return Ok(None) };
    let surroundings = surroundings_of(effects, document, env);
    let assumed = effects.block_on(crate::backend::assume_aws_role(&role, &surroundings))?;
    let failed = |cause| Diagnostic::error("cannot assume iam_role").at(&span).with_detail(cause);
    let assumed = assumed.map_err(failed)?;
    for (name, text) in assumed.variables {
        effects.request.secrets.learn_entry(name, &text);
        env.set(name, text);
    }
    Ok(assumed.expires)
}

pub fn aws_identity(
    effects: &Effects,
    document: &Document,
    with_alias: bool,
) -> Result<AwsIdentity> {
    // If the environment has keys, Terragrunt reports their identity and ignores `iam_role`.
    // The identity may be part of the state's name, so undrift must report the same one.
    let has_keys = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
        .iter()
        .all(|name| document.session.env.get(name).is_some());
    let role = if has_keys { None } else { find_role(effects, document)?.map(|(role, _)| role) };
    let key = (role.as_ref().map(|role| role.arn.clone()), with_alias);
    if let Some(known) = effects.identities.borrow().get(&key) {
        return Ok(known.clone());
    }
    let surroundings = surroundings_of(effects, document, &document.session.env);
    let request = crate::backend::aws_identity(role.as_ref(), with_alias, &surroundings);
    let identity = effects.block_on(request)?.map_err(Diagnostic::error)?;
    effects.identities.borrow_mut().insert(key, identity.clone());
    Ok(identity)
}

fn surroundings_of(effects: &Effects, document: &Document, env: &Environment) -> Surroundings {
    Surroundings {
        root: document.dir.clone(),
        env: env.clone(),
        ..effects.request.surroundings.clone()
    }
}

fn find_role(
    effects: &Effects,
    document: &Document,
) -> Result<Option<(crate::backend::AwsRole, Span)>> {
    if effects.is_finding_role.replace(true) {
        return Ok(None);
    }
    // `iam_role` may refer to a local that is in the middle of asking for the account. Evaluate
    // it in a fresh document, where that is not a cycle.
    let session = document.session;
    let is_set = document.merged().top().0.iter().any(|file| file.has("iam_role"));
    let role = if is_set || session.env.get("TG_IAM_ASSUME_ROLE").is_some() {
        Document::read(session, &document.own.path, &document.original_dir)
            .and_then(|fresh| role_of(&fresh))
    } else {
        Ok(None)
    };
    effects.is_finding_role.set(false);
    role
}

fn role_of(document: &Document) -> Result<Option<(crate::backend::AwsRole, Span)>> {
    let top = document.merged().top();
    let text = |name, variable| -> Result<Option<String>> {
        if let Some(text) = document.session.env.get(variable) {
            return Ok(Some(text.to_owned()));
        }
        let texts =
            top.all(name)?.iter().map(|setting| setting.text()).collect::<Result<Vec<_>>>()?;
        Ok(texts.into_iter().rfind(|text| !text.is_empty()))
    };
    let Some(arn) = text("iam_role", "TG_IAM_ASSUME_ROLE")? else { return Ok(None) };
    let role = crate::backend::AwsRole {
        arn,
        seconds: text("iam_assume_role_duration", "TG_IAM_ASSUME_ROLE_DURATION")?,
        session_name: text("iam_assume_role_session_name", "TG_IAM_ASSUME_ROLE_SESSION_NAME")?,
        web_identity_token: text(
            "iam_web_identity_token",
            "TG_IAM_ASSUME_ROLE_WEB_IDENTITY_TOKEN",
        )?,
    };
    let span =
        top.get("iam_role")?.map_or_else(|| document.own.body.span.clone(), |setting| setting.span);
    Ok(Some((role, span)))
}
