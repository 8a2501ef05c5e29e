// Who called in a space's runs. The host stores a message without its author.

import { statSync } from "node:fs";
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

// Each message needs the record several times, and a full one takes milliseconds to parse.
const parsed = new Map<string, { stamp: string; calls: Call[] }>();

/** Notes this run's caller, and gives the latest before. The host then stores the message. */
export function noteCaller(run: Run, ctx: Context, task?: string): Call[] {
  const earlier = callsOf(ctx, run.spaceId);
  const calls = [...earlier, { at: Date.now(), id: run.callerId, task }].slice(-REMEMBERED_RUNS);
  const path = record(ctx, run.spaceId);
  writeJson(path, { version: 1, calls });
  parsed.set(path, { stamp: stamp(path), calls });
  return earlier.slice(-PASSED_CALLS);
}

export function callsOf(ctx: Context, space: string): Call[] {
  const read = () => {
    const path = record(ctx, space);
    const [known, now] = [parsed.get(path), stamp(path)];
    if (known && known.stamp === now) return known.calls;
    const text = readText(path);
    const stored: Call[] = text ? JSON.parse(text).calls : [];
    const calls = stored.map(({ at, id, task }) => ({ at, id, task }));
    parsed.set(path, { stamp: now, calls });
    return calls;
  };
  return attempt(ctx, "recall the earlier callers", read) ?? [];
}

function stamp(path: string): string {
  const status = statSync(path, { throwIfNoEntry: false });
  return `${status?.ino} ${status?.size} ${status?.mtimeMs}`;
}

function record(ctx: Context, space: string): string {
  return resolve(ctx.config.dataDir, SPEAKERS_FOLDER, `${encodeURIComponent(space)}.json`);
}
