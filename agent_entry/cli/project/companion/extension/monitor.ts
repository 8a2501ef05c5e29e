// Record every run, tell the owner of problems, and hold each space to its daily budget.

import { join } from "node:path";
import { type Alerts, alert, alertsGoTo, close, log, noteOwnersChat } from "./alerts";
import { STATUS_FILE } from "./constants";
import {
  type Health,
  type Problem,
  add,
  addUnstarted,
  dayKey,
  drop,
  forget,
  noHealth,
  problems,
} from "./health";
import { type Context, type Run, attempt } from "./host";
import { expireRecords, parsed, recordsFolder, stored } from "./records";
import { type Listener, awaitRun, endLeftoverRuns, lookAtRuns, noteAnswer } from "./runs";
import { botZone, dayOf, isOwner, once, readText, setting, writeJson } from "./settings";

// `status` takes a host that has missed two of these to be down.
const HEARTBEAT_MS = 120_000;
const OVER_BUDGET = "I have reached today's usage limit in this chat. Please try again tomorrow.";

/** Call this for each message. If no container may start, it returns the reply. */
export function admit(run: Run, ctx: Context): string | undefined {
  // The space's last run may have ended since the last look, and its cost must count.
  lookAtRuns(ctx, listener);
  attempt(ctx, "note the owner's chat", () => noteOwnersChat(run, ctx, state(ctx).alerts));
  if (attempt(ctx, "apply the budget", () => isOverBudget(run, ctx))) {
    attempt(ctx, "report on the runs", () => report(ctx, false));
    return OVER_BUDGET;
  }
  attempt(ctx, "watch for a run", () => awaitRun(run, ctx, listener));
}

/** Call this for each run that the host has an answer from. */
export function answered(run: Run, ctx: Context): void {
  attempt(ctx, "record an answer", () => noteAnswer(run.spaceId, ctx, listener));
}

/** Call this as the host starts, and then hourly. */
export function review(ctx: Context): void {
  startHeartbeat(ctx);
  attempt(ctx, "expire records", () => expireRecords(ctx));
  attempt(ctx, "record earlier runs", () => endLeftoverRuns(ctx, listener));
  attempt(ctx, "report on the runs", () => {
    const isActive = (space: string, task: string) =>
      ctx.db.listTasks?.(space).some((row) => String(row.id) === task && row.active);
    drop(state(ctx).health.runs, ({ space, task }) => Boolean(task) && !isActive(space, task));
    report(ctx, false);
  });
}

// Not a job of the host's, as each round of a job adds two lines to its log.
const startHeartbeat = once((ctx) =>
  setInterval(() => attempt(ctx, "report on the runs", () => save(ctx)), HEARTBEAT_MS).unref(),
);

const listener: Listener = {
  ended(ctx, record) {
    add(ctx, state(ctx).health, record);
    attempt(ctx, `log ${record.name}`, () => log(ctx, record));
    report(ctx, record.ok);
  },
  // The next heartbeat saves it.
  neverStarted: (ctx, space) => addUnstarted(state(ctx).health, space),
};

/** What the last host left. If that is missing or damaged, the records are added up again. */
const state = once((ctx): { health: Health; alerts: Alerts } => {
  const kept = parsed(readText(statusFile(ctx)));
  const alerts = kept?.version === 1 && kept.alerts?.told ? kept.alerts : { told: {} };
  if (alerts.delivered === false) delete alerts.delivered; // The restart may have mended it.
  const health = noHealth();
  const isWhole = kept?.version === 1 && Object.keys(health).every((part) => kept.health?.[part]);
  if (isWhole) return { health: kept.health, alerts };
  attempt(ctx, "read the records", () => {
    let isWell = false;
    for (const record of stored(ctx)) {
      add(ctx, health, record);
      isWell = record.ok;
    }
    forget(ctx, health, isWell);
  });
  return { health, alerts };
});

function report(ctx: Context, hasSucceeded: boolean): void {
  const { health, alerts } = state(ctx);
  // A problem may also give way to another, or be forgotten. Only a success shows a recovery.
  const recoveries = close(alerts, found(ctx));
  forget(ctx, health, hasSucceeded);
  close(alerts, found(ctx));
  alert(ctx, alerts, found(ctx), hasSucceeded ? recoveries : [], () => save(ctx));
  save(ctx);
}

function save(ctx: Context): void {
  const to = attempt(ctx, "find the owner", () => alertsGoTo(ctx, state(ctx).alerts)) ?? null;
  const shown = { zone: botZone(ctx), alerts_to: to, budget: budget(), problems: found(ctx) };
  writeJson(statusFile(ctx), { version: 1, at: Date.now(), ...shown, ...state(ctx) });
}

const found = (ctx: Context) => [...problems(state(ctx).health), ...budgetProblems(ctx)];

const statusFile = (ctx: Context) => join(recordsFolder(ctx), STATUS_FILE);

/** A malformed value gives no limit, but then every run fails at once, with an error that says so. */
function budget(): number | null {
  const dollars = Number(setting("MAX_DAY_COST_USD").replaceAll("_", ""));
  return dollars > 0 && Number.isFinite(dollars) ? dollars : null;
}

// Sums of cents are not exact in binary.
const isSpent = (cost: number) => cost + 1e-9 >= (budget() ?? Infinity);

function isOverBudget(run: Run, ctx: Context): boolean {
  if (!budget()) return false;
  const today = state(ctx).health.days[dayKey(dayOf(ctx, Date.now()), run.spaceId)];
  if (!isSpent(today?.cost ?? 0) || run.callerId === "system") return false;
  const member = ctx.db.listRoles(run.spaceId).find((row) => row.platformUserId === run.callerId);
  return member?.role !== "admin" && !isOwner(ctx, run.callerId);
}

function budgetProblems(ctx: Context): Problem[] {
  const today = dayOf(ctx, Date.now());
  const days = Object.values(state(ctx).health.days);
  return days
    .filter(({ day, cost }) => day === today && isSpent(cost))
    .map(({ space }) => ({
      id: `budget ${today} ${space}`,
      kind: "budget",
      failing: false,
      cause: `${space} has spent its $${budget()} for today, so only admins get answers there.`,
      fix: "It ends at midnight. To allow more, raise MERCURY_MAX_DAY_COST_USD and restart the host.",
      // As it is never seen anew, the owner is told once.
      last: null,
      recovery: "",
    }));
}
