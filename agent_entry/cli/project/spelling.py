"""Find the variables in `.env` that are probably misspelt settings of ours."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher, get_close_matches

from agent_entry.cli.project import skill_access, startup
from agent_entry.cli.project.config import YAML_KEYS, read_text
from agent_entry.cli.project.folder import Folder
from agent_entry.runtime.early_settings import NETWORK_ADDITION, PREFIX, VARIABLES, Trait, having

# High enough to tell TRACE_ID from TRACE_DIR, and low enough to find MAX_RUN_COST without its _USD.
_SIMILARITY = 0.85
# For the start of a network entry's name, which AGENT_WORK_DIR must not match.
_START_SIMILARITY = 0.9
# The host reads OVERRIDE_PI_SYSTEM_PROMPT too, but `install` recommends it.
_OURS = (*having(Trait.OPERATOR), "OVERRIDE_PI_SYSTEM_PROMPT")


def near_misses(folder: Folder) -> Iterator[tuple[str, str]]:
    """Yield each such variable's name, and the name that was meant."""
    misses = {name: meant for name in folder.config.variables if (meant := _meant(name))}
    used = _used(folder) if misses else set()
    yield from ((n, meant) for n, meant in misses.items() if n.removeprefix(PREFIX) not in used)


def _meant(name: str) -> str | None:
    start, _, rest = name.upper().partition("_")
    is_known = rest in VARIABLES or rest in YAML_KEYS or rest.startswith(NETWORK_ADDITION)
    if SequenceMatcher(None, f"{start}_", PREFIX).ratio() < _SIMILARITY:
        return None
    if is_known:
        # A network entry may end in any name, also in lower case.
        is_right = name == PREFIX + rest or name.startswith(PREFIX + NETWORK_ADDITION)
        return None if is_right else PREFIX + rest
    *words, ending = rest.split("_", 2)
    if get_close_matches("_".join([*words, ""]), [NETWORK_ADDITION], 1, _START_SIMILARITY):
        return PREFIX + NETWORK_ADDITION + ending
    return next((PREFIX + close for close in get_close_matches(rest, _OURS, 1, _SIMILARITY)), None)


def _used(folder: Folder) -> set[str]:
    """Return the names that a skill, an extension or another variable's value mentions."""
    others = (path for path in folder.extensions.values() if path != folder.companion_dir)
    files = (file for path in others for file in startup.files_in(path).values())
    texts = [read_text(file) for file in files if file.suffix in (".ts", ".js")]
    words = re.findall(r"\w+", "\n".join([*texts, *folder.config.variables.values()]))
    in_skills = (name for skill in skill_access.skills_of(folder, None) for name in skill.variables)
    return {word.removeprefix(PREFIX) for word in (*words, *in_skills)}
