// A tool loop in the Vercel AI SDK, which reads OPENAI_BASE_URL and OPENAI_API_KEY by itself.
import { readFile } from "node:fs/promises";
import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [mode, prompt] = process.argv.slice(2);
const read = tool({
  description: "Reads a file.",
  inputSchema: z.object({ path: z.string() }),
  execute: ({ path }) => readFile(path, "utf8"),
});
const result = await (mode === "stream" ? streamText : generateText)({
  model: openai("gpt-5"),
  tools: { read },
  stopWhen: stepCountIs(10),
  prompt,
});
console.log(await result.text);
