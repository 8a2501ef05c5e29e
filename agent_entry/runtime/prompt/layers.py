"""The layer, a record that both builds a prompt and explains it, and how layers become text."""

import hashlib
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, Final, Literal, NamedTuple, Self

from agent_entry.runtime.notices import Notice

Prompt = Literal["system", "user", "tools"]
Decision = Literal["included", "clipped", "excluded"]
Approval = Literal["approved", "changed", "new", "missing"]

ALWAYS = Notice("Always sent.")
_ASKED = Notice("It was left out on request.")


class LayerKind(NamedTuple):
    """What the layers of one kind share."""

    name: str
    prompt: Prompt
    owner: str
    takes_effect: str

    def named(self, name: str) -> Self:
        return self._replace(name=name)


class Stamp(NamedTuple):
    """A file that can be approved: its name in the record, and the hash of all its bytes."""

    key: str
    sha256: str


@dataclass(slots=True)
class Layer:
    """One input to a prompt. An excluded layer keeps its text, so that a search can find it."""

    id: Final[str]
    kind: Final[LayerKind]
    source: Final[str]
    text: Final[str] = ""
    decision: Final[Decision] = "included"
    why: Final[Notice] = ALWAYS
    # Problems with the source that do not affect the decision. Each is a notice and a finding.
    flaws: Final[tuple[Notice, ...]] = ()
    notices: Final[tuple[Notice, ...]] = ()
    stamp: Final[Stamp | None] = None
    approval: Final[Approval | None] = None
    # The text between the previous layer and this one.
    separator: Final[str] = "\n\n"
    # Set only on a wrapper: the name of the kind that it encloses.
    wraps: Final[str] = ""
    # The text of a file that the model reads only when needed. It is never sent or recorded.
    on_demand: Final[str] = ""
    # Placed early because it is the same for every caller and message.
    shared: Final[bool] = False
    # If the text is a list, its entries, so that some can be dropped to fit a model.
    entries: Final[tuple[str, ...]] = ()

    @property
    def sent(self) -> bool:
        return self.decision != "excluded"

    @property
    def reason(self) -> str:
        return str(self.why)

    def excluded(self, why: Notice) -> Self:
        return replace(self, decision="excluded", why=why)

    def clipped(self, why: Notice) -> Self:
        return replace(self, decision="clipped", why=why)

    def record(self) -> dict[str, Any]:
        """Return the layer's fields as they appear in reports and traces."""
        return {
            "id": self.id,
            "kind": self.kind.name,
            "prompt": self.kind.prompt,
            "source": self.source,
            "owner": self.kind.owner,
            "takes_effect": self.kind.takes_effect,
            "sha256": hashlib.sha256(self.text.encode()).hexdigest(),
            "chars": len(self.text),
            "tokens_estimated": estimate_tokens(self.text),
            "decision": self.decision,
            "reason": self.reason,
            **({"fix": self.why.fix} if self.why.fix else {}),
            **({"fault": True} if self.why.fault else {}),
            "approval": self.approval,
            **({"wraps": self.wraps} if self.wraps else {}),
            "separator": self.separator,
            "text": self.text,
        }


def join(layers: Iterable[Layer], prompt: Prompt) -> str:
    """Return the text of a prompt: its sent layers and their separators, with nothing added."""
    sent = [layer for layer in layers if layer.sent and layer.kind.prompt == prompt]
    pieces = [piece for layer in sent for piece in (layer.separator, layer.text)]
    return "".join(pieces[1:])


def without(layers: Iterable[Layer], ids: Collection[str], why: Notice = _ASKED) -> list[Layer]:
    """Return the layers, with those in `ids` excluded.

    A wrapper cannot be excluded by id. It is dropped once none of the layers inside it is sent.
    """
    rest = [
        one.excluded(why) if one.id in ids and one.sent and not one.wraps else one for one in layers
    ]
    held = {layer.kind.name for layer in rest if layer.sent}
    return [layer for layer in rest if not layer.wraps or layer.wraps in held]


def estimate_tokens(text: str) -> int:
    """Count a quarter token per character, plus 0.45 for each UTF-8 byte beyond its first.

    That gives Hebrew, Arabic and Cyrillic 0.7 a letter, Chinese 1.15 and an emoji 1.6.
    """
    extra_bytes = 0 if text.isascii() else len(text.encode()) - len(text)
    return math.ceil(len(text) / 4 + extra_bytes * 0.45)


class Prompts(NamedTuple):
    system: str
    user: str


def render(layers: Sequence[Layer]) -> Prompts:
    return Prompts(join(layers, "system"), join(layers, "user"))


def shared_start(layers: Sequence[Layer]) -> Prompts:
    """Return the prefix of each prompt that is the same for every caller and message.

    Both are empty unless PROMPT_ORDER is `cache`.
    """

    def start(prompt: Prompt) -> str:
        sent = (layer for layer in layers if layer.sent and layer.kind.prompt == prompt)
        return join(takewhile(lambda layer: layer.shared, sent), prompt)

    return Prompts(start("system"), start("user"))
