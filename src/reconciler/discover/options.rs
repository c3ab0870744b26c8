//! Where a scan looks, and what it may read.

use std::path::Path;

use crate::engine::Files;
use crate::environment::Environment;

pub struct ScanOptions<'a> {
    /// The absolute path of the directory to scan.
    pub top: &'a Path,
    /// The whole of the source, of which `top` may be a part.
    pub checkout: &'a Path,
    pub env: &'a Environment,
    /// Whether no file outside `checkout` may be read.
    pub is_confined: bool,
}

impl ScanOptions<'_> {
    pub(super) fn files(&self, dir: &Path) -> Files {
        let bounds = if self.is_confined { vec![self.checkout.to_owned()] } else { Vec::new() };
        Files::new(dir, self.env, &bounds)
    }
}
