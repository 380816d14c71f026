// The lists of runs, findings, models and tools.

/** The list of runs and its filters. */
class RunList {
  #filter = /** @type {HTMLInputElement} */ (byId("filter"));
  #troubled = /** @type {HTMLInputElement} */ (byId("troubled"));
  /** What each trace can be found by. Made at the first search. @type {string[] | undefined} */
  #words;

  /** @param {Trace[]} traces @param {TraceView} view */
  constructor(traces, view) {
    this.traces = traces;
    /** @type {(title: string, key: (trace: Trace) => number) => Column<Trace>} */
    const counter = (title, key) => ({
      title,
      width: "68px",
      numeric: true,
      key,
      cell: (trace) => count(key(trace)),
    });
    /** @type {Grid<Trace>} */
    this.grid = new Grid(byId("run-list"), {
      columns: [
        {
          title: "Started",
          width: "136px",
          key: (t) => t.start,
          cell: (t) => el("span", "quiet", moment(t.start)),
        },
        {
          title: "Run",
          width: "minmax(200px, 6fr)",
          key: (trace) => trace.spans[0].name,
          cell: (trace) => [el("i", `mark ${colour(trace.spans[0])}`), ...runName(trace)],
        },
        { title: "Service", width: "minmax(90px, 1.5fr)", key: (t) => t.service, cell: (t) => t.service },
        { title: "Findings", width: "minmax(110px, 2fr)", key: (t) => -t.findings.length, cell: badges },
        counter("Calls", (trace) => trace.model_calls),
        counter("Tools", (trace) => trace.tool_calls),
        { title: "Time", width: "80px", numeric: true, key: (trace) => trace.duration_ms, cell: elapsed },
        ...usageColumns(true),
      ],
      empty: traces.length ? "No run matches." : "There are no model calls, tools or runs to show.",
      onSelect: (trace) => view.show(trace),
      onOpen: () => view.waterfall.root.focus(),
    });
    this.#filter.addEventListener("input", () => this.#apply());
    this.#troubled.addEventListener("change", () => this.#apply());
    this.#filter.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== "ArrowDown") return;
      event.preventDefault();
      this.grid.root.focus();
    });
    this.#apply();
  }

  /** Selects a trace, and clears filters that hide it. @param {Trace} trace */
  reveal(trace) {
    if (!this.grid.rows.includes(trace)) {
      this.#filter.value = "";
      this.#troubled.checked = false;
      this.#apply();
    }
    this.grid.select(this.grid.rows.indexOf(trace));
  }

  #apply() {
    const terms = this.#filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    const words = terms.length ? (this.#words ??= this.traces.map(searchWords)) : [];
    const troubled = this.#troubled.checked;
    const rows = this.traces.filter(
      (trace, at) =>
        (!troubled || trace.findings.length > 0) && terms.every((term) => words[at].includes(term)),
    );
    const all = counted(this.traces.length, "trace");
    fill(byId("matches"), [rows.length < this.traces.length ? `${count(rows.length)} of ${all}` : all]);
    this.grid.show(rows);
  }
}

/** @param {Trace} trace */
function searchWords(trace) {
  const words = new Set([trace.id, trace.service, subject(trace)]);
  for (const span of trace.spans)
    words
      .add(span.name)
      .add(span.error ?? "")
      .add(span.target ?? "");
  for (const finding of trace.findings) words.add(finding.title);
  return [...words].join("\n").toLowerCase();
}

/** @param {Trace} trace */
function runName(trace) {
  return [trace.spans[0].name, el("span", "aside", subject(trace))];
}

/** One for each kind of finding. @param {Trace} trace */
function badges(trace) {
  return [...new Map(trace.findings.map((finding) => [finding.kind, finding])).values()].map(badge);
}

/** @param {Trace[]} traces @param {(trace: Trace, finding: Finding) => void} open */
function listFindings(traces, open) {
  const rows = traces.flatMap((trace) => trace.findings.map((finding) => ({ trace, finding })));
  /** @type {Grid<(typeof rows)[number]>} */
  const grid = new Grid(byId("finding-list"), {
    columns: [
      { title: "Kind", width: "128px", key: (row) => row.finding.title, cell: (row) => badge(row.finding) },
      { title: "What happened", width: "minmax(300px, 6fr)", cell: (row) => row.finding.message },
      {
        title: "Run",
        width: "minmax(160px, 3fr)",
        key: (row) => row.trace.spans[0].name,
        cell: (row) => runName(row.trace),
      },
      {
        title: "Service",
        width: "minmax(90px, 1fr)",
        key: (row) => row.trace.service,
        cell: (row) => row.trace.service,
      },
      {
        title: "Started",
        width: "136px",
        key: (row) => row.trace.start,
        cell: (row) => el("span", "quiet", moment(row.trace.start)),
      },
    ],
    empty:
      "No loop, cut-off answer, retry, failure, slow effect, empty search, context jump or cache miss was found.",
    onOpen: (row) => open(row.trace, row.finding),
    opensOnClick: () => true,
  });

  const kinds = [["All", rows], ...Map.groupBy(rows, (row) => row.finding.title)];
  const chips = /** @type {[string, typeof rows][]} */ (kinds).map(([title, some]) => {
    const choose = () => {
      for (const other of chips) other.ariaPressed = String(other === chip);
      grid.show(some);
    };
    const chip = button("chip", choose, title, " ", el("small", "", count(some.length)));
    return chip;
  });
  fill(byId("fault-kinds"), chips);
  chips[0].click();
}

/** @param {Recording} recording */
function listTotals({ models, tools, totals }) {
  /** @type {(title: string, key: (row: TotalRow) => number | undefined, cell?: (row: TotalRow) => string) => Column<TotalRow>} */
  const numbers = (title, key, cell = (row) => count(key(row) ?? 0)) => ({
    title,
    width: "92px",
    numeric: true,
    key,
    cell,
  });
  /** @type {(title: string) => Column<TotalRow>[]} */
  const shared = (title) => [
    {
      title,
      width: "minmax(180px, 1fr)",
      key: (row) => row.name,
      cell: (row) => [row.name, row.role !== totals.role && el("span", "quiet", ` at the ${row.role}`)],
    },
    numbers("Calls", (row) => row.calls),
    numbers("Failed", (row) => row.failed),
    numbers("Time", (row) => row.duration_ms, elapsed),
  ];
  const retries = numbers("Retries", (row) => row.retries);
  const results = numbers(
    "Results",
    (row) => amount(row, "result_bytes"),
    (row) => figure(row, "result_bytes"),
  );
  const effects = numbers("Effects", (row) => row.effects);
  const busy = numbers(
    "Busy",
    (row) => row.busy_ms,
    (row) => (row.effects ? duration(row.busy_ms ?? 0) : ""),
  );
  new Grid(byId("model-list"), {
    columns: [...shared("Model"), retries, ...usageColumns(true)],
    empty: "No model was called.",
  }).show(models);
  new Grid(byId("tool-list"), {
    columns: [...shared("Tool"), effects, busy, results],
    empty: "No tool was called.",
  }).show(tools);
  fill(byId("model-charts"), modelCharts(models.filter((model) => model.role === totals.role)));
}
