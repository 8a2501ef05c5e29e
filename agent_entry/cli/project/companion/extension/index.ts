// The companion of the agent-entry image, for Mercury's extension interface.

import { dropUnusedCopies, protectHistory } from "./history";
import { type Context, type Mercury, attempt } from "./host";
import { maintainIndexes, recalledMessages } from "./recall";
import { passesOnlyClaimed, profilePrompt, tracing } from "./settings";
import { recordStartup } from "./startup";
import { expireTraces, keepComingTrace } from "./traces";
import { containerVariables } from "./variables";

const HOUR_MS = 3_600_000;

export default function companion(mercury: Mercury): void {
  // The host refuses `mrctl config set` for its own persona.exclusive, but takes a registered key.
  mercury.config?.("persona_exclusive", {
    description: "Leave out the bot's character and the global instructions in this space",
    default: "false",
    validate: (value) => value === "true" || value === "false",
  });

  mercury.on("before_container", async (event, ctx) => {
    // This may wait, so it comes before the steps that take the run to be about to start.
    const recalled = await recalledMessages(event, ctx);
    attempt(ctx, "watch for a trace", () => {
      // With a folder of its own, a run writes no trace into its IO directory.
      if (tracing(ctx) && !process.env.MERCURY_TRACE_DIR?.trim()) keepComingTrace(ctx);
    });
    const forHistory = attempt(ctx, "protect the history", () => protectHistory(event, ctx));
    return { env: { ...containerVariables(event, ctx), ...forHistory, ...recalled } };
  });

  // The host never fires `startup`, but it runs each job once as it starts.
  mercury.job("expire-traces", {
    interval: HOUR_MS,
    run: async (ctx: Context) => {
      // The host reads the profile now and never again, so we must hold the same text.
      attempt(ctx, "read the profile", () => profilePrompt(ctx));
      attempt(ctx, "read the passthrough mode", () => passesOnlyClaimed(ctx));
      attempt(ctx, "record what the host loaded", () => recordStartup(ctx));
      attempt(ctx, "expire traces", () => expireTraces(ctx));
      attempt(ctx, "remove the history of deleted spaces", () => dropUnusedCopies(ctx));
      void maintainIndexes(ctx);
    },
  });
}
