// One trace: its findings, waterfall and charts.

const FINDINGS_IN_PLACE = 6;
const DEEPEST_INDENT = 10;

class TraceView {
  /** @type {Trace | undefined} */
  trace;
  /** The findings that point at each span. @type {Map<string, Finding[]>} */
  #flags = new Map();
  /** The tools whose folded effects are shown. @type {Set<Span>} */
  #unfolded = new Set();
  #ruler = el("div", "ruler");

  constructor() {
    /** @type {GridOptions<Span>} */
    const options = {
      columns: [
        { title: "Span", width: "minmax(170px, 4fr)", cell: (span) => this.#name(span) },
        { title: this.#ruler, width: "minmax(130px, 5fr)", cell: (span) => !span.more && this.#bar(span) },
        { title: "Time", width: "72px", numeric: true, cell: (span) => !span.more && elapsed(span) },
        ...usageColumns(false),
        { title: "End", width: "104px", cell: outcome },
      ],
      empty: "",
      onSelect: (span) => span && this.#open(span),
      onOpen: (span) => (span.more?.hidden ? this.#unfold(span.more.owner) : byId("details").focus()),
      opensOnClick: (span) => Boolean(span.more?.hidden),
    };
    this.waterfall = new Grid(byId("waterfall"), options);
  }

  /** @param {Trace | undefined} trace */
  show(trace) {
    if (trace === this.trace && trace) return;
    this.trace = trace;
    byId("trace").hidden = !trace;
    if (!trace) return;

    this.#flags.clear();
    for (const finding of trace.findings) {
      for (const id of finding.spans) this.#flags.set(id, [...(this.#flags.get(id) ?? []), finding]);
    }
    fill(byId("trace-name"), [trace.spans[0].name]);
    fill(byId("trace-facts"), [
      trace.service && `${trace.service} · `,
      `${moment(trace.start)} · `,
      el("code", "", trace.id),
    ]);
    fill(
      this.#ruler,
      [0, 0.5, 1].map((share) => el("span", "", share ? duration(share * trace.duration_ms) : "0")),
    );
    const more = trace.findings.length - FINDINGS_IN_PLACE;
    fill(byId("trace-findings"), [
      ...trace.findings.slice(0, FINDINGS_IN_PLACE).map((finding) => this.#callout(finding)),
      more > 0 && el("li", "hint", `${counted(more, "more finding")} in the Findings tab`),
    ]);
    const calls = trace.spans.filter((span) => span.kind === "call" && !span.duplicate);
    fill(byId("steps"), calls.length > 1 ? stepCharts(calls, (span) => this.select(span.id)) : []);
    this.#unfolded.clear();
    this.waterfall.show(outline(trace.spans, this.#unfolded), trace.spans[0]);
  }

  /** @param {string | undefined} id */
  select(id) {
    const spans = this.trace?.spans ?? [];
    const at = spans.findIndex((span) => span.id === id);
    if (spans[at]?.folded) {
      this.#unfold(
        spans.findLast((span, place) => place < at && span.effects && span.depth < spans[at].depth),
      );
    }
    this.waterfall.select(this.waterfall.rows.indexOf(spans[at]));
  }

  /** Shows all of a tool's effects that have spans, and goes to the first that was folded. @param {Span | undefined} owner */
  #unfold(owner) {
    if (!owner || !this.trace || this.#unfolded.has(owner)) return;
    const rows = outline(this.trace.spans, this.#unfolded.add(owner));
    this.waterfall.show(
      rows,
      rows.slice(rows.indexOf(owner)).find((span) => span.folded),
    );
  }

  /** Each press goes to the finding's next span. @param {Finding} finding */
  #callout(finding) {
    const { spans } = finding;
    const next = () =>
      this.select(spans[(spans.indexOf(this.waterfall.current?.id ?? "") + 1) % spans.length]);
    const text = el("span", "", finding.message);
    return el(
      "li",
      "",
      button("finding", next, badge(finding), text, el("small", "", counted(spans.length, "span"))),
    );
  }

  /** @param {Span} span */
  #open(span) {
    const panel = byId("details");
    fill(panel, spanDetails(span, this.trace?.spans ?? [], this.#flags.get(span.id) ?? []));
    panel.scrollTop = 0;
    for (const step of byId("steps").querySelectorAll(".step")) {
      step.classList.toggle("current", step.getAttribute("data-span") === span.id);
    }
  }

  /** @param {Span} span */
  #name(span) {
    const mark = el("i", `mark ${colour(span)}`);
    mark.style.marginLeft = `${14 * Math.min(span.depth, DEEPEST_INDENT)}px`;
    Object.assign(mark, { role: "img", ariaLabel: `${span.kind} at level ${span.depth + 1}` });
    const findings = this.#flags.get(span.id);
    const flag = findings && el("span", "flag", "!");
    if (flag) flag.title = findings.map((finding) => finding.title).join(", ");
    const classes = span.more && (span.more.hidden > 0 ? "link" : "quiet");
    const name = el(span.kind === "run" || span.kind === "workflow" ? "b" : "span", classes ?? "", span.name);
    const aside =
      span.kind === "call" && !CHATS.includes(span.operation ?? "") ? span.operation : span.target;
    return [mark, flag, name, aside && el("span", "quiet", ` ${aside}`)];
  }

  /** The wait for the first chunk is paler. @param {Span} span */
  #bar(span) {
    const whole = this.trace?.duration_ms || 1;
    const bar = el("i", `bar ${colour(span)}${span.error ? " failed" : ""}`);
    // Where a tool has only bounds, the observed times of its effects are what should stand out.
    bar.classList.toggle("bounds", Boolean(span.inferred && span.effects));
    bar.style.left = `min(${percent(span.offset_ms / whole)}, 100% - 2px)`;
    bar.style.width = percent(span.duration_ms / whole);
    bar.style.setProperty("--wait", percent((span.first_chunk_ms ?? 0) / (span.duration_ms || 1)));
    return el("div", "lane", bar);
  }
}

/** The classes that give a span its shape and colour. @param {Span} span */
function colour(span) {
  return span.kind === "leaf" ? `leaf ${span.operation}` : span.kind;
}

/** How a span ended: only the worst news. @param {Span} span */
function outcome(span) {
  if (span.more) return el("span", "quiet", `${count(span.more.totals.count)} in all`);
  if (span.kind === "leaf") {
    const isOdd = span.operation === "unread" || (span.operation === "retrieval" && span.documents === 0);
    return el("span", span.error ? "error" : isOdd ? "warning" : "quiet", effectEnding(span));
  }
  if (span.error) return el("span", "error", span.error);
  const odd = span.end && !["answered", "handoff"].includes(span.end) && span.end;
  const warning =
    odd ||
    (span.incomplete && "incomplete") ||
    (span.usage_missing && "no usage") ||
    (span.unanswered && "unanswered") ||
    (span.attempts && counted(span.attempts, "attempt"));
  if (warning) return el("span", "warning", warning);
  const plain = span.duplicate ? "seen twice" : (span.end ?? span.finish_reasons?.join(", "));
  return el("span", "quiet", plain ?? figure(span, "result_bytes"));
}
