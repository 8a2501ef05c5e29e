"""The kinds of block: what each is, who owns it, and when an edit to it reaches the model."""

from agent_entry.context.block import Kind

_NEXT_RUN = "next run"
_REBUILD = "image rebuild"
_RESTART = "host restart"

TOOL = Kind("tools", "pi", _REBUILD).named("tool")
AGENTS_TOOL = Kind("tools", "operator", _NEXT_RUN).named("tool")

PI = Kind("system", "pi", _REBUILD).named("pi")
PLATFORM = Kind("system", "agent image", _REBUILD).named("platform")
PREAMBLE = PLATFORM.named("preamble")
NETWORK = Kind("system", "operator", _RESTART).named("platform")
WRAPPER = PLATFORM.named("wrapper")

HOST_TEXT = Kind(
    "system",
    "host",
    "next run (character, space prompt); host restart (profile, extensions)",
).named("host")
EXTENSIONS = Kind("system", "extension author", _RESTART).named("host")
PROFILE = Kind("system", "profile author", _RESTART).named("host")
CHARACTER = Kind("system", "bot owner", _NEXT_RUN).named("host")
SPACE_PROMPT = Kind("system", "space admin", _NEXT_RUN).named("host")

GLOBAL_FILE = Kind("system", "operator", _NEXT_RUN)
GLOBAL_INSTRUCTIONS = GLOBAL_FILE.named("instructions")
GLOBAL_AGENT = GLOBAL_FILE.named("agent")
APPROVAL = GLOBAL_FILE.named("approval")
# The host replaces every folder in global/skills whenever it starts.
_UNTIL_RESTART = "next run, but a host restart undoes it"
GLOBAL_SKILL = Kind("system", "extension author", f"{_UNTIL_RESTART}; edit the extension").named(
    "skill"
)
BUILT_IN_SKILL = Kind("system", "host", _UNTIL_RESTART).named("skill")
LOOSE_GLOBAL_SKILL = GLOBAL_FILE.named("skill")

SPACE_FILE = Kind("system", "operator or agent", _NEXT_RUN)
SPACE_INSTRUCTIONS = SPACE_FILE.named("instructions")
SKILL = SPACE_FILE.named("skill")
SPACE_AGENT = SPACE_FILE.named("agent")

RUN = Kind("user", "host", _NEXT_RUN)
CALLER = RUN.named("caller")
RUN_BUDGET = RUN.named("run_budget")
SCHEDULED_TASK = RUN.named("scheduled_task")

MEMORY = Kind("user", "agent", _NEXT_RUN).named("memory")
EPISODE = MEMORY.named("episode")
MEMBER_NOTE = MEMORY.named("member_note")

CHAT = Kind("user", "chat members", _NEXT_RUN)
HISTORY = CHAT.named("history")
AMBIENT = CHAT.named("ambient")
ATTACHMENTS = CHAT.named("attachments")
REPLY_ANCHOR = CHAT.named("reply_anchor")
MESSAGE = CHAT.named("message")

SPACE_SETTING = Kind("user", "space admin", _NEXT_RUN)
MEMBERS = SPACE_SETTING.named("members")
PREFERENCES = SPACE_SETTING.named("preferences")
