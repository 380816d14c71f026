//! What an analysis yields: where to put probes, and what each is to do.

use std::fmt;

use overhear_ebpf_common::Probe;
use serde::{Deserialize, Serialize};

/// One TLS implementation in a file. A file can hold several.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hooks {
    pub stack: Stack,
    /// Attached together or not at all. No offset stands twice.
    pub sites: Vec<Site>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stack {
    OpenSsl,
    BoringSsl,
    GnuTls,
    Go,
    Rustls,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    /// In the file, at an instruction boundary that a decoder confirmed.
    pub offset: u64,
    pub probe: Probe,
}

impl fmt::Display for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OpenSsl => "OpenSSL",
            Self::BoringSsl => "BoringSSL",
            Self::GnuTls => "GnuTLS",
            Self::Go => "Go's crypto/tls",
            Self::Rustls => "rustls",
        })
    }
}
