//! A copy of what a request gives the model to read, made as cheaply as possible.

use overhear_model::memory::{Budget, Charge};

/// An entry starts with its kind and its length.
const HEAD: usize = 1 + size_of::<u32>();
const MIN_PAGE: usize = 256;
/// Small enough that the allocator reuses its memory, and does not map it anew for each request.
const MAX_PAGE: usize = 32 << 10;

/// Entries lie end to end in pages, so that growing copies nothing twice.
pub struct Transcript {
    pages: Vec<Vec<u8>>,
    /// Zero once an entry did not fit. The transcript is then empty, and gives no count.
    limit: usize,
    budget: Budget,
    charge: Charge,
}

/// What an entry holds. Texts and names are the inside of a JSON string, still escaped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// These three start a message, and hold nothing.
    System,
    User,
    Assistant,
    /// The name of a message's author.
    Author,
    Text,
    /// A tool call's name. Its `Arguments` are the next entry.
    Call,
    /// JSON: an object, or a string that holds one.
    Arguments,
    /// Starts a tool's result, and holds nothing. Its `Text` and `Data` follow.
    Result,
    /// JSON that is part of a result.
    Data,
    /// Text that the model reads before all messages, wherever the request has it.
    Instruction,
    /// JSON: an object with a tool's name, description and schema.
    Tool,
    /// JSON: an object with the name, description and schema of the response's format.
    Format,
    /// The name of the tool that the model must call.
    ForcedTool,
}

#[derive(Clone, Copy, Hash)]
pub struct Entry<'a> {
    pub kind: Kind,
    pub bytes: &'a [u8],
}

/// What a request asks for, as far as it changes the framing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    pub is_chat_completion: bool,
    pub has_tools: bool,
    pub names_a_tool: bool,
    pub has_format: bool,
    pub effort: Effort,
}

/// Whether the model is told to reason.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Effort {
    #[default]
    Unstated,
    Off,
    On,
}

impl Kind {
    /// In the order of their numbers.
    const ALL: [Self; 13] = [
        Self::System,
        Self::User,
        Self::Assistant,
        Self::Author,
        Self::Text,
        Self::Call,
        Self::Arguments,
        Self::Result,
        Self::Data,
        Self::Instruction,
        Self::Tool,
        Self::Format,
        Self::ForcedTool,
    ];
}

impl Transcript {
    /// It holds up to `limit` bytes, as far as the budget has room for them.
    pub fn new(limit: usize, budget: Budget) -> Self {
        debug_assert!(u32::try_from(limit).is_ok());
        Self { pages: Vec::new(), limit, budget, charge: Charge::default() }
    }

    /// Whether it has all that it was given.
    #[inline]
    pub fn is_whole(&self) -> bool {
        self.limit > 0
    }

    #[inline]
    pub fn push(&mut self, kind: Kind, bytes: &[u8]) {
        debug_assert_eq!(Kind::ALL[kind as usize], kind);
        let size = HEAD + bytes.len();
        if self.is_whole() && self.pages.last().is_none_or(|page| page.capacity() - page.len() < size) {
            self.add_page(size);
        }
        if let Some(page) = self.pages.last_mut() {
            let [a, b, c, d] = (bytes.len() as u32).to_le_bytes();
            page.extend_from_slice(&[kind as u8, a, b, c, d]);
            page.extend_from_slice(bytes);
        }
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.pages.iter().flat_map(|page| {
            let mut rest = page.as_slice();
            std::iter::from_fn(move || {
                let (&[kind, ref len @ ..], after_head) = rest.split_first_chunk::<HEAD>()?;
                let (bytes, after_entry) = after_head.split_at(u32::from_le_bytes(*len) as usize);
                rest = after_entry;
                Some(Entry { kind: Kind::ALL[usize::from(kind)], bytes })
            })
        })
    }

    fn add_page(&mut self, needed: usize) {
        let held = self.charge.bytes();
        let capacity = held.clamp(MIN_PAGE, MAX_PAGE).max(needed + needed.min(MIN_PAGE));
        if held + needed <= self.limit && self.charge.set(held + capacity, &self.budget).is_ok() {
            self.pages.push(Vec::with_capacity(capacity));
        } else {
            self.limit = 0;
            self.pages = Vec::new();
            self.charge = Charge::default();
        }
    }
}
