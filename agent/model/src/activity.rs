//! What processes in scope do besides reading and writing. Only the probes can tell.

use std::net::SocketAddr;
use std::time::Duration;

use crate::process::Birth;
use crate::time::Time;

/// No `Debug`: a command line can hold secrets.
#[derive(Clone, Copy)]
pub enum Activity<'a> {
    /// A process started a program. It may start another in its place later.
    Exec(Exec<'a>),
    /// The last thread of a process has ended. It may never have had an `Exec`.
    Exit(Exit),
    ConnectFailed(ConnectFailure<'a>),
}

#[derive(Clone, Copy)]
pub struct Exec<'a> {
    pub time: Time,
    /// The process itself, then its parent and so on. Distant ancestors may be left out.
    pub lineage: &'a [Birth],
    /// The file name of the program, without its folder.
    pub executable: &'a [u8],
    /// Each argument ends with a zero byte, unless the command line was cut there.
    pub command_line: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit {
    pub time: Time,
    pub process: Birth,
    /// 128 + N if signal N ended it.
    pub code: u8,
    /// Of all its threads, without its children.
    pub cpu_time: Option<Duration>,
    /// Its largest resident size, in bytes.
    pub peak_memory: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectFailure<'a> {
    pub start: Time,
    pub end: Time,
    /// The process that connected, then as many of its ancestors as are known.
    pub lineage: &'a [Birth],
    pub remote: SocketAddr,
    /// The `error.type`, such as `connection_refused`.
    pub cause: &'static str,
}
