//! Batches of OpenAI and the hosts that copy it, of Anthropic and of Gemini.
//!
//! Each answer among a batch's results is a call at the batch tier. A batch whose results are never seen whole
//! becomes an `Unread` leaf. Only clients are followed, since a gateway fetches the results as a client too.

use std::collections::BTreeMap;
use std::time::Duration;

use memchr::memmem;
use overhear_json::{Json, Tape};
use overhear_model::hash::Hash;
use overhear_model::heap_size;
use overhear_model::http::{Ending, HttpEventKind as Kind, Interest, Part, Request, Side};
use overhear_model::ignored::Ignored;
use overhear_model::time::Time;

use super::sums::Sums;
use crate::apis::{self, Route, ends_in, images};
use crate::context::{Context, Origin};
use crate::documents::{Documents, Found};
use crate::exchange::Follower;
use crate::unread;

/// Providers take up to a day.
const MAX_SILENCE: Duration = Duration::from_secs(25 * 3600);
const MAX_OPEN: usize = 1024;
/// A file is a download like any other unless its start has one of these keys.
const RESULT_KEYS: [&str; 3] = ["\"custom_id\"", "\"candidates\"", "\"embedding\""];
const MAX_START: usize = 16 << 10;

/// The batches whose results have not been seen, each by its id or by that of its file of results.
#[derive(Default)]
pub struct Batches(BTreeMap<Hash, Open>);

struct Open {
    origin: Origin,
    last_heard: Time,
}

struct Reader {
    download: Download,
    documents: Documents,
    subject: Subject,
}

/// What the answers in one response share.
struct Download {
    origin: Origin,
    /// When the last answer arrived. Each takes the time since then, so that together they take the download's.
    last_answer: Time,
    sums: Sums,
}

#[derive(Clone, Copy)]
enum Subject {
    /// The answer is the batch that was just handed in.
    NewBatch,
    /// The answer is the state of a batch. Gemini's and Mistral's may hold the results.
    Batch,
    /// A file, of which so many bytes have not shown whether it holds results.
    File { key: Hash, bytes: usize },
    /// A file that seems to hold results, or from its first line on is known to.
    Results(Results),
    /// Nothing more is wanted of the exchange.
    Other,
}

#[derive(Clone, Copy)]
struct Results {
    key: Hash,
    lines: u64,
    /// Each line so far has been read.
    is_whole: bool,
}

heap_size! {
    Reader { download, documents }
    Download { origin, sums }
}

pub fn open(
    context: &Context,
    request: &Request<'_>,
    path: &str,
    origin: impl Fn() -> Origin,
) -> Option<Box<dyn Follower>> {
    const NEW: [&str; 4] = ["/batches", "/batch/jobs", ":batchGenerateContent", ":asyncBatchEmbedContent"];
    let subject = match request.method.filter(|_| request.side == Side::Client)? {
        "POST" if NEW.iter().any(|ending| path.ends_with(ending)) => Subject::NewBatch,
        "GET" if ends_in(path, "batches/*") || ends_in(path, "batch/jobs/*") => Subject::Batch,
        "GET" => {
            let key = context.digest.bytes(file_id(path)?.as_bytes());
            (!context.later.counted.contains(key)).then_some(Subject::File { key, bytes: 0 })?
        }
        _ => return None,
    };
    let origin = origin();
    let download = Download { last_answer: origin.start, origin, sums: Sums::default() };
    Some(Box::new(Reader { download, documents: Documents::new(&context.limits), subject }))
}

/// Reports the batches that have not been heard of for too long.
pub fn expire(context: &mut Context, now: Time) {
    let is_overdue = |_: &Hash, open: &mut Open| now.since(open.last_heard) >= MAX_SILENCE;
    let overdue: Vec<_> = context.later.batches.0.extract_if(.., is_overdue).collect();
    overdue.into_iter().for_each(|(_, open)| report(context, open));
}

impl Follower for Reader {
    fn event(&mut self, context: &mut Context, tape: &mut Tape, kind: Kind<'_>, time: Time) -> Interest {
        let Self { download, documents, subject } = self;
        match (kind, *subject) {
            (Kind::Response(response), _)
                if response.status.is_some_and(|status| !(200..=202).contains(&status)) =>
            {
                *subject = Subject::Other;
            }
            (Kind::Body { part: Part::Response, bytes: piece }, Subject::File { key, bytes }) => {
                let start = &piece[..piece.len().min(MAX_START)];
                *subject = if RESULT_KEYS.iter().any(|key| memmem::find(start, key.as_bytes()).is_some()) {
                    Subject::Results(Results::new(key))
                } else if bytes + piece.len() > MAX_START {
                    Subject::Other
                } else {
                    Subject::File { key, bytes: bytes + piece.len() }
                };
            }
            _ => {}
        }
        if !matches!(subject, Subject::Other) {
            documents.read(tape, kind, |found| subject.take(context, download, found, time));
        }
        if matches!((kind, *subject), (Kind::Finish(_), _) | (_, Subject::Other)) {
            download.sums.flush(context);
        }
        match (kind, *subject) {
            (Kind::Finish(ending), Subject::Results(results)) if results.lines > 0 => {
                if ending == Ending::Complete && results.is_whole {
                    results.close(context);
                }
                Interest::Ignore
            }
            (Kind::Finish(_), _) | (_, Subject::Other) => {
                context.ignore(Ignored::UnknownPath, &download.origin.connection)
            }
            _ => Interest::Keep,
        }
    }

    fn origin(&self) -> &Origin {
        &self.download.origin
    }
}

impl Subject {
    fn take(&mut self, context: &mut Context, download: &mut Download, found: Found<'_>, time: Time) {
        if let Self::File { key, .. } = *self {
            *self = Self::Results(Results::new(key));
        }
        match (&mut *self, found) {
            (Self::NewBatch | Self::Batch, Found::Document(_, batch)) => {
                state(context, download, batch, matches!(self, Self::NewBatch), time);
                *self = Self::Other;
            }
            (Self::Results(results), Found::Document(_, line)) if results.lines > 0 || is_result(line) => {
                results.read(context, download, line, time);
            }
            (Self::Results(results), _) if results.lines > 0 => results.is_whole = false,
            _ => *self = Self::Other,
        }
    }
}

impl Results {
    fn new(key: Hash) -> Self {
        Self { key, lines: 0, is_whole: true }
    }

    fn read(&mut self, context: &mut Context, download: &mut Download, line: Json<'_>, time: Time) {
        if self.lines == 0 && !context.later.batches.0.contains_key(&self.key) {
            // Should the rest be missed, the totals must say so.
            await_results(context, self.key, Open { origin: download.origin.clone(), last_heard: time });
        }
        self.lines += 1;
        let Some(answer) = answer(line) else { return };
        let api = if images::is_answer(answer) { Some(&images::API) } else { apis::answering("", answer) };
        let Some(api) = api else { return self.is_whole = false };
        // A gateway may give the file another id, and a mock may give all answers the same.
        let digest = &context.digest;
        let id = answer.any(&["id", "responseId"]);
        let within = if id.exists() { digest.bytes(id.raw()) } else { self.key };
        let name = line.any(&["custom_id", "key"]);
        let name = if name.exists() { digest.bytes(name.raw()) } else { Hash(self.lines.into()) };
        if !context.later.counted.insert(digest.join(within, name)) {
            return;
        }
        let origin =
            Origin { start: std::mem::replace(&mut download.last_answer, time), ..download.origin.clone() };
        let mut call = super::unasked(context, &origin, api, &Route::certain(), time);
        answer.get("data").items().take(1).for_each(|vector| apis::vectors::item(&mut call.reply, vector));
        call.document("", answer, time);
        call.reply.meter.tier = Some("batch".to_owned());
        // A tool call here opens no run: no agent is waiting to run it.
        if !call.reply.is_blank() {
            call.reply.calls().clear();
        }
        call.finish(context, Ending::Complete, time);
        download.sums.take_last(context);
    }

    /// Notes that all of them have been counted.
    fn close(self, context: &mut Context) {
        context.later.batches.0.remove(&self.key);
        context.later.counted.insert(self.key);
    }
}

/// Reads the state of a batch.
fn state(context: &mut Context, download: &mut Download, batch: Json<'_>, is_new: bool, time: Time) {
    let is_batch = batch.word("object") == b"batch" || batch.word("type") == b"message_batch";
    let id = if is_batch { Some(batch.word("id")) } else { batch.word("name").strip_prefix(b"batches/") };
    let Some(key) = id.map(|id| context.digest.bytes(id)) else { return };
    let known = context.later.batches.0.remove(&key).map(|open| open.origin);
    let open = known
        .or_else(|| is_new.then(|| download.origin.clone()))
        .map(|origin| Open { origin, last_heard: time });

    let output = batch.at("metadata.output").or(batch.get("response"));
    let file = batch.any(&["output_file_id", "output_file"]).or(output.get("responsesFile")).str().raw();
    let file = file.strip_prefix(b"files/").unwrap_or(file);
    let results = if file.is_empty() { key } else { context.digest.bytes(file) };
    if context.later.counted.contains(results) || file.is_empty() && has_ended_unbilled(batch) {
        return;
    }
    open.into_iter().for_each(|open| await_results(context, results, open));

    let inline = output.any(&["inlinedResponses", "inlinedEmbedContentResponses"]).get("inlinedResponses");
    let mut results = Results::new(results);
    inline.or(batch.get("outputs")).items().for_each(|line| results.read(context, download, line, time));
    if results.lines > 0 && results.is_whole {
        results.close(context);
    }
}

fn has_ended_unbilled(batch: Json<'_>) -> bool {
    let counts = batch.get("request_counts");
    let has_ended = batch.word("processing_status") == b"ended"
        || matches!(batch.word("status"), b"completed" | b"failed" | b"expired" | b"cancelled");
    has_ended && counts.any(&["succeeded", "completed"]).count() == Some(0)
}

fn await_results(context: &mut Context, key: Hash, open: Open) {
    let batches = &mut context.later.batches.0;
    batches.insert(key, open);
    let oldest = || batches.iter().min_by_key(|(_, open)| open.last_heard).map(|(key, _)| *key);
    if let Some(oldest) =
        (batches.len() > MAX_OPEN).then(oldest).flatten().and_then(|key| batches.remove(&key))
    {
        report(context, oldest);
    }
}

fn report(context: &mut Context, open: Open) {
    unread::report(context, &open.origin, None, None, open.last_heard);
}

/// The id of the file or batch whose results a path may lead to.
fn file_id(path: &str) -> Option<&str> {
    if ends_in(path, "files/*/content") || ends_in(path, "batches/*/results") {
        return path.rsplit('/').nth(1);
    }
    path.strip_suffix(":download").filter(|file| ends_in(file, "files/*"))?.rsplit('/').next()
}

fn is_result(line: Json<'_>) -> bool {
    line.has("custom_id") && line.has_any(&["response", "result", "error"])
        || line.has("key") && line.has_any(&["response", "error", "status"])
        || line.get("response").has("candidates")
}

/// `None` for a request that failed, which is not billed.
fn answer(line: Json<'_>) -> Option<Json<'_>> {
    let response = line.get("response");
    let answer = match response.get("status_code").count() {
        Some(200..300) => response.get("body"),
        Some(_) => return None,
        None => line.at("result.message").or(response.get("body")).or(response),
    };
    answer.is_object().then_some(answer)
}
