// A sortable table that draws only the rows in sight, and is one stop for the keyboard.

/** In pixels, as `--row` in the style sheet. */
const ROW = 30;
const SPARE_ROWS = 8;

/** @template Row */
class Grid {
  /** @type {Row[]} */
  rows = [];
  at = -1;
  /** @type {{column: Column<Row>, sign: number} | undefined} */
  #order;
  #head = el("div", "row head");
  #body = el("div", "body");
  /** The rows in the document, by place. @type {Map<number, HTMLElement>} */
  #drawn = new Map();

  /** @param {HTMLElement} root @param {GridOptions<Row>} options */
  constructor(root, options) {
    this.root = root;
    this.options = options;
    Object.assign(root, { className: "grid", role: "grid", tabIndex: 0 });
    root.style.setProperty("--columns", options.columns.map((column) => column.width).join(" "));
    Object.assign(this.#head, { role: "row", ariaRowIndex: "1" });
    Object.assign(this.#body, { role: "rowgroup" }).dataset.empty = options.empty;
    fill(
      this.#head,
      options.columns.map((column) => this.#heading(column)),
    );
    fill(root, [this.#head, this.#body]);
    root.addEventListener("scroll", () => this.#draw());
    root.addEventListener("keydown", (event) => this.#press(event));
    new ResizeObserver(() => this.#draw()).observe(root);
  }

  /** @returns {Row | undefined} */
  get current() {
    return this.rows[this.at];
  }

  /** Shows these rows, and stays on `wanted` if it is among them. @param {Row[]} rows */
  show(rows, wanted = this.current) {
    this.rows = this.#sorted(rows);
    this.root.ariaRowCount = String(rows.length + 1);
    this.#body.style.height = rows.length ? `${rows.length * ROW}px` : "";
    this.#body.replaceChildren();
    this.#drawn.clear();
    this.select(wanted === undefined ? 0 : this.rows.indexOf(wanted));
  }

  /** Moves to a row, or the nearest that exists. @param {number} at */
  select(at) {
    this.at = Math.min(Math.max(at, 0), this.rows.length - 1);
    const { scrollTop, clientHeight } = this.root;
    this.root.scrollTop = Math.min(Math.max(scrollTop, (this.at + 2) * ROW - clientHeight), this.at * ROW);
    this.#draw();
    this.options.onSelect?.(this.current);
  }

  /** @param {Column<Row>} column */
  #heading(column) {
    const sort = () => {
      const first = column.numeric ? -1 : 1;
      this.#order = { column, sign: this.#order?.column === column ? -this.#order.sign : first };
      for (const other of this.#head.children) other.ariaSort = null;
      cell.ariaSort = this.#order.sign > 0 ? "ascending" : "descending";
      this.at = -1;
      this.show(this.rows);
    };
    const cell = el("div", cellClasses(column), column.key ? button("", sort, column.title) : column.title);
    cell.role = "columnheader";
    return cell;
  }

  /** Unknown values go last in either direction. @param {Row[]} rows */
  #sorted(rows) {
    if (!this.#order) return rows;
    const { column, sign } = this.#order;
    const keyed = rows.map((row) => ({ row, key: column.key?.(row) }));
    keyed.sort(({ key: a }, { key: b }) => {
      if (a === undefined || b === undefined) return Number(a === undefined) - Number(b === undefined);
      return a < b ? -sign : a > b ? sign : 0;
    });
    return keyed.map(({ row }) => row);
  }

  #draw() {
    const { scrollTop, clientHeight } = this.root;
    const first = Math.max(Math.floor(scrollTop / ROW) - SPARE_ROWS, 0);
    const end = Math.min(Math.ceil((scrollTop + clientHeight) / ROW) + SPARE_ROWS, this.rows.length);
    for (const [at, row] of this.#drawn) {
      if (at >= first && at < end) continue;
      row.remove();
      this.#drawn.delete(at);
    }
    // Backwards, so that each new row can go before the next and the document stays in order.
    for (let at = end - 1; at >= first; at--) {
      const row =
        this.#drawn.get(at) ?? this.#body.insertBefore(this.#row(at), this.#drawn.get(at + 1) ?? null);
      row.ariaSelected = String(at === this.at);
      this.#drawn.set(at, row);
    }
    this.root.setAttribute("aria-activedescendant", this.#drawn.get(this.at)?.id ?? "");
  }

  /** @param {number} at */
  #row(at) {
    const cells = this.options.columns.map((column) => {
      const cell = el("div", cellClasses(column), ...[column.cell(this.rows[at])].flat());
      cell.addEventListener("mouseenter", () => {
        cell.title = cell.scrollWidth > cell.clientWidth ? cell.innerText : "";
      });
      return Object.assign(cell, { role: "gridcell" });
    });
    const row = el("div", "row", ...cells);
    Object.assign(row, { id: `${this.root.id}-${at}`, role: "row", ariaRowIndex: String(at + 2) });
    row.style.top = `${at * ROW}px`;
    row.addEventListener("click", () => {
      this.select(at);
      if (this.options.opensOnClick?.(this.rows[at])) this.options.onOpen?.(this.rows[at]);
    });
    return row;
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    if (event.target !== this.root || event.altKey || event.ctrlKey || event.metaKey) return;
    const page = Math.floor(this.root.clientHeight / ROW) - 1;
    /** @type {Record<string, number>} */
    const moves = {
      ArrowDown: 1,
      ArrowUp: -1,
      PageDown: page,
      PageUp: -page,
      End: Infinity,
      Home: -Infinity,
    };
    if (event.key in moves) this.select(this.at + moves[event.key]);
    else if (event.key === "Enter" && this.current) this.options.onOpen?.(this.current);
    else return;
    event.preventDefault();
  }
}

/** @param {{numeric?: boolean, classes?: string}} column */
function cellClasses(column) {
  return column.classes ?? (column.numeric ? "number" : "");
}

/**
 * The columns for tokens and cost.
 * @template {Figures} Row
 * @param {boolean} sortable @returns {Column<Row>[]}
 */
function usageColumns(sortable) {
  /** @type {(title: string, name: FigureName, width: string) => Column<Row>} */
  const column = (title, name, width) => ({
    title,
    width,
    numeric: true,
    cell: (row) => figure(row, name),
    key: sortable ? (row) => amount(row, name) : undefined,
  });
  return [
    column("In", "input_tokens", sortable ? "104px" : "80px"),
    column("Out", "output_tokens", sortable ? "92px" : "68px"),
    {
      title: "Cached",
      width: sortable ? "76px" : "60px",
      numeric: true,
      cell: cached,
      key: sortable ? cachedShare : undefined,
    },
    { ...column("Cost", "cost_usd", "102px"), classes: "number money" },
  ];
}
