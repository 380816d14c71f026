//! Reads a capture file, whose key log may be embedded. Its chunks must come in the promised order.

#![no_main]

use std::collections::HashMap;
use std::sync::Arc;

use overhear_fuzz::limits;
use overhear_model::chunk::{Chunk, ChunkKind, ChunkSink, ConnectionId, Skip};
use overhear_model::process::ProcessId;
use overhear_model::time::Time;
use overhear_tap::{Config, KeyLog};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&options, file)) = input.split_first() else { return };
    let config = Config {
        limits: limits(options),
        health: Arc::default(),
        keys: KeyLog::default(),
        describe: Box::new(|_| None),
        warn: Box::new(|warning| _ = warning.to_string()),
    };
    let mut sink = Checker::default();
    let _ = overhear_tap::read(file, config, &mut sink).map_err(|error| error.to_string());
    assert!(sink.offsets.is_empty(), "a connection never closed");
});

#[derive(Default)]
struct Checker {
    /// Of the open connections.
    offsets: HashMap<ConnectionId, [u64; 2]>,
    skips: Vec<ConnectionId>,
}

impl ChunkSink for Checker {
    fn chunk(&mut self, Chunk { connection, kind, .. }: Chunk<'_>) {
        if let ChunkKind::Open(_) = kind {
            assert!(self.offsets.insert(connection, [0; 2]).is_none());
        }
        let offsets = self.offsets.get_mut(&connection).expect("a chunk outside its connection");
        match kind {
            ChunkKind::Data { direction, offset, bytes } => {
                assert_eq!(offset, offsets[direction as usize]);
                offsets[direction as usize] += bytes.len() as u64;
                self.skips.extend(bytes.starts_with(b"SSH").then_some(connection));
            }
            ChunkKind::Gap { direction, len } => offsets[direction as usize] += len.unwrap_or(0),
            ChunkKind::Close(_) => _ = self.offsets.remove(&connection),
            ChunkKind::Open(_) | ChunkKind::Finish(_) => {}
        }
    }

    fn poll_skip(&mut self) -> Option<(ConnectionId, Skip)> {
        self.skips.pop().map(|connection| (connection, Skip::Connection))
    }

    fn process_exit(&mut self, _: ProcessId, _: Time) {}

    fn tick(&mut self, _: Time) {}
}
