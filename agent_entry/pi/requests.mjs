// What the bridge does to a request, at the entrypoint's word.

const text = (words) => ({ type: "text", text: words });
const partsOf = ({ content }) => (Array.isArray(content) ? content : content ? [text(content)] : []);

export function countImages(messages) {
  return messages.flatMap(partsOf).filter(({ type }) => type === "image").length;
}

/** pi's messages, under our system prompt and with the turn's notes in their places. */
export function reshape(messages, system, offered, turn) {
  const declared = new Map(messages.flatMap((m) => m.toolsAdded ?? []).map((tool) => [tool.name, tool]));
  const toolsAdded = [...declared.values()].filter(({ name }) => offered.includes(name));
  const shaped = [{ role: "system", content: system, toolsAdded, timestamp: 0 }];
  let images = turn.drop_images;
  for (const message of messages) {
    if (message.role === "system" || wasRejected(message)) continue;
    if (["user", "custom"].includes(message.role) && shaped.length > 1) {
      // Some servers take a user's message only after the model's own.
      shaped.push({ role: "assistant", content: [text(turn.interlude)], stopReason: "stop", usage: NO_USAGE, timestamp: 0 });
    }
    if (message.role === "toolResult") {
      message.content = message.content.map((p) => (p.type === "image" && images-- > 0 ? text(turn.image_note) : p));
    }
    shaped.push(message);
    // A summary replaces the user's prompt, and with it the only word on who is asking.
    if (message.role === "compactionSummary") shaped.push({ role: "user", content: [text(turn.reminder)], timestamp: 0 });
  }
  const last = shaped.at(-1);
  if (turn.closing && last.content) last.content = [...partsOf(last), text(`\n\n${turn.closing}`)];
  return shaped;
}

const NO_USAGE = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0, totalTokens: 0 };

/** An answer that was taken ended the run, so a message that calls no tool was turned down. */
function wasRejected(message) {
  const failed = ["error", "aborted"].includes(message.stopReason);
  return message.role === "assistant" && (failed || partsOf(message).every(({ type }) => type !== "toolCall"));
}

/** Where a payload holds the output limit. Each provider has its own name for it. */
export function limitOf(payload) {
  for (const part of [payload, payload.config, payload.generation_config, payload.inferenceConfig]) {
    const name = Object.keys(part ?? {}).find((key) => /^max_?(completion_?|output_?)?tokens$/i.test(key));
    if (name) return { part, name };
  }
  return {};
}

/**
 * Anthropic writes its cache only at a marker, and takes four. Two stay where pi puts them, on the
 * last tool and the last message. The others go to the ends of the stable texts.
 */
export function markForCache(payload, stable) {
  const marker = payload.system?.at(-1)?.cache_control;
  if (!marker) return; // Caching is off.
  for (const block of payload.system) delete block.cache_control;
  const first = payload.messages[0];
  first.content = partsOf(first);
  markEnd(payload.system, stable.system, marker);
  markEnd(first.content, stable.user, marker);
}

function markEnd(blocks, opening, cache_control) {
  const index = opening ? blocks.findIndex((block) => block.text?.startsWith(opening)) : -1;
  if (index < 0) return;
  const rest = blocks[index].text.slice(opening.length);
  blocks.splice(index, 1, { ...text(opening), cache_control }, ...(rest ? [{ ...blocks[index], text: rest }] : []));
}
