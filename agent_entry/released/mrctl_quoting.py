import shlex

from agent_entry.mrctl.replies import shell_phrase
from agent_entry.mrctl.requests import path_segment, url_value

__all__ = ["path_segment", "shell_phrase", "shell_word", "url_value"]


def shell_word(text: str) -> str:
    return shlex.quote(text)
