// The panel for one span: its figures, conversation and attributes.

/** Characters of a text, and messages of a history, that show at first. */
const TEXT_PREVIEW = 1200;
const RECENT_MESSAGES = 3;

/** @param {Span} span @param {Span[]} spans Its trace's. @param {Finding[]} findings */
function spanDetails(span, spans, findings) {
  if (span.more) return moreDetails(span.name, span.more);
  const { facts = [], texts = [], conversation, found } = span.details ?? {};
  const rows = [...ownFacts(span), ...facts.map(stored), ["Span id", span.id]].filter(([, value]) => value);
  return [
    el(
      "div",
      "heading",
      el("h2", "", span.name),
      el("p", "", span.target, span.target && " · ", span.operation ?? span.kind),
    ),
    el("dl", "stats", ...spanStats(span)),
    findings.length > 0 &&
      el(
        "section",
        "",
        ...findings.map((finding) => el("p", "finding", badge(finding), " ", finding.message)),
      ),
    span.time_ms && timeSection(span.time_ms),
    span.effects && effectsSection(span.effects),
    conversation && conversationOf(conversation),
    span.kind === "run" && gist(ownCalls(spans, spans.indexOf(span))),
    ...texts
      .map(stored)
      .map(([label, text]) => el("section", "", el("h3", "", label), longText(text, "code"))),
    found && foundSection(found),
    span.context && contextSection(span.context),
    span.request_bytes &&
      contextSection({ first: span.request_bytes, largest: span.request_bytes, results: [] }),
    el(
      "section",
      "",
      el("h3", "", "Attributes"),
      el("dl", "facts", ...rows.flatMap(([label, value]) => [el("dt", "", label), el("dd", "", value)])),
      span.kind === "call" &&
        !conversation &&
        el("p", "hint", "No content was captured. --content SPAN_ONLY records the conversation."),
    ),
  ];
}

/** @param {string} name @param {NonNullable<Span["more"]>} more */
function moreDetails(name, { owner, hidden, totals }) {
  const hints = [
    hidden > 0 && `A click or Enter on this row shows ${count(hidden)} of them.`,
    totals.omitted > 0 &&
      "A tool keeps the spans of its first, longest and failed effects, and counts the rest.",
  ];
  return [
    el("div", "heading", el("h2", "", name), el("p", "", `in ${owner.name}`)),
    effectsSection([totals]),
    el("section", "", ...hints.map((hint) => hint && el("p", "hint", hint))),
  ];
}

/** @param {Span} span */
function spanStats(span) {
  const first = span.first_chunk_ms !== undefined && `first chunk ${duration(span.first_chunk_ms)}`;
  const time = stat("Time", elapsed(span), first);
  /** @type {(name: string, value: number | undefined, format?: (value: number) => string) => Child} */
  const known = (name, value, format = count) => value !== undefined && stat(name, format(value));
  if (span.kind === "leaf") {
    return [
      time,
      known("Exit code", span.exit_code),
      known("CPU", span.cpu_ms, duration),
      known("Peak memory", span.peak_memory_bytes, bytes),
      known("Status", span.status),
      known("Response", span.response_bytes, bytes),
      known("Rows", span.rows),
      known("Documents", span.documents),
    ];
  }
  if (span.kind === "tool") {
    return [time, known("Busy", span.busy_ms, duration), stat("Result", figure(span, "result_bytes"))];
  }
  return [
    time,
    stat("In", figure(span, "input_tokens"), cached(span) && `${cached(span)} cached`),
    stat("Out", figure(span, "output_tokens")),
    stat("Cost", figure(span, "cost_usd")),
  ];
}

/** @param {Span} span */
function ownFacts(span) {
  const tokens = (/** @type {number | undefined} */ number) => number && counted(number, "token");
  return [
    ["Error", span.error],
    ["End", span.end ?? span.finish_reasons?.join(", ")],
    ["End", span.unfinished && "still running when its run ended"],
    ["Incomplete", span.incomplete],
    ["Usage", span.usage_missing && "not in the response"],
    ["Estimate", figure(span, "input_tokens").includes("~") && "~ marks overhear's own count"],
    ["Seen twice", span.duplicate && "another span has its tokens and cost"],
    ["Seen at", span.role !== "client" && span.role],
    ["Timing", span.inferred && "inferred from the model calls around it"],
    ["Result", span.unanswered && "never sent to the model"],
    ["Step in its run", span.step && count(span.step)],
    ["Cache read", tokens(span.cache_read_tokens)],
    ["Cache write", tokens(span.cache_write_tokens)],
    ["Reasoning", tokens(span.reasoning_tokens)],
  ];
}

/** What a run was asked, and its last answer. @param {Span[]} calls */
function gist(calls) {
  const asked = question(calls[0]);
  const answers = (calls.at(-1)?.details?.conversation?.output ?? []).map((at) =>
    message(stored(at), "answer"),
  );
  return asked && el("section", "", message(asked, ""), ...answers);
}

/** @param {Conversation} conversation */
function conversationOf({ tools, input, output, cut }) {
  const messages = (/** @type {number[]} */ places, classes = "") =>
    places.map((at) => message(stored(at), classes));
  const earlier = input.length > RECENT_MESSAGES + 1 ? input.length - RECENT_MESSAGES : 0;
  return el(
    "section",
    "conversation",
    el("h3", "", "Conversation"),
    cut && el("p", "hint", "Some of it was shortened or left out when it was captured."),
    tools.length > 0 &&
      folded(`${counted(tools.length, "tool")} offered`, () => tools.map(stored).map(toolDefinition)),
    earlier > 0 && folded(counted(earlier, "earlier message"), () => messages(input.slice(0, earlier))),
    ...messages(input.slice(earlier)),
    ...messages(output, "answer"),
  );
}

/** @param {Message} message @param {string} classes */
function message({ role, parts }, classes) {
  const element = el("article", `message ${classes}`);
  fill(element, [el("h4", "", classes ? "response" : role), ...parts.map(messagePart)]);
  return element;
}

/** Media are named and never loaded. @param {Part} part */
function messagePart(part) {
  switch (part.type) {
    case "text":
      return longText(part.content, "");
    case "reasoning":
      return folded("Reasoning", () => [longText(part.content, "")]);
    case "tool_call":
      return el("div", "", el("b", "tool-name", part.name), longText(part.arguments, "code"));
    case "tool_call_response":
      return longText(part.response, "code");
    default: {
      const source = part.type === "uri" ? part.uri : part.type === "file" ? part.file_id : "inline";
      return longText(`[${part.mime_type ?? part.modality}: ${source}]`, "code");
    }
  }
}

/** @param {ToolDefinition} tool */
function toolDefinition({ name, description, parameters }) {
  const texts = [description && longText(description, ""), parameters && longText(parameters, "code")];
  return el("article", "message", el("b", "tool-name", name), ...texts.map((text) => text || undefined));
}

/** @param {string} text @param {string} classes */
function longText(text, classes) {
  const element = el("p", `text ${classes}`, text.slice(0, TEXT_PREVIEW));
  const showAll = () => {
    fill(element, [text]);
    Object.assign(element, { tabIndex: -1 }).focus({ preventScroll: true });
  };
  if (text.length > TEXT_PREVIEW) {
    element.append("… ", button("link", showAll, `Show all ${count(text.length)} characters`));
  }
  return element;
}
