//! HPACK, for an observer who may have missed part of the connection.
//!
//! An index counts back from the newest entry. So once the table is forgotten, entries added since
//! are still found where the sender has them, and an index past them is a miss, never a wrong field.

use std::collections::VecDeque;
use std::ops::Range;

use httlib_huffman::DecoderSpeed;
use overhear_model::http::Incomplete;
use overhear_model::memory::Charge;

use crate::context::Context;

const DEFAULT_CAPACITY: usize = 4096;
/// A sender may have a larger table. Its older entries are then misses.
const MAX_CAPACITY: usize = 64 << 10;
/// What the standard adds to the size of each field.
const OVERHEAD: usize = 32;

/// One direction's dynamic table.
pub struct Table {
    /// Newest first.
    entries: VecDeque<Entry>,
    size: usize,
    capacity: usize,
    /// It holds all that the sender's does.
    whole: bool,
    charge: Charge,
}

/// A decoded header block.
#[derive(Default)]
pub struct Block {
    text: Vec<u8>,
    fields: Vec<Field>,
    /// Some field could not be known.
    pub missed: bool,
    /// Why fields from some point on are absent.
    pub fault: Option<Incomplete>,
}

struct Entry {
    /// The name, empty if unknown, and then the value.
    text: Box<[u8]>,
    name_len: usize,
}

struct Field {
    text: Range<usize>,
    name_len: usize,
    dynamic: bool,
}

impl Table {
    pub fn new(whole: bool) -> Self {
        Self {
            entries: VecDeque::new(),
            size: 0,
            capacity: DEFAULT_CAPACITY,
            whole,
            charge: Charge::default(),
        }
    }

    /// Call when a header block may have been missed.
    pub fn forget(&mut self) {
        *self = Self { capacity: self.capacity, ..Self::new(false) };
    }

    pub fn decode(&mut self, mut bytes: &[u8], cx: &Context) -> Block {
        let mut block = Block { text: Vec::with_capacity(512), ..Block::default() };
        let limit = cx.shared.limits.headers;
        while !bytes.is_empty() && block.fault.is_none() {
            if self.read_field(&mut bytes, &mut block).is_none() {
                block.fault = Some(Incomplete::Malformed);
            } else if block.text.len() + block.fields.len() * OVERHEAD > limit {
                block.fields.pop();
                block.fault = Some(Incomplete::HeaderLimit);
            }
        }
        // A miss that no known loss explains means that the indices are off.
        let misaligned = block.missed && self.whole;
        if misaligned {
            block.fields.retain(|field| !field.dynamic);
        }
        if misaligned || block.fault.is_some() || self.charge.set(self.size, &cx.shared.budget).is_err() {
            self.forget();
        }
        block
    }

    fn read_field(&mut self, bytes: &mut &[u8], block: &mut Block) -> Option<()> {
        let (bits, literal, stored) = match bytes.first()? {
            0x80.. => (7, false, false),
            0x40.. => (6, true, true),
            0x20.. => {
                let capacity = integer(bytes, 5)?;
                self.capacity = capacity.min(MAX_CAPACITY);
                self.whole &= capacity <= MAX_CAPACITY;
                self.evict();
                return Some(());
            }
            _ => (4, true, false),
        };
        let index = integer(bytes, bits)?;
        let start = block.text.len();
        let (name, value) = self.get(index).unwrap_or_default();
        match index {
            0 if literal => string(bytes, &mut block.text)?,
            0 => return None,
            _ => block.text.extend(name),
        }
        let name_len = block.text.len() - start;
        if literal {
            string(bytes, &mut block.text)?;
        } else {
            block.text.extend(value);
        }
        if stored {
            self.insert(Entry { text: block.text[start..].into(), name_len });
        }
        if name_len == 0 {
            block.missed = true;
        } else {
            block.fields.push(Field {
                text: start..block.text.len(),
                name_len,
                dynamic: index > STATIC.len(),
            });
        }
        Some(())
    }

    fn get(&self, index: usize) -> Option<(&[u8], &[u8])> {
        let at = index.checked_sub(1)?;
        if let Some((name, value)) = STATIC.get(at) {
            return Some((name.as_bytes(), value.as_bytes()));
        }
        let entry = self.entries.get(at - STATIC.len())?;
        entry.text.split_at_checked(entry.name_len)
    }

    /// An entry with an unknown name counts as too small, so it only stays longer than the sender's.
    fn insert(&mut self, entry: Entry) {
        self.size += entry.text.len() + OVERHEAD;
        self.entries.push_front(entry);
        self.evict();
    }

    fn evict(&mut self) {
        while self.size > self.capacity
            && let Some(entry) = self.entries.pop_back()
        {
            self.size -= entry.text.len() + OVERHEAD;
        }
    }
}

impl Block {
    pub fn fields(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.fields.iter().filter_map(|field| {
            let (name, value) = self.text.get(field.text.clone())?.split_at_checked(field.name_len)?;
            Some((str::from_utf8(name).ok()?, value))
        })
    }
}

fn integer(bytes: &mut &[u8], bits: u8) -> Option<usize> {
    let max = (1 << bits) - 1;
    let mut value = usize::from(bytes.split_off_first()? & max);
    if value < max.into() {
        return Some(value);
    }
    for shift in [0, 7, 14, 21, 28] {
        let byte = bytes.split_off_first()?;
        value = value.checked_add(usize::from(byte & 0x7f) << shift)?;
        if byte & 0x80 == 0 {
            return Some(value);
        }
    }
    None
}

fn string(bytes: &mut &[u8], text: &mut Vec<u8>) -> Option<()> {
    let huffman = bytes.first()? & 0x80 != 0;
    let len = integer(bytes, 7)?;
    let coded = bytes.split_off(..len)?;
    if huffman {
        return httlib_huffman::decode(coded, text, DecoderSpeed::FourBits).ok();
    }
    text.extend(coded);
    Some(())
}

/// RFC 7541, appendix A.
const STATIC: [(&str, &str); 61] = [
    (":authority", ""),
    (":method", "GET"),
    (":method", "POST"),
    (":path", "/"),
    (":path", "/index.html"),
    (":scheme", "http"),
    (":scheme", "https"),
    (":status", "200"),
    (":status", "204"),
    (":status", "206"),
    (":status", "304"),
    (":status", "400"),
    (":status", "404"),
    (":status", "500"),
    ("accept-charset", ""),
    ("accept-encoding", "gzip, deflate"),
    ("accept-language", ""),
    ("accept-ranges", ""),
    ("accept", ""),
    ("access-control-allow-origin", ""),
    ("age", ""),
    ("allow", ""),
    ("authorization", ""),
    ("cache-control", ""),
    ("content-disposition", ""),
    ("content-encoding", ""),
    ("content-language", ""),
    ("content-length", ""),
    ("content-location", ""),
    ("content-range", ""),
    ("content-type", ""),
    ("cookie", ""),
    ("date", ""),
    ("etag", ""),
    ("expect", ""),
    ("expires", ""),
    ("from", ""),
    ("host", ""),
    ("if-match", ""),
    ("if-modified-since", ""),
    ("if-none-match", ""),
    ("if-range", ""),
    ("if-unmodified-since", ""),
    ("last-modified", ""),
    ("link", ""),
    ("location", ""),
    ("max-forwards", ""),
    ("proxy-authenticate", ""),
    ("proxy-authorization", ""),
    ("range", ""),
    ("referer", ""),
    ("refresh", ""),
    ("retry-after", ""),
    ("server", ""),
    ("set-cookie", ""),
    ("strict-transport-security", ""),
    ("transfer-encoding", ""),
    ("user-agent", ""),
    ("vary", ""),
    ("via", ""),
    ("www-authenticate", ""),
];
