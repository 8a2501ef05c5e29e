"""The kinds of layer: what each is, who owns it, and when an edit to it reaches the model."""

from agent_entry.runtime.prompt.layers import LayerKind

_NEXT_RUN = "next run"
_REBUILD = "image rebuild"
_RESTART = "host restart"

TOOL = LayerKind("tool", "tools", "pi", _REBUILD)
AGENTS_TOOL = LayerKind("tool", "tools", "operator", _NEXT_RUN)

PI = LayerKind("pi", "system", "pi", _REBUILD)
PLATFORM = LayerKind("platform", "system", "agent image", _REBUILD)
PREAMBLE = PLATFORM.named("preamble")
NETWORK = LayerKind("platform", "system", "operator", _RESTART)
WRAPPER = PLATFORM.named("wrapper")

HOST_TEXT = LayerKind(
    "host",
    "system",
    "host",
    "next run (character, space prompt); host restart (profile, extensions)",
)
EXTENSIONS = LayerKind("host", "system", "extension author", _RESTART)
PROFILE = LayerKind("host", "system", "profile author", _RESTART)
CHARACTER = LayerKind("host", "system", "bot owner", _NEXT_RUN)
SPACE_PROMPT = LayerKind("host", "system", "space admin", _NEXT_RUN)

GLOBAL_FILE = LayerKind("", "system", "operator", _NEXT_RUN)
GLOBAL_INSTRUCTIONS = GLOBAL_FILE.named("instructions")
GLOBAL_AGENT = GLOBAL_FILE.named("agent")
APPROVAL = GLOBAL_FILE.named("approval")
# The host replaces every folder in global/skills whenever it starts.
_UNTIL_RESTART = "next run, but a host restart undoes it"
GLOBAL_SKILL = LayerKind(
    "skill", "system", "extension author", f"{_UNTIL_RESTART}; edit the extension"
)
BUILT_IN_SKILL = LayerKind("skill", "system", "host", _UNTIL_RESTART)
LOOSE_GLOBAL_SKILL = GLOBAL_FILE.named("skill")

SPACE_FILE = LayerKind("", "system", "operator or agent", _NEXT_RUN)
SPACE_INSTRUCTIONS = SPACE_FILE.named("instructions")
SKILL = SPACE_FILE.named("skill")
SPACE_AGENT = SPACE_FILE.named("agent")

RUN = LayerKind("", "user", "host", _NEXT_RUN)
CALLER = RUN.named("caller")
RUN_BUDGET = RUN.named("run_budget")
SCHEDULED_TASK = RUN.named("scheduled_task")
CUTS = LayerKind("cuts", "user", "agent image", _NEXT_RUN)

MEMORY = LayerKind("memory", "user", "agent", _NEXT_RUN)
EPISODE = MEMORY.named("episode")
MEMBER_NOTE = MEMORY.named("member_note")

CHAT = LayerKind("", "user", "chat members", _NEXT_RUN)
HISTORY = CHAT.named("history")
AMBIENT = CHAT.named("ambient")
RECALL = CHAT.named("recall")
ATTACHMENTS = CHAT.named("attachments")
REPLY_ANCHOR = CHAT.named("reply_anchor")
MESSAGE = CHAT.named("message")

SPACE_SETTING = LayerKind("", "user", "space admin", _NEXT_RUN)
MEMBERS = SPACE_SETTING.named("members")
PREFERENCES = SPACE_SETTING.named("preferences")
