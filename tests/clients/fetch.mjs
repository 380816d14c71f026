// Makes two streamed chat calls with `fetch`, in any runtime. Given `abandon`, drops the second and waits.
import process from "node:process";

async function chat(model, signal) {
  const messages = [{ role: "user", content: "x".repeat(100_000) }];
  const body = JSON.stringify({ model, messages, stream: true, stream_options: { include_usage: true } });
  const headers = { "content-type": "application/json" };
  return fetch(`${process.env.MOCK_URL}/v1/chat/completions`, { method: "POST", headers, body, signal });
}

await (await chat("first")).text();
const controller = new AbortController();
const response = await chat("second", controller.signal);
if (process.argv.includes("abandon")) {
  await response.body.getReader().read();
  controller.abort();
  await new Promise((resolve) => process.stdin.once("data", resolve));
  process.exit(0);
}
await response.text();
