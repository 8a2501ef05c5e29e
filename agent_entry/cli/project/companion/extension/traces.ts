// Keep each run's trace after the host deletes its IO directory, and remove old ones.

import * as fs from "node:fs";
import { join, resolve } from "node:path";
import { type Context, attempt } from "./host";
import { names, traceTtlDays } from "./settings";

const POLL_MS = 25;
const GRACE_MS = 60_000;
const DAY_MS = 86_400_000;

// The same rule as in agent_entry/runtime/record/trace.py.
const CONTAINER_NAME = /^mercury-(?:.+-)?\d{13}-\d+\.jsonl$/;
const FIRST_LINE = /^\{(?=[^\n]*"v":\s*\d)(?=[^\n]*"ts":)(?=[^\n]*"event":)/;
const FIRST_LINE_BYTES = 200;

let watchUntil = 0;
let watching = false;

/** A hook runs before the container has a name, so we watch for its IO directory to appear. */
export function keepComingTrace(ctx: Context): void {
  watchUntil = Date.now() + (ctx.config.containerTimeoutMs || 0) + GRACE_MS;
  if (watching) return;
  const io = resolve(ctx.config.dataDir, "io");
  let seen = new Set(names(io)); // What is there already was left by an earlier host.
  const look = () => {
    const present = names(io);
    for (const name of present.filter((name) => !seen.has(name))) {
      attempt(ctx, `keep the trace of ${name}`, () => keep(ctx, join(io, name), name));
    }
    seen = new Set(present);
    return Date.now() < watchUntil;
  };
  watching = true;
  const timer = setInterval(() => {
    watching = attempt(ctx, "watch for traces", look) ?? false;
    if (!watching) clearInterval(timer);
  }, POLL_MS);
  timer.unref();
}

function keep(ctx: Context, ioDir: string, name: string): void {
  const traces = resolve(ctx.config.dataDir, "traces");
  fs.mkdirSync(traces, { recursive: true, mode: 0o700 });
  // The file must be open to the container's user, so the folder alone keeps it private.
  fs.chmodSync(traces, 0o700);
  const trace = join(ioDir, "trace.jsonl");
  create(trace);
  fs.linkSync(trace, join(traces, `${name}.jsonl`));
}

/** We make the file, because Linux lets only root link a file that belongs to another user. */
function create(trace: string): void {
  try {
    const descriptor = fs.openSync(trace, "wx");
    fs.fchmodSync(descriptor, 0o666);
    fs.closeSync(descriptor);
  } catch (error) {
    // The container was quicker. Its file may still be linked, if it is a file.
    const { code } = error as { code?: string };
    if (code !== "EEXIST" || !fs.lstatSync(trace).isFile()) throw error;
  }
}

export function expireTraces(ctx: Context): void {
  const traces = resolve(ctx.config.dataDir, "traces");
  const oldest = Date.now() - traceTtlDays() * DAY_MS;
  for (const name of names(traces).filter((name) => name.endsWith(".jsonl"))) {
    attempt(ctx, `expire ${name}`, () => {
      const path = join(traces, name);
      const status = fs.lstatSync(path, { throwIfNoEntry: false });
      if (!status?.isFile() || status.mtimeMs >= oldest) return;
      const isTrace = CONTAINER_NAME.test(name) || FIRST_LINE.test(head(path));
      if (isTrace) fs.rmSync(path, { force: true });
    });
  }
}

function head(path: string): string {
  const descriptor = fs.openSync(path, "r");
  try {
    const buffer = Buffer.alloc(FIRST_LINE_BYTES);
    return buffer.toString("latin1", 0, fs.readSync(descriptor, buffer));
  } finally {
    fs.closeSync(descriptor);
  }
}
