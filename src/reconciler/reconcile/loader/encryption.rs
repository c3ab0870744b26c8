//! A stack's ciphers. They are cached, with the keys that they have obtained, while their settings
//! stay the same, so that a check derives no key and calls no key service.

use std::path::PathBuf;
use std::sync::Arc;

use super::SourceLoader;
use crate::backend::{StackKeySources, Surroundings};
use crate::config::encryption::EncryptionSettings;
use crate::engine::Programs;
use crate::environment::Environment;
use crate::provider;
use crate::reconcile::Confinement;
use crate::reconcile::cycle::CycleError;
use crate::state::encryption::Encryption;

/// The cache holds the ciphers of the newest revision, and of the revision that stands in while the
/// newest is broken.
const MAX_CACHED: usize = 2;

/// Everything that ciphers are made from, used as the cache key.
#[derive(PartialEq)]
pub struct EncryptionInputs {
    settings: EncryptionSettings,
    root: PathBuf,
    env: Environment,
    confinement: Option<Confinement>,
}

impl SourceLoader<'_> {
    pub(super) fn ciphers_for(
        &mut self,
        settings: EncryptionSettings,
    ) -> Result<Encryption, CycleError> {
        settings.values.iter().for_each(|value| self.secrets.learn(value));
        let files = self.files()?;
        let checkout = files.snapshot.checkout.clone();
        let (root, env) = match self.current_unit() {
            Some(unit) => (unit.root.clone(), unit.env.clone()),
            None => (files.snapshot.root.clone(), files.inputs.environment(self.inherited_env())),
        };
        let confinement = self.stack.resolved.confinement.clone();
        let inputs = EncryptionInputs { settings, root, env, confinement };
        let shared_env = self.inherited_env().clone();
        let kept = &mut self.cache.ciphers;
        let encryption = match kept.iter().position(|(known, _)| *known == inputs) {
            Some(position) => kept.remove(position).1,
            None => Encryption::new(
                &inputs.settings,
                Arc::new(key_sources(&inputs, checkout, shared_env)),
            ),
        };
        kept.insert(0, (inputs, encryption.clone()));
        kept.truncate(MAX_CACHED);
        Ok(encryption)
    }

    /// The ciphers of the configuration that this cycle uses.
    pub(super) fn current_ciphers(&self) -> Result<Encryption, CycleError> {
        match (&self.project, &self.cache.loaded) {
            (Some(project), _) => Ok(project.encryption.clone()),
            (None, Some(loaded)) => Ok(loaded.engine.encryption().clone()),
            (None, None) => Err(CycleError::Internal),
        }
    }
}

fn key_sources(
    inputs: &EncryptionInputs,
    checkout: PathBuf,
    shared_env: Environment,
) -> StackKeySources {
    let EncryptionInputs { root, env, confinement, .. } = inputs;
    let readable = |it: &Confinement| [std::slice::from_ref(&checkout), &it.readable].concat();
    let bounds = |it: &Confinement| provider::Confinement {
        writable: vec![checkout.clone()],
        readable: it.readable.clone(),
        ..provider::Confinement::default()
    };
    StackKeySources {
        surroundings: Surroundings {
            confined_to: confinement.as_ref().map(readable),
            shared_env,
            // Key sources keep no journal, so that directory is never touched.
            ..Surroundings::new(root.clone(), env.clone(), root.clone())
        },
        programs: Box::new(Programs {
            allowed: confinement.as_ref().is_none_or(|it| it.allow_provisioners),
            confinement: confinement.as_ref().map(bounds),
        }),
    }
}
