//! What can go wrong with encryption. No error holds a key, or anything of what is encrypted.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EncryptionError {
    #[error("cannot encrypt the {subject}: {problem}")]
    Encrypt { subject: &'static str, problem: CipherError },
    #[error("cannot decrypt the {subject}: {problem}")]
    Decrypt { subject: &'static str, problem: CipherError },
    #[error(
        "the {0} is not encrypted, but the configuration says that it is. To accept it, add a \
         fallback with an `unencrypted` method"
    )]
    NotEncrypted(&'static str),
}

/// Why a method or a key provider has failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CipherError {
    /// A failure of the method or key provider that has this address in the configuration.
    #[error("{address}: {cause}")]
    Within { address: String, cause: Box<CipherError> },
    #[error(transparent)]
    KeySource(KeySourceError),
    #[error("the work was interrupted")]
    Interrupted,

    #[error(
        "no key is configured for it; add the encryption block that it was written with, or set \
         TF_ENCRYPTION"
    )]
    NoKey,
    #[error("{}. If the key has changed, keep the old method as a fallback", joined(.0))]
    NoMethodFits(Vec<CipherError>),
    #[error("it could not be decrypted again: {0}")]
    NoRoundTrip(Box<CipherError>),
    #[error("a sample came back changed")]
    SampleChanged,
    #[error("the method does not encrypt")]
    DoesNotEncrypt,
    #[error("the method does not decrypt")]
    DoesNotDecrypt,
    #[error("the key is wrong")]
    WrongKey,

    #[error("it is damaged near byte {0}")]
    DamagedEnvelope(usize),
    #[error("its encryption_version is not {expected}; upgrade undrift")]
    UnknownVersion { expected: &'static str },
    #[error("{0}")]
    Unserializable(String),

    #[error(
        "it was encrypted with other key providers ([{0}]); after a renaming, put the old name in \
         encrypted_metadata_alias"
    )]
    OtherKeyProviders(String),
    #[error("another provider of its chain has the same encrypted_metadata_alias")]
    DuplicateAlias,
    #[error("the metadata under its name is that of another type of provider")]
    OtherProviderType,

    #[error("AES-GCM needs a key of 16, 24 or 32 bytes, and this has {0}")]
    KeyLength(usize),
    #[error("the data is too large for AES-GCM")]
    TooLarge,
    #[error("the data is cut short")]
    CutShort,
    #[error("the key is wrong, or the data is damaged")]
    WrongKeyOrDamaged,

    #[error("\"iterations\" must be at least {least}")]
    TooFewIterations { least: usize },
    #[error("the passphrase is too short: it needs at least {least} characters")]
    ShortPassphrase { least: usize },
    #[error("\"hash_function\" must be sha256 or sha512")]
    UnknownHashFunction,
    #[error("\"{name}\" must be from 1 to the limit of {most}")]
    OutOfRange { name: &'static str, most: usize },

    #[error("the first line that its program prints must be {expected}")]
    WrongHeader { expected: String },
    #[error("its program's answer is not the JSON that the protocol asks for")]
    WrongAnswer,
    #[error("its program gave an empty payload")]
    EmptyPayload,
    #[error("its program gave no {0}")]
    MissingKey(&'static str),
}

impl CipherError {
    pub(super) fn within(self, address: impl ToString) -> Self {
        Self::Within { address: address.to_string(), cause: Box::new(self) }
    }
}

fn joined(errors: &[CipherError]) -> String {
    errors.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
}

/// Why a key service or a program gave no answer. Each variant has the message of the layer that
/// reaches the service or runs the program.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeySourceError {
    #[error("{0}")]
    InvalidSettings(String),
    #[error("{0}")]
    ServiceFailed(String),
    #[error("{0}")]
    ProgramFailed(String),
}
