//! What `wire` yields: exchanges, with framing and content encoding removed.
//!
//! Nothing that holds a header or a body implements `Debug`, so none can reach a log.

use std::sync::Arc;

use crate::chunk::Connection;
use crate::query::QueryEvent;
use crate::time::Time;

/// Takes what `wire` yields.
pub trait HttpSink {
    fn event(&mut self, event: HttpEvent<'_>) -> Interest;

    /// Whether databases' connections are to be read.
    fn wants_queries(&self) -> bool {
        false
    }

    fn query(&mut self, _event: QueryEvent<'_>) {}
}

/// What a sink still wants of an exchange. Where several read it, it gets the most that any of them wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Interest {
    /// No more events, not even `Finish`.
    Ignore,
    /// The response's head and the exchange's end, but no more of either body.
    Heads,
    Keep,
}

/// A request and its response, a WebSocket, or a stdio pair. Never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ExchangeId(pub u64);

/// An exchange's events start with `Request` and end with `Finish`.
///
/// A request's `End` comes before `Response` unless the server really answered first; then it may
/// never come. `Lost` may come before `Response`, and a request body is never split into messages.
#[derive(Clone, Copy)]
pub struct HttpEvent<'a> {
    pub exchange: ExchangeId,
    /// For `Request`, of its first byte. Otherwise, of the bytes that completed the event.
    pub time: Time,
    pub kind: HttpEventKind<'a>,
}

#[derive(Clone, Copy)]
pub enum HttpEventKind<'a> {
    Request(&'a Request<'a>),
    /// The final response. After 101, both parts yield `Message`s and neither has an `End`.
    /// A WebSocket over HTTP/2 is given the same way: `GET`, `upgrade: websocket`, 101.
    Response(&'a Response<'a>),
    /// The next piece of a body that is not a stream of messages, split anywhere.
    Body {
        part: Part,
        bytes: &'a [u8],
    },
    /// One whole SSE event, NDJSON or stdio line, AWS event or WebSocket message.
    Message {
        part: Part,
        /// SSE's `event`, or AWS's `:event-type` or `:exception-type`.
        name: Option<&'a str>,
        /// An AWS exception or error frame.
        failed: bool,
        data: &'a [u8],
    },
    /// Bytes of this part are missing. Whole `Message`s may still follow; `Body` does not.
    Lost {
        part: Part,
        cause: Incomplete,
    },
    /// The headers that follow a response's body, which hold a gRPC call's status.
    Trailers(Headers<'a>),
    /// This part's body is over.
    End(Part),
    Finish(Ending),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Request,
    Response,
}

/// Which end of the exchange is observed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Side {
    #[default]
    Client,
    Server,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http1,
    Http2,
    /// Has no method, path, headers or `Response`. The server reads the request part.
    Stdio,
}

pub struct Request<'a> {
    pub connection: &'a Arc<Connection>,
    pub side: Side,
    pub protocol: Protocol,
    /// Where the request starts in its direction. Equal at both ends of a connection seen whole.
    pub offset: u64,
    /// These three are `None` where they can't be known, as on HTTP/2 joined midway.
    pub method: Option<&'a str>,
    /// `Host` or `:authority`, perhaps with a port.
    pub authority: Option<&'a str>,
    /// Without the query, which can hold keys. Not percent-decoded.
    pub path: Option<&'a str>,
    pub headers: Headers<'a>,
}

pub struct Response<'a> {
    /// `None` where it can't be known.
    pub status: Option<u16>,
    pub headers: Headers<'a>,
}

#[derive(Clone, Copy, Default)]
pub struct Headers<'a>(pub &'a [(&'a str, &'a [u8])]);

impl<'a> Headers<'a> {
    /// The first value of a header, in any letter case, if it is text.
    pub fn get(&self, name: &str) -> Option<&'a str> {
        let (_, value) = self.0.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?;
        str::from_utf8(value).ok()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The response reached its end. Parts of it may have been `Lost`.
    Complete,
    /// The client closed, reset or exited first, perhaps after reading all that it needed.
    Cancelled,
    /// The server closed or reset first.
    ConnectionClosed,
    /// How it ended was not seen.
    Unknown(Incomplete),
}

/// Why a call was not seen whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Incomplete {
    BytesLost,
    Malformed,
    BodyLimit,
    MessageLimit,
    HeaderLimit,
    NestingLimit,
    ConnectionLimit,
    MemoryLimit,
    ObservationEnded,
}

impl Incomplete {
    pub const ALL: [Self; 9] = [
        Self::BytesLost,
        Self::Malformed,
        Self::BodyLimit,
        Self::MessageLimit,
        Self::HeaderLimit,
        Self::NestingLimit,
        Self::ConnectionLimit,
        Self::MemoryLimit,
        Self::ObservationEnded,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::BytesLost => "bytes_lost",
            Self::Malformed => "malformed",
            Self::BodyLimit => "body_limit",
            Self::MessageLimit => "message_limit",
            Self::HeaderLimit => "header_limit",
            Self::NestingLimit => "nesting_limit",
            Self::ConnectionLimit => "connection_limit",
            Self::MemoryLimit => "memory_limit",
            Self::ObservationEnded => "observation_ended",
        }
    }
}
