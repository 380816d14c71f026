// Calls a model through Vercel's AI Gateway, once whole and once streamed.
import { createGateway, generateText, streamText } from "ai";

const gateway = createGateway({ baseURL: `${process.env.PROVIDER_URL}/v3/ai`, apiKey: process.env.OPENAI_API_KEY });
const asked = { model: gateway("openai/gpt-4o"), prompt: "Hello" };
const usages = [(await generateText(asked)).usage, await streamText(asked).usage];
process.exitCode = usages.every((usage) => usage.inputTokens === 700) ? 0 : 1;
