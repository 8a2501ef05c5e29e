// The pi extension. At each hook it asks the entrypoint what to do, over an inherited socket, and
// waits. It imports no package, as that would slow pi's start.
import { subscribe } from "node:diagnostics_channel";
import { closeSync, existsSync, realpathSync } from "node:fs";
import { Socket } from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { completeCalls, limitOf, markForCache, measure, reshape, setPrompt } from "./requests.mjs";

const PR_SET_DUMPABLE = 4;
const O_CLOEXEC = 0o2000000;
const COUNTS = ["input", "output", "cacheRead", "cacheWrite"];

const channel = new Socket({ fd: 3 });
const waiting = new Map();
let lastId = 0;
// This answer is written as pi is spawned, so that pi's boot need not wait for Python's.
const atBoot = new Promise((resolve) => waiting.set(0, resolve));

// Without the entrypoint there would be no prompt, no deadline and nobody to take the answer.
channel.on("close", () => process.exit(1)).on("error", () => process.exit(1));

// The entrypoint writes ASCII only, so readline's extra line breaks cannot occur.
createInterface({ input: channel }).on("line", (line) => {
  const { id, answer } = JSON.parse(line);
  waiting.get(id)(answer);
  waiting.delete(id);
  if (waiting.size === 0) channel.unref();
});

function ask(type, fields = {}) {
  return new Promise((resolve) => {
    waiting.set(++lastId, resolve);
    channel.ref().write(`${JSON.stringify({ type, id: lastId, ...fields })}\n`);
  });
}

function watchCommands({ bytes, note }) {
  subscribe("child_process", ({ process: child }) => {
    const outputs = () => [child.stdout, child.stderr].filter(Boolean);
    const stopListening = () => outputs().forEach((out) => out.removeAllListeners("data"));
    // pi gives up on the output 100 ms after an exit, which on a busy machine can be before Node
    // has read it. So the exit waits for one more round of reading.
    const emit = child.emit.bind(child);
    const later = (...event) => Boolean(setImmediate(setImmediate, () => emit(...event)));
    child.emit = (...event) => (event[0] === "exit" ? later : emit)(...event);
    // pi waits for a command's output to pause, which a chatty background job never lets it do.
    child.once("exit", () => setTimeout(stopListening, 1000).unref());
    // pi saves all that a command prints.
    let room = bytes;
    const count = ({ length }) => {
      if (room < 0 || (room -= length) >= 0) return;
      child.stdout.emit("data", Buffer.from(`\n${note}`));
      stopListening();
      outputs().forEach((out) => out.destroy());
      try {
        process.kill(-child.pid, "SIGKILL");
      } catch {
        child.kill("SIGKILL"); // It leads no group.
      }
    };
    child.once("spawn", () => outputs().forEach((out) => out.on("data", count)));
  });
}

// pi gives a command sockets for its output, and Linux cannot open /dev/stdout or /dev/stderr on a
// socket. So the shell gets one real pipe for both. Node has no way to make one.
async function pipeOutputOf(shell) {
  const { dlopen } = await import("bun:ffi");
  let pipe2;
  subscribe("child_process", ({ process: child }) => {
    const spawn = child.spawn.bind(child);
    child.spawn = (options) => {
      if (options.file !== shell) return spawn(options);
      pipe2 ??= dlopen("libc.so.6", { pipe2: { args: ["ptr", "i32"], returns: "i32" } }).symbols.pipe2;
      const ends = new Int32Array(2);
      if (pipe2(ends, O_CLOEXEC)) return spawn(options);
      const [read, write] = ends;
      const output = Readable.fromWeb(Bun.file(read).stream()).once("close", () => closeSync(read));
      // "close" no longer waits for the output, and pi would take it for the end.
      const emit = child.emit.bind(child);
      child.emit = (...event) => event[0] !== "close" && emit(...event);
      try {
        return spawn({ ...options, stdio: [options.stdio[0], write, write] });
      } finally {
        closeSync(write);
        Object.defineProperty(child, "stdout", { value: output });
      }
    };
  });
}

async function delegate(call, parameters, _signal, _onUpdate, { modelRegistry }) {
  const models = modelRegistry.getAvailable().map(({ provider, id }) => [provider, id]);
  const { text, failed } = await ask("subagent", { call, parameters, models });
  if (failed) throw new Error(text);
  return { content: [{ type: "text", text }], details: {} };
}

// No other process of the same user can read or trace an undumpable one. Node cannot ask for that.
async function hideMemory() {
  const { dlopen } = await import("bun:ffi");
  const { prctl } = dlopen("libc.so.6", { prctl: { args: ["i32", "u64"], returns: "i32" } }).symbols;
  if (prctl(PR_SET_DUMPABLE, 0)) throw new Error("pi cannot hide its memory from commands");
}

// pi's own tests for an error, which know the words of many providers.
async function signsOf(message) {
  const pi = process.versions.bun ? join(process.execPath, "..") : join(realpathSync(process.argv[1]), "../../..");
  const places = ["node_modules/@earendil-works", ".."].map((parent) => join(pi, parent, "pi-ai/dist/utils"));
  const utils = places.find(existsSync);
  if (!utils) return [];
  const { isContextOverflow } = await import(`${utils}/overflow.js`);
  const { isRetryableAssistantError } = await import(`${utils}/retry.js`);
  // pi retries any 429 but that of a spent plan. A mere rate limit often links to the billing page.
  const as429 = { ...message, errorMessage: `429 ${message.errorMessage}`.replace(/https?:\/\/[^\s"]+/g, "") };
  return [isContextOverflow(message) && "overflow", !isRetryableAssistantError(as429) && "spent"].filter(Boolean);
}

export default async function bridge(pi) {
  const { keys, variables, hide } = await atBoot;
  if (hide && process.versions.bun) await hideMemory();
  for (const [name, value] of Object.entries(variables)) {
    if (value === null) delete process.env[name];
    else process.env[name] = value;
  }
  // pi finds a key by its variable's name. Neither its own nor enumerable, it reaches no child.
  const hidden = Object.entries(keys).map(([name, value]) => [name, { value }]);
  Object.setPrototypeOf(process.env, Object.create(Object.prototype, Object.fromEntries(hidden)));

  // Of an error inside a stream pi keeps the message, and drops the code.
  let tail = [];
  subscribe("undici:request:bodyChunkReceived", ({ chunk }) => (tail = [...tail.slice(-1), chunk]));

  // pi gives the response hook no headers of Gemini's.
  let headers;
  const { fetch } = globalThis;
  globalThis.fetch = async (...request) => {
    const response = await fetch(...request);
    headers = response.headers;
    return response;
  };

  let setup, system, turn, shaped, unlisted, reasoning;

  // pi also drops these two: what OpenRouter billed, and Gemini's signatures in OpenAI's format.
  let billed;
  let extras = [];
  pi.on("provider_stream_event", ({ data, provider }, { model }) => {
    if (/openrouter/.test(provider + model.baseUrl)) billed = data?.usage?.cost ?? billed;
    for (const call of data?.choices?.[0]?.delta?.tool_calls ?? []) {
      if (call.function?.name) extras.push(undefined);
      if (call.extra_content) extras[extras.length - 1] = call.extra_content;
    }
  });

  async function brief(ctx) {
    const { model, modelRegistry } = ctx;
    const listed = Boolean(modelRegistry.find(model.provider, model.id));
    const prompt = ctx.getSystemPrompt();
    system = await ask("start", { prompt, tools: pi.getActiveTools(), model: model.id, listed });
    unlisted = !listed;
    // In OpenAI's chat format `compat` is the server's dialect. Elsewhere it is the model's.
    const compat = model.api === "openai-completions" ? model.compat : undefined;
    const own = { samplingParams: undefined, thinkingLevelMap: undefined, compat };
    if (unlisted) await pi.setModel({ ...model, ...own, ...setup.plain });
  }

  pi.on("session_start", async (_event, { modelRegistry }) => {
    const error = modelRegistry.getError();
    if (error) await ask("bad_models", { error });
  });

  pi.on("input", async () => {
    setup = await ask("load", { shell: pi.getSettings().shellPath });
    watchCommands(setup.flood);
    if (process.versions.bun && process.platform === "linux") await pipeOutputOf(pi.getSettings().shellPath);
    if (setup.subagent) pi.registerTool({ ...setup.subagent, execute: delegate });
  });

  pi.on("before_agent_start", (_event, ctx) => brief(ctx));

  pi.on("context_with_system", async ({ messages }, ctx) => {
    const fill = { tokens: ctx.getContextUsage()?.tokens ?? 0, window: ctx.model.contextWindow };
    turn = await ask("turn", { ...measure(messages), ...fill });
    shaped = reshape(messages, system, pi.getActiveTools(), turn, ctx.model);
    return { messages: shaped };
  });

  pi.on("before_provider_request", async ({ payload }, { model }) => {
    const { part, name } = limitOf(payload);
    const limit = part?.[name];
    // Only Anthropic's format must name one.
    if (unlisted && part && model.api !== "anthropic-messages") delete part[name];
    for (const key of ["prompt_cache_key", "promptCacheKey"]) payload[key] &&= setup.cache_key;
    if (model.api === "openai-completions") completeCalls(payload, shaped, model, turn);
    [tail, extras, billed, headers] = [[], []];
    await ask("request", {
      output_limit: part?.[name],
      cramped: limit < model.maxTokens ? limit : undefined,
      window: model.contextWindow,
      payload: turn.capture ? payload : undefined,
    });
    if (turn.stable) markForCache(payload, turn.stable, model);
    return payload;
  });

  pi.on("after_provider_response", (response) => {
    const header = (name) => response.headers?.[name] ?? headers?.get(name) ?? undefined;
    const wait = header("retry-after-ms") / 1000;
    return ask("response", { status: response.status, retry_after: wait >= 0 ? `${wait}` : header("retry-after") });
  });

  pi.on("message_update", async ({ assistantMessageEvent: { type } }) => {
    const open = type === "thinking_start" || type === "thinking_delta";
    if (open !== Boolean(reasoning)) await ask("reasoning", { open: (reasoning = open) });
  });

  // pi declares `edit` and `write` and checks their arguments, but files.mjs carries them out. pi's
  // own tool is left without arguments, so it fails before it opens anything.
  const changes = new Map();

  pi.on("tool_call", async ({ toolCallId, toolName, input }) => {
    const { changed, seconds } = await ask("tool_call", { call: toolCallId, tool: toolName, input });
    if (!(seconds > 0)) return { block: true };
    if (changed) for (const name of Object.keys(input)) delete input[name];
    Object.assign(input, changed);
    if (toolName === "bash") input.timeout = input.timeout > 0 ? Math.min(input.timeout, seconds) : seconds;
    if (toolName === "edit" || toolName === "write") {
      changes.set(toolCallId, { ...input });
      input.path = input.content = input.edits = undefined;
    }
  });

  pi.on("tool_result", async ({ toolCallId, toolName, input, content, details }, { cwd }) => {
    const wanted = changes.get(toolCallId);
    if (changes.delete(toolCallId)) return (await import("./files.mjs")).change(toolName, wanted, cwd);
    if (toolName !== "read" || !content[0]?.text?.includes("\ufffd")) return;
    const { isFileUtf8 } = await import("./files.mjs");
    return { details: { ...details, notUtf8: !(await isFileUtf8(input.path, cwd)) } };
  });

  // Not `tool_result`, which pi skips for a call that it did not run.
  pi.on("message_end", async ({ message }) => {
    reasoning = false;
    // Some servers give their calls no id, or all the same one.
    const calls = message.role === "assistant" ? message.content.filter(({ type }) => type === "toolCall") : [];
    calls.forEach((call, index) => {
      if (calls.slice(0, index).some(({ id }) => id === call.id)) call.id += `_${index}`;
      if (extras[index]) call.extra = extras[index];
    });
    // Some servers send counts as strings, which pi joins into a total that fills any window.
    if (message.role === "assistant") {
      const { usage } = message;
      for (const name of COUNTS) usage[name] = Math.max(0, Number(usage[name]) || 0);
      if (billed >= 0) usage.cost.total = billed;
      if (!Number.isFinite(usage.totalTokens)) usage.totalTokens = COUNTS.reduce((sum, name) => sum + usage[name], 0);
    }
    if (message.stopReason === "error") {
      await ask("error", { tail: `${Buffer.concat(tail)}`.slice(-8000), signs: await signsOf(message) });
    }
    const told = message.role === "toolResult" && (await ask("tool_result", { call: message.toolCallId }));
    if (!told) return;
    const content = [{ type: "text", text: told.text }, ...message.content.filter(({ type }) => type !== "text")];
    return { message: { ...message, content, isError: told.failed } };
  });

  pi.on("session_before_compact", async ({ preparation }) => {
    if (!(await ask("compact"))) return { cancel: true };
    // pi's session has the prompt as it was before any cut.
    for (const messages of [preparation.messagesToSummarize, preparation.turnPrefixMessages]) {
      if (turn && !preparation.previousSummary) setPrompt(messages, turn.user);
    }
  });

  // pi would end here. Without its last message, the same conversation can go to any model.
  pi.on("agent_before_settle", async (_event, ctx) => {
    const next = await ask("settle");
    if (!next) return;
    const { provider, model, note, draft } = next;
    if (model) {
      const found = ctx.modelRegistry.find(provider, model);
      if (!found || !(await pi.setModel(found))) await ask("cannot_switch");
      pi.setThinkingLevel("medium"); // pi's default, which the last model may have lowered.
      await brief(ctx);
    }
    const last = ctx.sessionManager.getBranch().findLast(({ message }) => message?.role === "assistant");
    const entries = [{ type: "context_edit", targetId: last.id, replacement: null }];
    if (note) entries.push({ type: "custom_message", customType: "mercury", content: note, details: { draft }, display: false });
    return { entries, continue: true };
  });
}
