//! Tells credentials from ordinary words, for text that nobody has declared sensitive by itself:
//! an environment variable, or one line or field of a secret document.

/// How a word in the name of a credential ends, in lower case.
const CREDENTIAL_ENDINGS: [&str; 13] = [
    "auth",
    "credential",
    "credentials",
    "key",
    "pass",
    "passphrase",
    "passwd",
    "password",
    "pin",
    "pw",
    "pwd",
    "secret",
    "token",
];

/// The last word in the name of a variable that chooses where or how a stack runs.
const SETTING_WORDS: [&str; 12] = [
    "cluster",
    "env",
    "environment",
    "level",
    "location",
    "log",
    "namespace",
    "profile",
    "project",
    "region",
    "stage",
    "zone",
];

const SWITCH_VALUES: [&str; 4] = ["true", "false", "enabled", "disabled"];

/// A longer run of letters is more likely generated than a word.
const LONGEST_WORD: usize = 19;
/// The length from which a run of letters and digits is taken to be generated.
const SHORTEST_TOKEN: usize = 12;

/// Whether the name or the form of `value` says that it is a credential.
pub fn is_credential(name: &str, value: &str) -> bool {
    if is_switch(value) {
        return false;
    }
    let name = name.to_lowercase();
    let has_ending = |word: &str| CREDENTIAL_ENDINGS.iter().any(|ending| word.ends_with(ending));
    let mut words = name.split(|c: char| !c.is_alphabetic());
    (words.any(has_ending) && !is_setting(&name, value)) || looks_generated(value)
}

/// Whether a variable is a setting, such as `AWS_REGION=us-west-2` or `DEBUG=true`.
pub fn is_setting(name: &str, value: &str) -> bool {
    let last_word = name.rsplit(['_', '-', '.']).next().unwrap_or_default().to_lowercase();
    is_switch(value) || (SETTING_WORDS.contains(&last_word.as_str()) && is_name(value))
}

fn is_switch(value: &str) -> bool {
    SWITCH_VALUES.iter().any(|word| value.eq_ignore_ascii_case(word))
}

/// Whether `text` is one word, such as `production`, `Enabled` or `INFO`.
pub fn is_word(text: &str) -> bool {
    let is_capitalised = text.chars().skip(1).all(|c| c.is_ascii_lowercase());
    let is_upper_case = text.chars().all(|c| c.is_ascii_uppercase());
    text.len() <= LONGEST_WORD
        && text.starts_with(|c: char| c.is_ascii_alphabetic())
        && (is_capitalised || is_upper_case)
}

/// Whether a person could have chosen `text` as the name of a block or an instance.
pub fn is_name(text: &str) -> bool {
    text.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '-') && !looks_generated(text)
}

/// Whether `text` is like `db_host` or `userName`.
pub fn is_field_name(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphabetic() || c == '_') && !looks_generated(text)
}

/// Whether `text` holds something like a token, a hash or Base64.
pub fn looks_generated(text: &str) -> bool {
    text.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| {
        let has_letter = run.contains(|c: char| c.is_ascii_alphabetic());
        let has_digit = run.contains(|c: char| c.is_ascii_digit());
        run.len() > LONGEST_WORD || (run.len() >= SHORTEST_TOKEN && has_letter && has_digit)
    })
}
