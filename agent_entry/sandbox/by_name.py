"""Spot a denied program in a command's text: the weak guard that remains without a sandbox."""

import os
import re
import shlex
from contextlib import suppress

_WRAPPERS = {
    *("env", "command", "exec", "nohup", "nice", "setsid", "stdbuf", "sudo", "time", "timeout"),
    *("xargs", "npx", "bunx", "if", "then", "elif", "else", "while", "until", "do", "!", "{"),
}
_SHELLS = {"sh", "bash", "dash", "zsh", "eval"}
_PUNCTUATION = "();&|`\n"
# shlex takes quadratic time.
_LEXER_CHARS = 50_000
# An option, an assignment or a duration, between a wrapper and its program.
_FILLER = re.compile(r"-.*|\w+=.*|[\d.]+[smhd]?", re.DOTALL)


def denied_program(command: str, denied: list[str]) -> str | None:
    """Return the first denied name that is in a position where the shell would run it."""
    if not any(name in command for name in denied):
        return None
    at_start, in_shell = True, False
    for word in _words(command):
        name = os.path.basename(word)
        if word and not word.strip(_PUNCTUATION):
            at_start, in_shell = True, False
        elif at_start and name in denied:
            return name
        elif in_shell and word != command and (inner := denied_program(word, denied)):
            return inner
        elif at_start and name in _SHELLS:
            in_shell = True
        elif name not in _WRAPPERS and not _FILLER.fullmatch(word):
            at_start = in_shell = False
    return None


def _words(command: str) -> list[str]:
    lexer = shlex.shlex(command, posix=True, punctuation_chars=_PUNCTUATION)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    if len(command) <= _LEXER_CHARS:
        with suppress(ValueError):  # An unpaired quote, as in a here-document.
            return list(lexer)
    return re.findall(rf"[{_PUNCTUATION}]|[^\s{_PUNCTUATION}]+", command)
