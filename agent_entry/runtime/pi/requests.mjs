// What the bridge does to a request: pi's messages first, and then the provider's payload.

const NO_USAGE = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0, totalTokens: 0 };
// A clipped result keeps at least this much.
const LEAST_CHARS = 300;

const text = (words) => ({ type: "text", text: words });
const partsOf = ({ content }) => (Array.isArray(content) ? content : content ? [text(content)] : []);
const textOf = (message) => partsOf(message).flatMap((part) => part.text ?? []).join("\n");
const callsOf = (message) => partsOf(message).filter(({ type }) => type === "toolCall");
const isResult = ({ role }) => role === "toolResult";
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const user = (words) => ({ role: "user", content: [text(words)], timestamp: 0 });
const assistant = (words) => ({ ...user(words), role: "assistant", stopReason: "stop", usage: NO_USAGE });
const isBy = (model, message) => message.provider === model.provider && message.model === model.id;

/** What the entrypoint needs to know to fit a request to its model. */
export function measure(messages) {
  const parts = messages.flatMap(partsOf);
  const results = messages.filter(isResult);
  const others = messages.filter((message) => !isResult(message) && message.role !== "system");
  const summarised = others[0].role !== "user";
  if (!summarised) others.shift();
  const tools = messages.flatMap(({ toolsAdded }) => toolsAdded ?? []);
  return {
    images: parts.filter(({ type }) => type === "image").length,
    has_thinking: parts.some(({ type }) => type === "thinking"),
    summarised,
    result_chars: sum(results.map((message) => textOf(message).length)),
    other_chars: JSON.stringify([tools, others.map(({ content, summary }) => content ?? summary)]).length,
  };
}

/** Replace the user prompt that opens these messages. */
export function setPrompt(messages, prompt) {
  if (prompt && messages[0]?.role === "user") messages[0] = { ...messages[0], content: [text(prompt)] };
}

// The closing notes, by the message that each followed. A note that later moved would change the
// start of the conversation, which loses the cache and voids a signed thinking block.
const closings = new Map();
const keyOf = ({ role, timestamp, toolCallId }) => `${role} ${timestamp} ${toolCallId}`;

/** pi's messages, under our system prompt and with the turn's notes in their places. */
export function reshape(messages, system, offered, turn, model) {
  const declared = new Map(messages.flatMap((m) => m.toolsAdded ?? []).map((tool) => [tool.name, tool]));
  const toolsAdded = [...declared.values()].filter(({ name }) => offered.includes(name));
  const kept = messages.filter((message) => message.role !== "system" && !wasRejected(message));
  if (turn.closing) closings.set(keyOf(kept.at(-1)), turn.closing);
  setPrompt(kept, turn.user);
  dropImages(kept, turn);
  clipResults(kept, turn);
  // pi would size the request by what earlier ones measured, before they were cut.
  for (const message of kept) if (turn.is_cut && message.usage) message.usage = NO_USAGE;

  // Gemini 3 refuses a call that it has not signed, unless a user's message has come since.
  const isForeign = (message) => message.role === "assistant" && !isBy(model, message);
  const wantsHandover = /gemini-(?![12]\b)/.test(model.id) && !turn.calls_as_text;
  const lastForeign = wantsHandover ? kept.findLastIndex(isForeign) : -1;
  const handover = kept.findIndex((_, i) => i > lastForeign && !isResult(kept[i + 1] ?? {}));

  const shaped = [{ role: "system", content: system, toolsAdded, timestamp: 0 }];
  kept.forEach((message, index) => {
    if (["user", "custom"].includes(message.role) && index > 0) {
      // Some servers take a user's message only after the model's own.
      shaped.push(assistant(message.details?.draft || turn.interlude));
    }
    if (turn.drop_thinking && message.role === "assistant") {
      message.content = message.content.filter(({ type }) => type !== "thinking");
    }
    shaped.push(message);
    // A summary replaces the user's prompt, and with it all that stands for the whole run.
    if (message.role === "compactionSummary") shaped.push(user(turn.user));
    if (lastForeign >= 0 && index === handover && !["user", "custom"].includes(kept[index + 1]?.role)) {
      shaped.push(assistant(turn.interlude), user(turn.notes.handover));
    }
    const [closing, last] = [closings.get(keyOf(message)), shaped.at(-1)];
    if (closing) last.content = [...partsOf(last), text(`\n\n${closing}`)];
  });
  return turn.calls_as_text ? callsAsText(shaped, turn) : shaped;
}

/** An answer that was taken ended the run, so a message that calls no tool was turned down. */
function wasRejected(message) {
  const failed = ["error", "aborted"].includes(message.stopReason);
  return message.role === "assistant" && (failed || callsOf(message).length === 0);
}

function dropImages(messages, { drop_images, image_note }) {
  for (const message of messages.filter(isResult)) {
    message.content = message.content.map((p) => (p.type === "image" && drop_images-- > 0 ? text(image_note) : p));
  }
}

/** Share out `result_chars`: the newest turn's results come first, and within a turn the shortest. */
function clipResults(messages, { result_chars, notes }) {
  if (result_chars == null) return;
  const turns = [[]];
  for (const message of messages) {
    if (isResult(message)) turns[0].push(message);
    else turns.unshift([]);
  }
  const extra = (message) => Math.max(0, textOf(message).length - LEAST_CHARS);
  let room = Math.max(0, result_chars - sum(turns.flat().map((m) => textOf(m).length - extra(m))));
  for (const results of turns) {
    results.sort((a, b) => extra(a) - extra(b));
    results.forEach((message, index) => {
      const given = Math.min(extra(message), Math.floor(room / (results.length - index)));
      room -= given;
      if (given === extra(message)) return;
      // The end has a command's exit status, and our own notes.
      const [whole, end] = [textOf(message), Math.floor((LEAST_CHARS + given) / 4)];
      const clipped = `${whole.slice(0, 3 * end)}\n${notes.clipped}\n${whole.slice(-end)}`;
      message.content = [text(clipped), ...message.content.filter(({ type }) => type !== "text")];
    });
  }
}

/** For a provider that refuses the earlier calls as they are: the same record, as plain messages. */
function callsAsText(messages, { interlude, notes }) {
  const calls = new Map();
  const shaped = [];
  for (const message of messages) {
    if (message.role === "assistant") {
      callsOf(message).forEach((call) => calls.set(call.id, `${call.name} ${JSON.stringify(call.arguments)}`));
      shaped.push(assistant(textOf(message) || interlude));
    } else if (isResult(message)) {
      if (shaped.at(-1).role !== "user") shaped.push(user(notes.calls_as_text));
      shaped.at(-1).content.push(text(`${calls.get(message.toolCallId)}\n=>`), ...message.content);
    } else {
      shaped.push(message);
    }
  }
  return shaped;
}

/** In OpenAI's chat format, give each earlier tool call what its provider wants back. */
export function completeCalls(payload, messages, model, { notes = {} }) {
  const ours = messages.filter((message) => callsOf(message).length);
  payload.messages
    .filter(({ tool_calls }) => tool_calls)
    .forEach((sent, index) => {
      // Kimi refuses an empty one, which is what pi sends for another model's call.
      const thinks = model.reasoning && /kimi/i.test(model.id);
      if (thinks && !sent.reasoning && !sent.reasoning_details) sent.reasoning_content ||= notes.no_reasoning;
      // Gemini's signature, which pi does not keep.
      if (ours[index] && isBy(model, ours[index])) {
        callsOf(ours[index]).forEach(({ extra }, n) => extra && (sent.tool_calls[n].extra_content = extra));
      }
    });
}

/** Where a payload holds the output limit. Each provider has its own name for it. */
export function limitOf(payload) {
  for (const part of [payload, payload.config, payload.generation_config, payload.inferenceConfig]) {
    const name = Object.keys(part ?? {}).find((key) => /^max_?(completion_?|output_?)?tokens$/i.test(key));
    if (name) return { part, name };
  }
  return {};
}

/** Mark the ends of the stable texts, for the providers that cache only up to a marker. */
export function markForCache(payload, stable, model) {
  if (model.api === "anthropic-messages") {
    // Anthropic takes four. Two stay where pi puts them, on the last tool and the last message.
    const cache_control = payload.system?.at(-1)?.cache_control;
    if (!cache_control) return; // Caching is off.
    for (const block of payload.system) delete block.cache_control;
    markEnd(payload.system, stable.system, { cache_control });
    markEnd((payload.messages[0].content = partsOf(payload.messages[0])), stable.user, { cache_control });
  } else if (model.compat?.supportsExplicitPromptCacheMode && Array.isArray(payload.input)) {
    if (payload.prompt_cache_options?.mode === "explicit") return; // That is how pi turns caching off.
    for (const [roles, opening] of [[["system", "developer"], stable.system], [["user"], stable.user]]) {
      const first = payload.input.find(({ role, content }) => roles.includes(role) && content);
      if (!first) continue;
      first.content = partsOf(first).map((part) => (part.text ? { ...part, type: "input_text" } : part));
      markEnd(first.content, opening, { prompt_cache_breakpoint: { mode: "explicit" } });
    }
  }
}

function markEnd(blocks, opening, marker) {
  const index = opening ? blocks.findIndex((block) => block.text?.startsWith(opening)) : -1;
  if (index < 0) return;
  const [whole, rest] = [blocks[index], blocks[index].text.slice(opening.length)];
  blocks.splice(index, 1, { ...whole, text: opening, ...marker }, ...(rest ? [{ ...whole, text: rest }] : []));
}
