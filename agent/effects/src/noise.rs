//! Requests that a program makes beside its work, and that would show under whatever tool is open.
//!
//! Only the endpoints that take telemetry in are named. A tool that reads from the same vendor's API does real work.

use memchr::memmem;
use overhear_model::http::{Headers, Request};
use overhear_model::ignored::Ignored;

/// Hosts that do nothing else, with their subdomains.
const TELEMETRY_HOSTS: &[&str] = &[
    "ab.chatgpt.com",
    "agent.datadoghq.com",
    "agent.datadoghq.eu",
    "api.segment.io",
    "api2.amplitude.com",
    "cdn.growthbook.io",
    "events.launchdarkly.com",
    "featureassets.org",
    "featuregates.org",
    "google-analytics.com",
    "i.posthog.com",
    "in.applicationinsights.azure.com",
    "ingest.de.sentry.io",
    "ingest.sentry.io",
    "ingest.us.sentry.io",
    "nr-data.net",
    "prodregistryv2.org",
    "scarf.sh",
    "statsig.anthropic.com",
    "statsigapi.net",
];
/// Datadog has an intake for each kind of data in each region.
const TELEMETRY_HOST_PARTS: &[&str] =
    &["-intake.logs.", "-intake-datadoghq.", "-telemetry-intake.", "llmobs-intake."];

/// Headers that only a vendor's SDK sends.
const TELEMETRY_HEADERS: &[&str] =
    &["x-sentry-auth", "statsig-api-key", "datadog-meta-lang", "dd-telemetry-api-version", "dd-evp-origin"];
const TELEMETRY_AGENTS: &[&str] = &["OTel-OTLP-Exporter", "posthog-", "NewRelic-", "analytics-python/"];

/// The ends of paths that telemetry is posted to, on any host.
const TELEMETRY_PATHS: &[&str] = &[
    // OTLP, Zipkin, Loki, Elastic APM and Application Insights.
    "/v1/traces",
    "/v1/metrics",
    "/v1/logs",
    "/api/v2/spans",
    "/loki/api/v1/push",
    "/intake/v2/events",
    "/v2/track",
    "/v2.1/track",
    // Datadog's agent, and Statsig.
    "/v0.4/traces",
    "/v0.5/traces",
    "/v0.7/config",
    "/v1/rgstr",
    "/v1/log_event",
    // LangSmith, Langfuse, Braintrust, MLflow and Weave.
    "/runs/multipart",
    "/api/public/ingestion",
    "/logs3",
    "/mlflow/traces",
    "/call/upsert_batch",
    // The OpenAI Agents SDK and Claude Code.
    "/v1/traces/ingest",
    "/api/claude_code/metrics",
];
const TELEMETRY_PATH_STARTS: &[&str] =
    &["/opentelemetry.proto.", "/evp_proxy/", "/api/event_logging/", "/metrics/job/"];

const TOKEN_COUNTING_PATHS: &[&str] = &[
    "/count_tokens",
    "/count-tokens",
    ":countTokens",
    "/CountTokens",
    ":computeTokens",
    "/responses/input_tokens",
    "/tokenize",
];

/// MCP's methods that do work. The others, and answers to a server's requests, keep a session going.
const MCP_WORK: [&str; 3] = ["tools/call", "resources/read", "prompts/get"];
/// Those others that no other kind of JSON-RPC has, so that they need no header to be told.
const MCP_METHODS: &[&str] = &[
    "initialize",
    "ping",
    "notifications/",
    "tools/",
    "resources/",
    "prompts/",
    "logging/",
    "server/discover",
];

/// Why a request gives no span, if its head tells.
pub fn of_head(request: &Request, host: &str) -> Option<Ignored> {
    let path = request.path.unwrap_or_default().trim_end_matches('/');
    let ends_with_any = |ends: &[&str]| ends.iter().any(|end| path.ends_with(end));
    let header = |name| request.headers.get(name).unwrap_or_default();
    let is_reading = matches!(request.method, Some("GET" | "HEAD"));
    let agent = header("user-agent");
    let is_telemetry = TELEMETRY_HOSTS.iter().any(|known| is_within(host, known))
        || TELEMETRY_HOST_PARTS.iter().any(|part| host.contains(part))
        || TELEMETRY_HEADERS.iter().any(|name| request.headers.get(name).is_some())
        || TELEMETRY_AGENTS.iter().any(|start| agent.starts_with(start))
        || !is_reading && ends_with_any(TELEMETRY_PATHS)
        || !is_reading && TELEMETRY_PATH_STARTS.iter().any(|start| path.starts_with(start))
        || !is_reading && path.starts_with("/api/") && path.ends_with("/envelope")
        || host == "play.googleapis.com" && path == "/log"
        // The same SDK reads datasets, prompts and runs.
        || agent.starts_with("langsmith-") && ends_with_any(&["/runs/batch", "/runs", "/info"]);
    if is_telemetry {
        return Some(Ignored::Telemetry);
    }
    // A session's event stream, and its end.
    let is_session = request.method != Some("POST") && is_mcp(request.headers)
        || is_reading && header("accept").contains("text/event-stream") && ends_with_any(&["/sse", "/mcp"]);
    (is_session || !is_reading && ends_with_any(TOKEN_COUNTING_PATHS)).then_some(Ignored::Housekeeping)
}

pub fn is_mcp(headers: Headers) -> bool {
    ["mcp-session-id", "mcp-protocol-version", "mcp-method"].iter().any(|name| headers.get(name).is_some())
}

/// Whether a request whose body starts so only keeps an MCP session going.
pub fn is_mcp_housekeeping(body: &[u8], has_mcp_header: bool) -> bool {
    let method = method(body).unwrap_or_default();
    let is_among = |starts: &[&str]| starts.iter().any(|start| method.starts_with(start.as_bytes()));
    let is_mcp = has_mcp_header || is_among(MCP_METHODS) && memmem::find(body, b"\"jsonrpc\"").is_some();
    is_mcp && !is_among(&MCP_WORK)
}

/// What follows the opening quote of the first `method`'s value. The body may be cut, so it is not parsed.
fn method(body: &[u8]) -> Option<&[u8]> {
    const KEY: &[u8] = b"\"method\"";
    let rest = body.get(memmem::find(body, KEY)? + KEY.len()..)?;
    rest.trim_ascii_start().strip_prefix(b":")?.trim_ascii_start().strip_prefix(b"\"")
}

fn is_within(host: &str, domain: &str) -> bool {
    host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}
