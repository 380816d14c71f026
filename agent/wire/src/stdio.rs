//! JSON-RPC lines on a process's standard input and output, as one exchange.

use memchr::{memchr_iter, memmem};
use overhear_model::chunk::Direction;
use overhear_model::http::{self, Incomplete, Part};
use overhear_model::ignored::Ignored;

use crate::body::lines::Lines;
use crate::connection::Protocol;
use crate::context::{Context, Flow, Input};
use crate::exchange::{Exchange, Fields, Output, Start, Stop, part_of};

/// A process that passes either of these without a JSON-RPC message is no server.
/// A server may print a banner first.
const MAX_OTHER_LINES: usize = 256;
const MAX_OTHER_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Stdio {
    exchange: Option<Box<Exchange>>,
    lines: [Lines; 2],
    /// Whether a JSON-RPC message has been seen, and how much came before it.
    confirmed: bool,
    other_lines: usize,
    other_bytes: usize,
}

impl Stdio {
    /// The observed process is the server.
    pub const CLIENT: Direction = Direction::Received;

    pub fn read(&mut self, input: &mut Input, cx: &mut Context) -> Flow<Protocol> {
        let part = part_of(input.direction, Self::CLIENT);
        let bytes = input.take(usize::MAX);
        let exchange = self.exchange.get_or_insert_with(|| start(cx));
        self.lines[part as usize].data(bytes, &mut exchange.output(part, cx), |line, out| {
            yield_message(line, &mut self.confirmed, out);
        });
        if !self.confirmed {
            self.other_lines += memchr_iter(b'\n', bytes).count();
            self.other_bytes += bytes.len();
            if self.other_lines > MAX_OTHER_LINES || self.other_bytes > MAX_OTHER_BYTES {
                exchange.finish(http::Ending::Complete, cx);
                return Flow::Abandon(Ignored::NotJsonRpc);
            }
        }
        if exchange.is_kept() { Flow::Done } else { Flow::Abandon(Ignored::SkipConnection) }
    }

    /// A gap usually ends where a write starts, so the next line is not dropped unread.
    pub fn gap(&mut self, direction: Direction, cx: &mut Context) {
        let part = part_of(direction, Self::CLIENT);
        self.lines[part as usize] = Lines::default();
        if let Some(exchange) = &mut self.exchange {
            exchange.output(part, cx).lost(Incomplete::BytesLost);
        }
    }

    pub fn stop(mut self, stop: Stop, cx: &mut Context) {
        let Some(mut exchange) = self.exchange else { return };
        if stop.by.is_ok() {
            let mut out = exchange.output(Part::Response, cx);
            self.lines[1].end(&mut out, |line, out| yield_message(line, &mut self.confirmed, out));
        }
        if !self.confirmed {
            cx.ignore(Ignored::NotJsonRpc);
        }
        exchange.finish(stop.ending(Self::CLIENT), cx);
    }
}

fn start(cx: &mut Context) -> Box<Exchange> {
    let start = Start {
        protocol: http::Protocol::Stdio,
        client: Stdio::CLIENT,
        time: cx.time,
        offset: 0,
        method: None,
        authority: None,
        target: None,
        fields: Fields::default(),
    };
    Exchange::start(start, cx)
}

/// Servers also log to standard output. Such lines are passed over.
fn yield_message(line: &[u8], confirmed: &mut bool, out: &mut Output) {
    if matches!(line, [b'{', .., b'}'] | [b'[', .., b']']) && memmem::find(line, b"\"jsonrpc\"").is_some() {
        *confirmed = true;
        out.message(None, false, line);
    }
}
