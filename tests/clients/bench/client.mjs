// The benchmark's `fetch` client, for Node and Bun. See bench/src/client.rs.
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";

const url = `${process.env.OPENAI_BASE_URL}/chat/completions`;
const headers = { "content-type": "application/json" };

async function work(bodies, repeats) {
  for (let call = 0; call < repeats * bodies.length; call++) {
    const response = await fetch(url, { method: "POST", headers, body: bodies[call % bodies.length] });
    await response.arrayBuffer();
  }
}

console.log(`${process.pid} started.`);
let batch, workers, repeats, path, bodies;
for await (const line of createInterface({ input: process.stdin })) {
  if (line === "go") {
    await Promise.all(Array.from({ length: Number(workers) }, () => work(bodies, Number(repeats))));
    console.log(`done ${batch}.`);
  } else {
    [batch, workers, repeats, path] = line.split(" ");
    bodies = readFileSync(path, "utf8").trimEnd().split("\n");
    console.log(`ready ${batch}.`);
  }
}
