//! The capabilities that probing needs.

use caps::{CapSet, Capability};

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
