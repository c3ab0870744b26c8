//! Nothing is lost when the process dies or the backend fails.

mod killed;
mod provisioners;
mod unsaved;
