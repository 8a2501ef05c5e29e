"""Keep secrets out of traces, logs and errors."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

MASK = "[redacted]"

_SECRET_NAME = re.compile(
    "KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL|SESSION|AUTHORIZATION", re.IGNORECASE
)
_MIN_CHARS = 8


class Redactor:
    def __init__(self, variables: Mapping[str, Any]) -> None:
        self._forms: list[str] = []
        self.learn(variables)

    def learn(self, variables: Mapping[str, Any]) -> None:
        forms = set(self._forms)
        for secret in _secrets(dict(variables), is_secret=False):
            # A tool may print it raw, or inside JSON that spells it in one of several ways.
            escaped = json.dumps(secret)[1:-1]
            forms |= {secret, escaped, escaped.replace("/", r"\/")}
            forms.add(json.dumps(secret, ensure_ascii=False)[1:-1])
        # Longest first, or a secret that holds another would be left in pieces.
        self._forms = sorted(forms, key=len, reverse=True)

    def text(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, MASK)
        return text

    def value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value) if len(value) >= _MIN_CHARS else value
        if isinstance(value, dict):
            return {self.value(name): self.value(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        return value


def _secrets(value: Any, *, is_secret: bool) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _secrets(item, is_secret=bool(_SECRET_NAME.search(name)))
    elif isinstance(value, list):
        for item in value:
            yield from _secrets(item, is_secret=is_secret)
    elif isinstance(value, str):
        if is_secret:
            spellings = (value, value.strip(), value.removeprefix("Bearer "))
            yield from (spelling for spelling in spellings if len(spelling) >= _MIN_CHARS)
        if value.lstrip().startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                yield from _secrets(json.loads(value), is_secret=is_secret)
