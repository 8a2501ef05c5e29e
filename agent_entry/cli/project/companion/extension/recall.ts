// Find the older messages that match a new one. The search is agent_entry/cli/project/recall.sql,
// and recall.py beside it does for a preview what this file does for a run.

import { Database } from "bun:sqlite";
import { chmodSync, existsSync, mkdirSync, rmSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { RECALL } from "./constants";
import { type Context, type Run, type Variables, attempt } from "./host";
import { names, readText } from "./settings";
import { type Call, callsOf } from "./speakers";
import { withinLimit } from "./variables";

// One step of indexing takes this many messages or characters, among this many ids. Then the host
// has its turn.
const BATCH = 50;
const BATCH_CHARS = 10_000;
const SPAN = 10_000;
// How long a message waits for the index. The host goes on meanwhile.
const WAIT_MS = 1_000;
// This many ids fit in one variable.
const MOST_FORGOTTEN = 10_000;

const { sql: SQL } = RECALL;
const [SPELLINGS, PIECES] = [RECALL.spellings, RECALL.pieces].map((folds) =>
  folds.map(([from, to]) => [new RegExp(from, "gu"), to.replaceAll("\\", "$")]),
);
const WORTH_A_SEARCH = new RegExp(RECALL.worthASearch, "u");
const FIRST_NAME = new RegExp(RECALL.firstName, "u");

const updates = new Map<string, Promise<boolean>>();

/** RECALLED_MESSAGES, or nothing. This never throws. */
export async function recalledMessages(run: Run, ctx: Context): Promise<Variables> {
  const found = await orWarn(ctx, "recall older messages", () => search(run, ctx));
  return found ? { RECALLED_MESSAGES: found } : {};
}

/** Index the spaces that have a history, and remove every other index. This never throws. */
export async function maintainIndexes(ctx: Context): Promise<void> {
  await orWarn(ctx, "index the chats", async () => {
    const query =
      "SELECT space_id FROM space_config WHERE key = 'context.mode' AND value = 'context'";
    const spaces = tokens() ? await withHost(ctx, (host) => host.query(query).values().flat()) : [];
    const wanted = spaces.map((space) => indexPath(ctx, space));
    const folder = resolve(ctx.config.dataDir, RECALL.indexFolder);
    for (const path of names(folder).map((name) => join(folder, name))) {
      if (!wanted.includes(path)) rmSync(path, { force: true });
    }
    for (const space of spaces) await update(ctx, space);
  });
}

async function search(run: Run, ctx: Context): Promise<string | undefined> {
  const space = run.spaceId;
  const message = [...run.prompt].slice(0, RECALL.messageChars).join("").toLowerCase();
  if (!tokens() || !WORTH_A_SEARCH.test(message)) return;
  const may_search = ctx.hasCallerPermission(space, run.callerId, "compact");
  return withHost(ctx, async (host) => {
    const visible = () => host.query(SQL.visible).get({ space, caller: run.callerId, may_search });
    if (!visible() || !(await inTime(update(ctx, space)))) return;
    const limits = visible(); // Someone may have cleared the chat meanwhile.
    if (!limits) return;
    const members = new Map(ctx.db.listRoles(space).map((m) => [m.platformUserId, m.displayName]));
    const firstNames = Object.fromEntries([...members].map(([id, name]) => [id, firstName(name)]));
    const given = { ...limits, space, tokens: tokens(), forgotten: forgotten(ctx) };
    const found = await withIndex(ctx, host, space, (index) => {
      index.run(SQL.open);
      index.query(SQL.ask).run({ folded: fold(message) });
      return index.query(SQL.rank).all({ ...given, message, names: JSON.stringify(firstNames) });
    });
    const ids = JSON.stringify(found.map((row) => row.id));
    const long = new Map(host.query(SQL.long_texts).values({ ...given, ids }));
    const ranked = found.map(({ id, word }) => ({ id, spot: spot(long.get(id) ?? "", word) }));
    const runOf = runs(ctx, space);
    const rows = host.query(SQL.quote).all({ ...given, ranked: JSON.stringify(ranked) });
    for (const row of rows) {
      const caller = row.role === "user" ? runOf(row.role, row.createdAt)?.id : undefined;
      row.name = members.get(caller) ?? null;
    }
    return rows.length ? withinLimit(JSON.stringify(rows)) : undefined;
  });
}

/** About how many characters of the text precede a form of the word. */
function spot(text: string, word: string): number {
  const plain = fold(text, SPELLINGS);
  const form = [word, word.slice(0, 4), word.slice(0, 3)].find((one) => plain.includes(one)) ?? "";
  return [...plain.slice(0, plain.indexOf(form)).normalize("NFC")].length;
}

async function inTime(work: Promise<boolean>): Promise<boolean> {
  let timer: Timer | undefined;
  const late = new Promise<never>((_, reject) => {
    timer = setTimeout(() => reject(new Error("the index is still being built")), WAIT_MS);
  });
  return Promise.race([work, late]).finally(() => clearTimeout(timer));
}

/** Start to bring a space's index up to date, unless that is under way. Gives whether it worked. */
function update(ctx: Context, space: string): Promise<boolean> {
  if (!updates.has(space)) {
    const work = orWarn(ctx, `index the messages of ${space}`, () =>
      withHost(ctx, (host) =>
        withIndex(ctx, host, space, (index) => fill(ctx, host, index, space)),
      ),
    );
    updates.set(space, work.then(Boolean).finally(() => updates.delete(space)));
  }
  return updates.get(space)!;
}

async function fill(ctx: Context, host: Database, index: Database, space: string): Promise<true> {
  const newest = (db: Database) => db.query("SELECT max(id) AS id FROM messages").get().id ?? 0;
  const runOf = runs(ctx, space);
  const given = { space, count: BATCH, forgotten: forgotten(ctx) };
  const add = index.transaction((rows) => {
    for (const row of rows) {
      const run = runOf(row.role, row.at);
      // Nobody in the chat saw a task's prompt, or a silent task's reply.
      if (run?.task && (row.role === "user" || run.task.startsWith(RECALL.silent))) continue;
      const speaker = { ambient: firstName(row.content), user: run?.id }[row.role];
      index.query(SQL.add_message).run({ ...row, speaker: speaker ?? null });
      index.query(SQL.add_words).run({ folded: fold(row.content) });
    }
  });
  for (let last = newest(index), end = newest(host); last < end; ) {
    const until = Math.min(last + SPAN, end);
    let chars = 0;
    const rows = host
      .query(SQL.unindexed)
      .all({ ...given, last, until })
      .filter((row, number) => (chars += row.content.length) <= BATCH_CHARS || number === 0);
    add(rows);
    last = rows.at(-1)?.id ?? until;
    await new Promise(setImmediate);
  }
  return true;
}

async function withHost<T>(ctx: Context, work: (host: Database) => T): Promise<Awaited<T>> {
  const host = new Database(ctx.config.dbPath, { readonly: true, strict: true });
  try {
    return await work(host);
  } finally {
    host.close();
  }
}

/** An index that fails is removed, so a damaged one costs one message its layer. */
async function withIndex<T>(
  ctx: Context,
  host: Database,
  space: string,
  work: (index: Database) => T,
): Promise<Awaited<T>> {
  const path = indexPath(ctx, space);
  // Another release's index, or one with messages that have since been forgotten, has another mark.
  const mark = Bun.hash.crc32(JSON.stringify([RECALL, forgotten(ctx)])) | 0;
  mkdirSync(dirname(path), { recursive: true });
  chmodSync(dirname(path), 0o700);
  let index: Database | undefined;
  try {
    index = open(path);
    if (!isCurrent(index, host, space, mark)) {
      index.close();
      rmSync(path);
      index = open(path);
      index.run(`${SQL.create} PRAGMA user_version = ${mark}`);
    }
    return await work(index);
  } catch (error) {
    rmSync(path, { force: true });
    throw error;
  } finally {
    index?.close();
  }
}

function open(path: string): Database {
  const index = new Database(path, { create: true, strict: true });
  // A cache need not wait for the disk.
  index.run("PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF; PRAGMA temp_store = MEMORY");
  return index;
}

/** The last message that was indexed is gone if the space was deleted, or a backup restored. */
function isCurrent(index: Database, host: Database, space: string, mark: number): boolean {
  if (index.query("PRAGMA user_version").get().user_version !== mark) return false;
  const last = index.query("SELECT id, at FROM messages ORDER BY place DESC LIMIT 1").get();
  const same = "SELECT 1 FROM messages WHERE id = :id AND created_at = :at AND space_id = :space";
  return !last || host.query(same).get({ ...last, space }) !== null;
}

function indexPath(ctx: Context, space: string): string {
  return resolve(ctx.config.dataDir, RECALL.indexFolder, `${encodeURIComponent(space)}.db`);
}

/**
 * The host sends its newest messages as history, so the run must leave out the forgotten ones. If
 * they are unknown, that may be any. This never throws.
 */
export async function forgottenMessages(run: Run, ctx: Context): Promise<Variables> {
  const ids = await orWarn(ctx, "list forgotten messages", async () => {
    const all: number[] = JSON.parse(forgotten(ctx));
    if (all.length <= MOST_FORGOTTEN) return all;
    const query = `SELECT id FROM messages WHERE id IN (SELECT value FROM json_each(?))
      AND space_id = ? ORDER BY id DESC LIMIT ${MOST_FORGOTTEN}`;
    return withHost(ctx, (host) => host.query(query).values(`[${all}]`, run.spaceId).flat());
  });
  return ids?.length === 0 ? {} : { FORGOTTEN_MESSAGES: JSON.stringify(ids ?? "all") };
}

/** The ids that `agent-entry memory forget` stored, as JSON. Throws if they are unknown. */
function forgotten(ctx: Context): string {
  const path = resolve(ctx.config.dataDir, RECALL.forgottenFile);
  if (!existsSync(path)) return "[]";
  try {
    const { version, ids } = JSON.parse(readText(path));
    if (version === 1 && ids.every(Number.isInteger)) return JSON.stringify(ids);
  } catch {
    // The error below names the file.
  }
  throw new Error(`${path} is damaged, or from a later release`);
}

function tokens(): number {
  const given = Number(process.env.MERCURY_RECALL_TOKENS?.trim() || RECALL.defaultTokens);
  if (!(Number.isInteger(given) && given >= 0)) throw new Error("RECALL_TOKENS is malformed");
  return given;
}

/** Tells which run stored a row. The record is read only if a row needs it. */
function runs(ctx: Context, space: string): (role: string, at: number) => Call | undefined {
  let calls: Call[] | undefined;
  return (role, at) => {
    if (role === "ambient") return;
    const call = (calls ??= callsOf(ctx, space)).findLast((one) => one.at <= at);
    return call && (role === "assistant" || at - call.at <= RECALL.callMs) ? call : undefined;
  };
}

function firstName(name: string | null): string | null {
  return name?.slice(0, 80).toLowerCase().match(FIRST_NAME)?.[0] ?? null;
}

function fold(text: string, folds = [...SPELLINGS, ...PIECES]): string {
  const plain = text.normalize("NFKD").toLowerCase();
  return folds.reduce((folded, [from, to]) => folded.replace(from, to), plain);
}

async function orWarn<T>(ctx: Context, what: string, work: () => Promise<T>): Promise<T | void> {
  try {
    return await work();
  } catch (error) {
    attempt(ctx, what, () => {
      throw error;
    });
  }
}
