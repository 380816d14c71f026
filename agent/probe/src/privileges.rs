//! Who this process is, and giving up what it does not need.

use std::ffi::CString;
use std::{env, io};

use caps::CapSet;
pub use caps::Capability;
use nix::sys::prctl;
use nix::unistd::{Gid, Uid, User, getgrouplist, setgroups, setresgid, setresuid};

use crate::Error;

/// Says which capability that probing needs is missing, if one is.
pub fn check() -> Result<(), Error> {
    let has = |capability| caps::has_cap(None, CapSet::Effective, capability).unwrap_or(false);
    let mut needed = vec![Capability::CAP_SYS_PTRACE, Capability::CAP_NET_ADMIN];
    if !has(Capability::CAP_SYS_ADMIN) {
        needed.extend([Capability::CAP_PERFMON, Capability::CAP_BPF]);
    }
    match needed.into_iter().rfind(|capability| !has(*capability)) {
        Some(missing) => Err(Error::Privileges(missing.to_string())),
        None => Ok(()),
    }
}

/// Becomes the user who ran sudo, if this is root under sudo. Call it before any thread starts.
pub fn become_invoker() -> io::Result<Option<User>> {
    let id = |name| env::var(name).ok()?.parse().ok();
    let (Some(uid @ 1..), Some(gid), true) = (id("SUDO_UID"), id("SUDO_GID"), Uid::effective().is_root())
    else {
        return Ok(None);
    };
    let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
    let user = User::from_uid(uid)?;
    let groups = match &user {
        Some(user) => getgrouplist(&CString::new(user.name.as_str())?, gid)?,
        None => vec![gid],
    };
    setgroups(&groups)?;
    setresgid(gid, gid, gid)?;
    setresuid(uid, uid, uid)?;
    Ok(user)
}

/// Gives up every capability for good. Call it before any thread starts: each has its own.
pub fn drop_all() -> io::Result<()> {
    keep_only(&[])
}

/// The same, but keeps those of `wanted` that it has.
pub fn keep_only(wanted: &[Capability]) -> io::Result<()> {
    // Without this, root would get them back by starting a program.
    prctl::set_no_new_privs()?;
    let shrink = || {
        if caps::has_cap(None, CapSet::Effective, Capability::CAP_SETPCAP)? {
            caps::clear(None, CapSet::Bounding)?;
        }
        let mut kept = caps::read(None, CapSet::Effective)?;
        kept.retain(|capability| wanted.contains(capability));
        caps::clear(None, CapSet::Inheritable)?;
        caps::set(None, CapSet::Effective, &kept)?;
        caps::set(None, CapSet::Permitted, &kept)
    };
    shrink().map_err(io::Error::other)?;
    // Its memory holds other programs' credentials: no core dumps, and no debugger without privileges.
    Ok(prctl::set_dumpable(false)?)
}
