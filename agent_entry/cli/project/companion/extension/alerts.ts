// Tell the owner of problems: in the host's log, and in a chat. Neither ever gets chat text.

import { type Problem, drop, explained, named } from "./health";
import { type Context, type Run, attempt } from "./host";
import type { RunRecord } from "./records";
import { DAY_MS, HOUR_MS, isOwner, owners, setting } from "./settings";
import { task } from "./variables";
import { NOTICES } from "./wording";

const MOST_CHARS = 4000;

export interface Alerts {
  // By a problem's id: when the owner was last told, and what to say once it is over.
  told: Record<string, { at: number; recovery: string }>;
  // The space in which an owner last wrote to the bot alone.
  ownersChat?: string;
  // Whether the last alert was delivered.
  delivered?: boolean;
}

// By what a line is about: the time until which it is not repeated.
const quietUntil: Record<string, number> = {};

export function log(ctx: Context, record: RunRecord): void {
  const now = Date.now();
  drop(quietUntil, (until) => until <= now);
  const say = (about: string, quietMs: number, text: string) => {
    if (about in quietUntil) return;
    quietUntil[about] = now + quietMs;
    ctx.log.warn(`agent-entry: run ${record.name} in ${record.space || "an unknown space"}: ${text}`);
  };
  const failures = record.tried.filter((one) => one.failure);
  if (record.failure && !failures.some((one) => one.failure === record.failure)) {
    failures.push({ leg: "", failure: record.failure, status: null });
  }
  for (const one of failures) {
    const who = one.leg ? named(one.leg, "a model") : "it";
    const start = `${who} failed${one.leg && !record.ok ? ", and so did the run" : ""}`;
    const { cause, fix } = explained(start, { ...one, last: now }, false);
    say(`failure ${record.ok ? "" : record.space} ${cause}`, HOUR_MS, `${cause} ${fix}`);
  }
  for (const code of record.notice_codes) {
    if (!Object.hasOwn(NOTICES, code)) say(`notice ${code}`, DAY_MS, `notice ${code}.`);
    else say(`${code} ${record.space}`, HOUR_MS, `notice ${code}: ${NOTICES[code].join(". ")}`);
  }
}

/** Closes the problems that are gone, and returns what to say if they have recovered. */
export function close(alerts: Alerts, problems: Problem[]): string[] {
  const open = new Set(problems.map((one) => one.id));
  const gone = Object.entries(alerts.told).filter(([id]) => !open.has(id));
  const recoveries = gone.map(([, told]) => told.recovery).filter(Boolean);
  for (const [id, told] of gone) {
    told.recovery = "";
    if (told.at < Date.now() - HOUR_MS) delete alerts.told[id];
  }
  return recoveries;
}

/** Sends the recoveries, and the problems that are news, in one message. */
export function alert(
  ctx: Context,
  alerts: Alerts,
  problems: Problem[],
  recoveries: string[],
  onSent: () => void,
): void {
  const now = Date.now();
  const lines = new Set(recoveries);
  const news = problems.filter(({ id, last, recovery }) => {
    const told = alerts.told[id];
    return recovery !== undefined && (!told || ((last ?? 0) > told.at && now - told.at >= HOUR_MS));
  });
  for (const { id, cause, fix, recovery } of news) {
    alerts.told[id] = { at: now, recovery: recovery! };
    lines.add(`${cause} ${fix}`);
  }
  if (!lines.size || isOff()) return;
  // The host does not wait for this, as a chat platform may be slow.
  void deliver(ctx, alerts, `agent-entry: ${[...lines].join("\n\n")}`).then((delivered) => {
    // They are tried again after the next run.
    if (!delivered) for (const { id } of news) delete alerts.told[id];
    attempt(ctx, "send an alert", () => {
      const isNews = alerts.delivered !== delivered;
      alerts.delivered = delivered;
      onSent();
      if (isNews && !delivered) throw new Error("no chat took it. See `agent-entry status`");
    });
  });
}

async function deliver(ctx: Context, alerts: Alerts, text: string): Promise<boolean> {
  for (const to of attempt(ctx, "find the owner", () => destinations(ctx, alerts)) ?? []) {
    try {
      await ctx.send({ to, text: text.slice(0, MOST_CHARS) });
      return true;
    } catch {
      // This owner has no direct chat, or the adapters are not up yet.
    }
  }
  return false;
}

function destinations(ctx: Context, alerts: Alerts): string[] {
  if (setting("ALERT_SPACE")) return [setting("ALERT_SPACE")];
  const chat = ownersChat(ctx, alerts);
  // The host takes a caller's id for that caller's direct chat, unless a space has the same id.
  const direct = owners(ctx).filter((id) => !ctx.db.hasGroupLinkedConversation(id));
  return chat ? [chat, ...direct] : direct;
}

export function noteOwnersChat(run: Run, ctx: Context, alerts: Alerts): void {
  if (!isOwner(ctx, run.callerId) || task(run, ctx) || !isPrivate(ctx, run.spaceId)) return;
  alerts.ownersChat = run.spaceId;
  if (!setting("ALERT_SPACE")) delete alerts.delivered;
}

/** It is checked again each time, as a group or another person may have been linked to it since. */
function ownersChat(ctx: Context, { ownersChat }: Alerts): string | undefined {
  return ownersChat && isPrivate(ctx, ownersChat) ? ownersChat : undefined;
}

function isPrivate(ctx: Context, space: string): boolean {
  const members = ctx.db.listRoles(space).map((row) => row.platformUserId);
  const isAlone = members.every((id) => id === "system" || isOwner(ctx, id));
  return isAlone && !ctx.db.hasGroupLinkedConversation(space);
}

const isOff = () => setting("ALERT_SPACE").toLowerCase() === "off";

/** Where alerts go, as far as is known: a space's id, "owner", "off", or null for nowhere. */
export function alertsGoTo(ctx: Context, alerts: Alerts): string | null {
  if (isOff()) return "off";
  if (alerts.delivered === false) return null;
  const direct = alerts.delivered ? "owner" : null;
  return setting("ALERT_SPACE") || ownersChat(ctx, alerts) || direct;
}
