//! Finds the JSON documents in a response, whether that is one body or a stream of messages.

use overhear_json::{Json, JsonReader, Piece, Tape};
use overhear_model::heap_size;
use overhear_model::http::{Ending, HttpEventKind as Kind, Incomplete, Part};
use overhear_model::limits::Limits;
use overhear_model::time::Time;

use crate::apis::vectors;
use crate::call::ModelCall;
use crate::fault::Fault;

pub struct Documents {
    /// For a body that is no stream of messages. `None` once it can't be followed.
    reader: Option<JsonReader>,
    nesting: usize,
}

heap_size!(Documents { reader });

pub enum Found<'a> {
    /// A whole response, or one event with its name.
    Document(&'a str, Json<'a>),
    /// An element of a list of embeddings.
    Vector(Json<'a>),
    /// The whole members of a document whose end is missing.
    Fragment(Json<'a>),
    /// An error that is no JSON.
    Failure(Fault),
    /// The word that closes OpenAI's streams.
    Done,
    Lost(Incomplete),
}

impl Documents {
    pub fn new(limits: &Limits) -> Self {
        let reader = JsonReader::new(vectors::LISTS, limits.message, limits.nesting);
        Self { reader: Some(reader), nesting: limits.nesting }
    }

    pub fn read(&mut self, tape: &mut Tape, kind: Kind<'_>, mut take: impl FnMut(Found<'_>)) {
        match kind {
            Kind::Body { part: Part::Response, bytes } => {
                let Some(reader) = &mut self.reader else { return };
                let read = reader.feed(bytes, &mut |piece| match piece {
                    Piece::Item(_, item) => take(Found::Vector(item)),
                    Piece::Document(document) => take(Found::Document("", document)),
                });
                if let Err(cause) = read {
                    self.lose(cause, take);
                }
            }
            Kind::Message { part: Part::Response, name, failed: true, .. } => {
                take(Found::Failure(Fault::named(name.unwrap_or_default())));
            }
            Kind::Message { part: Part::Response, name, data, .. } => {
                let name = name.unwrap_or_default();
                match tape.parse(data, self.nesting) {
                    Ok(document) => take(Found::Document(name, document)),
                    Err(_) if data.trim_ascii() == b"[DONE]" => take(Found::Done),
                    Err(_) if name == "error" => take(Found::Failure(Fault::default())),
                    // Keep-alives and the like are no JSON, and no loss.
                    Err(_) if !data.trim_ascii_start().starts_with(b"{") => {}
                    Err(cause) => take(Found::Lost(cause)),
                }
            }
            Kind::Lost { part: Part::Response, cause } => self.lose(cause, take),
            Kind::Finish(ending) if self.reader.as_ref().is_some_and(|reader| !reader.is_idle()) => {
                if ending == Ending::Complete {
                    self.lose(Incomplete::Malformed, take);
                } else if let Some(reader) = &mut self.reader {
                    take(Found::Fragment(reader.salvage()));
                }
            }
            _ => {}
        }
    }

    /// Stops following a body. Whole messages are still found.
    pub fn lose(&mut self, cause: Incomplete, mut take: impl FnMut(Found<'_>)) {
        if let Some(mut reader) = self.reader.take() {
            take(Found::Fragment(reader.salvage()));
        }
        take(Found::Lost(cause));
    }
}

impl Found<'_> {
    pub fn give_to(self, call: &mut ModelCall, time: Time) {
        match self {
            Self::Document(name, document) => call.document(name, document, time),
            Self::Vector(item) => vectors::item(&mut call.reply, item),
            Self::Fragment(document) => call.fragment(document, time),
            Self::Failure(fault) => call.reply.fail(Some(fault)),
            Self::Done => call.end_of_stream(time),
            Self::Lost(cause) => call.lose(cause),
        }
    }
}
