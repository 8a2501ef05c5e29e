"""Find secrets in a project's files and settings, to keep them out of dumps and diffs."""

import re
from contextlib import suppress

from agent_entry.cli.project.config import read_text
from agent_entry.cli.project.folder import Folder
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.record.redact import MASK, Redactor
from agent_entry.runtime.text import decode

ENV_FILE = re.compile(r"(^|/)\.env[^/]*$|\.env$")

_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])([\w.-]++)["'*]*+[ \t]*[:=][ \t*]*+["'`]?(?:Bearer )?([^\s"'`,]+)"""
)
# In a URL's query, or after a command's flag.
_PARAMETER = re.compile(r"""(?:[?&]|(?<!\S)--)([\w-]++)[= ]["']?([^\s"'`&)]+)""")
# What the best-known services put before their keys, so that these can be found.
_PREFIXED = re.compile(
    r"(?<![\w-])(?:[sr]k-|[sr]k_live_|gh[opsu]_|github_pat_|glpat-|gsk_|hf_|xox[abps]-|xai-|AIza"
    r"|AKIA|hooks\.slack\.com/services/|discord\.com/api/webhooks/)"
    r"(?=[\w/-]{0,99}[^\W_]{16})(?=[\w/-]{0,99}\d)[\w/-]+"
)
_ORDINARY_WORDS = ("key", "pass", "pat", "token")
_URL_PASSWORD = re.compile(r"://[^\s:/]*:([^\s/@]+)@")
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----(\\n|\s)+[\w+/=-]{8}")
# What stands in a secret's place in code or a manual: a variable, a call or a placeholder.
_STANDS_IN = re.compile(
    r"(\$[A-Z_]+|\$[a-z_]+)\W*$|\$[{(]|[<{]|[A-Za-z_.]+[(\[]|[A-Z]+(_[A-Z]+)+\W*$"
    r"|(process|os|Bun|self|this|args|config|settings)\.|(?i:your[-_])"
)


class Secrets:
    """Knows the project's own secrets by their values, and others by how they are written."""

    def __init__(self, project: Folder) -> None:
        self._known = Redactor(project.config.variables)
        with suppress(EntryError):
            logins = read_text(project.auth_file)
            self._known.learn({"": re.sub(r'"(access|refresh)"', r'"\1_token"', logins)})
        for table in ("space_config", "space_preferences"):
            for row in project.database.rows(f"SELECT key, value FROM {table}"):
                self._known.learn({str(row["key"]): row["value"]})

    def are_in(self, content: bytes | str) -> bool:
        text = content if isinstance(content, str) else decode(content).text
        return self.masked(text) != text

    def are_in_setting(self, key: str, value: str) -> bool:
        return _is_secret(key, value) or self.are_in(value)

    def masked(self, text: str) -> str:
        if _PRIVATE_KEY.search(text):
            return MASK
        text = _PREFIXED.sub(MASK, self._known.reply(text))
        for named_value in (_PARAMETER, _ASSIGNMENT):
            text = named_value.sub(_masked_assignment, text)
        return _URL_PASSWORD.sub(_masked_url, text)


def _masked_assignment(found: re.Match[str]) -> str:
    name, value = found.groups()
    is_prose = name.lower() in _ORDINARY_WORDS and not re.search(r"\d", value)
    if is_prose or _STANDS_IN.match(value) or not _is_secret(name, value):
        return found[0]
    return found[0].removesuffix(value) + MASK


def _masked_url(found: re.Match[str]) -> str:
    is_real = Redactor({"": found[0]}).is_in(found[0].encode()) and not _STANDS_IN.match(found[1])
    return f"{found[0].removesuffix(f'{found[1]}@')}{MASK}@" if is_real else found[0]


def _is_secret(key: str, value: str) -> bool:
    is_password = key.lower().endswith("password") and re.fullmatch(r"(?=.*\d)\S{8,}", value)
    # In code, a shorter value is as likely to be an expression, such as reply.token.
    return bool(is_password) or (len(value) >= 12 and Redactor({key: value}).reply(value) != value)
