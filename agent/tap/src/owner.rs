//! Finds the local process that holds one end of a TCP connection.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};
use overhear_model::chunk::Addresses;

/// Sees the sockets of its own network namespace, in the processes whose `/proc/PID/fd` it may read.
pub struct Owners {
    diag: File,
    /// A process that made one connection tends to make the next. The latest comes first.
    recent: VecDeque<u32>,
    /// Searches may take a twentieth of the time. This is when their debt is paid.
    rested: Instant,
}

impl Owners {
    const RECENT: usize = 16;
    const MAX_DEBT: Duration = Duration::from_secs(10);
    const MAX_SEARCH: Duration = Duration::from_millis(100);

    pub fn new() -> io::Result<Self> {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let diag = socket(AddressFamily::Netlink, SockType::Datagram, flags, SockProtocol::NetlinkSockDiag)?;
        Ok(Self { diag: diag.into(), recent: VecDeque::new(), rested: Instant::now() })
    }

    /// The id of the process that has this connection open, if it can be found quickly.
    pub fn find(&mut self, addresses: Addresses) -> Option<u32> {
        let start = Instant::now();
        if self.rested > start + Self::MAX_DEBT {
            return None;
        }
        let link = format!("socket:[{}]", self.inode(addresses)?);
        let pid = self.recent.iter().copied().find(|&pid| holds(pid, &link)).or_else(|| {
            // Young processes are the likeliest.
            let pids = pids().into_iter().rev();
            pids.take_while(|_| start.elapsed() < Self::MAX_SEARCH).find(|&pid| holds(pid, &link))
        });
        self.rested = self.rested.max(start) + start.elapsed() * 20;
        let pid = pid?;
        self.recent.retain(|&other| other != pid);
        self.recent.truncate(Self::RECENT - 1);
        self.recent.push_front(pid);
        Some(pid)
    }

    /// Asks sock_diag(7) for one socket. `/proc/net/tcp` would walk all of them.
    fn inode(&mut self, Addresses { local, remote }: Addresses) -> Option<u32> {
        const BY_FAMILY: u16 = 20;
        const LISTEN: u8 = 10;
        let family = if local.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
        let request = [
            // nlmsghdr: length, type, flags, sequence number and port.
            &72u32.to_ne_bytes()[..],
            &BY_FAMILY.to_ne_bytes(),
            &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
            &[0; 8],
            // inet_diag_req_v2: family, protocol, no extensions, any state.
            &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
            &[0xff; 4],
            // inet_diag_sockid: ports, addresses, any interface, no cookie.
            &local.port().to_be_bytes(),
            &remote.port().to_be_bytes(),
            &padded(local),
            &padded(remote),
            &[0; 4],
            &[0xff; 8],
        ];
        self.diag.write_all(&request.concat()).ok()?;
        let mut reply = [0; 1024];
        let len = self.diag.read(&mut reply).ok()?;
        // inet_diag_msg follows the header: the state is its second byte, and the inode its last field.
        let reply = reply[..len].first_chunk::<88>()?;
        let found = reply[4..6] == BY_FAMILY.to_ne_bytes() && reply[17] != LISTEN;
        Some(u32::from_ne_bytes(*reply.last_chunk()?)).filter(|&inode| found && inode != 0)
    }
}

fn padded(address: SocketAddr) -> [u8; 16] {
    match address.ip() {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    }
}

/// In ascending order.
fn pids() -> Vec<u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

fn holds(pid: u32, link: &str) -> bool {
    let mut descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    descriptors.any(|entry| fs::read_link(entry.path()).is_ok_and(|target| target.as_os_str() == link))
}
