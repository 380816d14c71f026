// An agent on Vercel's AI SDK that streams, and delegates to another.

import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const stopWhen = stepCountIs(9);
const search = tool({
  inputSchema: z.object({ query: z.string() }),
  execute: async ({ query }) => `Three pages on ${query}.`,
});
const research = tool({
  inputSchema: z.object({ input: z.string() }),
  execute: async ({ input }) => {
    const model = openai.chat("researcher");
    return (await generateText({ model, system: "You research.", prompt: input, tools: { search }, stopWhen })).text;
  },
});

const prompt = "Why is the site down?";
const result = streamText({ model: openai("lead"), system: "You lead.", prompt, tools: { search, research }, stopWhen });
console.log(await result.text);
