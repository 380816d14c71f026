//! What a uprobe does when it fires.

/// A site's job. It reaches the one uprobe program as the attach cookie.
///
/// An `Enter` site may be any instruction, on every path through the function, at which the
/// arguments are still in their registers. An `Exit` site may be any at which the result is in its
/// register and the buffer is filled; every successful path needs one. There are no uretprobes.
///
/// Calls may nest, as when `SSL_write_ex` calls `SSL_write_ex2`: the inner entry replaces the outer,
/// and only the first exit after it counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[repr(u8)]
pub enum Probe {
    /// `int f(connection, buffer, size)`, which returns the count.
    EnterRead = 1,
    EnterWrite,
    /// `int f(connection, buffer, size, size_t *count)`, which returns 1 on success.
    EnterReadEx,
    EnterWriteEx,
    /// `SSL_write_ex2`, which has flags before the count.
    EnterWriteEx2,
    /// Of any of the above.
    Exit,
    /// The first argument's connection ends or starts anew: `SSL_free`, `SSL_clear`, `gnutls_deinit`.
    Close,
    /// `crypto/tls.(*Conn).Read`, after the stack check.
    GoEnterRead,
    GoExitRead,
    /// `(*Conn).Write`, after the stack check. It writes everything or fails, so it has no exit.
    GoWrite,
    /// `(*Conn).Close`.
    GoClose,
    /// `(*Conn).clientHandshake` and `serverHandshake`: the address may be a collected connection's.
    GoHandshake,
}

impl Probe {
    pub const ALL: [Self; 12] = [
        Self::EnterRead,
        Self::EnterWrite,
        Self::EnterReadEx,
        Self::EnterWriteEx,
        Self::EnterWriteEx2,
        Self::Exit,
        Self::Close,
        Self::GoEnterRead,
        Self::GoExitRead,
        Self::GoWrite,
        Self::GoClose,
        Self::GoHandshake,
    ];
}
