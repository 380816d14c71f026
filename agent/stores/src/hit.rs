//! The documents of an answer: which text in a record is the document, and how much of it is kept.

use std::borrow::Cow;

use overhear_json::{Json, Str, Tape};
use overhear_model::content::Text;
use overhear_model::heap_size;
use overhear_model::leaf::Trail;
use overhear_model::search::Document;

use crate::proto::Proto;

/// With content capture on: so many documents, and so many bytes of their texts together.
const MAX_DOCUMENTS: usize = 100;
const MAX_TEXT: usize = 256 << 10;
const MAX_ID: usize = 1024;

/// The keys under which frameworks store a document's text, the most telling first.
const TEXT_KEYS: [&str; 8] =
    ["page_content", "pageContent", "chunk_text", "text", "content", "document", "chunk", "data"];
/// LlamaIndex stores a whole node here, as JSON inside a string.
const NODE: &[u8] = b"_node_content";
/// How deep in a record its text is looked for.
const MAX_DEPTH: usize = 4;

/// One document, as it stands in a message.
#[derive(Default)]
pub struct Hit<'a> {
    id: Option<Cow<'a, str>>,
    score: Option<f64>,
    /// The best text so far.
    text: Option<(Rank, Candidate<'a>)>,
    /// Its LlamaIndex node. If that has a text, it is the document's.
    node: Option<Candidate<'a>>,
}

/// A string in a record, not yet decoded.
#[derive(Clone, Copy)]
pub enum Candidate<'a> {
    Escaped(Str<'a>),
    Plain(&'a str),
}

/// The field numbers in a service's own kind of `google.protobuf.Value`. Objects and lists have their members at 1.
#[derive(Clone, Copy)]
pub struct ValueLayout {
    pub text: u32,
    pub object: u32,
    pub list: Option<u32>,
}

/// Higher is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// Prose of this length under any other key.
    Prose(usize),
    /// Under one of `TEXT_KEYS`, counted from their end.
    Key(usize),
    /// The service says that it is the text.
    Stated,
}

/// The first documents of a list, and how long the list is.
pub struct Hits {
    pub count: u64,
    pub kept: Vec<Document>,
    /// Some documents or texts were left out or shortened.
    pub cut: bool,
    /// Without content capture, only the starts of texts are kept, as evidence.
    content: bool,
    text_bytes: usize,
}

heap_size! {
    Hits { kept }
}

impl<'a> Hit<'a> {
    /// From a record whose id and score are members beside its other fields.
    pub fn of(record: Json<'a>, id: &str, score: &str) -> Self {
        Self::default().id(record.get(id).label().decode()).score(record.get(score).f64())
    }

    pub fn id(self, id: impl Into<Cow<'a, str>>) -> Self {
        Self { id: Some(id.into()).filter(|id| !id.is_empty()), ..self }
    }

    pub fn score(self, score: Option<f64>) -> Self {
        Self { score, ..self }
    }

    /// Widens by way of its digits, so that 0.9 does not become 0.899999976.
    pub fn float_score(self, score: f32) -> Self {
        self.score(score.to_string().parse().ok().filter(|_| score.is_finite()))
    }

    pub fn text(mut self, text: Str<'a>) -> Self {
        self.rank(Rank::Stated, Candidate::Escaped(text));
        self
    }

    /// Looks for the text among the user's own fields.
    pub fn fields(mut self, fields: Json<'a>) -> Self {
        self.offer_json(b"", fields, 0);
        self
    }

    /// The same for the `map<string, Value>` at `tag`.
    pub fn proto_fields(mut self, message: Proto<'a>, tag: u32, layout: ValueLayout) -> Self {
        self.offer_map(message, tag, layout, 1);
        self
    }

    /// Takes one of the user's own fields. `depth` is 1 for a field of the record itself.
    pub fn offer(&mut self, key: &[u8], text: Candidate<'a>, depth: usize) {
        let known = TEXT_KEYS.iter().rev().position(|known| known.as_bytes() == key).filter(|_| depth == 1);
        match known {
            Some(rank) => self.rank(Rank::Key(rank), text),
            None if key == NODE => self.node = Some(text),
            None if is_prose(text.raw()) => self.rank(Rank::Prose(text.raw().len()), text),
            None => {}
        }
    }

    /// The same for a field of any type.
    pub fn offer_json(&mut self, key: &[u8], value: Json<'a>, depth: usize) {
        self.offer(key, Candidate::Escaped(value.str()), depth);
        if depth < MAX_DEPTH {
            value.fields().for_each(|(key, field)| self.offer_json(key, field, depth + 1));
            // A vector is passed over at its first number.
            let items = value.items().take_while(|item| item.is_string() || item.is_object());
            items.for_each(|item| self.offer_json(b"", item, depth + 1));
        }
    }

    fn offer_map(&mut self, message: Proto<'a>, tag: u32, layout: ValueLayout, depth: usize) {
        message
            .each(tag)
            .for_each(|entry| self.offer_value(entry.get(1).bytes(), entry.get(2), layout, depth));
    }

    fn offer_value(&mut self, key: &[u8], value: Proto<'a>, layout: ValueLayout, depth: usize) {
        self.offer(key, Candidate::Plain(value.get(layout.text).str()), depth);
        if depth < MAX_DEPTH {
            self.offer_map(value.get(layout.object), 1, layout, depth + 1);
            let items = layout.list.into_iter().flat_map(|list| value.get(list).each(1));
            items.for_each(|item| self.offer_value(b"", item, layout, depth + 1));
        }
    }

    fn rank(&mut self, rank: Rank, text: Candidate<'a>) {
        if !text.raw().is_empty() && self.text.is_none_or(|(best, _)| rank > best) {
            self.text = Some((rank, text));
        }
    }

    /// At least the first `bytes` of its text.
    fn decode(&self, bytes: usize) -> Option<Cow<'a, str>> {
        let in_node = self.node.and_then(node_text).map(Cow::from);
        in_node.or_else(|| Some(self.text?.1.decode(bytes)))
    }
}

impl<'a> Candidate<'a> {
    fn raw(self) -> &'a [u8] {
        match self {
            Self::Escaped(text) => text.raw(),
            Self::Plain(text) => text.as_bytes(),
        }
    }

    /// At least the first `bytes`. An escape takes up to six bytes for each that it stands for.
    fn decode(self, bytes: usize) -> Cow<'a, str> {
        match self {
            Self::Escaped(text) => {
                text.raw().get(..bytes.saturating_add(4).saturating_mul(6)).map_or(text, Str::new).decode()
            }
            Self::Plain(text) => text.into(),
        }
    }
}

/// Ids, URLs and dates are not: many documents share them, and prompts hold them for other reasons.
fn is_prose(text: &[u8]) -> bool {
    const MIN_LEN: usize = 24;
    let start = &text[..text.len().min(256)];
    let has_words = start.iter().filter(|&&byte| byte == b' ').count() >= 3;
    let is_other_script = !start.is_ascii() || start.windows(2).any(|pair| pair == br"\u");
    text.len() >= MIN_LEN && (has_words || is_other_script) && !start.starts_with(b"{")
}

/// LlamaIndex leaves a node's text empty where the store has a field for it.
fn node_text(node: Candidate<'_>) -> Option<String> {
    const NESTING: usize = 32;
    /// Keeps the index of a node small.
    const MAX_NODE: usize = 256 << 10;
    let node = (node.raw().len() <= MAX_NODE).then(|| node.decode(MAX_NODE))?;
    let mut tape = Tape::default();
    let node = tape.parse(node.as_bytes(), NESTING).ok()?;
    let text = node.get("text").str().or(node.at("text_resource.text").str());
    (!text.is_empty()).then(|| text.decode().into_owned())
}

impl Hits {
    pub fn new(content: bool) -> Self {
        Self { count: 0, kept: Vec::new(), cut: false, content, text_bytes: 0 }
    }

    /// Counts a document. `hit` is called only if it is among those that are kept.
    pub fn add<'a>(&mut self, hit: impl FnOnce() -> Hit<'a>) {
        self.fill(self.count, hit);
        self.count += 1;
    }

    /// Adds to what is known of the document at `index`, for answers that come column by column.
    pub fn fill<'a>(&mut self, index: u64, hit: impl FnOnce() -> Hit<'a>) {
        let Some(index) = usize::try_from(index).ok().filter(|&index| index < self.capacity()) else {
            self.cut = true;
            return;
        };
        let hit = hit();
        if index >= self.kept.len() {
            self.kept.resize_with(index + 1, Document::default);
        }
        let room = if self.content { MAX_TEXT.saturating_sub(self.text_bytes) } else { 0 };
        let room = room.max(Trail::MAX_DOCUMENT);
        let document = &mut self.kept[index];
        let is_better = document.text.is_none() || hit.text.is_some_and(|(rank, _)| rank == Rank::Stated);
        if let Some(text) = is_better.then(|| hit.decode(room)).flatten() {
            self.cut |= text.len() > room;
            self.text_bytes += text.len().min(room);
            document.text = Some(start(&text, room));
        }
        if self.content {
            document.id = hit.id.map(|id| start(&id, MAX_ID)).or(document.id.take());
            document.score = hit.score.or(document.score);
        }
    }

    /// How many documents are kept at most.
    pub fn capacity(&self) -> usize {
        if self.content { MAX_DOCUMENTS } else { Trail::MAX_DOCUMENTS }
    }

    /// Frees what is kept, and keeps no more than evidence from now on.
    pub fn shed(&mut self) {
        *self = Self { count: self.count, cut: true, ..Self::new(false) };
    }
}

fn start(text: &str, bytes: usize) -> Text {
    let start =
        if text.len() > bytes { without_last_word(&text[..text.floor_char_boundary(bytes)]) } else { text };
    Text(start.to_owned())
}

/// For a text that was cut. Redaction comes later, and would not know the first half of a key.
pub fn without_last_word(text: &str) -> &str {
    text.trim_end_matches(|letter: char| letter.is_ascii_graphic())
}
