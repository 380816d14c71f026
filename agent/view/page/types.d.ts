// The data that json/ and page/details.rs write. Each figure is absent if it is not known.

type FigureName = "input_tokens" | "output_tokens" | "cache_read_tokens" | "cost_usd" | "result_bytes";
type Figures = Partial<Record<`${FigureName}${"" | "_estimated"}${"" | "_at_least"}`, number>>;

interface Recording {
  title: string;
  totals: Figures &
    Record<
      | "traces"
      | "runs"
      | "findings"
      | "model_calls"
      | "failed_calls"
      | "tool_calls"
      | "tool_errors"
      | "unread_calls",
      number
    > & { role: string };
  models: TotalRow[];
  tools: TotalRow[];
  notes: string[];
  traces: Trace[];
  /** JSON texts, which `Detail` refers to by place. */
  pool: string[];
}

interface TotalRow extends Figures {
  name: string;
  role: string;
  calls: number;
  failed: number;
  retries?: number;
  duration_ms: number;
  inferred?: boolean;
  effects?: number;
  busy_ms?: number;
}

interface Trace extends Figures {
  id: string;
  start: string;
  duration_ms: number;
  service: string;
  model_calls: number;
  tool_calls: number;
  findings: Finding[];
  spans: Span[];
}

interface Finding {
  kind: string;
  title: string;
  message: string;
  spans: string[];
}

interface Span extends Figures {
  id: string;
  kind: "call" | "tool" | "run" | "leaf" | "workflow" | "more";
  name: string;
  depth: number;
  offset_ms: number;
  duration_ms: number;
  error?: string;
  operation?: string;
  role?: string;
  step?: number;
  first_chunk_ms?: number;
  cache_write_tokens?: number;
  reasoning_tokens?: number;
  finish_reasons?: string[];
  attempts?: number;
  incomplete?: string;
  usage_missing?: true;
  duplicate?: true;
  inferred?: true;
  unanswered?: true;
  end?: string;
  request_bytes?: RequestBytes;
  time_ms?: Record<string, number>;
  context?: Growth;
  effects?: EffectTotals[];
  busy_ms?: number;
  target?: string;
  exit_code?: number;
  cpu_ms?: number;
  peak_memory_bytes?: number;
  status?: number;
  response_bytes?: number;
  rows?: number;
  documents?: number;
  unfinished?: true;
  folded?: true;
  details?: Detail;
  /** Only on the rows that the page makes for effects that it does not show. */
  more?: { owner: Span; hidden: number; totals: EffectTotals };
}

type RequestBytes = Record<"system" | "tools" | "messages" | "tool_results", number>;

interface Growth {
  first: RequestBytes;
  largest: RequestBytes;
  results: { tool: string; calls: number; bytes: number }[];
}

interface EffectTotals {
  kind: string;
  count: number;
  failed: number;
  omitted: number;
  busy_ms: number;
}

interface Detail {
  facts: number[];
  texts?: number[];
  conversation?: Conversation;
  found?: Found;
}

interface Found {
  documents: number[];
  cut: boolean;
}

interface Conversation {
  tools: number[];
  input: number[];
  output: number[];
  cut: boolean;
}

interface Message {
  role: string;
  parts: Part[];
}

type Media = { modality: string; mime_type: string | null };
type Part =
  | { type: "text" | "reasoning"; content: string }
  | { type: "tool_call"; name: string; arguments: string }
  | { type: "tool_call_response"; response: string }
  | ({ type: "blob"; content: string } & Media)
  | ({ type: "file"; file_id: string } & Media)
  | ({ type: "uri"; uri: string } & Media);

interface ToolDefinition {
  name: string;
  description: string | null;
  parameters: string | null;
}

type Child = Node | string | false | undefined;

interface Column<Row> {
  title: Child;
  /** A CSS grid track. */
  width: string;
  numeric?: boolean;
  classes?: string;
  cell(row: Row): Child | Child[];
  /** Makes it sortable. */
  key?(row: Row): string | number | undefined;
}

interface GridOptions<Row> {
  columns: Column<Row>[];
  empty: string;
  /** The current row changed. */
  onSelect?(row: Row | undefined): void;
  /** Enter was pressed on a row. */
  onOpen?(row: Row): void;
  /** Whether a click opens this row too. */
  opensOnClick?(row: Row): boolean;
}
