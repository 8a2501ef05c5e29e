// Keep a copy of each space's history where no container reaches, and restore the store from it.
//
// A run signs the store's seal with a secret that its tools lack. The seal's format is in
// agent_entry/runtime/record/history_store.py.

import { createHash, createHmac, randomBytes } from "node:crypto";
import * as fs from "node:fs";
import { join, resolve } from "node:path";
import { HISTORY } from "./constants";
import { type Context, type Run, type Variables, attempt } from "./host";
import { names, readPart } from "./settings";

const POLL_MS = 100;
const GRACE_MS = 60_000;
const MOST_SEAL_BYTES = 1 << 20;

interface Seal {
  generation: number;
  sha256: string;
  running: boolean;
  author: unknown;
}

interface Space {
  workspace: string;
  copy: string;
  secret: string;
}

const timers = new Map<string, ReturnType<typeof setInterval>>();

/** Call this before each run. It returns the variable with the secret. */
export function protectHistory(run: Run, ctx: Context): Variables {
  const copy = resolve(ctx.config.dataDir, HISTORY.copies, run.spaceId);
  const workspace = resolve(ctx.config.dataDir, "spaces", run.spaceId);
  attempt(ctx, "check whether the space is new", () => dropIfInherited(copy, run, ctx));
  const space = { workspace, copy, secret: secretIn(copy) };
  // Without the secret, the run would sign a store that we then took for forged.
  attempt(ctx, "check the history of memory", () => {
    const now = Date.now();
    const deadline = now + (ctx.config.containerTimeoutMs || 0);
    // If this run wrecks the store and is killed, the copy's seal names its caller.
    const author = [null, run.callerId, null, null];
    const unfinished = { author, running: false, since: now / 1000, at: deadline / 1000 };
    clearInterval(timers.get(copy));
    if (!keep(space) && restore(space)) {
      ctx.log.warn(`agent-entry restored the history of memory in ${run.spaceId} from its copy`);
    }
    const seal = readSeal(space, copy);
    if (seal) writeSeal(space, copy, { ...seal, ...unfinished });
    follow(space, unfinished, deadline + GRACE_MS, ctx);
  });
  return { HISTORY_SECRET: space.secret };
}

export function dropUnusedCopies(ctx: Context): void {
  const { dataDir } = ctx.config;
  for (const space of names(resolve(dataDir, HISTORY.copies))) {
    if (fs.existsSync(resolve(dataDir, "spaces", space))) continue;
    fs.rmSync(resolve(dataDir, HISTORY.copies, space), { recursive: true, force: true });
  }
}

/** Members are deleted with their space. If none was here when the copy began, it is another's. */
function dropIfInherited(copy: string, run: Run, ctx: Context): void {
  const began = fs.statSync(join(copy, HISTORY.secret), { throwIfNoEntry: false })?.mtimeMs;
  if (began && ctx.db.listRoles(run.spaceId).every((member) => member.createdAt > began)) {
    fs.rmSync(copy, { recursive: true });
  }
}

/** The host tells us nothing when a run fails or is killed, so we watch for what it stores. */
function follow(space: Space, unfinished: object, until: number, ctx: Context): void {
  const look = () => {
    const seal = readSeal(space, join(space.workspace, HISTORY.folder));
    if (seal && seal.generation > (readSeal(space, space.copy)?.generation ?? 0)) {
      keep(space, unfinished);
    }
    return Date.now() < until;
  };
  const timer = setInterval(() => {
    if (!attempt(ctx, "copy the history of memory", look)) clearInterval(timer);
  }, POLL_MS);
  timers.set(space.copy, timer.unref());
}

/** Copies the store if it is genuine and no older than the copy, and returns whether it is. */
function keep(space: Space, unfinished = {}): boolean {
  const store = join(space.workspace, HISTORY.folder);
  const [seal, kept] = [readSeal(space, store), readSeal(space, space.copy)];
  if (!seal || seal.generation < (kept?.generation ?? 0)) return false;
  // While a run only renews its seal, there is no database to read.
  if (!(seal.running && "author" in unfinished && seal.sha256 === kept?.sha256)) {
    const database = readPart(join(store, HISTORY.database), HISTORY.mostBytes);
    if (sha256(database) !== seal.sha256) return false;
    if (seal.sha256 !== kept?.sha256) write(join(space.copy, HISTORY.database), database);
  }
  const author = seal.author ? { author: seal.author } : {};
  writeSeal(space, space.copy, seal.running ? { ...seal, ...unfinished, ...author } : seal);
  return true;
}

/** No tool is running in the space now, so nothing can be swapped for a link meanwhile. */
function restore(space: Space): boolean {
  const owner = fs.statSync(space.workspace, { throwIfNoEntry: false });
  if (!owner || !readSeal(space, space.copy)) return false;
  const store = join(space.workspace, HISTORY.folder);
  fs.rmSync(store, { recursive: true, force: true });
  fs.mkdirSync(store);
  for (const name of [HISTORY.database, HISTORY.seal]) {
    write(join(store, name), readPart(join(space.copy, name), HISTORY.mostBytes));
  }
  // The container must be able to write there, as it can in the workspace.
  fs.chmodSync(store, owner.mode & 0o777);
  if (process.getuid?.() === 0) fs.chownSync(store, owner.uid, owner.gid);
  return true;
}

function secretIn(copy: string): string {
  const path = join(copy, HISTORY.secret);
  fs.mkdirSync(copy, { recursive: true, mode: 0o700 });
  if (!fs.existsSync(path)) write(path, randomBytes(32).toString("hex"));
  return fs.readFileSync(path, "utf8");
}

function readSeal(space: Space, folder: string): Seal | undefined {
  const text = readPart(join(folder, HISTORY.seal), MOST_SEAL_BYTES).toString();
  const [signature, body = ""] = text.split("\n", 2);
  return signature === sign(space, body) ? JSON.parse(body) : undefined;
}

function writeSeal(space: Space, folder: string, seal: object): void {
  const body = JSON.stringify(seal);
  write(join(folder, HISTORY.seal), `${sign(space, body)}\n${body}`);
}

function write(path: string, data: Buffer | string): void {
  fs.writeFileSync(`${path}.new`, data);
  fs.chmodSync(`${path}.new`, 0o644);
  fs.renameSync(`${path}.new`, path);
}

function sign(space: Space, body: string): string {
  return createHmac("sha256", space.secret).update(body).digest("hex");
}

function sha256(data: Buffer): string {
  return createHash("sha256").update(data).digest("hex");
}
