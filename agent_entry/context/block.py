"""The record that both builds a prompt and explains it."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

from agent_entry import keep_released_names
from agent_entry.context.tokens import estimate_tokens

Prompt = Literal["system", "user", "tools"]
Decision = Literal["included", "clipped", "excluded"]
Approval = Literal["approved", "changed", "new", "missing"]


class Kind(NamedTuple):
    """What the blocks of one kind share."""

    prompt: Prompt
    owner: str
    takes_effect: str


class Why(NamedTuple):
    """The reason for a decision. A fault is one that nobody meant, and `check` reports it."""

    cause: str
    fix: str = ""
    fault: bool = False

    def __str__(self) -> str:
        return f"{self.cause} {self.fix}".strip()


class Stamp(NamedTuple):
    """A file that can be approved: its name in the record, and the hash of all its bytes."""

    key: str
    sha256: str


ALWAYS = Why("Always sent.")


@dataclass(slots=True)
class Block:
    """One input. An excluded block keeps what text it has, so that a search can still find it."""

    id: str
    layer: Kind  # The released name. Read `kind`.
    source: str
    text: str = ""
    decision: Decision = "included"
    why: Why = ALWAYS
    # What is wrong with the source, apart from the decision. Each is a notice and a finding.
    flaws: tuple[Why, ...] = ()
    notices: tuple[str, ...] = ()
    stamp: Stamp | None = None
    approval: Approval | None = None
    separator: str = "\n\n"

    @property
    def kind(self) -> Kind:
        return self.layer

    @property
    def sent(self) -> bool:
        return self.decision != "excluded"

    @property
    def reason(self) -> str:
        return str(self.why)

    def excluded(self, why: Why) -> Self:
        return replace(self, decision="excluded", why=why)

    def clipped(self, why: Why) -> Self:
        return replace(self, decision="clipped", why=why)

    def record(self) -> dict[str, Any]:
        """The block as reports and traces give it."""
        return {
            "id": self.id,
            "prompt": self.kind.prompt,
            "source": self.source,
            "owner": self.kind.owner,
            "takes_effect": self.kind.takes_effect,
            "sha256": hashlib.sha256(self.text.encode()).hexdigest(),
            "chars": len(self.text),
            "tokens_estimated": estimate_tokens(self.text),
            "decision": self.decision,
            "reason": self.reason,
            "approval": self.approval,
            "text": self.text,
        }


def join(blocks: Iterable[Block], prompt: Prompt) -> str:
    """The text of a prompt: its blocks, and nothing else."""
    sent = [block for block in blocks if block.sent and block.kind.prompt == prompt]
    pieces = [piece for block in sent for piece in (block.separator, block.text)]
    return "".join(pieces[1:])


def enclose(blocks: list[Block], opening: str, closing: str) -> list[Block]:
    """Put the sent blocks in one element: the first carries its opening, the last its closing."""
    sent = [block for block in blocks if block.sent]
    if sent:
        sent[0].text = f"{opening}\n{sent[0].text}"
        sent[-1].text = f"{sent[-1].text}\n{closing}"
        for block in sent[1:]:
            block.separator = "\n"
    return blocks


keep_released_names(__name__)
