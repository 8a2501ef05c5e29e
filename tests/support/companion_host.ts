// Stands in for a Mercury host that stays up: it loads the companion of the project in the working
// directory, and answers each JSON line on stdin with one on stdout. The test plays Docker's part.

import { Database } from "bun:sqlite";
import { resolve } from "node:path";

const db = new Database(".mercury/state.db");
// `chats` are the ids to which a message can be sent, and `groups` the spaces with a group chat.
const world = { chats: [], groups: [], aheadMs: 0, hangs: false, zone: "Europe/London" };
const log: string[] = [];
const sent: unknown[] = [];

const realNow = Date.now;
Date.now = () => realNow() + world.aheadMs;
// The timers of a minute or more, which fire only when the test says so.
const slowTimers = [];
const realInterval = setInterval;
globalThis.setInterval = (work, ms) => {
  if (ms >= 60_000) slowTimers.push(work);
  return realInterval(work, ms >= 60_000 ? 1e9 : process.env.QUICK_POLLS ? 2 : ms);
};

const ctx = {
  config: {
    dataDir: ".mercury",
    dbPath: ".mercury/state.db",
    containerTimeoutMs: 300_000,
    admins: "example:ada",
    get defaultTimezone() {
      return world.zone;
    },
  },
  log: { warn: (text: string) => log.push(text) },
  hasCallerPermission: (_space: string, _caller: string, name: string) => name === "prompt",
  async send(message: { to: string; text: string }) {
    if (world.hangs) await new Promise(() => {});
    if (!world.chats.includes(message.to)) throw new Error(`There is no chat for ${message.to}`);
    sent.push(message);
  },
  db: {
    listRoles: (space: string) =>
      db
        .query(
          `SELECT platform_user_id AS platformUserId, role, display_name AS displayName,
           created_at AS createdAt
           FROM space_roles WHERE space_id = ?`,
        )
        .all(space),
    listTasks: (space: string) =>
      db
        .query("SELECT *, created_by AS createdBy FROM tasks WHERE space_id = ?")
        .all(space),
    hasGroupLinkedConversation: (space: string) => world.groups.includes(space),
    getSpaceConfig: () => null,
    getProjectConfig: () => null,
  },
};

for (const name of JSON.parse(process.env.LACKING ?? "[]")) delete ctx[name], delete ctx.db[name];

const hooks = {};
const jobs = {};
const extension = await import(resolve(".mercury/extensions/agent-entry/index.ts"));
extension.default({
  on: (event: string, handler) => (hooks[event] = handler),
  job: (name: string, job) => (jobs[name] = job),
});

for await (const line of console) {
  if (!line) continue;
  const { set, hourly, minutes, message, answered } = JSON.parse(line);
  Object.assign(world, set);
  if (hourly) await jobs["expire-traces"].run(ctx);
  if (minutes) for (const work of slowTimers) work();
  if (answered) await hooks.after_container({ spaceId: answered }, ctx);
  const answer = message && (await hooks.before_container(message, ctx));
  await Bun.sleep(1); // Lets an alert that is on its way arrive.
  console.log(JSON.stringify({ ...answer, log, sent }));
}
