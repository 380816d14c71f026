// `databases.mjs CLIENT [tls]` uses a database inside a tool. The servers listen on their usual ports.

const tls = process.argv.includes("tls") ? {} : undefined;
const login = { host: "127.0.0.1", user: "shop", password: "MARKER-password" };
const ignore = () => {};

const tools = {
  async pg(item) {
    const { default: pg } = await import("pg");
    const db = new pg.Client({ ...login, database: "postgres", ssl: tls && { servername: "localhost" } });
    await db.connect();
    await db.query("SELECT 'MARKER-literal'; SELECT 2");
    for (const count of [0, 2]) {
      await db.query({ name: "marker", text: "SELECT $1::text FROM generate_series(1, $2)", values: [item, count] });
    }
    await db.query("UPDATE marker_missing SET name = $1", [item]).catch(ignore);
    await db.query("");
    await db.end();
  },
  async mysql2(item) {
    const { createConnection } = await import("mysql2/promise");
    const db = await createConnection({ ...login, database: "shop", ssl: tls });
    for (const other of [item, "MARKER-parameter"]) {
      await db.execute("SELECT ? UNION SELECT ?", [item, other]);
    }
    await db.execute("DO 1");
    await db.ping();
    await db.query("SHOW marker").catch(ignore);
    await db.end();
  },
  async ioredis(item) {
    const { default: Redis } = await import("ioredis");
    const db = new Redis({ ...login, port: tls ? 6380 : 6379, tls, enableReadyCheck: false });
    const calls = [db.set("MARKER-key", item), db.blpop("MARKER-list", 0.2), db.incr("MARKER-key"), db.del("MARKER-key")];
    await Promise.allSettled(calls);
    await db.quit();
  },
};

const messages = [{ role: "user", content: "What is in stock?" }];
const offered = [{ type: "function", function: { name: "look", parameters: { type: "object" } } }];
for (;;) {
  const reply = await fetch(`${process.env.MOCK_URL}/v1/chat/completions`, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ model: "lead", messages, tools: offered }),
  });
  const { message } = (await reply.json()).choices[0];
  const [call] = message.tool_calls ?? [];
  if (!call) break;
  await tools[process.argv[2]](JSON.parse(call.function.arguments).item);
  messages.push(message, { role: "tool", tool_call_id: call.id, content: "Three are left." });
}
