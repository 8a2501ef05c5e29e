// What the owner is told of each class of failure, and of the notices that call for action.

/** Each is a cause, which follows a colon, and its fix. */
type Table = Record<string, [cause: string, fix: string]>;

const NEW_KEY = "Put a valid key in .env, or run `mercury auth login`. Then restart the host.";
const ADD_FALLBACK = "If it lasts, put another provider's model in the chain.";
const MORE_TIME = "Raise agent.container_timeout_ms, or use a faster model.";
const SEE_ERROR = "The host's log has the error.";

export const FAILURES: Table = {
  authentication: ["the provider refuses the key", NEW_KEY],
  bad_key: ["the key is not valid", NEW_KEY],
  no_key: ["no key is set for the provider", NEW_KEY],
  billing: ["the credit or quota is used up", "Add credit, or raise the limit, at the provider."],
  unknown_provider: ["pi does not know the provider", "Correct the chain or MODEL_PROVIDERS."],
  certificate: [
    "the server's certificate is not trusted",
    "Renew it, or give the container its authority in NODE_EXTRA_CA_CERTS.",
  ],
  rate_limit: ["the provider's rate limit is reached", ADD_FALLBACK],
  outage: ["the provider is down or out of reach", ADD_FALLBACK],
  silence: ["the model stays silent", ADD_FALLBACK],
  rejected: [
    "the provider rejects the request",
    "Check the model's id. `agent-entry ask hello` shows the provider's error.",
  ],
  overflow: [
    "the prompt is too long for the model",
    "`agent-entry inspect` shows what fills it. Or use a model with a larger window.",
  ],
  unusable: ["the model gives no usable answer", "Try another model."],
  crash: ["pi ends without an answer", `Check the container's memory limit. ${SEE_ERROR}`],
  stuck_tool: ["a tool runs out of time", MORE_TIME],
  deadline: ["the time runs out", MORE_TIME],
  lost_session: ["pi's session is lost", "Look for a skill that deletes files in /tmp."],
  disk_full: ["the container's disk is full", "Free some space."],
  error: ["the run ends with an error", `Run \`agent-entry check\`. ${SEE_ERROR}`],
  killed: [
    "the container is killed",
    "Unless someone stopped it, check agent.container_timeout_ms and the memory limit.",
  ],
  unrecorded: [
    "the container reports nothing",
    "It may not start, or its image may be old. Run `agent-entry verify --host URL`.",
  ],
};

const ATTEMPT: Table[string] = [
  "a member tried to change the rules, and was refused",
  "The rules are intact. If that member may change them, grant prefs.set.",
];
const CHECK = "Run `agent-entry check`.";

export const RULE_CODES = ["rule_refused", "rule_restored"];
// The companion raises these two itself.
export const NO_RECORD = "no_record";
export const NO_CONTAINER = "no_container";

export const NOTICES: Table = {
  ...Object.fromEntries(RULE_CODES.map((code) => [code, ATTEMPT])),
  [NO_RECORD]: [
    "the bot answers, but its image leaves no record, so no cost or failing model is known",
    "Rebuild the image from this release, and restart the host.",
  ],
  [NO_CONTAINER]: [
    "the last message started no container",
    "Unless an extension blocked it, the host's log has the cause, such as a missing key.",
  ],
  rules_unverified: ["a killed run may have changed the rules", "Review the space's instructions."],
  drift: ["the rules differ from the approved ones", CHECK],
  instructions_unusable: ["the instructions cannot be used", CHECK],
  memory_large: ["MEMORY.md is too long to be sent whole", "Shorten it."],
  network_refused: [
    "a command was refused an address",
    "If a skill needs it, allow it. With tracing on, `agent-entry traces network` names it.",
  ],
  key_command_failed: ["a !command in MODEL_PROVIDERS gave no key", "Try it in the image."],
  reply_secret: ["a secret was removed from a reply", "Find out how the bot could read it."],
  file_secret: ["a file with a secret was not sent", "Find out how the bot could read it."],
};
