// Who called in a space's recent runs. The host stores a message without its author.

import { resolve } from "node:path";
import { SPEAKERS_FOLDER } from "./constants";
import { type Context, type Run, attempt } from "./host";
import { readText, writeJson } from "./settings";

const REMEMBERED_RUNS = 100;

interface Call {
  at: number;
  id: string;
}

/** Notes this run's caller, and gives those before. The host stores the message right after. */
export function noteCaller(run: Run, ctx: Context): Call[] {
  const name = `${encodeURIComponent(run.spaceId)}.json`;
  const path = resolve(ctx.config.dataDir, SPEAKERS_FOLDER, name);
  const earlier = attempt(ctx, "recall the earlier callers", () => recall(path)) ?? [];
  const calls = [...earlier, { at: Date.now(), id: run.callerId }].slice(-REMEMBERED_RUNS);
  writeJson(path, { version: 1, calls });
  return earlier;
}

function recall(path: string): Call[] {
  const text = readText(path);
  return text ? JSON.parse(text).calls.map(({ at, id }: Call) => ({ at, id })) : [];
}
