//! Limits which files a process can open, with Landlock.

use std::io;
use std::path::PathBuf;

use landlock::{
    ABI, Access, AccessFs, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope,
};
use nix::sys::stat::fstat;

/// The newest version whose rights were reviewed. An older kernel enforces those that it knows.
const VERSION: ABI = ABI::V9;

/// From now on, only these files and what is in these folders can be opened, and only for reading.
///
/// It holds for this thread and those that it starts. On a kernel without Landlock it does nothing.
pub fn limit_to(paths: &[PathBuf]) -> io::Result<()> {
    let restrict = || -> Result<_, RulesetError> {
        let ruleset = Ruleset::default().handle_access(AccessFs::from_all(VERSION))?;
        let mut ruleset = ruleset.scope(Scope::from_all(VERSION))?.create()?;
        // A path that is missing is reported by whoever needs it.
        for path in paths.iter().flat_map(PathFd::new) {
            let rights = match fstat(&path).map(|facts| facts.st_mode & libc::S_IFMT) {
                Ok(libc::S_IFDIR) => AccessFs::ReadFile | AccessFs::ReadDir,
                _ => AccessFs::ReadFile.into(),
            };
            // It fails for a pipe or a memfd, which Landlock does not govern.
            let _ = (&mut ruleset).add_rule(PathBeneath::new(path, rights));
        }
        ruleset.restrict_self()
    };
    restrict().map(drop).map_err(io::Error::other)
}
