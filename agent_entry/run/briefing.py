"""What pi is told as it starts. A run and a preview share it, so they cannot differ."""

import json
from typing import Any

from agent_entry.context import kinds, markup, wording
from agent_entry.context.block import ALWAYS, Block, Why, join
from agent_entry.context.platform import PiText
from agent_entry.context.snapshot import Snapshot
from agent_entry.errors import EntryError
from agent_entry.host.error_words import one_line
from agent_entry.pi import wire
from agent_entry.pi.events import Event
from agent_entry.pi.launch import DEFAULT_TOOLS, Options
from agent_entry.run import subagents
from agent_entry.settings import Leg

# Where pi's text about the model and the working directory begins.
_ENDING = "<model>\n"
_REMINDER_CHARS = 20_000
_PLACEHOLDER = Why("pi adds it for newer Claude models. It cannot be called.")


class Briefing:
    def __init__(self, snapshot: Snapshot, leg: Leg) -> None:
        self.snapshot = snapshot
        self.leg = leg
        self.notices: list[str] = []
        self.offers_subagents = leg.tools and bool(snapshot.agents)
        # What we expect, until pi starts and says what it really has.
        tools = (*DEFAULT_TOOLS, subagents.NAME) if self.offers_subagents else DEFAULT_TOOLS
        self.pi_text = PiText(tools if leg.tools else ())
        self.tool_blocks: list[Block] = []

    @property
    def blocks(self) -> list[Block]:
        return self.tool_blocks + self.snapshot.blocks(self.pi_text)

    def options(self, **particulars: Any) -> Options:
        leg, providers = self.leg, self.snapshot.inputs.settings.model_providers
        return Options(leg.provider, leg.model, providers, leg.tools, **particulars)

    def answer(self, question: Event, *, capture: bool) -> Any:
        """With `capture`, the bridge will hand over the body of its first request."""
        if question["type"] == "load":
            agents = self.snapshot.agents
            tool = subagents.tool_definition(agents) if self.offers_subagents else None
            return {"subagent": tool, "capture": capture}
        if question["type"] == "bad_models":
            # pi would carry on without the file, and bypass the operator's gateway.
            problem = one_line(question["error"].partition("File:")[0])
            raise EntryError(f"pi rejects MODEL_PROVIDERS. Correct it: {problem}")
        return self._system_prompt(question)

    def _system_prompt(self, question: Event) -> str:
        """The whole system prompt. A resumed session would otherwise send an earlier leg's."""
        preamble, mark, ending = question["prompt"].rpartition(f"\n\n{_ENDING}")
        self.pi_text = (
            PiText(tuple(question["tools"]), preamble, _ENDING + ending)
            if mark
            else PiText(tuple(question["tools"]), ending)
        )
        self._check_model(question["model"], listed=question["listed"])
        return join(self.blocks, "system")

    def reminder(self) -> str:
        kept = (block for block in self.snapshot.user if block.id in ("caller", "message"))
        texts = (markup.clip(block.text, _REMINDER_CHARS) for block in kept)
        return "\n\n".join([wording.say("notes/reminder"), *texts])

    def captured(self, body: dict[str, Any]) -> wire.Sent:
        sent = wire.read_request(body)
        for tool in sent.tools:
            name = wire.tool_name(tool)
            ours = name == subagents.NAME
            self.tool_blocks.append(
                Block(
                    f"tool.{name}",
                    kinds.AGENTS_TOOL if ours else kinds.TOOL,
                    self.snapshot.inputs.global_dir.source("agents") if ours else "pi",
                    json.dumps(tool, ensure_ascii=False, separators=(",", ":")),
                    why=_PLACEHOLDER if name.startswith("__pi_") else ALWAYS,
                )
            )
        return sent

    def _check_model(self, resolved: str, *, listed: bool) -> None:
        # A name may end in a thinking level, as in claude-opus-4-8:high.
        if resolved not in (self.leg.model, self.leg.model.rpartition(":")[0]):
            self.notices.append(f"pi runs {resolved} for the name {self.leg}. Use the exact id.")
        elif not listed:
            self.notices.append(
                f"pi does not list {self.leg}, and borrows another model's limits and prices. "
                "Check the name, or declare the model in MODEL_PROVIDERS."
            )
