// Record every run, tell the owner of problems, and hold each space to its daily budget.

import { join } from "node:path";
import { type Alerts, alert, alertsGoTo, close, log, noteOwnersChat } from "./alerts";
import { STATUS_FILE } from "./constants";
import { type Health, type Problem, add, dayKey, drop, forget, noHealth, problems } from "./health";
import { type Context, type Run, attempt } from "./host";
import { type RunRecord, expireRecords, parsed, recordsFolder, stored } from "./records";
import { awaitRun, endLeftoverRuns, lookAtRuns } from "./runs";
import { botZone, dayOf, isOwner, once, readText, setting, writeJson } from "./settings";

const OVER_BUDGET = "I have reached today's usage limit in this chat. Please try again tomorrow.";

/** Call this for each message. If no container may start, it returns the reply. */
export function admit(run: Run, ctx: Context): string | undefined {
  // The space's last run may have ended since the last look, and its cost must count.
  lookAtRuns(ctx, onEnd);
  attempt(ctx, "note the owner's chat", () => noteOwnersChat(run, ctx, state(ctx).alerts));
  if (attempt(ctx, "apply the budget", () => isOverBudget(run, ctx))) {
    attempt(ctx, "report on the runs", () => report(ctx, false));
    return OVER_BUDGET;
  }
  attempt(ctx, "watch for a run", () => awaitRun(run, ctx, onEnd));
}

/** Call this as the host starts, and then hourly. */
export function review(ctx: Context): void {
  attempt(ctx, "expire records", () => expireRecords(ctx));
  attempt(ctx, "record earlier runs", () => endLeftoverRuns(ctx, onEnd));
  attempt(ctx, "report on the runs", () => {
    const isActive = (space: string, task: string) =>
      ctx.db.listTasks?.(space).some((row) => String(row.id) === task && row.active);
    drop(state(ctx).health.runs, ({ space, task }) => Boolean(task) && !isActive(space, task));
    report(ctx, false);
  });
}

function onEnd(ctx: Context, record: RunRecord): void {
  add(ctx, state(ctx).health, record);
  attempt(ctx, `log ${record.name}`, () => log(ctx, record));
  report(ctx, record.ok);
}

/** What the last host left. If that is missing or damaged, the records are added up again. */
const state = once((ctx): { health: Health; alerts: Alerts } => {
  const kept = parsed(readText(statusFile(ctx)));
  const alerts = kept?.version === 1 && kept.alerts?.told ? kept.alerts : { told: {} };
  if (alerts.delivered === false) delete alerts.delivered; // The restart may have mended it.
  const health = noHealth();
  const isWhole = kept?.version === 1 && Object.keys(health).every((part) => kept.health?.[part]);
  if (isWhole) return { health: kept.health, alerts };
  attempt(ctx, "read the records", () => {
    for (const record of stored(ctx)) add(ctx, health, record);
  });
  return { health, alerts };
});

function report(ctx: Context, hasSucceeded: boolean): void {
  const { health, alerts } = state(ctx);
  const zone = botZone(ctx);
  const found = () => [...problems(health), ...budgetProblems(ctx)];
  const save = () => {
    const to = attempt(ctx, "find the owner", () => alertsGoTo(ctx, alerts)) ?? null;
    const shown = { at: Date.now(), zone, alerts_to: to, budget: budget(), problems: found() };
    writeJson(statusFile(ctx), { version: 1, ...shown, health, alerts });
  };
  // A problem may also give way to another, or be forgotten. Only a success shows a recovery.
  const recoveries = close(alerts, found());
  forget(ctx, health, hasSucceeded);
  close(alerts, found());
  alert(ctx, alerts, found(), hasSucceeded ? recoveries : [], save);
  save();
}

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
