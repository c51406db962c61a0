// Calls a JavaScript decide(state, answers), or lists the cases of a jev-by-example module.
// Each line in is a list of jobs, and each job gets one line out. See process.py.
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const writeResult = process.stdout.write.bind(process.stdout);
process.stdout.write = process.stderr.write.bind(process.stderr); // the app's logging is no result

const described = (error) => (error instanceof Error ? `${error.name}: ${error.message}` : String(error));
const modules = new Map();

async function loaded(code) {
  if (!modules.has(code)) {
    const exported = await import(pathToFileURL(code).href);
    const owner = [exported, exported.default, { decide: exported.default }].find(
      (candidate) => typeof candidate?.decide === "function",
    );
    if (!owner) throw new Error("it exports no decide(state, answers)");
    modules.set(code, owner);
  }
  return modules.get(code);
}

async function outcome(owner, state, answers) {
  try {
    const value = await owner.decide(JSON.parse(state), JSON.parse(answers));
    return { value: JSON.parse(JSON.stringify(value ?? null)) };
  } catch (error) {
    return { error: described(error) };
  }
}

async function listed(example) {
  const cases = [];
  for (const item of example.cases) {
    // A preflight that decides means that no model is asked.
    const questions = (await example.preflight?.(item.state)) ? null : await example.questions(item.state, item);
    const expected = item.expected === undefined ? null : { ...item.expectedDetails, action: item.expected };
    cases.push({ value: { example: example.id, id: item.id, group: item.group, state: item.state, questions, expected } });
  }
  return cases;
}

async function result(job) {
  try {
    const owner = await loaded(job.code);
    if (job.list_cases) return { outcomes: await listed(owner) };
    const outcomes = [];
    for (const answers of job.answers) outcomes.push(await outcome(owner, job.state, answers));
    return { outcomes };
  } catch (error) {
    return { unloadable: described(error) };
  }
}

for await (const line of createInterface({ input: process.stdin, crlfDelay: Infinity })) {
  for (const job of JSON.parse(line)) {
    const text = JSON.stringify(await result(job)) + "\n";
    await new Promise((written) => writeResult(text, written));
  }
}
process.exit(0);
