// The recording that the page holds, and what is looked up in it.

/** Characters of a prompt that name its run. */
const SUBJECT = 160;

/** The operations that need no word beside their model's name. */
const CHATS = ["chat", "text_completion", "generate_content"];

const RECORDING = takeRecording();

/** @returns {Recording} */
function takeRecording() {
  const source = /** @type {HTMLElement} */ (document.getElementById("data"));
  source.remove();
  return JSON.parse(source.textContent);
}

/** A fact, message or tool definition. @param {number} at */
function stored(at) {
  return JSON.parse(RECORDING.pool[at]);
}

/** Whether it is a call that takes a conversation. @param {Span} span */
function isPrompted(span) {
  return span.kind === "call" && [...CHATS, "invoke_agent"].includes(span.operation ?? "");
}

/** The prompted calls of the run at `at`, without its sub-agents'. @param {Span[]} spans @param {number} at */
function ownCalls(spans, at) {
  const calls = [];
  for (let next = at + 1; next < spans.length && spans[next].depth > spans[at].depth; next++) {
    if (isPrompted(spans[next]) && spans[next].depth === spans[at].depth + 1) calls.push(spans[next]);
  }
  return calls;
}

/** A call's last user message, if content was captured. @param {Span | undefined} call @returns {Message | undefined} */
function question(call) {
  const at = call?.details?.conversation?.input.findLast((at) => stored(at).role === "user");
  return at === undefined ? undefined : stored(at);
}

/** What tells a trace from the others: its question, or else its tools and searches. @param {Trace} trace */
function subject({ spans }) {
  const part = question(spans.find(isPrompted) ?? spans[0])?.parts.findLast((part) => part.type === "text");
  if (part?.type === "text") return part.content.slice(0, SUBJECT);
  const tools = new Set(
    spans
      .filter((span) => span.kind === "tool" || (span.operation === "retrieval" && span.depth > 0))
      .map((span) => span.name),
  );
  return [...tools].join(", ").slice(0, SUBJECT);
}
