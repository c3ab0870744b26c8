//! What `init` and `workspace select` record in a directory's `.terraform`, whichever tool ran them.

mod backend_checksum;
pub mod backend_record;
pub mod data_dir;
