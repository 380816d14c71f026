//! The two things that are done to a member's own sockets, through copies of its descriptors.

use std::fs;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::LazyLock;

use aya::maps::{HashMap, MapData, SkStorage};
use aya_obj::generated::BPF_NOEXIST;
use overhear_ebpf_common::{Socket, Source};

use crate::kernel::Kernel;
use crate::{Error, inspect, mounts, sys};

/// Where the kernel finds a socket's owner.
pub struct Marks {
    storage: SkStorage<MapData, Socket>,
    listeners: HashMap<MapData, u64, Socket>,
}

/// Sends the hellos that were withheld, by their sockets' cookies, ahead of TCP's timer.
pub fn release(pid: u32, cookies: &[u64]) {
    let is_held =
        |socket: &OwnedFd| option(socket.as_fd(), libc::SO_COOKIE).is_some_and(|it| cookies.contains(&it));
    for socket in tcp_sockets(pid).map(|(socket, _)| socket).filter(is_held).take(cookies.len()) {
        let _ = sys::push(socket.as_fd());
    }
}

impl Marks {
    pub fn new(kernel: &mut Kernel) -> Result<Self, Error> {
        Ok(Self { storage: kernel.take("SOCKETS")?, listeners: kernel.take("LISTENERS")? })
    }

    /// Marks the sockets that a process had before it became a member.
    pub fn adopt(&mut self, pid: u32, process: u64) {
        for (socket, inode) in tcp_sockets(pid) {
            let listens = option(socket.as_fd(), libc::SO_ACCEPTCONN) == Some(1);
            let mut mark = Socket { accepted: listens.into(), ..Socket::default() };
            mark.stream.source = Source { stream: 0, process, pid, transport: Source::TCP };
            // These fail if the socket has an owner already.
            let _ = if listens && protocol(&socket) == Some(libc::IPPROTO_MPTCP) {
                self.listeners.insert(inode, mark, BPF_NOEXIST.into())
            } else {
                self.storage.insert(&socket, mark, BPF_NOEXIST.into())
            };
        }
    }
}

/// With their inode numbers, the newest first.
fn tcp_sockets(pid: u32) -> impl Iterator<Item = (OwnedFd, u64)> {
    // On cgroup v1, copying a socket gives it our class, which firewalls and routes may match on.
    let process = sys::pidfd(pid).ok().filter(|_| traffic_class(pid) == traffic_class(std::process::id()));
    let descriptors: Vec<_> = inspect::sockets(pid).collect();
    descriptors.into_iter().rev().filter_map(move |(number, inode)| {
        let socket = sys::borrow_descriptor(process.as_ref()?.as_fd(), number as i32).ok()?;
        matches!(protocol(&socket)?, libc::IPPROTO_TCP | libc::IPPROTO_MPTCP).then_some((socket, inode))
    })
}

fn protocol(socket: &OwnedFd) -> Option<i32> {
    option(socket.as_fd(), libc::SO_PROTOCOL)?.try_into().ok()
}

fn traffic_class(pid: u32) -> Option<String> {
    static ROOT: LazyLock<Option<PathBuf>> = LazyLock::new(|| mounts::cgroup1("net_cls"));
    let root = ROOT.as_ref()?;
    let cgroups = inspect::read(pid, "cgroup").ok()?;
    let path = cgroups.lines().find(|line| line.contains("net_cls"))?.split_once(":/")?.1;
    fs::read_to_string(root.join(path).join("net_cls.classid")).ok().filter(|class| class.trim() != "0")
}

fn option(socket: BorrowedFd<'_>, name: i32) -> Option<u64> {
    sys::socket_option(socket, libc::SOL_SOCKET, name).ok()
}
