//! Connects stacks to their forges. Stacks with the same settings share one client, and therefore
//! its rate limit.

use std::sync::{Arc, Mutex};

use super::{Definition, Reconciler};
use crate::forge::{self, Forge, ForgeError, ForgeLogin, ForgeResult, ForgeSettings};
use crate::source::{Credential, Origin};
use crate::sync::lock;

#[derive(Default)]
pub(super) struct Forges(Mutex<Vec<(ForgeSettings, Arc<dyn Forge>)>>);

impl Definition {
    /// Returns `None` if the stack's source names no forge.
    pub fn forge_settings(&self) -> ForgeResult<Option<ForgeSettings>> {
        let Some(spec) = self.spec.source.forge() else { return Ok(None) };
        // An invalid spec may name a file of the daemon's as its token, which the forge would be sent.
        if let Err(error) = self.spec.validate(self.resolved.platform) {
            return Err(ForgeError::Settings(format!("the stack is not valid: {error}")));
        }
        let Origin::Git(origin) = super::loader::origin(self) else { return Ok(None) };
        if let (Some(secret), None) = (&spec.secret_ref, &self.resolved.forge_credential) {
            let name = &secret.name;
            let key = spec.secret_key();
            let problem = format!("the Secret {name:?} does not exist, or has no key {key}");
            return Err(ForgeError::Settings(problem));
        }
        let file = spec.app.as_ref().map_or(&spec.token_file, |app| &app.private_key_file);
        let file = file.as_ref().map(|path| Credential::File(self.base.join(path)));
        let own = self.resolved.forge_credential.clone().map(Credential::Text).or(file);
        let login = match &spec.app {
            Some(app) => own.map(|private_key| ForgeLogin::GithubApp {
                id: app.id.clone().unwrap_or_default(),
                installation_id: app.installation_id,
                private_key,
            }),
            None => own.or(origin.credentials.token).map(ForgeLogin::Token),
        };
        let lacks_login = || ForgeError::Settings("needs a token, or an App's private key".into());
        let login = login.ok_or_else(lacks_login)?;
        Ok(Some(ForgeSettings { address: spec.address(&origin.url)?, login }))
    }
}

impl Reconciler {
    /// None if the stack's source names no forge.
    pub fn forge_of(&self, stack: &Definition) -> ForgeResult<Option<Arc<dyn Forge>>> {
        let Some(settings) = stack.forge_settings()? else { return Ok(None) };
        let mut forges = lock(&self.0.forges.0);
        if let Some((_, forge)) = forges.iter().find(|(known, _)| *known == settings) {
            return Ok(Some(forge.clone()));
        }
        let entries = self.0.entries();
        let in_use: Vec<_> =
            entries.iter().filter_map(|it| it.definition().forge_settings().ok()?).collect();
        forges.retain(|(known, _)| in_use.contains(known));
        let forge = forge::connect(&settings, &self.0.options.env)?;
        forges.push((settings, forge.clone()));
        Ok(Some(forge))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stack::Platform;

    #[test]
    fn only_a_stack_outside_kubernetes_may_sign_in_to_its_forge_with_a_file() {
        for git in [
            "forge: {kind: gitea, tokenFile: /token}",
            "forge: {kind: gitea}, tokenFile: /token",
            "forge: {kind: github, app: {id: '1', privateKeyFile: /key}}",
        ] {
            let spec = format!("source: {{git: {{url: 'https://forge.test/a/b', {git}}}}}");
            let mut stack =
                Definition::new("web", serde_yaml::from_str(&spec).unwrap(), "/".into());
            assert!(stack.forge_settings().unwrap().is_some(), "{git}");

            stack.resolved.platform = Platform::Kubernetes;
            let refusal = stack.forge_settings().err().unwrap().to_string();
            assert!(refusal.contains("names a file of the daemon's"), "{git}: {refusal}");
        }
    }
}
