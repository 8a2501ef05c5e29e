// What the host reads at start and does not share with extensions.

import { existsSync, mkdirSync, readFileSync, readdirSync, renameSync, writeFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import type { Context } from "./host";

const ON = ["true", "1", "yes", "on", "t", "y"];
const OFF = ["false", "0", "no", "off", "f", "n"];
const DEFAULT_TTL_DAYS = 7;

/** Keeps the first answer. A failure is not kept, so it is reported until it is mended. */
export function once<T>(read: (ctx: Context) => T): (ctx: Context) => T {
  let kept: { value: T } | undefined;
  return (ctx) => (kept ??= { value: read(ctx) }).value;
}

export function names(folder: string): string[] {
  return existsSync(folder) ? readdirSync(folder) : [];
}

export function readText(path: string): string {
  return existsSync(path) ? readFileSync(path, "utf8").replace(/^\uFEFF/, "") : "";
}

export function writeJson(path: string, value: unknown): void {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(`${path}.new`, JSON.stringify(value));
  renameSync(`${path}.new`, path);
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
  return chosen ?? ["mercury.yaml", "mercury.yml"].find((name) => existsSync(name));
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
