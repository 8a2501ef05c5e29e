// The variables that a container gets from the companion.

import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { resolve } from "node:path";
import {
  CHARACTER_HEADING,
  EXCLUSIVE_KEYS,
  FORWARDED,
  MAX_BYTES,
  NETWORK_ADDITION,
  NEVER_FOR_PROVIDERS,
  PERMISSIONS,
} from "./constants";
import { type Context, type Run, type Variables, attempt } from "./host";
import { names, passesOnlyClaimed, profilePrompt, tracing } from "./settings";
import { noteCaller } from "./speakers";

/** A variable that cannot be had, or is too long, is left out whole. The others still go. */
export function containerVariables(run: Run, ctx: Context): Variables {
  const forProviders = attempt(ctx, "read MODEL_PROVIDERS", () => providerVariables(ctx)) ?? [];
  const readers: Record<string, () => unknown> = {
    SPACE_MEMBERS: () => members(run, ctx),
    HISTORY_SPEAKERS: () => speakers(run, ctx),
    CALLER_PERMISSIONS: () => permissions(run, ctx),
    PERSONA_EXCLUSIVE: () => isExclusive(run, ctx),
    HOST_PROMPT_PARTS: () => hostPromptParts(run, ctx),
    CONTAINER_TIMEOUT_MS: () => ctx.config.containerTimeoutMs,
    DEFAULT_TIMEZONE: () => ctx.config.defaultTimezone,
    TRACE_RUNS: () => tracing(ctx),
    SCHEDULED_TASK: () => task(run, ctx),
    // This list tells the run that they are for pi, and not for the agent's tools.
    PROVIDER_VARIABLES: () => forProviders.join() || undefined,
  };
  const forNetwork = Object.keys(process.env)
    .filter((name) => name.startsWith(`MERCURY_${NETWORK_ADDITION}`))
    .map((name) => name.slice("MERCURY_".length));
  // The host passes these on by itself, except in its `claimed` mode.
  for (const name of [...FORWARDED, ...forNetwork, ...forProviders]) {
    readers[name] ??= () => process.env[`MERCURY_${name}`]?.trim() || undefined;
  }
  const variables: Variables = {};
  for (const [name, read] of Object.entries(readers)) {
    attempt(ctx, `pass ${name}`, () => {
      const value = read();
      if (value != null) variables[name] = withinLimit(String(value));
    });
  }
  return variables;
}

export function withinLimit(text: string): string {
  if (Buffer.byteLength(text) > MAX_BYTES) throw new Error(`it is over ${MAX_BYTES} bytes`);
  return text;
}

/** Those that MODEL_PROVIDERS names, as $NAME or ${NAME}, and the host would drop. */
function providerVariables(ctx: Context): string[] {
  if (!passesOnlyClaimed(ctx)) return [];
  const named = process.env.MERCURY_MODEL_PROVIDERS?.matchAll(/\$\$|\$\{?([A-Za-z_]\w*)/g) ?? [];
  return [...new Set([...named].map((found) => found[1]))].filter(
    (name) => name && !NEVER_FOR_PROVIDERS.includes(name) && process.env[`MERCURY_${name}`],
  );
}

/** The host does not mark a scheduled run, but it has its task's creator and prompt. */
export function task(run: Run, ctx: Context): string | undefined {
  const same = (ctx.db.listTasks?.(run.spaceId) ?? []).filter(
    (row) => row.createdBy === run.callerId && row.prompt === run.prompt,
  );
  const row = same.find((one) => one.active) ?? same[0];
  return row && `${row.silent ? "silent " : ""}${row.id} ${row.name ?? ""}`.trim();
}

/** Only the key that we register has defaults: for all spaces, and in mercury.yaml. */
function isExclusive(run: Run, ctx: Context): boolean {
  const stored = EXCLUSIVE_KEYS.map((key) => ctx.db.getSpaceConfig(run.spaceId, key));
  const resolved = ctx.getConfig?.(run.spaceId, "agent-entry.persona_exclusive");
  return [...stored, resolved].some((value) => String(value).trim().toLowerCase() === "true");
}

function members(run: Run, ctx: Context): string {
  const rows = ctx.db.listRoles(run.spaceId);
  return JSON.stringify(
    rows.map((row) => ({ id: row.platformUserId, name: row.displayName, role: row.role })),
  );
}

function speakers(run: Run, ctx: Context): string | undefined {
  const calls = noteCaller(run, ctx, attempt(ctx, "note the task", () => task(run, ctx)));
  if (!calls.length) return;
  const rows = ctx.db.listRoles(run.spaceId);
  const named = new Map(rows.map((row) => [row.platformUserId, row.displayName]));
  return JSON.stringify(calls.map((call) => ({ ...call, name: named.get(call.id) ?? null })));
}

/** The host can be asked about a permission, but not for a list. An extension's has its name. */
function permissions(run: Run, ctx: Context): string {
  const folder = resolve(ctx.config.dataDir, "extensions");
  const extensions = names(folder).filter(
    (name) => name !== "agent-entry" && existsSync(resolve(folder, name, "index.ts")),
  );
  return [...new Set([...PERMISSIONS, ...extensions.sort()])]
    .filter((name) => ctx.hasCallerPermission(run.spaceId, run.callerId, name))
    .join();
}

/** The size and hash of each part let a run split the host's text without a second copy of it. */
function hostPromptParts(run: Run, ctx: Context): string {
  const character = ctx.db.getProjectConfig("character");
  const parts = {
    profile: profilePrompt(ctx),
    character: character && `${CHARACTER_HEADING}\n${character}`,
    space: ctx.db.getSpaceConfig(run.spaceId, "system_prompt"),
  };
  const present = Object.entries(parts).filter(([, text]) => text);
  return JSON.stringify(Object.fromEntries(present.map(([name, text]) => [name, mark(text!)])));
}

function mark(text: string): { bytes: number; sha256: string } {
  const data = Buffer.from(text);
  return { bytes: data.length, sha256: createHash("sha256").update(data).digest("hex") };
}
