"""Keep secrets out of the reply, traces, logs and errors."""

import base64
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from agent_entry.runtime.text import lazy_regex

MASK = "[redacted]"

# A reply is masked less eagerly than a record, since a false match there spoils the answer.
_SECRET_WORD = lazy_regex(
    r"(?:^|_)(?:(?:API)?KEY|PASS|PAT|CREDENTIAL|AUTHORIZATION|BROWSER_SESSIONS"
    r"|[A-Z]*(?:TOKEN|SECRET|PASSWORD))(?:_|$)"
)
_MIN_REPLY_CHARS = 12
# A shorter secret is masked in a reply unless it is words, such as not-needed, or a number.
_ORDINARY = lazy_regex(r"[A-Za-z_ -]+|[\d.,]+")
# A value under such a name may be no secret: it may be a secret's location, or a lookup key.
_MAYBE_PLAIN = lazy_regex(
    r".*_(?:URL|URI|ENDPOINT|FILE|PATH|DIR|TYPE|NAME)"
    r"|(?!.*(?:API|ACCESS|SECRET|PRIVATE|CRYPT|SIGN|MASTER|LICENSE|AUTH|TOKEN|PASS)).*_KEY"
)
# One word; or a URL, a path or a file's name with no UUID, and no part as long as a token.
_PLAIN = lazy_regex(
    r"[a-z]{1,20}|[A-Z]{1,20}|[A-Z][a-z]{1,19}|(?!.*[0-9a-f]{4}-[0-9a-f]{12})"
    r"(?:https?://|~?\.{0,2}/|(?=[^:]*\.[a-z][a-z0-9]{2,3}$))(?:[^\W_]{0,15}[-_./:])*[^\W_]{0,15}"
)
_COMMON_PASSWORDS = (
    *("password", "changeme", "postgres", "database", "administrator", "development"),
    *("production", "localhost", "internal", "insecure", "whatever"),
)
_SECRET_PART = lazy_regex("KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL|SESSION|AUTHORIZATION")
_MIN_CHARS = 8
_TOKEN = lazy_regex(r"(?=[\w-]{0,99}\d)[\w-]{16}")
_WORD_BREAK = lazy_regex(r"[^A-Za-z]+|(?<=[a-z])(?=[A-Z])")
# The password in a URL. It is not a port, and it runs to the URL's last @, since people leave @ and
# / in a password unescaped.
_URL_PASSWORD = lazy_regex(r'://([^\s:/]*):(?!\d+[/?"])((?:(?!://)\S)+)@')


class Redactor:
    def __init__(self, variables: Mapping[str, Any]) -> None:
        # Each form of a secret, and what takes its place.
        self._in_records: dict[str, str] = {}
        self._in_replies: dict[str, str] = {}
        self.learn(variables)

    def learn(self, variables: Mapping[str, Any]) -> None:
        records, replies = dict(self._in_records), dict(self._in_replies)
        # What members said must not decide which words are masked.
        variables = {name: one for name, one in variables.items() if name != "RECALLED_MESSAGES"}
        for name, value in _named_texts("", variables):
            for user, password in _URL_PASSWORD.findall(value):
                in_place = {f":{password}@": f":{MASK}@"}
                anywhere = _forms(password, _MIN_CHARS) | _forms(unquote(password), _MIN_CHARS)
                # A password that may be a common word (postgres:postgres) is masked only in a URL.
                is_common = password.lower() in _COMMON_PASSWORDS
                records |= in_place | ({} if password == user else anywhere)
                replies |= in_place | ({} if password == user or is_common else anywhere)
            words = _WORD_BREAK.sub("_", name).upper()
            is_word = _SECRET_WORD.search(words)
            if is_word or _SECRET_PART.search(name.upper()):
                records |= _forms(value, _MIN_CHARS)
            if is_word:
                replies |= _reply_forms(words, value)
        self._in_records, self._in_replies = _longest_first(records), _longest_first(replies)

    def text(self, text: str) -> str:
        return _masked(text, self._in_records)

    def reply(self, text: str) -> str:
        return _masked(text, self._in_replies)

    def is_in(self, data: bytes) -> bool:
        """Whether a file holds a secret, in UTF-8 or UTF-16."""
        # A URL's short or common password is too likely to be there by chance.
        forms = (f for f in self._in_replies if f.strip(":@").lower() not in _COMMON_PASSWORDS)
        encodings = ("utf-8", "utf-16-le", "utf-16-be") if b"\0" in data else ("utf-8",)
        return any(
            form.encode(encoding, "replace") in data
            for form in forms
            if len(form) >= _MIN_CHARS
            for encoding in encodings
        )

    def value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value) if len(value) >= _MIN_CHARS else value
        if isinstance(value, dict):
            return {self.value(name): self.value(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        return value


def _named_texts(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """Yield every string, including those inside JSON strings, with its nearest key."""
    if isinstance(value, dict):
        for inner, item in value.items():
            yield from _named_texts(inner, item)
    elif isinstance(value, list):
        for item in value:
            yield from _named_texts(name, item)
    elif isinstance(value, str):
        yield name, value
        if name.endswith("BROWSER_SESSIONS"):
            yield from (("SESSION_TOKEN", token) for token in _session_tokens(value))
        if value.lstrip().startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                yield from _named_texts(name, json.loads(value))


def _session_tokens(sessions: str) -> Iterator[str]:
    """Yield the cookies and stored values that look like tokens, from JSON or base64 of JSON."""
    with suppress(ValueError):
        if not sessions.lstrip().startswith(("{", "[")):
            yield (sessions := base64.b64decode(sessions).decode())
    for name, value in _named_texts("", sessions):
        if name == "value" and _TOKEN.search(value) and not _PLAIN.fullmatch(value):
            yield value


def _reply_forms(name: str, value: str) -> dict[str, str]:
    """`name` has a word for a secret. The surer we are that this is one, the shorter it may be."""
    if _MAYBE_PLAIN.fullmatch(name):
        return {} if _PLAIN.fullmatch(value) else _forms(value, _MIN_REPLY_CHARS)
    ends_so = name != "KEY" and _SECRET_WORD.search(name.strip("_").rpartition("_")[2])
    is_sure = ends_so and not _ORDINARY.fullmatch(value.strip())
    return _forms(value, _MIN_CHARS if is_sure else _MIN_REPLY_CHARS)


def _forms(value: str, min_chars: int) -> dict[str, str]:
    """Map each form in which a tool may print a secret, raw or JSON-escaped, to the mask."""
    forms = []
    for secret in (value, value.strip(), value.removeprefix("Bearer ")):
        if len(secret) >= min_chars:
            escaped = json.dumps(secret)[1:-1]
            forms += [secret, escaped, escaped.replace("/", r"\/")]
            forms.append(json.dumps(secret, ensure_ascii=False)[1:-1])
    return dict.fromkeys(forms, MASK)


def _longest_first(masks: dict[str, str]) -> dict[str, str]:
    """Sort the masks longest first, so that a secret which contains another is masked whole."""
    return {form: masks[form] for form in sorted(masks, key=len, reverse=True)}


def _masked(text: str, masks: dict[str, str]) -> str:
    for form, mask in masks.items():
        text = text.replace(form, mask)
    return text
