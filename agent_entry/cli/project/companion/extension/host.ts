// As much of Mercury's extension interface as the companion uses.

export interface Run {
  spaceId: string;
  callerId: string;
  prompt: string;
}

interface Task {
  id: number;
  name?: string | null;
  prompt: string;
  createdBy: string;
  active: unknown;
  silent?: unknown;
}

export interface Context {
  config: {
    dataDir: string;
    dbPath: string;
    containerTimeoutMs: number;
    defaultTimezone?: string;
    admins?: string;
  };
  log: { warn(text: string): void };
  send(message: { to: string; text: string }): Promise<unknown>;
  getConfig?(spaceId: string, key: string): string | null;
  hasCallerPermission(spaceId: string, callerId: string, name: string): boolean;
  db: {
    listRoles(
      spaceId: string,
    ): { platformUserId: string; displayName: string | null; role: string; createdAt: number }[];
    listTasks?(spaceId: string): Task[];
    hasGroupLinkedConversation(spaceId: string): boolean;
    getSpaceConfig(spaceId: string, key: string): string | null;
    getProjectConfig(key: string): string | null;
  };
}

export type Variables = Record<string, string>;

export interface Mercury {
  on(
    event: "before_container",
    handler: (event: Run, ctx: Context) => Promise<{ env: Variables } | { block: { reason: string } }>,
  ): void;
  // It fires only for a run that was answered.
  on(event: "after_container", handler: (event: Run, ctx: Context) => Promise<object>): void;
  config?(
    key: string,
    option: { description: string; default: string; validate(value: string): boolean },
  ): void;
  job(name: string, job: { interval: number; run(ctx: Context): Promise<void> }): void;
}

/** A handler that throws blocks the message, and a timer that throws ends the host. */
export function attempt<T>(ctx: Context, what: string, work: () => T): T | undefined {
  try {
    return work();
  } catch (error) {
    try {
      ctx.log.warn(`agent-entry could not ${what}: ${(error as Error).message}`);
    } catch {
      // There is nowhere left to say it.
    }
  }
}
