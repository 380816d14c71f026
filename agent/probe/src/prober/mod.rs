//! The privileged process. It keeps the scope and the probes in step with the machine, and sees no traffic.
//!
//! One thread takes the kernel's notices and makes every decision. Whatever can block, such as a process's
//! files or the parsing side's socket, is left to other threads, which report to its [`inbox`].

mod cgroups;
mod guards;
mod hurry;
mod inbox;
mod jvms;
mod launch;
mod members;
mod newcomers;
mod probing;
mod scope;
mod server;
mod skipped;
mod sockets;
mod stdio;
mod unix;
mod workers;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

pub use overhear_java::obstacle as java_obstacle;

pub use self::launch::SUBCOMMAND;
pub(crate) use self::launch::launch;
use self::server::Server;
use crate::Error;
use crate::channel::{Channel, Reply, Setup, receive_descriptors, send_descriptors};

/// Before a pid, it makes [`SUBCOMMAND`] the loader of the Java agent.
const LOAD_JAVA: &str = "load-java=";

/// The work of [`SUBCOMMAND`]. Its argument names the socket of the overhear that ran sudo, or a JVM.
pub fn connect(argument: &str) -> Result<(), Error> {
    match argument.strip_prefix(LOAD_JAVA).and_then(|pid| pid.parse().ok()) {
        Some(pid) => overhear_java::serve(pid).map_err(Error::io("answer the probing process")),
        None => launch::connect(argument),
    }
}

/// Serves until the parsing side is gone.
fn serve(socket: UnixStream) -> io::Result<()> {
    let peer = getsockopt(&socket, PeerCredentials)?.pid() as u32;
    let rules = receive_descriptors(socket.as_fd())?.pop().map(|socket| Channel::new(socket.into()));
    let mut channel = Channel::new(socket);
    // It is sent before any traffic is read, so unlike later requests it can be trusted.
    let setup: Setup = channel.receive()?;
    match Server::start(&setup, peer, &channel) {
        Ok(server) => server.run(&setup.scope, channel, rules),
        Err(error) => {
            send_descriptors(channel.as_fd(), &[])?;
            channel.sender.send(&Reply::Failed(error.to_string()));
            Ok(())
        }
    }
}
