//! Why a capture may show fewer calls than were made.

use std::net::SocketAddr;

/// Each kind is reported once, for its first case. None holds observed bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Warning {
    #[error("the capture is truncated in the record at byte {offset}; the calls before it were read")]
    Truncated { offset: u64 },
    #[error(
        "the snap length is too short: a packet of {length} bytes was cut to {captured}, so calls are \
         incomplete or missing; capture with `-s 0`"
    )]
    SnapLength { captured: usize, length: usize },
    #[error("skipped the packets of an interface with the unknown link type {0}")]
    LinkType(i32),
    #[error(
        "the kernel dropped packets before they were read, so calls may be incomplete or missing; \
         narrow the filter or enlarge the capture buffer (`--max-memory` for `tap`)"
    )]
    Dropped,
    #[error("the capture lacks packets of a connection to {0}, so calls may be incomplete or missing")]
    Lost(SocketAddr),
    #[error("only one direction of a connection to {0} was captured; filter by `port`, not `dst port`")]
    OneWay(SocketAddr),
    #[error("connections were dropped at a limit; raise `--max-connections` or `--max-memory`")]
    Full,
    #[error(
        "TLS to {0} cannot be read without keys; run the client with SSLKEYLOGFILE=FILE and pass \
         `--keylog FILE`, or use `overhear run`"
    )]
    NoKeyLog(SocketAddr),
    #[error("the key log has no keys for a TLS connection to {0}")]
    NoKeys(SocketAddr),
    #[error("the key log's keys do not decrypt a TLS connection to {0}")]
    WrongKeys(SocketAddr),
    #[error("TLS to {0} cannot be decrypted, because its handshake is not in the capture")]
    NoHandshake(SocketAddr),
    #[error(
        "TLS to {server} uses the cipher suite {suite:#06x}; only AES-GCM and ChaCha20-Poly1305 are decrypted"
    )]
    CipherSuite { server: SocketAddr, suite: u16 },
}
