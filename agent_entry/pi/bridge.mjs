// The pi extension. It decides nothing: at each hook it asks the entrypoint, over an inherited
// socket, and waits. It imports only Node's own modules, as anything else slows pi's start.
import { subscribe } from "node:diagnostics_channel";
import { Socket } from "node:net";
import { createInterface } from "node:readline";

const channel = new Socket({ fd: 3 }).unref();
const waiting = new Map();
let lastId = 0;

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

// pi waits for a command's output to pause, which a chatty background job never lets it do.
subscribe("child_process", ({ process: child }) => {
  const stopListening = () => [child.stdout, child.stderr].forEach((out) => out?.removeAllListeners("data"));
  child.once("exit", () => setTimeout(stopListening, 1000).unref());
});

// Each provider has its own name for it.
function outputLimit(payload) {
  for (const part of [payload, payload.config, payload.generation_config, payload.inferenceConfig]) {
    for (const [name, value] of Object.entries(part ?? {})) {
      if (/^max_?(completion_?|output_?)?tokens$/i.test(name)) return value;
    }
  }
}

export default async function bridge(pi) {
  let { subagent, capture } = await ask("load");

  pi.on("session_start", async (_event, { modelRegistry }) => {
    const error = modelRegistry.getError();
    if (error) await ask("bad_models", { error });
  });

  pi.on("before_agent_start", async (event, { model, modelRegistry }) => ({
    systemPrompt: await ask("start", {
      prompt: event.systemPrompt,
      tools: pi.getActiveTools(),
      model: model.id,
      listed: Boolean(modelRegistry.find(model.provider, model.id)),
    }),
  }));

  pi.on("before_provider_request", async ({ payload }, { model }) => {
    const limits = { output_limit: outputLimit(payload), model_output_limit: model.maxTokens };
    await ask("request", { ...limits, payload: capture ? payload : undefined });
    capture = false;
  });

  pi.on("after_provider_response", async ({ status, headers }) => {
    await ask("response", { status, retry_after: headers?.["retry-after"] });
  });

  pi.on("tool_call", async ({ toolName, input }) => {
    const command = toolName === "bash" ? input.command : undefined;
    const { refusal, seconds } = await ask("tool_call", { tool: toolName, command });
    if (refusal) return { block: true, reason: refusal };
    if (toolName === "bash") input.timeout = input.timeout > 0 ? Math.min(input.timeout, seconds) : seconds;
  });

  pi.on("tool_result", async ({ content }) => {
    const note = await ask("tool_result");
    if (note) return { content: [...content, { type: "text", text: note }] };
  });

  pi.on("session_before_compact", async () => ((await ask("compact")) ? undefined : { cancel: true }));

  // A summary replaces the user's prompt, and with it the only word on who is asking.
  pi.on("context", async ({ messages }) => {
    const summary = messages.findIndex(({ role }) => role === "compactionSummary");
    if (summary < 0) return;
    const content = [{ type: "text", text: await ask("reminder") }];
    return { messages: messages.toSpliced(summary + 1, 0, { role: "user", content, timestamp: 0 }) };
  });

  if (subagent) {
    pi.registerTool({
      ...subagent,
      async execute(_id, parameters, _signal, _onUpdate, { modelRegistry }) {
        const models = modelRegistry.getAvailable().map(({ provider, id }) => [provider, id]);
        const { text, failed } = await ask("subagent", { parameters, models });
        if (failed) throw new Error(text);
        return { content: [{ type: "text", text }], details: {} };
      },
    });
  }
}
