//! The keyed digests and approval ids that are made with a record's key.

use hmac::{Hmac, KeyInit, Mac};
use serde::Serialize;
use sha2::Sha256;

use super::Record;
use crate::stack::Subject;
use crate::state::State;

impl Record {
    /// A keyed hash of `content`, which reveals nothing about it to anyone without this record.
    pub fn digest(&self, content: &impl Serialize) -> String {
        let Ok(mut mac) = Hmac::<Sha256>::new_from_slice(self.key.as_bytes()) else {
            return String::new();
        };
        // Content that cannot be serialized gets a random digest, so that it never compares equal
        // to anything.
        let unique = |_| rand::random::<[u8; 32]>().to_vec();
        mac.update(&serde_json::to_vec(content).unwrap_or_else(unique));
        format!("{:.32}", hex::encode(mac.finalize().into_bytes()))
    }

    /// A shorter digest for what is stored for each of thousands of changes, because a record must
    /// fit in a Secret.
    pub(in crate::stack) fn short_digest(&self, content: &impl Serialize) -> String {
        shorten(&self.digest(content))
    }

    pub(in crate::stack) fn key_of(&self, subject: &Subject) -> String {
        self.short_digest(&subject.to_string())
    }

    /// A digest that is equal for two states that differ only in their serial, lineage or writer.
    pub fn digest_of_state(&self, state: &State) -> String {
        let content = State {
            outputs: state.outputs.clone(),
            resources: state.resources.clone(),
            ..State::default()
        };
        // A journal and a backend may lay out the same attributes differently.
        let document = content.to_bytes().ok().and_then(|it| serde_json::from_slice(&it).ok());
        self.digest(&document.unwrap_or(serde_json::json!(state.serial)))
    }

    /// The id by which a person approves `content`. Ids that are in use or have ended are skipped.
    pub fn approval_id_for(&self, content: &impl Serialize) -> String {
        let mut ids = (self.nonce..).map(|nonce| self.approval_id_with(nonce, content));
        ids.find(|id| !self.is_spent(id)).unwrap_or_default()
    }

    /// The id starts with a letter from a to d, so that YAML never reads it as a number.
    fn approval_id_with(&self, nonce: u64, content: &impl Serialize) -> String {
        let digest = self.digest(&(nonce, content));
        let letter = char::from(b'a' + digest.bytes().last().unwrap_or_default() % 4);
        format!("{letter}{digest:.11}")
    }

    /// The approval id for the changes with these `fingerprints`. `covers` is the digest of
    /// everything that approving them covers.
    ///
    /// The first release made an id from the fingerprints alone. An id that it left on offer stays
    /// valid as long as the files are those that it planned.
    pub(in crate::stack) fn approval_id_for_changes(
        &self,
        fingerprints: &[&str],
        covers: &str,
        files: &str,
    ) -> String {
        let still_stands = |id: &&String| match &self.approval_covers {
            Some(offered) => offered == covers,
            None => {
                **id == self.approval_id_for(&fingerprints)
                    && self.planned_files.as_deref() == Some(files)
            }
        };
        let offered = self.approval_id.as_ref().filter(still_stands);
        offered.cloned().unwrap_or_else(|| self.approval_id_for(&covers))
    }
}

pub(super) fn shorten(digest: &str) -> String {
    format!("{digest:.12}")
}
