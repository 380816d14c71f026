//! Looks a TCP connection up among the kernel's sockets.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr};

use nix::sys::socket::{AddressFamily, SockFlag, SockProtocol, SockType, socket};
use overhear_model::chunk::Addresses;

/// The sockets of this network namespace, through sock_diag(7). `/proc/net/tcp` would walk all of them.
pub struct Sockets {
    diag: File,
}

impl Sockets {
    pub fn open() -> io::Result<Self> {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let diag = socket(AddressFamily::Netlink, SockType::Datagram, flags, SockProtocol::NetlinkSockDiag)?;
        Ok(Self { diag: diag.into() })
    }

    /// The inode number of the connection's local socket, if a process still has that open.
    pub fn inode(&mut self, Addresses { local, remote }: Addresses) -> Option<u32> {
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
