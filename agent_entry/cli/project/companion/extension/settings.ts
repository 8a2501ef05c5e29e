// What the host reads at start and does not share with extensions.

import * as fs from "node:fs";
import { dirname, resolve } from "node:path";
import { DEFAULT_MODEL } from "./constants";
import type { Context } from "./host";

export const HOUR_MS = 3_600_000;
export const DAY_MS = 24 * HOUR_MS;

const ON = ["true", "1", "yes", "on", "t", "y"];
const OFF = ["false", "0", "no", "off", "f", "n"];
const DEFAULT_TTL_DAYS = 7;

/** Keeps the first answer. A failure is not kept, so it is reported until it is mended. */
export function once<T>(read: (ctx: Context) => T): (ctx: Context) => T {
  let kept: { value: T } | undefined;
  return (ctx) => (kept ??= { value: read(ctx) }).value;
}

export function names(folder: string): string[] {
  return fs.existsSync(folder) ? fs.readdirSync(folder) : [];
}

export function readText(path: string): string {
  return fs.existsSync(path) ? fs.readFileSync(path, "utf8").replace(/^\uFEFF/, "") : "";
}

/** The first `bytes` of a file that a container could write, or if negative the last. Else none. */
export function readPart(path: string, bytes: number): Buffer {
  const { O_RDONLY, O_NOFOLLOW, O_NONBLOCK } = fs.constants;
  let descriptor: number | undefined;
  try {
    descriptor = fs.openSync(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
    const { size } = fs.fstatSync(descriptor);
    const buffer = Buffer.alloc(Math.min(size, Math.abs(bytes)));
    const start = bytes < 0 ? size - buffer.length : 0;
    return buffer.subarray(0, fs.readSync(descriptor, buffer, 0, buffer.length, start));
  } catch {
    return Buffer.alloc(0);
  } finally {
    if (descriptor !== undefined) fs.closeSync(descriptor);
  }
}

export function writeJson(path: string, value: unknown): void {
  fs.mkdirSync(dirname(path), { recursive: true });
  fs.writeFileSync(`${path}.new`, JSON.stringify(value));
  fs.renameSync(`${path}.new`, path);
}

export const profilePrompt = once((ctx): string => {
  const text = readText(resolve(ctx.config.dataDir, "active-profile.json"));
  const profile = text.trim() ? JSON.parse(text) : {};
  return profile.profilePrompt ?? profile.systemPrompt ?? "";
});

export const tracing = once((): boolean => {
  const word = agentSetting("MERCURY_TRACE_RUNS", "trace_runs").toLowerCase() || "false";
  if (![...ON, ...OFF].includes(word)) {
    throw new Error("MERCURY_TRACE_RUNS or agent.trace_runs must be true or false");
  }
  return ON.includes(word);
});

export const passesOnlyClaimed = once(
  () => agentSetting("MERCURY_CONTAINER_ENV_PASSTHROUGH", "env_passthrough") === "claimed",
);

export function yamlFile(): string | undefined {
  const chosen = process.env.MERCURY_CONFIG_FILE?.trim();
  if (chosen?.toLowerCase() === "none") return;
  return chosen ?? ["mercury.yaml", "mercury.yml"].find((name) => fs.existsSync(name));
}

/** As for the host's own settings, a blank variable still hides the YAML file's value. */
function agentSetting(variable: string, key: string): string {
  if (variable in process.env) return process.env[variable]!.trim();
  const text = readText(yamlFile() ?? "");
  if (!text.includes(key)) return "";
  if (!Bun.YAML) throw new Error(`this Bun cannot read YAML; set ${variable} instead`);
  return String(Bun.YAML.parse(text)?.agent?.[key] ?? "").trim();
}

export function traceTtlDays(): number {
  const days = Number(process.env.MERCURY_TRACE_TTL_DAYS?.trim() || DEFAULT_TTL_DAYS);
  if (!(days > 0 && Number.isFinite(days))) {
    throw new Error("MERCURY_TRACE_TTL_DAYS must be a number above 0");
  }
  return days;
}

export function setting(name: string): string {
  return process.env[`MERCURY_${name}`]?.trim() ?? "";
}

let modelSettings: string | undefined;

/** Whether the operator's choice of models has this word. */
export function isInSettings(word: string): boolean {
  const variables = ["_CHAIN", "", "_PROVIDER", "_FALLBACK", "_FALLBACK_PROVIDER"];
  modelSettings ??= [
    ...variables.map((end) => setting(`MODEL${end}`)),
    readText(yamlFile() ?? ""),
    DEFAULT_MODEL,
  ].join("\n");
  return modelSettings.includes(word);
}

export function owners(ctx: Context): string[] {
  return (ctx.config.admins ?? "").split(",").map((id) => id.trim()).filter(Boolean);
}

/** The host compares ids without a platform's prefix, a leading + and an @ ending. */
export function isOwner(ctx: Context, caller: string): boolean {
  const bare = (id: string) => id.replace(/^[^:]*:/, "").replace(/^\+/, "").split("@")[0];
  return owners(ctx).map(bare).includes(bare(caller));
}

/** The calendar of the zone that a run has, which is UTC unless a known one is set. */
const calendar = once((ctx) => {
  const timeZone = (setting("TZ") || ctx.config.defaultTimezone || "UTC").replace(/^:/, "");
  const parts = { year: "numeric", month: "2-digit", day: "2-digit" } as const;
  try {
    return new Intl.DateTimeFormat("en-US", { ...parts, timeZone });
  } catch {
    return new Intl.DateTimeFormat("en-US", { ...parts, timeZone: "UTC" });
  }
});

export const botZone = (ctx: Context) => calendar(ctx).resolvedOptions().timeZone;

/** The bot's day at that moment, as 2026-03-01. */
export function dayOf(ctx: Context, at: number): string {
  const [month, day, year] = calendar(ctx).format(at).split("/");
  return `${year}-${month}-${day}`;
}
