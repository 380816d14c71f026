// `databases.mjs CLIENT [tls]` uses a database inside a tool. The servers listen on their usual ports.

const tls = process.argv.includes("tls") ? {} : undefined;
const login = { host: "127.0.0.1", user: "shop", password: "MARKER-password" };
const ignore = () => {};

async function redis() {
  const { default: Redis } = await import("ioredis");
  return new Redis({ ...login, port: tls ? 6380 : 6379, tls, enableReadyCheck: false });
}

// Eight tasks share a connection for so long. One of their two commands always fails.
async function crowd(db, milliseconds) {
  const end = Date.now() + milliseconds;
  const task = async () => {
    while (Date.now() < end) {
      await (Math.random() < 0.5 ? db.get("MARKER-key") : db.lpush("MARKER-key", 1).catch(ignore));
    }
  };
  await Promise.all(Array.from({ length: 8 }, task));
}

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
    const db = await redis();
    const calls = [db.set("MARKER-key", item), db.blpop("MARKER-list", 0.2), db.incr("MARKER-key"), db.del("MARKER-key")];
    await Promise.allSettled(calls);
    await db.quit();
  },
};

// The connection is busy from long before the first model call, so copying resumes with commands in flight.
if (process.argv[2] === "shared") {
  const db = await redis();
  await db.set("MARKER-key", 1);
  await crowd(db, 1500);
  const busy = crowd(db, 700);
  tools.shared = async () => {
    await busy;
    await new Promise((resolve) => setTimeout(resolve, 300));
    await crowd(db, 100);
    await db.quit();
  };
}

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
