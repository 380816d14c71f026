// Calls OpenAI and Anthropic through their SDKs, 50 calls at a time, streamed and not.
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";

const openai = new OpenAI();
const anthropic = new Anthropic();
const tool = { name: "weather", description: "Today's weather" };

const apis = [
  (messages, stream) =>
    openai.chat.completions.create({
      model: "gpt-4o",
      temperature: 0.5,
      tools: [{ type: "function", function: tool }],
      messages,
      ...(stream && { stream, stream_options: { include_usage: true } }),
    }),
  (messages, stream) =>
    anthropic.messages.create({
      model: "claude-sonnet-4-5",
      max_tokens: 99,
      tools: [{ ...tool, input_schema: { type: "object" } }],
      messages,
      stream,
    }),
];

for (const create of apis) {
  for (const stream of [false, true]) {
    const call = async (_, index) => {
      const response = await create([{ role: "user", content: `together ${"word ".repeat(index)}` }], stream);
      if (stream) for await (const event of response) void event;
    };
    await Promise.all(Array.from({ length: 50 }, call));
  }
}
