//! Limits. Past one, the affected call is marked incomplete and counted, and nothing else suffers.

use bytesize::ByteSize;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// One body, after decompression.
    pub body: usize,
    /// One SSE event, WebSocket message or JSON string that is kept.
    pub message: usize,
    /// One header block.
    pub headers: usize,
    /// JSON nesting.
    pub nesting: usize,
    /// Tracked connections.
    pub connections: usize,
    /// All buffers and queues together.
    pub memory: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body: 256 * MIB,
            message: 32 * MIB,
            headers: 256 * KIB,
            nesting: 128,
            connections: 65_536,
            memory: 256 * MIB,
        }
    }
}

/// Each stage has a fixed share of `memory`, so that none can starve another.
impl Limits {
    /// The ring buffer and TCP reassembly.
    pub fn source_memory(&self) -> usize {
        self.memory / 8
    }

    pub fn wire_memory(&self) -> usize {
        self.memory / 4
    }

    pub fn genai_memory(&self) -> usize {
        self.memory / 4 - self.stores_memory() - self.effects_memory()
    }

    pub fn stores_memory(&self) -> usize {
        self.memory / 32
    }

    pub fn effects_memory(&self) -> usize {
        self.memory / 64
    }

    pub fn runs_memory(&self) -> usize {
        self.memory / 8
    }

    /// Export queues, undecided samples and the terminal view.
    pub fn output_memory(&self) -> usize {
        self.memory / 4
    }
}

/// Parses a setting such as `64MiB` or `1000`.
pub fn size(text: &str) -> Result<usize, String> {
    let ByteSize(bytes) = text.parse()?;
    match usize::try_from(bytes) {
        Ok(0) | Err(_) => Err("expected a size above zero, such as 64MiB".to_owned()),
        Ok(bytes) => Ok(bytes),
    }
}
