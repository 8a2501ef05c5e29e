// Stands in for Mercury 0.9.0: loads the companion of the project in the working directory, and
// handles one message. The scenario comes on stdin, and what happened goes to stdout.

import { Database } from "bun:sqlite";
import * as fs from "node:fs";
import { resolve } from "node:path";

const { caller, prompt, permissions, extensionText, broken, container } = await Bun.stdin.json();
const db = new Database(".mercury/state.db");
const value = (query: string, ...keys: string[]) => db.query(query).get(...keys)?.value ?? null;
const warnings: string[] = [];

const ctx = {
  config: {
    dataDir: ".mercury",
    dbPath: ".mercury/state.db",
    containerTimeoutMs: 300_000,
    defaultTimezone: "Europe/London",
  },
  log: { warn: (text: string) => warnings.push(text) },
  getConfig: (space: string, key: string) => {
    const [extension, name] = key.split(".");
    const yaml = fs.existsSync("mercury.yaml") ? fs.readFileSync("mercury.yaml", "utf8") : "";
    const given = yaml.includes("extensions:") && Bun.YAML.parse(yaml).extensions[extension]?.[name];
    return ctx.db.getSpaceConfig(space, key) ?? ctx.db.getSpaceConfig("@global", key) ?? `${given}`;
  },
  hasCallerPermission: (space: string, id: string, name: string) =>
    space === "main" && id === caller && permissions.includes(name),
  db: {
    listRoles: (space: string) =>
      db
        .query(
          `SELECT *, space_id AS spaceId, platform_user_id AS platformUserId,
           display_name AS displayName FROM space_roles WHERE space_id = ? ORDER BY rowid`,
        )
        .all(space)
        .map(({ spaceId, platformUserId, role, displayName, created_at: createdAt }) => ({
          spaceId,
          platformUserId,
          role,
          displayName,
          createdAt,
        })),
    listTasks: (space: string) =>
      db
        .query("SELECT *, created_by AS createdBy FROM tasks WHERE space_id = ?")
        .all(space),
    getSpaceConfig: (space: string, key: string) =>
      value("SELECT value FROM space_config WHERE space_id = ? AND key = ?", space, key),
    getProjectConfig: (key: string) => value("SELECT value FROM project_config WHERE key = ?", key),
  },
};
// The parts of the context that throw when an extension touches them.
const offered = new Proxy(ctx, {
  get(target, part: string) {
    if (broken.includes(part)) throw new Error(`${part} is broken`);
    return target[part];
  },
});

const hooks = {};
const jobs = [];
const keys = {};
const extension = await import(resolve(".mercury/extensions/agent-entry/index.ts"));
extension.default({
  on: (event: string, handler) => (hooks[event] = handler),
  config: (key: string, option) =>
    (keys[`agent-entry.${key}`] = ["true", "false", "yes"].filter(option.validate)),
  job: (_name: string, job) => jobs.push(job),
});
for (const job of jobs) await job.run(offered);

const event = { spaceId: "main", callerId: caller, prompt, workspace: ".mercury/spaces/main" };
const { env } = await hooks.before_container(event, offered);
const result = container && (await runContainer());
// No process.exit(): if the companion kept the host alive, the test would never end.
console.log(JSON.stringify({ env, warnings, result, keys }));

function hostText(): string {
  const character = ctx.db.getProjectConfig("character");
  return [
    extensionText,
    JSON.parse(fs.readFileSync(".mercury/active-profile.json", "utf8")).profilePrompt,
    character &&
      `## Bot Character (set by the owner — applies to all conversations)\n${character}`,
    ctx.db.getSpaceConfig("main", "system_prompt"),
  ]
    .filter(Boolean)
    .join("\n\n");
}

async function runContainer() {
  const io = resolve(".mercury/io", container.name);
  fs.mkdirSync(io, { recursive: true });
  fs.writeFileSync(`${io}/input.json`, JSON.stringify({ ...container.payload, extraEnv: env }));
  await Bun.spawn(container.command, {
    env: { ...container.env, ...env, IO_DIR: io, MERCURY_EXT_SYSTEM_PROMPT: hostText() },
    stdout: "ignore",
  }).exited;
  const result = JSON.parse(fs.readFileSync(`${io}/result.json`, "utf8"));
  fs.rmSync(io, { recursive: true });
  return result;
}
