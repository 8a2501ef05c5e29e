// The variables that a container gets from the companion.

import { createHash } from "node:crypto";
import { type Context, type Run, type Variables, attempt } from "./host";
import { profilePrompt, tracing } from "./settings";

// Linux refuses to start a program with a variable of 128 KB.
const MAX_BYTES = 96_000;
const CHARACTER_HEADING = "## Bot Character (set by the owner — applies to all conversations)";

// The host passes these on by itself, except in its `claimed` mode.
const OWN_SETTINGS = [
  ...["AGENT_SANDBOX", "DISABLE_BUBBLEWRAP", "CONTEXT_DRIFT", "TRACE_DIR", "TRACE_TTL_DAYS"],
  ...["MODEL_PROVIDERS", "MODEL_STALL_MS", "TZ", "PI_BIN", "DOCS_DIR"],
];

// The host can be asked about a permission, but not for a list of them.
const PERMISSIONS = [
  ...["prompt", "prefs.get", "media.receive", "media.send"],
  ...["stop", "compact", "clear", "prefs.set", "media.purge", "tts.synthesize"],
  ...["tasks.list", "tasks.create", "tasks.pause", "tasks.resume", "tasks.delete"],
  ...["config.get", "config.set", "permissions.get", "permissions.set"],
  ...["roles.list", "roles.grant", "roles.revoke"],
  ...["spaces.list", "spaces.rename", "spaces.delete"],
  ...["mutes.list", "mutes.mute", "mutes.unmute"],
];

/** A variable that cannot be had, or is too long, is left out whole. The others still go. */
export function containerVariables(run: Run, ctx: Context): Variables {
  const readers: Record<string, () => unknown> = {
    SPACE_MEMBERS: () => members(run, ctx),
    CALLER_PERMISSIONS: () =>
      PERMISSIONS.filter((name) => ctx.hasCallerPermission(run.spaceId, run.callerId, name)).join(),
    PERSONA_EXCLUSIVE: () =>
      ctx.db.getSpaceConfig(run.spaceId, "persona.exclusive")?.trim().toLowerCase() === "true",
    HOST_PROMPT_PARTS: () => hostPromptParts(run, ctx),
    CONTAINER_TIMEOUT_MS: () => ctx.config.containerTimeoutMs,
    DEFAULT_TIMEZONE: () => ctx.config.defaultTimezone,
    TRACE_RUNS: () => tracing(ctx),
  };
  for (const name of OWN_SETTINGS) {
    readers[name] = () => process.env[`MERCURY_${name}`]?.trim() || undefined;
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

function withinLimit(text: string): string {
  if (Buffer.byteLength(text) > MAX_BYTES) throw new Error(`it is over ${MAX_BYTES} bytes`);
  return text;
}

function members(run: Run, ctx: Context): string {
  const rows = ctx.db.listRoles(run.spaceId);
  return JSON.stringify(
    rows.map((row) => ({ id: row.platformUserId, name: row.displayName, role: row.role })),
  );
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
