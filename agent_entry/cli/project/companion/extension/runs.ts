// Follow each run from the hook to its end, as the host tells nothing of a run that fails.
//
// The hook runs before the container has a name, so we watch for its IO directory to come and go.

import * as fs from "node:fs";
import { join, resolve } from "node:path";
import { RECORDS_FOLDER, RECORD_FILE } from "./constants";
import { type Context, type Run, attempt } from "./host";
import {
  type Origin,
  type RunRecord,
  lastSummary,
  parsed,
  recordOf,
  recordsFolder,
  store,
} from "./records";
import { names, once, readPart, readText, writeJson } from "./settings";
import { keepTrace } from "./traces";
import { task } from "./variables";
import { NO_RECORD } from "./wording";

const POLL_MS = 25;
const GRACE_MS = 60_000;
// How long the host may take to say that a run which has ended was answered.
const ANSWER_MS = 10_000;
const INPUT_BYTES = 65_536;
const NAME_CHARS = 100;
// Chat text cannot match: inside a JSON string these quotes would be escaped.
const SPACE = /"spaceId"\s*:\s*"([^"]*)"/;

type Caller = Omit<Origin, "ts" | "name">;

export interface Listener {
  ended(ctx: Context, record: RunRecord): void;
  neverStarted(ctx: Context, space: string): void;
}

const UNKNOWN: Caller = { space: "", caller: "", caller_name: null, task: "" };

// By space: the run whose IO directory has yet to appear. A space runs one message at a time.
const awaited = new Map<string, { caller: Caller; at: number }>();
// By the name of the IO directory.
const running = new Map<string, { origin: Origin; lastSeen: number }>();
let seen = new Set<string>();
let timer: ReturnType<typeof setInterval> | undefined;

export function awaitRun(run: Run, ctx: Context, listener: Listener): void {
  if (!timer) {
    seen = new Set(names(ioFolder(ctx))); // What is there already is no run of ours.
    timer = setInterval(() => lookAtRuns(ctx, listener), POLL_MS);
    timer.unref();
  }
  const more = attempt(ctx, "name the caller of a run", () => {
    const member = ctx.db.listRoles(run.spaceId).find((row) => row.platformUserId === run.callerId);
    const name = member?.displayName?.slice(0, NAME_CHARS);
    const scheduled = task(run, ctx)?.replace(/^silent /, "");
    return { caller_name: name ?? null, task: scheduled?.slice(0, NAME_CHARS) ?? "" };
  });
  const caller = { ...UNKNOWN, space: run.spaceId, caller: run.callerId.slice(0, 200), ...more };
  if (awaited.has(run.spaceId)) listener.neverStarted(ctx, run.spaceId);
  awaited.set(run.spaceId, { caller, at: Date.now() });
}

/** Takes up the runs that have begun, and records those that have ended. */
export function lookAtRuns(ctx: Context, listener: Listener): void {
  if (!timer) return;
  const isBusy = attempt(ctx, "watch the runs", () => {
    const present = new Set(names(ioFolder(ctx)));
    const now = Date.now();
    const overdue = now - (ctx.config.containerTimeoutMs || 0) - GRACE_MS;
    for (const name of [...present].filter((name) => !seen.has(name))) {
      attempt(ctx, `keep the trace of ${name}`, () => keepTrace(ctx, join(ioFolder(ctx), name)));
      attempt(ctx, `record ${name}`, () => begin(ctx, name));
    }
    seen = present;
    for (const [name, run] of running) {
      const { origin } = run;
      attempt(ctx, `record ${name}`, () => {
        if (present.has(name) && Date.parse(origin.ts) > overdue) {
          run.lastSeen = now;
          return identify(ctx, origin);
        }
        const mayBeAnswered = now - run.lastSeen < ANSWER_MS && !awaited.has(origin.space);
        const told = lastSummary(pending(ctx, `${name}.jsonl`));
        if (told || !mayBeAnswered) end(ctx, recordOf(origin, told, run.lastSeen), listener);
      });
    }
    for (const [space, { at }] of awaited) {
      if (at < overdue && awaited.delete(space)) listener.neverStarted(ctx, space);
    }
    return awaited.size + running.size > 0;
  });
  if (!isBusy) timer = void clearInterval(timer);
}

/** An older image writes no record, so only the host can tell its answer from a failure. */
export function noteAnswer(space: string, ctx: Context, listener: Listener): void {
  lookAtRuns(ctx, listener);
  const run = [...running.values()].findLast(({ origin }) => origin.space === space);
  if (!run || lastSummary(pending(ctx, `${run.origin.name}.jsonl`))) return;
  end(ctx, recordOf(run.origin, { ok: true, notice_codes: [NO_RECORD] }, run.lastSeen), listener);
}

/** Records the runs that were going when the host last stopped, which killed them. */
export function endLeftoverRuns(ctx: Context, listener: Listener): void {
  for (const file of leftovers(ctx).splice(0)) {
    attempt(ctx, `record ${file}`, () => {
      const name = file.slice(0, -".jsonl".length);
      const ended = fs.statSync(pending(ctx, file)).mtime;
      const known = parsed(readText(pending(ctx, `${name}.json`)));
      const origin = { ts: ended.toISOString(), ...UNKNOWN, ...known, name };
      end(ctx, recordOf(origin, lastSummary(pending(ctx, file)), ended.getTime()), listener);
    });
  }
}

const leftovers = once((ctx) =>
  names(recordsFolder(ctx, "running"))
    .filter((file) => file.endsWith(".jsonl") && !running.has(file.slice(0, -".jsonl".length)))
    .sort(),
);

/** The file is ours, and the container gets a link. So what we read is never a FIFO or a symlink. */
function begin(ctx: Context, name: string): void {
  const file = join(recordsFolder(ctx, "running"), `${name}.jsonl`);
  fs.writeFileSync(file, "");
  try {
    fs.chmodSync(file, 0o666);
    fs.linkSync(file, join(ioFolder(ctx), name, RECORD_FILE));
  } catch (error) {
    fs.rmSync(file);
    throw error;
  }
  const lastSeen = Date.now();
  const origin = { ts: new Date(lastSeen).toISOString(), name, ...UNKNOWN };
  running.set(name, { origin, lastSeen });
}

/** Matches a run with its hook, by the space in its input. The host may still be writing that. */
function identify(ctx: Context, origin: Origin): void {
  if (origin.space) return;
  const input = readPart(join(ioFolder(ctx), origin.name, "input.json"), INPUT_BYTES);
  const space = SPACE.exec(input.toString())?.[1] ?? "";
  if (!awaited.has(space)) return;
  Object.assign(origin, awaited.get(space)!.caller);
  awaited.delete(space);
  writeJson(pending(ctx, `${origin.name}.json`), origin);
}

function end(ctx: Context, record: RunRecord, listener: Listener): void {
  const { name } = record;
  running.delete(name);
  // First, so that the budget and the alerts also work on a full disk.
  attempt(ctx, `judge ${name}`, () => listener.ended(ctx, record));
  for (const ending of [".jsonl", ".json"]) fs.rmSync(pending(ctx, name + ending), { force: true });
  store(ctx, record);
}

const ioFolder = (ctx: Context) => resolve(ctx.config.dataDir, "io");
const pending = (ctx: Context, file: string) =>
  resolve(ctx.config.dataDir, RECORDS_FOLDER, "running", file);
