//! Bounds on what the daemon takes in, beside the engine's bounds on one stack.

pub use undrift_core::limits::*;

/// Directories in one tree that discovery looks through.
pub const DIRECTORIES: usize = 100_000;
/// Bytes in the body of a request to the API.
pub const API_BODY_BYTES: usize = 64 << 10;
/// Bytes in a git webhook: as many as GitHub sends.
pub const HOOK_BODY_BYTES: usize = 25 << 20;
/// Open connections to the daemon's port. More wait their turn.
pub const CONNECTIONS: usize = 512;
/// Time for the headers of a connection's next request to arrive.
pub const REQUEST_HEAD_TIME: std::time::Duration = std::time::Duration::from_secs(75);
/// Time for the body of a request to arrive.
pub const REQUEST_BODY_TIME: std::time::Duration = std::time::Duration::from_secs(30);
/// Characters in the comment on an approval, in the reason for a pause, and in its pattern.
pub const NOTE_CHARACTERS: usize = 1000;
/// Pauses of one stack.
pub const PAUSES: usize = 500;
/// Bytes in the name of a person or a token.
pub const PRINCIPAL_NAME_BYTES: usize = 256;
/// Bytes in a session, with its name and groups. It must fit in a cookie.
pub const SESSION_BYTES: usize = 3800;
/// Signed-out sessions that are remembered one by one. Beyond it, the oldest sessions all end.
pub const SIGN_OUTS: usize = 1000;
/// Bytes in one answer from an OIDC provider.
pub const OIDC_ANSWER_BYTES: usize = 1 << 20;
/// Bytes in one answer from a forge.
pub const FORGE_ANSWER_BYTES: usize = 32 << 20;
/// Pages of one list on a forge, such as its open pull requests.
pub const FORGE_PAGES: usize = 100;
/// Time for one preview of one stack.
pub const PREVIEW_TIME: std::time::Duration = std::time::Duration::from_secs(900);
/// Previews of pull requests at once. As many again may run for people who asked.
pub const PREVIEWS_AT_ONCE: usize = 2;
/// Previewed changes that one stack remembers for `approveOnMerge`. A pull request with more, or the oldest, is left out.
pub const PREVIEWED_CHANGES: usize = 10_000;
/// Runs on one page of the history.
pub const HISTORY_PAGE_RUNS: usize = 1000;
/// Bytes in one filter of the history, such as an address pattern.
pub const HISTORY_FILTER_BYTES: usize = 4 << 10;
/// Bytes of a run's plan that the history keeps; its list of changes is always whole.
pub const HISTORY_PLAN_BYTES: usize = 1 << 20;
/// Plans that one stack makes to prove the edits of one `keep`.
pub const KEEP_PLANS: usize = 200;
/// Time for one `keep`, from the request to the pull request.
pub const KEEP_TIME: std::time::Duration = std::time::Duration::from_secs(900);
/// Bytes in one delivery of a cloud's audit records.
pub const CLOUD_BODY_BYTES: usize = 16 << 20;
/// Audit records in one delivery.
pub const CLOUD_DELIVERY_RECORDS: usize = 20_000;
/// Bytes in one audit record, with its envelope.
pub const CLOUD_RECORD_BYTES: usize = 2 << 20;
/// Identifiers of one audit record that are looked up.
pub const CLOUD_RECORD_IDENTIFIERS: usize = 500;
/// Characters that are kept of an audit record's principal and operation.
pub const CLOUD_NAME_CHARACTERS: usize = 300;
/// Reads a minute that audit records can cause in one stack, over time.
pub const CLOUD_READS_PER_MINUTE: usize = 300;
/// Resource types in a stack's field `unmanaged`.
pub const UNMANAGED_TYPES: usize = 100;
/// Events for the new unmanaged objects of one listing; one more counts the rest.
pub const UNMANAGED_EVENTS: usize = 50;
/// Unmanaged objects for which import blocks are printed at a time.
pub const IMPORT_BLOCKS: usize = 500;
