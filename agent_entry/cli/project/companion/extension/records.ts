// The stored record of each run: one line in a file for each day. It holds no chat text.

import * as fs from "node:fs";
import { join, resolve } from "node:path";
import { RECORDS_FOLDER } from "./constants";
import type { Context } from "./host";
import { DAY_MS, names, readPart } from "./settings";
import { FAILURES } from "./wording";

const KEPT_DAYS = 90;
const MOST_BYTES = 100_000_000;
const DAY_FILE = /^\d{4}-\d\d-\d\d\.jsonl$/;
const TAIL_BYTES = 65_536;
const MOST_MODELS = 20;
const MOST_CODES = 50;
const MODEL = /^[\w.-]{1,40}\/[!-~]{1,200}$/;
const CODE = /^[a-z][a-z0-9_]{0,31}$/;
const AMOUNTS = ["inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens", "cost"];

/** What the host says of a run. No container has a say in it. */
export interface Origin {
  ts: string;
  name: string;
  space: string;
  caller: string;
  caller_name: string | null;
  task: string;
}

export interface Tried {
  leg: string;
  failure: string | null;
  status: number | null;
}

export interface RunRecord extends Origin {
  v: 1;
  event: "record";
  ok: boolean;
  failure: string | null;
  duration_ms: number;
  chain: string[];
  leg: string;
  tried: Tried[];
  usage: Record<string, Record<string, number>>;
  notice_codes: string[];
}

/** The folder is private, as it tells who wrote to the bot, and when. */
export function recordsFolder(ctx: Context, ...inside: string[]): string {
  const folder = resolve(ctx.config.dataDir, RECORDS_FOLDER, ...inside);
  fs.mkdirSync(folder, { recursive: true, mode: 0o700 });
  return folder;
}

/** Makes a record from what a container told. Only numbers and names are taken from it. */
export function recordOf(origin: Origin, told: any, ended: number): RunRecord {
  const tried = list(told?.tried, MOST_MODELS).map((one) => ({
    leg: model(one?.leg),
    failure: one?.failure ? failureClass(one.failure) : null,
    status: Number.isInteger(one?.status) && one.status > 0 && one.status < 600 ? one.status : null,
  }));
  const usage: RunRecord["usage"] = {};
  for (const [name, amounts] of list(Object.entries(object(told?.usage)), MOST_MODELS)) {
    const total = (usage[model(name)] ??= {});
    for (const key of AMOUNTS) total[key] = (total[key] ?? 0) + amount(amounts?.[key]);
  }
  const ok = told?.ok === true;
  const unfinished = told ? "killed" : "unrecorded";
  return {
    v: 1,
    event: "record",
    ...origin,
    ok,
    failure: ok ? null : told?.ok === false ? (culprit(tried)?.failure ?? "error") : unfinished,
    duration_ms: Math.max(0, Math.round(ended - Date.parse(origin.ts))),
    chain: list(told?.chain, MOST_MODELS).map(model),
    leg: told?.leg ? model(told.leg) : "",
    tried,
    usage,
    notice_codes: list(told?.notice_codes, MOST_CODES).filter((code) => matches(CODE, code)),
  };
}

/** The attempt that a failed run ended on. A fallback that was never set up says little. */
export function culprit(tried: Tried[]): Tried | undefined {
  const isSetUp = (one: Tried) => !["no_key", "unknown_provider"].includes(one.failure ?? "");
  return tried.findLast(isSetUp) ?? tried.at(-1);
}

export function lastSummary(file: string): any {
  for (const line of readPart(file, -TAIL_BYTES).toString().split("\n").slice(-2).reverse()) {
    const summary = parsed(line);
    if (summary?.v === 1) return summary;
  }
}

/** The parser's error is dropped, because it quotes the text. */
export function parsed(text: string): any {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

const list = (value: unknown, most: number): any[] =>
  Array.isArray(value) ? value.slice(0, most) : [];
const object = (value: unknown): object => (value && typeof value === "object" ? value : {});
const matches = (pattern: RegExp, value: unknown) =>
  typeof value === "string" && pattern.test(value);
const model = (value: any): string => (matches(MODEL, value) ? value : "unknown");
const amount = (value: any): number =>
  typeof value === "number" && value > 0 && value < 1e9 ? value : 0;
const failureClass = (value: any): string =>
  typeof value === "string" && Object.hasOwn(FAILURES, value) ? value : "error";

export function store(ctx: Context, record: RunRecord): void {
  // The newline comes first, as a full disk may have cut the last line short.
  const path = join(recordsFolder(ctx), `${record.ts.slice(0, 10)}.jsonl`);
  fs.appendFileSync(path, `\n${JSON.stringify(record)}`);
}

/** Yields every stored record, the oldest first. */
export function* stored(ctx: Context): Generator<RunRecord> {
  for (const path of dayFiles(ctx)) {
    for (const line of fs.readFileSync(path, "utf8").split("\n")) {
      const record = parsed(line);
      if (record?.v === 1) yield record;
    }
  }
}

/** Deletes the days that are too old, or that no longer fit. The newest one always fits. */
export function expireRecords(ctx: Context): void {
  const oldest = new Date(Date.now() - KEPT_DAYS * DAY_MS).toISOString().slice(0, 10);
  let bytes = 0;
  for (const [age, path] of dayFiles(ctx).reverse().entries()) {
    bytes += fs.statSync(path).size;
    if (path < join(recordsFolder(ctx), oldest) || (age && bytes > MOST_BYTES)) fs.rmSync(path);
  }
}

function dayFiles(ctx: Context): string[] {
  const folder = recordsFolder(ctx);
  const days = names(folder).filter((name) => DAY_FILE.test(name));
  return days.sort().map((name) => join(folder, name));
}
