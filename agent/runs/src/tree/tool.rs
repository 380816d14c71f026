//! A tool call from the response that asks for it to its span, and the MCP call that carries it out.

use std::sync::Arc;

use overhear_model::call::{Call, McpCall, ToolCall, ToolResult};
use overhear_model::hash::Hash;
use overhear_model::process::Process;
use overhear_model::span::{Mcp, Pending, PendingKind, Span, SpanContext, SpanId, SpanKind, ToolSpan};
use overhear_model::time::Time;

use super::{RunId, ToolId, Tree};
use crate::index::Key;
use crate::output::Origin;
use crate::size;

/// Past this many in one run, the oldest counts as unanswered.
const MAX_OPEN_TOOLS: usize = 1024;
/// How many of a call's strings a sub-agent can be found by.
const MAX_ARGUMENT_TEXTS: usize = 64;
/// More open tools than this that fit the same evidence are not looked at: it is no evidence.
pub const MAX_CANDIDATES: usize = 512;

pub struct Tool {
    pub id: SpanId,
    pub run: RunId,
    pub step: u32,
    pub call: ToolCall,
    /// The model call that asked for it.
    asker: SpanContext,
    asked: Time,
    pub process: Arc<Process>,
    /// The sub-agents that it started, and who each was.
    pub guests: Vec<(Key, RunId)>,
    /// The end of its last sub-agent.
    pub last: Time,
    observed: Option<Box<Observed>>,
    bytes: usize,
}

/// What an open tool can be found by.
#[derive(Hash)]
pub enum Sign<'a> {
    Id(&'a str),
    Arguments(Hash),
    Text(Hash),
}

/// Which tool an MCP call carries out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    None,
    Tool(ToolId),
    Ambiguous,
}

pub enum Outcome<'a> {
    /// A request that started at this time carried its result.
    Answered(Time, &'a ToolResult),
    /// Its run ended, at this time if that is known.
    Unanswered(Option<Time>),
}

/// What MCP showed of it.
struct Observed {
    mcp: Mcp,
    start: Time,
    in_flight: bool,
    /// `None` until a result has come.
    end: Option<Time>,
    error: Option<String>,
    result_bytes: Option<u64>,
}

impl Tool {
    pub fn context(&self) -> SpanContext {
        SpanContext { trace: self.asker.trace, span: self.id }
    }

    pub fn pending(&self) -> Option<Pending> {
        let since = match self.observed.as_deref() {
            Some(Observed { end: Some(_), .. }) => return None,
            Some(observed) => observed.start,
            None => self.asked,
        };
        let (name, process) = (self.call.name.clone(), self.process.clone());
        Some(Pending { kind: PendingKind::Tool, name, since, process })
    }
}

impl Tree {
    /// Ties an MCP call to the open tool with its call id, or else its name and arguments.
    pub fn claim(&mut self, call: &Call, mcp: &McpCall) -> Claim {
        let by_id = mcp.tool.id.as_deref().map(Sign::Id);
        let signs = by_id.into_iter().chain(mcp.tool.arguments_hash.map(Sign::Arguments));
        let mut claims = signs.map(|sign| self.find_claim(Key::of(sign), call, &mcp.tool));
        let claim = claims.find(|&claim| claim != Claim::None).unwrap_or(Claim::None);
        drop(claims);
        if let Claim::Tool(id) = claim
            && let Some(tool) = self.tools.get_mut(&id)
        {
            let transport = call.connection.transport;
            tool.observed = Some(Box::new(Observed {
                mcp: Mcp { request_id: mcp.request_id.clone(), transport, standalone: false },
                start: tool.observed.as_ref().map_or(call.start, |first| first.start),
                in_flight: true,
                end: None,
                error: None,
                result_bytes: None,
            }));
        }
        claim
    }

    /// Notes the end of the MCP call that claimed a tool. Without a result, the tool goes on.
    pub fn observe(&mut self, id: ToolId, result: Option<(&Call, &McpCall)>) {
        if let Some(observed) = self.tools.get_mut(&id).and_then(|tool| tool.observed.as_mut()) {
            observed.in_flight = false;
            let Some((call, mcp)) = result else { return };
            observed.end = Some(call.end);
            observed.error.clone_from(&call.error);
            observed.result_bytes = mcp.result_bytes;
        }
    }

    pub(super) fn open_tools(&mut self, run: RunId, step: u32, asker: &Span) {
        let SpanKind::Model(model) = &asker.kind else { return };
        for call in &model.inference.tool_calls {
            self.last_id += 1;
            let id = self.last_id;
            let texts = call.argument_texts.iter().take(MAX_ARGUMENT_TEXTS).copied().map(Sign::Text);
            let signs =
                texts.chain(call.id.as_deref().map(Sign::Id)).chain(call.arguments_hash.map(Sign::Arguments));
            self.signs.set(id, asker.process.id, signs.map(Key::of));
            let call = ToolCall { argument_texts: Vec::new(), ..call.clone() };
            let bytes = size_of::<Tool>() + 64 + size::of_tool_call(&call);
            self.bytes += bytes;
            let tool = Tool {
                id: self.output.span_id(),
                run,
                step,
                call,
                asker: asker.context,
                asked: asker.end,
                process: asker.process.clone(),
                guests: Vec::new(),
                last: asker.end,
                observed: None,
                bytes,
            };
            self.tools.insert(id, Box::new(tool));
            let overflow = self.change(run, |run| {
                run.tools.push(id);
                run.tools.first().copied().filter(|_| run.tools.len() > MAX_OPEN_TOOLS)
            });
            if let Some(oldest) = overflow.flatten() {
                self.close_tool(oldest, Outcome::Unanswered(None));
            }
        }
    }

    /// Emits a tool's span, or notes it on its run if nothing shows that it started.
    pub(super) fn close_tool(&mut self, id: ToolId, outcome: Outcome) {
        let guests = self.tools.get(&id).map(|tool| tool.guests.clone()).unwrap_or_default();
        guests.into_iter().for_each(|(_, guest)| self.dismiss(guest));
        let Some(tool) = self.tools.remove(&id) else { return };
        self.signs.remove(id);
        self.bytes -= tool.bytes;
        let span = self.change(tool.run, |run| {
            run.tools.retain(|&open| open != id);
            if matches!(outcome, Outcome::Unanswered(_)) {
                run.counts.unanswered_tool_calls += 1;
                if tool.guests.is_empty() && tool.observed.is_none() {
                    run.note_unanswered(tool.asked, tool.call);
                    return None;
                }
            }
            let span = run.label(span_of(*tool, run.context(), outcome));
            run.counts.tool_errors += u64::from(span.error.is_some());
            run.last = run.last.max(span.end);
            Some(span)
        });
        if let Some(span) = span.flatten() {
            self.output.push(span);
        }
    }

    /// The open tools under a key, or `None` if there are too many to tell apart.
    pub(super) fn candidates(&self, ids: impl Iterator<Item = ToolId>) -> Option<Vec<(ToolId, &Tool)>> {
        let ids: Vec<_> = ids.take(MAX_CANDIDATES + 1).collect();
        let tools = ids.iter().filter_map(|id| Some((*id, &**self.tools.get(id)?)));
        (ids.len() <= MAX_CANDIDATES).then(|| tools.collect())
    }

    fn find_claim(&self, key: Key, call: &Call, wanted: &ToolCall) -> Claim {
        let Some(mut tools) = self.candidates(self.signs.all(key)) else { return Claim::Ambiguous };
        tools.retain(|(_, tool)| {
            let same_id = wanted.id.is_some() && tool.call.id == wanted.id;
            // One that is still being carried out can't be sent again.
            let free = tool.observed.as_ref().is_none_or(|observed| !observed.in_flight);
            free && (same_id || is_named_after(&tool.call.name, &wanted.name))
        });
        narrow(&mut tools, |tool| tool.process.id == call.connection.process.id);
        narrow(&mut tools, |tool| tool.observed.is_none());
        narrow(&mut tools, |tool| tool.call.name == wanted.name);
        match tools.first() {
            None => Claim::None,
            Some(&(id, _)) if is_one_run(&tools) => Claim::Tool(id),
            Some(_) => Claim::Ambiguous,
        }
    }
}

/// Keeps the tools that are preferred, if any is.
pub fn narrow(tools: &mut Vec<(ToolId, &Tool)>, preferred: impl Fn(&Tool) -> bool) {
    if tools.iter().any(|(_, tool)| preferred(tool)) {
        tools.retain(|(_, tool)| preferred(tool));
    }
}

pub fn is_one_run(tools: &[(ToolId, &Tool)]) -> bool {
    tools.windows(2).all(|pair| pair[0].1.run == pair[1].1.run)
}

/// Clients put the server's name before a tool's, and replace what the model's API does not allow.
fn is_named_after(offered: &str, served: &str) -> bool {
    let plain = |byte: u8| if byte.is_ascii_alphanumeric() { byte.to_ascii_lowercase() } else { b'_' };
    let mut offered = offered.bytes().rev().map(plain);
    served.bytes().rev().all(|byte| offered.next() == Some(plain(byte)))
        && offered.next().is_none_or(|separator| separator == b'_')
}

fn span_of(tool: Tool, run: SpanContext, outcome: Outcome) -> Span {
    let mut details = ToolSpan { call: tool.call, inferred: true, ..ToolSpan::default() };
    let (mut start, mut error) = (tool.asked, None);
    let mut end = match outcome {
        Outcome::Answered(time, result) => {
            (details.result_bytes, details.result) = (Some(result.bytes), result.content.clone());
            error = result.failed.then(|| "tool_error".to_owned());
            time
        }
        Outcome::Unanswered(time) => {
            details.unanswered = true;
            time.unwrap_or_default().max(tool.last)
        }
    };
    if let Some(observed) = tool.observed {
        start = observed.start;
        end = observed.end.unwrap_or(end);
        error = observed.error.or(error);
        details.inferred = observed.end.is_none();
        details.result_bytes = details.result_bytes.or(observed.result_bytes);
        details.mcp = Some(observed.mcp);
    }
    let kind = SpanKind::Tool(Box::new(details));
    Span { error, ..Origin::under(run, Some(tool.asker)).span(tool.id, start, end, tool.process, kind) }
}
