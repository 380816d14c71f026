// Joins the parts of the page.

function main() {
  summarise(RECORDING);
  const showTab = tabs();
  const view = new TraceView();
  const runs = new RunList(RECORDING.traces, view);
  listTotals(RECORDING);
  listFindings(RECORDING.traces, (trace, finding) => {
    showTab("runs");
    runs.reveal(trace);
    view.select(finding.spans[0]);
    view.waterfall.root.focus();
  });

  byId("theme").addEventListener("click", () => {
    const { style } = document.documentElement;
    const dark = style.colorScheme
      ? style.colorScheme === "dark"
      : matchMedia("(prefers-color-scheme: dark)").matches;
    style.colorScheme = dark ? "light" : "dark";
  });

  const panes = [byId("filter"), runs.grid.root, view.waterfall.root, byId("details")];
  document.addEventListener("keydown", (event) => {
    const pane = panes.findIndex((pane) => pane.contains(document.activeElement));
    if (pane === 0 || event.ctrlKey || event.metaKey) return;
    if (event.key === "/") {
      showTab("runs");
      panes[0].focus();
    } else if (event.key === "Escape" && pane > 0) panes[pane - 1].focus();
    else return;
    event.preventDefault();
  });
}

/** @param {Recording} recording */
function summarise({ title, totals, traces, notes }) {
  document.title = printable(`${title} · overhear`);
  fill(byId("source"), [el("b", "", title), traces.length > 0 && ` · ${moment(traces[0].start)}`]);
  const failed = (/** @type {number} */ number) =>
    number > 0 && el("span", "error", `${count(number)} failed`);
  fill(byId("summary"), [
    stat("Agent runs", count(totals.runs), `in ${counted(totals.traces, "trace")}`),
    stat(
      "Model calls",
      count(totals.model_calls),
      failed(totals.failed_calls) || (totals.unread_calls > 0 && `and ${count(totals.unread_calls)} unread`),
    ),
    stat("Tool calls", count(totals.tool_calls), failed(totals.tool_errors)),
    stat("Tokens in", figure(totals, "input_tokens"), cached(totals) && `${cached(totals)} cached`),
    stat("Tokens out", figure(totals, "output_tokens")),
    stat("Cost", figure(totals, "cost_usd")),
  ]);
  fill(
    byId("notes"),
    notes.map((note) => el("p", "note", note)),
  );
  if (totals.findings > 0)
    byId("tab-findings").append(" ", el("span", "badge warning", count(totals.findings)));
}

/** Sets up the tabs. Returns a function that shows one. */
function tabs() {
  const names = ["runs", "findings", "totals"];
  const show = (/** @type {string} */ chosen) => {
    for (const name of names) {
      byId(name).hidden = name !== chosen;
      Object.assign(byId(`tab-${name}`), {
        ariaSelected: String(name === chosen),
        tabIndex: name === chosen ? 0 : -1,
      });
    }
  };
  names.forEach((name, at) => {
    const tab = byId(`tab-${name}`);
    tab.addEventListener("click", () => show(name));
    tab.addEventListener("keydown", ({ key }) => {
      const step = Number(key === "ArrowRight") - Number(key === "ArrowLeft");
      if (step === 0) return;
      const next = names[(at + step + names.length) % names.length];
      show(next);
      byId(`tab-${next}`).focus();
    });
  });
  show(names[0]);
  return show;
}

main();
