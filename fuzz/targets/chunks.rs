//! Plays a script of chunks, gaps, closes and ticks into `Wire`, whose memory must hold and come back.

use std::sync::Arc;
use std::time::Duration;

use overhear_fuzz::steps;
use overhear_model::chunk::{Chunk, ChunkKind, Closing, Connection, ConnectionId, Direction, Transport};
use overhear_model::http::HttpSink;
use overhear_model::limits::Limits;
use overhear_model::process::{Birth, Process};
use overhear_model::time::Time;
use overhear_wire::Wire;

/// Every connection is closed at the end.
pub fn play(script: &[u8], limits: Limits, sink: &mut impl HttpSink) {
    let mut wire = Wire::new(limits, Arc::default());
    let (mut time, mut connection, mut offsets) = (Time(0), ConnectionId(0), [0u64; 2]);
    for (action, bytes) in steps(script) {
        // Lower case is what the observed end sends, and upper case what it receives.
        let direction = if action.is_ascii_lowercase() { Direction::Sent } else { Direction::Received };
        let offset = &mut offsets[direction as usize];
        let number = str::from_utf8(bytes).ok().and_then(|digits| digits.parse::<u32>().ok()).map(u64::from);
        let opened;
        let kind = match action {
            b'o' | b'O' => {
                connection.0 += 1;
                offsets = [0; 2];
                let transport = if action == b'o' { Transport::Tls } else { Transport::Stdio };
                let process =
                    Arc::new(Process { lineage: vec![Birth { pid: 1, tick: 0 }], ..Process::default() });
                opened = Arc::new(Connection { id: connection, transport, process, addresses: None });
                ChunkKind::Open(&opened)
            }
            b'g' | b'G' => {
                *offset += number.unwrap_or(0);
                ChunkKind::Gap { direction, len: number }
            }
            b'f' | b'F' => ChunkKind::Finish(direction),
            b'c' => ChunkKind::Close(Closing::Local),
            b'C' => ChunkKind::Close(Closing::Remote),
            b't' => {
                time = time + Duration::from_secs(number.unwrap_or(3).min(3600));
                wire.tick(time, sink);
                continue;
            }
            _ => {
                *offset += bytes.len() as u64;
                ChunkKind::Data { direction, offset: *offset - bytes.len() as u64, bytes }
            }
        };
        time = time + Duration::from_millis(1);
        wire.chunk(Chunk { connection, time, kind }, sink);
        assert!(wire.memory() <= limits.wire_memory());
    }
    for connection in (1..=connection.0).map(ConnectionId) {
        wire.chunk(Chunk { connection, time, kind: ChunkKind::Close(Closing::Unobserved) }, sink);
    }
    assert_eq!(wire.memory(), 0);
}
