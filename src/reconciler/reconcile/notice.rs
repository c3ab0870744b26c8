//! What the reconciler tells its subscribers.

use crate::stack::Event;

/// A notification to subscribers. A subscriber that has lagged behind should read every stack
/// again.
#[derive(Clone, Debug)]
pub enum Notice {
    /// The [`View`](super::View) of this stack has changed, if only in `lastCheck`.
    Changed(String),
    Removed(String),
    Event(Event),
}
