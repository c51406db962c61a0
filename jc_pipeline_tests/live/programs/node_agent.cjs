// The help desk on Node's openai package: URL KEY. It reads tickets on stdin, and streams every other one.
const fs = require("node:fs");
const { OpenAI } = require("openai");
const desk = require("./desk.json");

const client = new OpenAI({ baseURL: process.argv[2], apiKey: process.argv[3], maxRetries: 0 });
const tools = Object.entries(desk.tools).map(([name, description]) => ({
  type: "function",
  function: { name, description, parameters: { type: "object", properties: {} } },
}));
const response_format = { type: "json_schema", json_schema: { name: "urgency", schema: desk.schema, strict: true } };

async function serve(text, streamed) {
  async function ask(system, options = {}, ...more) {
    const messages = [{ role: "system", content: desk[system] }, { role: "user", content: text }, ...more];
    const body = { model: "desk-1", messages, ...options };
    const completion = streamed
      ? await client.chat.completions.stream({ ...body, stream_options: { include_usage: true } }).finalChatCompletion()
      : await client.chat.completions.create(body);
    return completion.choices[0].message;
  }
  const team = await ask("triage");
  const said = await ask("helper", { tools });
  const [call] = said.tool_calls;
  const answer = await ask("helper", { tools }, said, { role: "tool", tool_call_id: call.id, content: "Found." });
  const urgency = await ask("urgency", { response_format });
  return [team.content, call.function.name, answer.content, JSON.parse(urgency.content)];
}

(async () => {
  const results = [];
  for (const [place, text] of JSON.parse(fs.readFileSync(0, "utf8")).entries()) results.push(await serve(text, place % 2));
  console.log(JSON.stringify(results));
})();
