//! The privileged process. It keeps the scope and the probes in step with the machine, and sees no traffic.

mod attachments;
mod cgroups;
mod launch;
mod members;
mod scanner;
mod sockets;
mod state;
mod stdio;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

pub(crate) use self::launch::launch;
pub use self::launch::{SUBCOMMAND, connect};
use self::state::Prober;
use crate::channel::{Channel, Reply, Setup};

/// Serves until the parsing side is gone.
fn serve(socket: UnixStream) -> io::Result<()> {
    let peer = getsockopt(&socket, PeerCredentials)?.pid() as u32;
    let mut channel = Channel::new(socket)?;
    let mut rules = channel.receive_descriptors()?.pop().map(|it| Channel::new(it.into())).transpose()?;
    let setup: Setup = channel.receive()?;
    let (mut prober, mut notices) = match Prober::start(&setup, peer, &channel) {
        Ok(started) => started,
        Err(error) => {
            channel.send_descriptors(&[])?;
            channel.sender.send(&Reply::Failed(error.to_string()));
            return Ok(());
        }
    };
    prober.open(&setup.scope, &channel);
    loop {
        let sources = [channel.as_fd(), notices.as_fd()].into_iter().chain(rules.as_ref().map(AsFd::as_fd));
        let mut sources: Vec<_> = sources.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        if !channel.has_buffered() {
            let _ = poll(
                &mut sources,
                prober.patience().and_then(|wait| wait.try_into().ok()).unwrap_or(PollTimeout::NONE),
            );
        }
        let asked = channel.has_buffered() || sources[0].any() == Some(true);
        if sources.get(2).is_some_and(|source| source.any() == Some(true))
            && let Some(mut socket) = rules.take()
            && let Ok(new) = socket.receive()
        {
            prober.set_rules(new, &channel);
            socket.sender.send(&Reply::Done);
            rules = Some(socket);
        }
        // Notices come first: a request may be about one of them.
        let mut batch = Vec::new();
        notices.drain(|bytes| batch.push(bytemuck::pod_read_unaligned(bytes)));
        prober.work(&batch, &channel);
        if asked {
            prober.request(channel.receive()?, &channel);
        }
    }
}
