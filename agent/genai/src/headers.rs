//! The little that is read from headers: retries, trace context, sessions and agents, and what sets a price.

use std::time::Duration;

use overhear_json::text;
use overhear_model::call::{Clues, Inference};
use overhear_model::http::Headers;
use overhear_model::process::Agent;
use overhear_model::time::Time;

use crate::digest::Digest;
use crate::meter::LATENCY_OPTIMIZED;

/// Who is calling, as headers and bodies name it.
#[derive(Clone, Default)]
pub struct Identity {
    pub session: Option<String>,
    /// One agent's thread within the session. The main one may have no id.
    pub thread: Option<String>,
    pub parent_thread: Option<String>,
    /// Claude Code names threads only within their session, and leaves the main one unnamed.
    pub relative: bool,
    pub agent: Agent,
}

impl Identity {
    pub fn read(headers: Headers<'_>) -> Self {
        let id = |names: &[&str]| names.iter().find_map(|name| text::id(headers.get(name)?.trim()));
        // In other programs, a header called `session-id` may well be a credential.
        let codex = headers.get("originator").is_some();
        let session = id(&["x-claude-code-session-id", "x-opencode-session-id", "x-opencode-session"])
            .or_else(|| id(&["x-session-affinity"]))
            .or_else(|| id(&["session-id", "session_id", "conversation_id"]).filter(|_| codex));
        let name = id(&["x-claude-code-agent-type", "x-openai-subagent"]).and_then(|name| text::name(&name));
        Self {
            thread: id(&["x-claude-code-agent-id", "thread-id", "thread_id"])
                .or_else(|| id(&["x-session-id"]).filter(|_| session.is_none())),
            parent_thread: id(&[
                "x-claude-code-parent-agent-id",
                "x-codex-parent-thread-id",
                "x-parent-session-id",
            ]),
            relative: headers.get("x-claude-code-agent-id").is_some(),
            agent: Agent { name, version: None },
            session,
        }
    }

    pub fn apply(self, digest: &Digest, inference: &mut Inference, clues: &mut Clues) {
        let hash = |id: &Option<String>| id.as_ref().map(|id| digest.bytes(id.as_bytes()));
        let session = hash(&self.session);
        let scope = session.filter(|_| self.relative);
        let within = |thread| scope.map_or(thread, |session| digest.join(session, thread));
        clues.agent_id = hash(&self.thread).map(within).or(session);
        clues.parent_agent_id = hash(&self.parent_thread).map(within).or(scope);
        clues.agent = self.agent;
        inference.conversation_id = inference.conversation_id.take().or(self.session);
    }
}

/// What a request's headers say of retries and of the program's own trace.
pub fn clues(headers: Headers<'_>, digest: &Digest) -> Clues {
    Clues {
        retry_count: headers.get("x-stainless-retry-count").and_then(|count| count.trim().parse().ok()),
        invocation: headers.get("amz-sdk-invocation-id").map(|id| digest.bytes(id.as_bytes())),
        traceparent: headers.traceparent(),
        ..Clues::default()
    }
}

pub fn retry_after(headers: Headers<'_>, now: Time) -> Option<Duration> {
    let number = |name, per_second: f64| {
        Duration::try_from_secs_f64(headers.get(name)?.trim().parse::<f64>().ok()? / per_second).ok()
    };
    let date = || Some(Time::from(httpdate::parse_http_date(headers.get("retry-after")?).ok()?).since(now));
    number("retry-after-ms", 1000.0).or_else(|| number("retry-after", 1.0)).or_else(date)
}

/// The tier that served a call, where a response's headers say it.
pub fn tier(headers: Headers<'_>) -> Option<String> {
    if headers.get("x-amzn-bedrock-performanceconfig-latency") == Some("optimized") {
        return Some(LATENCY_OPTIMIZED.to_owned());
    }
    ["x-gemini-service-tier", "x-amzn-bedrock-service-tier"]
        .into_iter()
        .find_map(|name| text::name(headers.get(name)?))
}

pub fn is_local_server(headers: Headers<'_>) -> bool {
    headers.get("server") == Some("llama.cpp")
}
