//! Limits. Past one, the affected call is marked incomplete and counted, and nothing else suffers.

use bytesize::ByteSize;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct Limits {
    /// One body, after decompression
    #[arg(long = "max-body", value_name = "SIZE", value_parser = size, default_value = "256MiB")]
    pub body: usize,
    /// One SSE event, WebSocket message or JSON string that is kept
    #[arg(long = "max-message", value_name = "SIZE", value_parser = size, default_value = "32MiB")]
    pub message: usize,
    /// One header block
    #[arg(long = "max-headers", value_name = "SIZE", value_parser = size, default_value = "256KiB")]
    pub headers: usize,
    /// JSON nesting
    #[arg(long = "max-nesting", value_name = "N", default_value_t = Self::default().nesting)]
    pub nesting: usize,
    /// Tracked connections
    #[arg(long = "max-connections", value_name = "N", default_value_t = Self::default().connections)]
    pub connections: usize,
    /// All buffers and queues together
    #[arg(long = "max-memory", value_name = "SIZE", value_parser = size, default_value = "256MiB")]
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
        self.memory / 4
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
