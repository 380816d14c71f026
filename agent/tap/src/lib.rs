//! Turns packets into ordered byte streams.
//!
//! ```text
//! live, file ─ frame ─▶ packet ─ segment ─▶ tcp ─ bytes ─▶ session, tls ─ Chunk ─▶ ChunkSink
//! ```

#![deny(unsafe_code)]

mod agents;
mod context;
mod file;
mod live;
mod packet;
mod session;
mod sockets;
mod tap;
mod tcp;
mod tls;
mod warning;

pub use context::{Config, Describe};
pub use file::{FileError, read};
pub use live::{Live, LiveError};
pub use sockets::Sockets;
pub use tls::KeyLog;
pub use warning::Warning;
