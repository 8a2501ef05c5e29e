// The companion of the agent-entry image, for Mercury's extension interface.

import { dropUnusedCopies, protectHistory } from "./history";
import { type Context, type Mercury, attempt } from "./host";
import { admit, answered, review } from "./monitor";
import { forgottenMessages, maintainIndexes, recalledMessages } from "./recall";
import { HOUR_MS, passesOnlyClaimed, profilePrompt } from "./settings";
import { recordStartup } from "./startup";
import { expireTraces } from "./traces";
import { containerVariables } from "./variables";

export default function companion(mercury: Mercury): void {
  // The host refuses `mrctl config set` for its own persona.exclusive, but takes a registered key.
  mercury.config?.("persona_exclusive", {
    description: "Leave out the bot's character and the global instructions in this space",
    default: "false",
    validate: (value) => value === "true" || value === "false",
  });

  mercury.on("before_container", async (event, ctx) => {
    const reason = admit(event, ctx);
    if (reason) return { block: { reason } };
    // These may wait, so they come before the steps that take the run to be about to start.
    const recalled = await recalledMessages(event, ctx);
    const forgotten = await forgottenMessages(event, ctx);
    const forHistory = attempt(ctx, "protect the history", () => protectHistory(event, ctx));
    return { env: { ...containerVariables(event, ctx), ...forHistory, ...forgotten, ...recalled } };
  });

  mercury.on("after_container", async (event, ctx) => {
    answered(event, ctx);
    return {};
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
      review(ctx);
      attempt(ctx, "remove the history of deleted spaces", () => dropUnusedCopies(ctx));
      void maintainIndexes(ctx);
    },
  });
}
