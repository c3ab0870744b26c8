//! Landlock. A kernel enforces as much as it knows, and one without it enforces nothing.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope,
    path_beneath_rules,
};
use tokio::process::Command;

const WANTED: ABI = ABI::V9;
const CAPABILITIES_V3: u32 = 0x2008_0522;

/// Whether this kernel can confine a process.
pub fn landlock_available() -> bool {
    Rules::new([], []).is_ok_and(|rules| rules.0.is_some())
}

pub struct Rules(Option<OwnedFd>);

impl Rules {
    /// Paths that do not exist are left out.
    pub fn new<'a>(
        readable: impl IntoIterator<Item = &'a Path>,
        writable: impl IntoIterator<Item = &'a Path>,
    ) -> io::Result<Self> {
        // The daemon reads these directories too, and is not confined: nothing in them may lead
        // it elsewhere.
        let detours = AccessFs::MakeSym | AccessFs::MakeChar | AccessFs::MakeBlock;
        let build = || -> Result<_, RulesetError> {
            Ruleset::default()
                .handle_access(AccessFs::from_all(WANTED))?
                .scope(Scope::from_all(WANTED))?
                .create()?
                .add_rules(path_beneath_rules(readable, AccessFs::from_read(WANTED)))?
                .add_rules(path_beneath_rules(writable, AccessFs::from_all(WANTED) & !detours))
        };
        build().map(|ruleset| Self(ruleset.into())).map_err(io::Error::other)
    }

    /// Binds the calling thread, and whatever it starts, for good.
    #[expect(unsafe_code, reason = "only bare system calls are safe after `fork`")]
    pub fn enforce(&self) -> io::Result<()> {
        let Some(ruleset) = &self.0 else { return Ok(()) };
        // The crate's own call consumes the rules, and does not promise to be safe after `fork`.
        // Capabilities go too: with CAP_PERFMON, root reads the daemon's variables despite Landlock.
        let (mut this_thread, none) = ([CAPABILITIES_V3, 0], [0u32; 6]);
        // SAFETY: the arrays have the layout of `capset`'s header and of its two sets, and the
        // descriptor is open.
        let failed = unsafe {
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0
                || libc::syscall(libc::SYS_capset, this_thread.as_mut_ptr(), none.as_ptr()) != 0
                || libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) != 0
        };
        if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
    }

    #[expect(unsafe_code, reason = "the rules must bind between `fork` and `exec`")]
    pub fn enforce_in(self, command: &mut Command) {
        // SAFETY: `enforce` only makes system calls. It neither allocates nor takes a lock.
        unsafe { command.pre_exec(move || self.enforce()) };
    }
}
