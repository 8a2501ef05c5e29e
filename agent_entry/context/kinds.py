"""Who owns each kind of input, and when an edit to it reaches the model."""

from agent_entry.context.block import Kind

_NEXT_RUN = "next run"
_REBUILD = "image rebuild"
_RESTART = "host restart"

PI = Kind("system", "pi", _REBUILD)
TOOL = Kind("tools", "pi", _REBUILD)
AGENTS_TOOL = Kind("tools", "operator", _NEXT_RUN)
PLATFORM = Kind("system", "agent image", _REBUILD)

HOST_TEXT = Kind(
    "system", "host", "next run (character, space prompt); host restart (profile, extensions)"
)
EXTENSIONS = Kind("system", "extension author", _RESTART)
PROFILE = Kind("system", "profile author", _RESTART)
CHARACTER = Kind("system", "bot owner", _NEXT_RUN)
SPACE_PROMPT = Kind("system", "space admin", _NEXT_RUN)

GLOBAL_FILE = Kind("system", "operator", _NEXT_RUN)
SPACE_FILE = Kind("system", "operator or agent", _NEXT_RUN)
# The host rewrites this folder from its extensions whenever it starts.
GLOBAL_SKILL = Kind("system", "extension author", _RESTART)

RUN = Kind("user", "host", _NEXT_RUN)
MEMORY = Kind("user", "agent", _NEXT_RUN)
CHAT = Kind("user", "chat members", _NEXT_RUN)
SPACE_SETTING = Kind("user", "space admin", _NEXT_RUN)
