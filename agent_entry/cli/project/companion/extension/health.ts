// What the records add up to: each space's days, and the problems. The alerts and
// `agent-entry status` both come from here, so they cannot disagree.

import type { Context } from "./host";
import { type RunRecord, type Tried, culprit } from "./records";
import { DAY_MS, dayOf, isInSettings } from "./settings";
import { FAILURES, NOTICES, NO_CONTAINER, NO_RECORD, RULE_CODES } from "./wording";

const WEEK_DAYS = 7;
const FAILURES_IN_A_ROW = 2;
const FALLBACKS_IN_A_ROW = 3;
const MOST_NAMED = 3;
// No retry mends these, so the first one is reported.
const LASTING = ["authentication", "bad_key", "billing", "no_key"];
// These are not about one space, so an answer in any space shows that they are over.
const GENERAL = [
  ...LASTING,
  ...["unknown_provider", "certificate", "rate_limit", "outage", "silence", "unrecorded"],
];

export interface Day {
  day: string;
  space: string;
  runs: number;
  failed: number;
  cost: number;
  // The runs that used a model without prices.
  unpriced: number;
}

/** Failures with no success between them. `last` is the time of the newest. */
interface Streak extends Tried {
  space: string;
  count: number;
  last: number;
}

interface ModelStreak extends Streak {
  isFirst: boolean;
  // The fallback that last answered in the model's place, and how often one has.
  fallback?: string;
  covered: number;
  // Whether the model's last run got an answer all the same.
  isCovered: boolean;
}

interface Raised {
  code: string;
  space: string;
  caller?: string;
  last: number;
}

/** The keys begin with a word of ours, as a space may be called `constructor`. */
export interface Health {
  days: Record<string, Day>;
  // By space or task.
  runs: Record<string, Streak & { task: string }>;
  // The keys of `runs` that have failed since any run last succeeded.
  inARow: string[];
  models: Record<string, ModelStreak>;
  notices: Record<string, Raised>;
}

export interface Problem {
  // One for each cause.
  id: string;
  kind: "runs" | "task" | "key" | "fallback" | "model" | "rules" | "notice" | "budget";
  failing: boolean;
  cause: string;
  fix: string;
  // When it was last seen in a run.
  last: number | null;
  // A member's own words, which `status` shows and no alert does.
  caller?: string;
  // If the owner is to be told: what they are told when it is over, or "" for nothing.
  recovery?: string;
}

export const noHealth = (): Health => ({ days: {}, runs: {}, inARow: [], models: {}, notices: {} });
export const dayKey = (day: string, space: string) => `day ${day} ${space}`;

export function add(ctx: Context, health: Health, record: RunRecord): void {
  const { space, ok } = record;
  const last = Date.parse(record.ts) + record.duration_ms;
  const day = dayOf(ctx, Date.parse(record.ts));
  const usage = Object.values(record.usage);
  const none = { day, space, runs: 0, failed: 0, cost: 0, unpriced: 0 };
  const total = (health.days[dayKey(day, space)] ??= none);
  total.runs += 1;
  total.failed += Number(!ok);
  total.cost += usage.reduce((sum, one) => sum + one.cost, 0);
  total.unpriced += Number(usage.some((one) => !one.cost));
  // These two are about the host and the image, so each run has the last word on them.
  const isRecorded = record.failure !== "unrecorded" && !record.notice_codes.includes(NO_RECORD);
  drop(health.notices, ({ code }) => code === NO_CONTAINER || (code === NO_RECORD && isRecorded));
  // A run also undoes what a killed one left, and then its own caller is not to blame.
  const followsAKill = () =>
    Object.values(health.runs).some((one) => one.space === space && one.failure === "killed");
  for (const code of record.notice_codes.filter((code) => Object.hasOwn(NOTICES, code))) {
    const caller = followsAKill() ? undefined : record.caller_name || record.caller;
    const kind = RULE_CODES.includes(code) ? "rules" : code;
    health.notices[`${kind} ${space}`] = { code, space, caller, last };
  }
  addToRuns(health, record, last);
  if (isRecorded) addToModels(health, record, last);
}

/** Another extension may have blocked the message, so this is no failure. */
export function addUnstarted(health: Health, space: string): void {
  health.notices[`${NO_CONTAINER} ${space}`] = { code: NO_CONTAINER, space, last: Date.now() };
}

function addToRuns(health: Health, record: RunRecord, last: number): void {
  const { space, failure } = record;
  const task = record.task.split(" ")[0];
  const key = task ? `task ${task}` : `space ${space}`;
  if (failure) {
    const cause = culprit(record.tried);
    const { leg, status } = cause?.failure === failure ? cause : { leg: "", status: null };
    const count = (health.runs[key]?.count ?? 0) + 1;
    health.runs[key] = { space, task, leg, failure, status, count, last };
    if (!health.inARow.includes(key)) health.inARow.push(key);
    return;
  }
  // An answer from a space that has chosen another model proves nothing.
  const isOver = ({ leg, failure, status }: Streak) =>
    (GENERAL.includes(failure!) || status === 404) && (!leg || record.chain.includes(leg));
  drop(health.runs, (one, other) => other === key || (!one.task && isOver(one)));
  health.inARow = [];
}

function addToModels(health: Health, record: RunRecord, last: number): void {
  const { models } = health;
  const { space, chain } = record;
  const streak = (leg: string) => {
    const none = { leg, failure: null, status: null, count: 0, covered: 0 };
    const now = { space, last, isFirst: leg === chain[0], isCovered: record.ok };
    return (models[`model ${leg}`] = { ...none, ...models[`model ${leg}`], ...now });
  };
  for (const tried of record.tried.filter((one) => one.failure)) {
    Object.assign(streak(tried.leg), tried).count += 1;
  }
  // A run may pass over the first model without trying it, as a file in the workspace says. Any
  // command can write that file, so it counts only while the model's last attempt has failed.
  if (record.ok && record.leg !== chain[0] && models[`model ${chain[0]}`]) {
    Object.assign(streak(chain[0]), { fallback: record.leg }).covered += 1;
  }
  // A space that has chosen a model has a chain of one, which says nothing of the other spaces'.
  const isReplaced = (one: Streak) =>
    !chain.includes(one.leg) && (chain.length > 1 || one.space === space);
  if (record.ok) drop(models, (one) => one.leg === record.leg || isReplaced(one));
}

/** Drops what is no longer known to be true, although no run has shown that it is over. */
export function forget(ctx: Context, health: Health, isWell: boolean): void {
  const now = Date.now();
  const firstDay = dayOf(ctx, now - WEEK_DAYS * DAY_MS);
  drop(health.days, (one) => one.day < firstDay);
  drop(health.notices, (one) => one.last < now - WEEK_DAYS * DAY_MS);
  if (!isWell) return;
  drop(health.runs, (one) => !one.task && one.last < now - DAY_MS);
  drop(health.models, (one) => one.last < now - WEEK_DAYS * DAY_MS);
}

export function drop<T>(table: Record<string, T>, isGone: (one: T, key: string) => boolean): void {
  for (const [key, one] of Object.entries(table)) if (isGone(one, key)) delete table[key];
}

export function problems(health: Health): Problem[] {
  const models = Object.values(health.models);
  const hasOwnProblem = (one: Streak) =>
    models.some((model) => model.leg === one.leg && LASTING.includes(model.failure!));
  const failing = Object.entries(health.runs)
    .filter(([key, one]) => one.count >= FAILURES_IN_A_ROW || isInLongRow(health, key))
    .map(([, one]) => one);
  const isBlamed = (model: Streak) => failing.some((one) => one.leg === model.leg);
  const ofRuns = failing.filter((one) => !hasOwnProblem(one));
  const isOfTask = (one: Streak & { task: string }) => one.task && one.count >= FAILURES_IN_A_ROW;
  const byClass = Map.groupBy(
    ofRuns.filter((one) => !isOfTask(one)),
    (one) => one.failure,
  );
  const single = health.inARow
    .flatMap((key) => health.runs[key] ?? [])
    .filter((one) => !failing.includes(one) && !hasOwnProblem(one));
  const notices = Object.values(health.notices).sort((a, b) => b.last - a.last);
  const isAttempt = (one: Raised) => RULE_CODES.includes(one.code);
  const byCode = Map.groupBy(
    notices.filter((one) => !isAttempt(one)),
    (one) => one.code,
  );
  return [
    ...[...byClass.values()].map(runsProblem),
    ...models.flatMap((model) => modelProblem(model, isBlamed(model)) ?? []),
    ...ofRuns.filter(isOfTask).map(taskProblem),
    ...single.map(lastRunProblem),
    ...notices.filter(isAttempt).map(attemptProblem),
    ...[...byCode.values()].map(noticeProblem),
  ];
}

function isInLongRow(health: Health, key: string): boolean {
  return health.inARow.length >= FAILURES_IN_A_ROW && health.inARow.includes(key);
}

function runsProblem(streaks: Streak[]): Problem {
  const newest = streaks.reduce((a, b) => (b.last > a.last ? b : a));
  const count = streaks.reduce((sum, one) => sum + one.count, 0);
  const where = spacesOf(streaks);
  return {
    id: `runs ${newest.failure}`,
    kind: "runs",
    failing: true,
    ...explained(`The last ${count > 1 ? `${count} runs` : "run"} in ${where} failed`, newest, true),
    recovery: `The bot is answering again in ${where}.`,
  };
}

/** One failure raises no alert, but until an answer follows it, not all is well. */
function lastRunProblem(streak: Streak): Problem {
  return { ...runsProblem([streak]), id: "last run", failing: false, recovery: undefined };
}

function taskProblem(streak: Streak & { task: string }): Problem {
  const task = `Task ${streak.task} in ${streak.space}`;
  return {
    id: `task ${streak.task}`,
    kind: "task",
    failing: true,
    ...explained(`${task} has failed ${streak.count} times in a row`, streak, true),
    recovery: `${task} works again.`,
  };
}

/** `isBlamed` says that the model's failures are already reported as those of runs. */
function modelProblem(streak: ModelStreak, isBlamed: boolean): Problem | undefined {
  const { leg, failure, fallback, count, covered, isFirst, isCovered } = streak;
  const name = named(leg, isFirst ? "The first model" : "A fallback");
  const known = { id: `model ${leg}`, failing: isFirst || isBlamed };
  const recovery = `${name} is no longer failing.`;
  const spare = named(fallback ?? "", "A fallback");
  const instead = isCovered ? ` ${spare} answers in its place.` : "";
  if (LASTING.includes(failure!)) {
    const told = explained(`${name} cannot be used`, streak, false);
    return { ...known, kind: "key", ...told, cause: told.cause + instead, recovery };
  }
  if (covered >= FALLBACKS_IN_A_ROW) {
    const load = `${spare} has answered ${covered} times running`;
    const start = `${load}, in place of ${named(leg, "the first model")}`;
    return { ...known, kind: "fallback", ...explained(start, streak, false), recovery };
  }
  if (count >= FAILURES_IN_A_ROW && !isBlamed) {
    const told = explained(`${name} has failed in ${count} runs in a row`, streak, false);
    return { ...known, kind: "model", ...told, cause: told.cause + instead };
  }
}

/** `raised` has one code, and the newest comes first. */
function noticeProblem(raised: Raised[]): Problem {
  const [{ code, last }] = raised;
  const [what, fix] = NOTICES[code];
  const cause = `In ${spacesOf(raised)}, ${what}.`;
  return { id: `notice ${code}`, kind: "notice", failing: false, cause, fix, last };
}

function attemptProblem(raised: Raised): Problem {
  const { space, caller } = raised;
  return { ...noticeProblem([raised]), id: `rules ${space}`, kind: "rules", caller, recovery: "" };
}

function spacesOf(some: { space: string }[]): string {
  const spaces = [...new Set(some.map((one) => one.space || "an unknown space"))];
  const more = spaces.length > MOST_NAMED ? ` and ${spaces.length - MOST_NAMED} more` : "";
  return spaces.slice(0, MOST_NAMED).join(", ") + more;
}

export function explained(start: string, why: Tried & { last: number }, withModel: boolean) {
  const [cause, fix] = FAILURES[why.failure!];
  const details = [withModel && named(why.leg, ""), why.status && `HTTP ${why.status}`];
  const detail = details.filter(Boolean).join(", ");
  return { cause: `${start}: ${cause}${detail && ` (${detail})`}.`, fix, last: why.last };
}

/** A container gave this name, so it is repeated only if the operator wrote it too. */
export function named(model: string, otherwise: string): string {
  const [, provider, id] = /^([^/]+)\/(.+)$/.exec(model) ?? [];
  return id && isInSettings(provider) && isInSettings(id) ? model : otherwise;
}
