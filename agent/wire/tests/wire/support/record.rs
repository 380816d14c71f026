//! A sink that records exchanges, and holds every event to the order that the model promises.

use std::collections::HashMap;

use overhear_model::http::{
    Ending, ExchangeId, HttpEvent, HttpEventKind, HttpSink, Incomplete, Interest, Part, Remark, Side,
};
use overhear_model::time::Time;

/// Ignores the exchanges whose path starts with `/ignore`, and wants only heads if it starts with `/heads`.
#[derive(Default)]
pub struct Recorder {
    pub exchanges: Vec<Seen>,
    /// Counts bodies instead of keeping them.
    pub count_only: bool,
    /// Also ignores the paths that end so.
    pub ignored: Option<&'static str>,
    open: HashMap<ExchangeId, usize>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Seen {
    pub offset: u64,
    pub method: Option<String>,
    pub authority: Option<String>,
    pub path: Option<String>,
    pub headers: Vec<(String, String)>,
    pub responded: bool,
    pub status: Option<u16>,
    pub request: Content,
    pub response: Content,
    pub trailers: Vec<String>,
    pub ending: Option<Ending>,
    pub view: View,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Content {
    pub body: String,
    pub size: usize,
    /// Each as `data`, `name|data`, or `!name|data` if it failed.
    pub messages: Vec<String>,
    pub lost: Vec<Incomplete>,
    pub ended: bool,
}

/// What depends on how the bytes were observed, and so is left out of comparisons.
#[derive(Clone, Debug, Default)]
pub struct View {
    pub side: Side,
    pub start: Time,
    pub messages: Vec<Time>,
    pub end: Time,
    pub query: Option<String>,
    /// By part.
    pub sizes: [Option<u64>; 2],
}

impl PartialEq for View {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Seen {
    pub fn is_marked(&self) -> bool {
        !self.request.lost.is_empty()
            || !self.response.lost.is_empty()
            || matches!(self.ending, Some(Ending::Unknown(_)))
    }

    /// The path, status and response body of an exchange that was seen whole.
    #[track_caller]
    pub fn summary(&self) -> (&str, u16, &str) {
        assert!(!self.is_marked() && self.ending == Some(Ending::Complete), "{self:?}");
        (self.path.as_deref().unwrap_or("?"), self.status.unwrap_or(0), &self.response.body)
    }

    fn content(&mut self, part: Part) -> &mut Content {
        let content = if part == Part::Request { &mut self.request } else { &mut self.response };
        assert!(!content.ended, "an event after End");
        content
    }
}

impl HttpSink for Recorder {
    fn event(&mut self, HttpEvent { exchange, time, kind }: HttpEvent<'_>) -> Interest {
        let text = |bytes: &[u8]| bytes.iter().copied().map(char::from).collect::<String>();
        if let HttpEventKind::Request(request) = kind {
            let path = request.path.unwrap_or_default();
            if path.starts_with("/ignore") || self.ignored.is_some_and(|end| path.ends_with(end)) {
                return Interest::Ignore;
            }
            assert!(self.open.insert(exchange, self.exchanges.len()).is_none());
            self.exchanges.push(Seen {
                offset: request.offset,
                method: request.method.map(Into::into),
                authority: request.authority.map(Into::into),
                path: request.path.map(Into::into),
                headers: request.headers.0.iter().map(|&(name, value)| (name.into(), text(value))).collect(),
                view: View { side: request.side, start: time, ..View::default() },
                ..Seen::default()
            });
        }
        let seen = &mut self.exchanges[*self.open.get(&exchange).expect("an event outside its exchange")];
        assert!(time >= seen.view.start);
        match kind {
            HttpEventKind::Request(_) => {}
            HttpEventKind::Response(response) => {
                assert!(!seen.responded, "a second Response");
                (seen.responded, seen.status) = (true, response.status);
            }
            HttpEventKind::Body { part, bytes } => {
                assert!(part == Part::Request || seen.responded);
                let content = seen.content(part);
                assert!(content.lost.is_empty() && content.messages.is_empty(), "Body after Lost or Message");
                content.size += bytes.len();
                if !self.count_only {
                    content.body += &text(bytes);
                }
            }
            HttpEventKind::Message { part, name, failed, data } => {
                let name = name.map(|name| format!("{name}|")).unwrap_or_default();
                let content = seen.content(part);
                content.size += data.len();
                if !self.count_only {
                    content.messages.push(format!("{}{name}{}", if failed { "!" } else { "" }, text(data)));
                    seen.view.messages.push(time);
                }
            }
            HttpEventKind::Lost { part, cause } => {
                let lost = &mut seen.content(part).lost;
                // How often one loss is reported depends on the split.
                if cause != Incomplete::BytesLost || lost.is_empty() {
                    lost.push(cause);
                }
            }
            HttpEventKind::End(part) => seen.content(part).ended = true,
            HttpEventKind::Trailers(headers) => {
                assert!(seen.responded && !seen.response.ended);
                seen.trailers
                    .extend(headers.0.iter().map(|&(name, value)| format!("{name}: {}", text(value))));
            }
            HttpEventKind::Finish(ending) => {
                (seen.ending, seen.view.end) = (Some(ending), time);
                self.open.remove(&exchange);
            }
        }
        if seen.path.as_ref().is_some_and(|path| path.starts_with("/heads")) {
            Interest::Heads
        } else {
            Interest::Keep
        }
    }

    fn remark(&mut self, exchange: ExchangeId, remark: Remark<'_>) {
        let view =
            &mut self.exchanges[*self.open.get(&exchange).expect("a remark outside its exchange")].view;
        match remark {
            Remark::Query(query) => view.query = Some(query.into()),
            Remark::BodySize(part, size) => view.sizes[part as usize] = Some(size),
        }
    }
}
