//! Gemini Live over WebSocket, where each turn of the model is a call.
//!
//! The server states usage once for a turn, also if it has called the client's tools on the way. So those calls
//! are within the turn's span, and get none of their own.

use overhear_json::{Json, Tape};
use overhear_model::http::{Ending, HttpEventKind as Kind, Incomplete, Interest, Part};
use overhear_model::ignored::Ignored;
use overhear_model::memory::{HeapSize, allocation};
use overhear_model::time::Time;

use crate::apis::{Route, gemini_live};
use crate::call::{self, ModelCall};
use crate::context::{Context, Origin};
use crate::exchange::Follower;
use crate::prompt::Prompt;

pub struct Live {
    origin: Origin,
    /// The client's first message, whose settings hold for every turn.
    setup: Vec<u8>,
    /// What the client has said since the last turn began.
    said: Option<Box<Prompt>>,
    turn: Option<Box<ModelCall>>,
}

impl Live {
    pub fn is_at(path: &str) -> bool {
        path.ends_with("BidiGenerateContent") || path.ends_with("BidiGenerateContentConstrained")
    }

    pub fn new(mut origin: Origin) -> Self {
        // These speak of the handshake, not of the calls that follow it.
        origin.clues = Default::default();
        Self { origin, setup: Vec::new(), said: None, turn: None }
    }

    fn client(&mut self, context: &mut Context, message: Json<'_>, time: Time) {
        let content = message.either_case("clientContent");
        let text = message.either_case("realtimeInput").get("text");
        if message.has("setup") {
            self.setup = message.get("setup").raw().to_vec();
        } else if content.exists() || text.exists() {
            let mut said = self.prompt(context);
            said.saw(message);
            content.get("turns").each().for_each(|turn| (gemini_live::API.item)(&mut said, "contents", turn));
            said.input(text);
            self.said = Some(said);
            if text.exists() || content.either_case("turnComplete").is_true() {
                self.begin(context, time);
            }
        }
    }

    fn server(&mut self, context: &mut Context, message: Json<'_>, time: Time) {
        let has_usage = gemini_live::has_usage(message);
        if gemini_live::has_output(message) || has_usage && self.turn.is_none() {
            self.begin(context, time);
        }
        let Some(turn) = &mut self.turn else { return };
        turn.document("", message, time);
        if has_usage {
            self.finish(context, Ending::Complete, time);
        }
    }

    /// Begins a turn, unless one is under way. One that has ended without usage will get none now.
    fn begin(&mut self, context: &mut Context, time: Time) {
        if self.turn.as_ref().is_some_and(|turn| !turn.reply.is_concluded()) {
            return;
        }
        self.finish(context, Ending::Complete, time);
        let mut prompt = self.prompt(context);
        let mut tape = Tape::default();
        gemini_live::API
            .read(&mut prompt, tape.parse(&self.setup, context.limits.nesting).unwrap_or_default());
        let owner = self.origin.path.contains(".aiplatform.").then_some("gcp.vertex_ai");
        let route = Route { owner, ..Route::certain() };
        let mut turn = ModelCall::new(
            context,
            &self.origin.next(time),
            (&gemini_live::API, &route),
            *prompt,
            true,
            time,
        );
        turn.announce(context);
        self.turn = Some(Box::new(turn));
    }

    fn finish(&mut self, context: &mut Context, ending: Ending, time: Time) {
        if let Some(turn) = self.turn.take() {
            turn.finish(context, ending, time);
        }
    }

    /// The server's missing messages may have held a whole turn, whose usage must not go unnoticed.
    fn lose(&mut self, context: &mut Context, cause: Incomplete, time: Time) {
        self.begin(context, time);
        if let Some(turn) = &mut self.turn {
            turn.lose(cause);
        }
    }

    fn prompt(&mut self, context: &Context) -> Box<Prompt> {
        self.said.take().unwrap_or_else(|| Box::new(call::prompt(context, &self.origin, &Route::certain())))
    }
}

impl Follower for Live {
    fn event(&mut self, context: &mut Context, tape: &mut Tape, kind: Kind<'_>, time: Time) -> Interest {
        match kind {
            Kind::Response(response) if response.status.is_some_and(|status| status >= 300) => {
                self.finish(context, Ending::ConnectionClosed, time);
                return context.ignore(Ignored::WebSocketRefused, &self.origin.connection);
            }
            Kind::Message { part, data, .. } => match (tape.parse(data, context.limits.nesting), part) {
                (Ok(message), Part::Request) => self.client(context, message, time),
                (Ok(message), Part::Response) => self.server(context, message, time),
                (Err(cause), Part::Response) if data.starts_with(b"{") => self.lose(context, cause, time),
                (Err(_), _) => {}
            },
            Kind::Lost { part: Part::Response, cause } => self.lose(context, cause, time),
            Kind::Finish(ending) => {
                self.finish(
                    context,
                    if ending == Ending::Complete { Ending::ConnectionClosed } else { ending },
                    time,
                );
                return Interest::Ignore;
            }
            _ => {}
        }
        Interest::Keep
    }

    fn origin(&self) -> &Origin {
        &self.origin
    }
}

impl HeapSize for Live {
    fn heap_size(&self) -> usize {
        self.origin.heap_size()
            + allocation(self.setup.capacity())
            + self.said.heap_size()
            + self.turn.heap_size()
    }
}
