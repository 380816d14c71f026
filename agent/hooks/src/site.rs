//! What an analysis yields: where to put probes, and what each is to do.

use overhear_ebpf_common::Probe;

/// One TLS implementation in a file. A file can hold several.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hooks {
    pub stack: Stack,
    /// Attached together or not at all. No offset stands twice.
    pub sites: Vec<Site>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stack {
    OpenSsl,
    BoringSsl,
    GnuTls,
    Go,
    Rustls,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    /// In the file, at an instruction boundary that a decoder confirmed.
    pub offset: u64,
    pub probe: Probe,
}
