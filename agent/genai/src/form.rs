//! Reads a `multipart/form-data` request in pieces. It keeps the short text fields, and passes over files.

use memchr::memmem;
use overhear_model::memory::{HeapSize, allocation};
use serde_json::{Map, Value};

/// The key that every form has once it is written as JSON.
pub const LENGTH_KEY: &str = "form_length";

const MAX_BOUNDARY: usize = 70;
const MAX_HEAD: usize = 4 << 10;
const MAX_FIELD: usize = 64 << 10;
const MAX_FIELDS: usize = 32;

pub struct Form {
    /// A line break, two dashes and the boundary.
    delimiter: Vec<u8>,
    /// What may still turn out to be a delimiter, a part's head, or a field that is kept.
    buffer: Vec<u8>,
    place: Place,
    fields: Map<String, Value>,
    fields_size: usize,
    length: usize,
}

enum Place {
    /// In a file, in a field that is not kept, or before the first part.
    Skipping,
    Head,
    Field(String),
}

impl Form {
    /// `None` unless the content type is a form's.
    pub fn new(content_type: &str) -> Option<Self> {
        let mut parameters = content_type.split(';').map(str::trim);
        parameters.next().filter(|kind| kind.eq_ignore_ascii_case("multipart/form-data"))?;
        let boundary = parameter(parameters, "boundary").filter(|boundary| boundary.len() <= MAX_BOUNDARY)?;
        Some(Self {
            delimiter: [b"\r\n--", boundary.as_bytes()].concat(),
            // The first delimiter has no line break of its own.
            buffer: b"\r\n".to_vec(),
            place: Place::Skipping,
            fields: Map::new(),
            fields_size: 0,
            length: 0,
        })
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.length += bytes.len();
        for piece in bytes.chunks(MAX_HEAD) {
            self.buffer.extend_from_slice(piece);
            while self.advance() {}
        }
    }

    /// The fields so far as a JSON object. The form's length is among them, to tell requests for other files apart.
    pub fn to_json(&self) -> Vec<u8> {
        let mut fields = self.fields.clone();
        fields.insert(LENGTH_KEY.to_owned(), self.length.into());
        Value::Object(fields).to_string().into_bytes()
    }

    /// Gives whether it has reached the end of a head or of a part.
    fn advance(&mut self) -> bool {
        let (mark, limit) = match self.place {
            Place::Head => (&b"\r\n\r\n"[..], MAX_HEAD),
            Place::Field(_) => (&self.delimiter[..], MAX_FIELD),
            Place::Skipping => (&self.delimiter[..], 0),
        };
        let Some(at) = memmem::find(&self.buffer, mark) else {
            if self.buffer.len() > limit + mark.len() {
                self.buffer.drain(..self.buffer.len().saturating_sub(self.delimiter.len()));
                self.place = Place::Skipping;
            }
            return false;
        };
        let end = at + mark.len();
        let text = str::from_utf8(&self.buffer[..at]).ok().filter(|_| at <= limit);
        self.place = match std::mem::replace(&mut self.place, Place::Skipping) {
            Place::Head => text.and_then(field_name).map_or(Place::Skipping, Place::Field),
            Place::Field(name) => {
                if let Some(text) = text.filter(|_| self.fields.len() < MAX_FIELDS) {
                    self.fields_size += name.len() + text.len();
                    let value = scalar(&name, text);
                    self.fields.insert(name, value);
                }
                Place::Head
            }
            Place::Skipping => Place::Head,
        };
        self.buffer.drain(..end);
        true
    }
}

impl HeapSize for Form {
    fn heap_size(&self) -> usize {
        allocation(self.buffer.capacity()) + self.fields_size
    }
}

/// `None` for a file.
fn field_name(head: &str) -> Option<String> {
    let mut lines = head.lines().filter_map(|line| line.split_once(':'));
    let (_, disposition) = lines.find(|(name, _)| name.eq_ignore_ascii_case("content-disposition"))?;
    let parameters = || disposition.split(';').map(str::trim);
    parameter(parameters(), "name")
        .filter(|_| parameter(parameters(), "filename").is_none())
        .map(str::to_owned)
}

fn parameter<'a>(parameters: impl Iterator<Item = &'a str>, name: &str) -> Option<&'a str> {
    let mut pairs = parameters.filter_map(|parameter| parameter.split_once('='));
    pairs.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim_matches('"'))
}

/// A form has only text, so the settings that are numbers or flags in JSON are made so.
fn scalar(name: &str, text: &str) -> Value {
    let is_setting = matches!(name, "n" | "stream" | "temperature");
    is_setting.then(|| text.to_ascii_lowercase().parse().ok()).flatten().unwrap_or_else(|| text.into())
}
