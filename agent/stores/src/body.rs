//! Reads one body in a service's format, whatever pieces it comes in.

use std::cell::Cell;

use overhear_json::{Json, JsonReader, Piece, Tape};
use overhear_model::http::Incomplete;
use overhear_model::limits::Limits;
use overhear_model::memory::HeapSize;

use crate::proto::Proto;

/// How much is read between two looks at the reader's size.
const PIECE: usize = 32 << 10;

/// How to read a body into a `T`.
pub enum Format<T> {
    /// It says nothing of use.
    Unread,
    Json {
        /// The lists that are taken apart, as [`JsonReader::new`] names them.
        lists: &'static [&'static str],
        /// Takes each element of those lists, with the list's name. A body that is an array is the list `""`.
        item: fn(&mut T, &str, Json<'_>),
        /// Then takes the whole, with those lists left empty.
        document: fn(&mut T, Json<'_>),
    },
    /// Takes a gRPC message.
    Proto(fn(&mut T, Proto<'_>)),
}

pub struct Body<T: 'static> {
    /// What has been read so far.
    pub facts: T,
    format: &'static Format<T>,
    progress: Progress,
}

enum Progress {
    NotBegun,
    Reading {
        reader: JsonReader,
        is_array: bool,
    },
    /// A gRPC message has been read.
    Read,
    Lost(Incomplete),
}

impl<T> Format<T> {
    /// For JSON that has no long list.
    pub const fn json(document: fn(&mut T, Json<'_>)) -> Self {
        Self::Json { lists: &[], item: |_, _, _| {}, document }
    }
}

impl<T> Body<T> {
    pub fn new(format: &'static Format<T>, facts: T) -> Self {
        Self { facts, format, progress: Progress::NotBegun }
    }

    pub fn is_unread(&self) -> bool {
        matches!(self.format, Format::Unread)
    }

    /// Why some of it could not be read.
    pub fn flaw(&self) -> Option<Incomplete> {
        if let Progress::Lost(cause) = self.progress { Some(cause) } else { None }
    }

    pub fn lose(&mut self, cause: Incomplete) {
        if !self.is_unread() && self.flaw().is_none() {
            self.progress = Progress::Lost(cause);
        }
    }

    /// Takes the next bytes of a JSON body.
    pub fn feed(&mut self, bytes: &[u8], limits: &Limits) {
        let &Format::Json { lists, item, document } = self.format else {
            return self.lose(Incomplete::Malformed);
        };
        if let (Progress::NotBegun, Some(&first)) = (&self.progress, bytes.trim_ascii_start().first()) {
            let reader = JsonReader::new(lists, limits.message, limits.nesting);
            self.progress = Progress::Reading { reader, is_array: first == b'[' };
        }
        let Progress::Reading { reader, is_array } = &mut self.progress else { return };
        let facts = &mut self.facts;
        let mut take = |piece: Piece<'_>| match piece {
            Piece::Item(list, value) => item(facts, list, value),
            Piece::Document(value) if *is_array => item(facts, "", value),
            Piece::Document(value) => document(facts, value),
        };
        // Small tokens take more room in the reader than on the wire, so it is checked as it grows.
        let read = bytes.chunks(PIECE).try_for_each(|piece| {
            reader.feed(piece, &mut take)?;
            if reader.heap_size() > limits.stores_memory() { Err(Incomplete::MemoryLimit) } else { Ok(()) }
        });
        if let Err(cause) = read {
            self.lose(cause);
        }
    }

    /// Takes a gRPC message. A search has only one in each direction.
    pub fn message(&mut self, bytes: &[u8]) {
        let (Format::Proto(read), Progress::NotBegun) = (self.format, &self.progress) else {
            return self.lose(Incomplete::Malformed);
        };
        let damaged = Cell::new(false);
        read(&mut self.facts, Proto::new(bytes, &damaged));
        self.progress = if damaged.get() { Progress::Lost(Incomplete::Malformed) } else { Progress::Read };
    }

    /// Says that no more will come, and frees the reader. If the body breaks off, its flaw is `cut`.
    pub fn end(&mut self, cut: Incomplete) {
        let Progress::Reading { reader, is_array } = &self.progress else { return };
        if !reader.is_idle() {
            return self.lose(cut);
        }
        if let (true, Format::Json { document, .. }) = (is_array, self.format) {
            document(&mut self.facts, Tape::default().parse(b"[]", 1).unwrap_or_default());
        }
        self.progress = Progress::Read;
    }

    /// Whether it was read to its end.
    pub fn is_whole(&self) -> bool {
        matches!(self.progress, Progress::Read)
    }
}

impl<T: HeapSize> HeapSize for Body<T> {
    fn heap_size(&self) -> usize {
        let reader =
            if let Progress::Reading { reader, .. } = &self.progress { reader.heap_size() } else { 0 };
        reader + self.facts.heap_size()
    }
}
