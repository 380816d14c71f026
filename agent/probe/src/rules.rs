//! Rules reach the prober on a socket of their own, so that the parsing side cannot widen the scope.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use crate::channel::{Channel, Reply, send_descriptors};
use crate::{CgroupRule, Error};

pub struct RuleSender(Channel);

impl RuleSender {
    /// Hands the prober the other end, or tells it that no rules will come.
    pub(crate) fn offer(prober: &Channel, wanted: bool) -> io::Result<Option<Self>> {
        if !wanted {
            return send_descriptors(prober.as_fd(), &[]).map(|()| None);
        }
        let (ours, theirs) = UnixStream::pair()?;
        send_descriptors(prober.as_fd(), &[theirs.as_fd()])?;
        Ok(Some(Self(Channel::new(ours))))
    }

    /// Replaces the rules, and returns once the kernel has them.
    pub fn set(&mut self, rules: Vec<CgroupRule>) -> Result<(), Error> {
        self.0.sender.send(&rules);
        match self.0.receive() {
            Ok(Reply::Done) => Ok(()),
            _ => Err(Error::ProberGone),
        }
    }
}

impl AsFd for RuleSender {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
