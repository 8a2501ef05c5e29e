// Keep each run's trace after the host deletes its IO directory, and remove old ones.

import * as fs from "node:fs";
import { basename, join, resolve } from "node:path";
import { type Context, attempt } from "./host";
import { DAY_MS, names, readPart, setting, traceTtlDays, tracing } from "./settings";

// The same rule as in agent_entry/runtime/record/trace.py.
const CONTAINER_NAME = /^mercury-(?:.+-)?\d{13}-\d+\.jsonl$/;
const FIRST_LINE = /^\{(?=[^\n]*"v":\s*\d)(?=[^\n]*"ts":)(?=[^\n]*"event":)/;
const FIRST_LINE_BYTES = 200;

export function keepTrace(ctx: Context, ioDir: string): void {
  // With a folder of its own, a run writes no trace into its IO directory.
  if (!tracing(ctx) || setting("TRACE_DIR")) return;
  const traces = resolve(ctx.config.dataDir, "traces");
  fs.mkdirSync(traces, { recursive: true, mode: 0o700 });
  // The file must be open to the container's user, so the folder alone keeps it private.
  fs.chmodSync(traces, 0o700);
  const trace = join(ioDir, "trace.jsonl");
  create(trace);
  fs.linkSync(trace, join(traces, `${basename(ioDir)}.jsonl`));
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
      const start = readPart(path, FIRST_LINE_BYTES).toString();
      if (CONTAINER_NAME.test(name) || FIRST_LINE.test(start)) fs.rmSync(path, { force: true });
    });
  }
}
