//! The two things that are done to a member's own sockets, through copies of its descriptors.

use std::fs;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::LazyLock;

use aya::maps::{MapData, SkStorage};
use overhear_ebpf_common::{Socket, Source};

use crate::{inspect, mounts, sys};

pub type Storage = SkStorage<MapData, Socket>;

/// Sends the hellos that were withheld, by their sockets' cookies, ahead of TCP's timer.
pub fn release(pid: u32, cookies: &[u64]) {
    let is_held =
        |socket: &OwnedFd| option(socket.as_fd(), libc::SO_COOKIE).is_some_and(|it| cookies.contains(&it));
    for socket in tcp_sockets(pid).filter(is_held).take(cookies.len()) {
        let _ = sys::push(socket.as_fd());
    }
}

/// Marks the sockets that a process had before it became a member. Returns whether it has any.
pub fn adopt(storage: &mut Storage, pid: u32, process: u64) -> bool {
    let mut any = false;
    for socket in tcp_sockets(pid) {
        let mut mark = Socket {
            accepted: (option(socket.as_fd(), libc::SO_ACCEPTCONN) == Some(1)).into(),
            ..Socket::default()
        };
        mark.stream.source = Source { stream: 0, process, pid, transport: Source::TCP };
        // It fails if the socket has an owner already.
        let _ = storage.insert(&socket, mark, aya_obj::generated::BPF_NOEXIST.into());
        any = true;
    }
    any
}

/// The newest first.
fn tcp_sockets(pid: u32) -> impl Iterator<Item = OwnedFd> {
    // On cgroup v1, copying a socket gives it our class, which firewalls and routes may match on.
    let process = sys::pidfd(pid).ok().filter(|_| traffic_class(pid) == traffic_class(std::process::id()));
    let descriptors: Vec<_> = inspect::sockets(pid).collect();
    let copy = move |(number, _)| sys::borrow_descriptor(process.as_ref()?.as_fd(), number as i32).ok();
    let is_tcp =
        |socket: &OwnedFd| option(socket.as_fd(), libc::SO_PROTOCOL) == Some(libc::IPPROTO_TCP as u64);
    descriptors.into_iter().rev().filter_map(copy).filter(is_tcp)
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
