//! Where a provider looks for its objects, and the reasons to doubt that this is the right place.

use serde::{Deserialize, Serialize};

use crate::engine::Destination;

/// Why objects that read as gone may still exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// Their provider has other settings or another identity than when it last found them.
    NewDestination,
    /// Most objects of one provider configuration are gone at once.
    ManyGone,
}

/// A [`Destination`] as the record stores it: keyed digests, which reveal nothing without the
/// record's key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KnownDestination {
    settings: String,
    credentials: String,
    tokens: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    account: Option<String>,
}

impl KnownDestination {
    pub(super) fn of(
        destination: &Destination,
        keyed_digest: impl Fn(&[u8; 32]) -> String,
    ) -> Self {
        Self {
            settings: keyed_digest(&destination.settings),
            credentials: keyed_digest(&destination.credentials),
            tokens: keyed_digest(&destination.tokens),
            account: destination.account.map(|account| keyed_digest(&account)),
        }
    }

    /// The digests that an approval covers. They leave out short-lived tokens, so that renewing a
    /// token does not void the approval.
    pub(super) fn approved_digests(&self) -> [&str; 2] {
        [&self.settings, self.account.as_ref().unwrap_or(&self.credentials)]
    }

    /// Fills in the account from `known` if the provider did not report one in this plan, provided
    /// that its settings and credentials are unchanged.
    pub(super) fn completed_by(mut self, known: Option<&Self>) -> Self {
        if let Some(known) = known
            && self.account.is_none()
            && self.settings == known.settings
            && self.has_credentials_of(known)
        {
            self.account.clone_from(&known.account);
        }
        self
    }

    pub(super) fn may_differ_from(&self, known: &Self) -> bool {
        let same_identity = match &known.account {
            Some(_) => self.account == known.account,
            None => self.has_credentials_of(known),
        };
        self.settings != known.settings || !same_identity
    }

    fn has_credentials_of(&self, other: &Self) -> bool {
        self.credentials == other.credentials && self.tokens == other.tokens
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `SETTINGS CREDENTIALS TOKENS [ACCOUNT]`
    fn destination(text: &str) -> KnownDestination {
        let mut words = text.split(' ').map(str::to_owned);
        let mut next = || words.next();
        KnownDestination {
            settings: next().unwrap(),
            credentials: next().unwrap(),
            tokens: next().unwrap(),
            account: next(),
        }
    }

    #[test]
    fn an_account_outranks_the_credentials_that_lead_to_it() {
        for (known, now, differs, same_approval) in [
            ("s c t", "s c t", false, true),
            ("s c t", "S c t", true, false),
            ("s c t", "s C t", true, false),
            ("s c t", "s c T", true, true),
            ("s c t a", "s C T a", false, true),
            ("s c t a", "s c t A", true, false),
            ("s c t a", "S c t a", true, false),
            ("s c t a", "s c t", true, false),
        ] {
            let (known, now) = (destination(known), destination(now));
            assert_eq!(now.may_differ_from(&known), differs, "{known:?} {now:?}");
            assert_eq!(now.approved_digests() == known.approved_digests(), same_approval);
        }
    }
}
