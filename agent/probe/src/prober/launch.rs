//! Starts the probing process: by a fork where this one has the privileges, and else through sudo.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::process::{self, Command, Stdio};
use std::time::SystemTime;
use std::{env, panic};

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Uid, chdir, dup2_stderr, dup2_stdin, dup2_stdout, fork, setsid};

use crate::{Error, privileges, sys};

/// The hidden subcommand that must call [`connect`].
pub const SUBCOMMAND: &str = "prober";

/// Returns our end of its socket. Call it before any thread starts.
pub(crate) fn launch(may_ask: bool) -> Result<UnixStream, Error> {
    match privileges::check() {
        Ok(()) => {
            let (ours, theirs) = UnixStream::pair().map_err(Error::io("make a socket pair"))?;
            detach(theirs).map_err(Error::io("start the probing process"))?;
            Ok(ours)
        }
        Err(_) if may_ask && !Uid::effective().is_root() => ask_sudo(),
        Err(error) => Err(error),
    }
}

/// Runs under sudo: calls back, and leaves the probing process behind.
pub fn connect(name: &str) -> Result<(), Error> {
    privileges::check()?;
    let socket = SocketAddr::from_abstract_name(name).and_then(|address| UnixStream::connect_addr(&address));
    let socket = socket.map_err(Error::io("reach overhear"))?;
    let peer = getsockopt(&socket, PeerCredentials).map_err(Error::io("identify overhear"))?;
    if env::var("SUDO_UID") != Ok(peer.uid().to_string()) {
        return Err(Error::Sudo("was run by another user".to_owned()));
    }
    detach(socket).map_err(Error::io("start the probing process"))
}

/// sudo ends before the command starts: it would otherwise take the terminal's input and signals.
fn ask_sudo() -> Result<UnixStream, Error> {
    let name =
        format!("overhear-{}-{:?}", process::id(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
    let listener =
        SocketAddr::from_abstract_name(&name).and_then(|address| UnixListener::bind_addr(&address));
    let listener = listener.map_err(Error::io("make a socket"))?;
    let program = env::current_exe().map_err(Error::io("find overhear's own file"))?;
    let mut sudo = Command::new("sudo");
    sudo.args(["--prompt", "[sudo] overhear needs root for its probes. Password for %p: ", "--"]);
    let output = sudo.arg(program).args([SUBCOMMAND, &name]).stdin(Stdio::null()).output();
    let output = output.map_err(|error| match error.kind() {
        ErrorKind::NotFound => Error::Sudo("is not installed".to_owned()),
        _ => Error::Sudo(format!("did not start ({error})")),
    })?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(Error::Sudo(format!("failed ({})", said.lines().last().unwrap_or("no message"))));
    }
    listener.set_nonblocking(true).map_err(Error::io("make a socket"))?;
    // Anyone can connect to an abstract socket.
    let from_root =
        |socket: &UnixStream| getsockopt(socket, PeerCredentials).is_ok_and(|peer| peer.uid() == 0);
    listener.incoming().map_while(Result::ok).find(from_root).ok_or(Error::ProberGone)
}

/// Serves from a grandchild in a session of its own, which no terminal signal or `wait` reaches.
fn detach(socket: UnixStream) -> io::Result<()> {
    // SAFETY: the callers have one thread.
    if let ForkResult::Parent { child } = unsafe { fork()? } {
        // It fails only if SIGCHLD is ignored, and then there is nothing to reap.
        let _ = waitpid(child, None);
        return Ok(());
    }
    let _ = setsid();
    // SAFETY: as above.
    if let Ok(ForkResult::Child) = unsafe { fork() } {
        // Whoever reads our output must not wait for this process, which can be slow to detach.
        if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
            let _ = (dup2_stdin(&null), dup2_stdout(&null), dup2_stderr(&null), chdir("/"));
        }
        // SAFETY: this function never returns to their owners.
        unsafe { sys::close_all_but(socket.as_fd()) };
        // Connections wait for this process, or get ahead of it, and it does little else.
        sys::favour(0);
        let _ = panic::catch_unwind(|| super::serve(socket));
    }
    // SAFETY: it skips the exit handlers, which are the parent's.
    unsafe { libc::_exit(0) }
}
