"""Who owns each kind of input, and when an edit to it reaches the model."""

from agent_entry.context.block import Layer

_NEXT_RUN = "next run"
_REBUILD = "image rebuild"
_RESTART = "host restart"

PI = Layer("system", "pi", _REBUILD)
TOOL = Layer("tools", "pi", _REBUILD)
AGENTS_TOOL = Layer("tools", "operator", _NEXT_RUN)
PLATFORM = Layer("system", "agent image", _REBUILD)

HOST_TEXT = Layer(
    "system", "host", "next run (character, space prompt); host restart (profile, extensions)"
)
EXTENSIONS = Layer("system", "extension author", _RESTART)
PROFILE = Layer("system", "profile author", _RESTART)
CHARACTER = Layer("system", "bot owner", _NEXT_RUN)
SPACE_PROMPT = Layer("system", "space admin", _NEXT_RUN)

GLOBAL_FILE = Layer("system", "operator", _NEXT_RUN)
SPACE_FILE = Layer("system", "operator or agent", _NEXT_RUN)
# The host rewrites this folder from its extensions whenever it starts.
GLOBAL_SKILL = Layer("system", "extension author", _RESTART)

RUN = Layer("user", "host", _NEXT_RUN)
MEMORY = Layer("user", "agent", _NEXT_RUN)
CHAT = Layer("user", "chat members", _NEXT_RUN)
SPACE_SETTING = Layer("user", "space admin", _NEXT_RUN)
