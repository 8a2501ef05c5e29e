// Who called in a space's runs. The host stores a message without its author.

import { resolve } from "node:path";
import { PASSED_CALLS, SPEAKERS_FOLDER } from "./constants";
import { type Context, type Run, attempt } from "./host";
import { readText, writeJson } from "./settings";

// Enough to name the speaker of a recalled message, after a year of thirty runs a day.
const REMEMBERED_RUNS = 10_000;

export interface Call {
  at: number;
  id: string;
  task?: string;
}

/** Notes this run's caller, and gives the latest before. The host stores the message right after. */
export function noteCaller(run: Run, ctx: Context, task?: string): Call[] {
  const earlier = callsOf(ctx, run.spaceId);
  const calls = [...earlier, { at: Date.now(), id: run.callerId, task }].slice(-REMEMBERED_RUNS);
  writeJson(record(ctx, run.spaceId), { version: 1, calls });
  return earlier.slice(-PASSED_CALLS);
}

export function callsOf(ctx: Context, space: string): Call[] {
  const read = () => {
    const text = readText(record(ctx, space));
    return text ? JSON.parse(text).calls.map(({ at, id, task }: Call) => ({ at, id, task })) : [];
  };
  return attempt(ctx, "recall the earlier callers", read) ?? [];
}

function record(ctx: Context, space: string): string {
  return resolve(ctx.config.dataDir, SPEAKERS_FOLDER, `${encodeURIComponent(space)}.json`);
}
