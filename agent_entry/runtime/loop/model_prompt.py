"""Build the prompts for one model. Runs and previews share this code, so they cannot differ."""

import hashlib
import json
from typing import Any

from agent_entry.runtime.loop.hooks import Hooks
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.pi import events
from agent_entry.runtime.pi.events import Ready
from agent_entry.runtime.pi.launch import DEFAULT_TOOLS, Options
from agent_entry.runtime.pi.session import MAX_OUTPUT_BYTES, RequestPlan, Setup
from agent_entry.runtime.prompt import kinds, markup, skills, wording
from agent_entry.runtime.prompt.agents import TOOL_NAME, tool_definition
from agent_entry.runtime.prompt.layers import ALWAYS, Layer, Prompts, render, shared_start
from agent_entry.runtime.prompt.platform import PiText
from agent_entry.runtime.prompt.snapshot import Snapshot
from agent_entry.runtime.settings import Capabilities, Model

_REMINDER_CHARS = 20_000
_REMINDED = (kinds.CALLER.name, kinds.SCHEDULED_TASK.name, kinds.MESSAGE.name)
_PLACEHOLDER = Notice("pi adds it for newer Claude models. It cannot be called.")


class ModelPrompt:
    def __init__(
        self,
        snapshot: Snapshot,
        model: Model,
        hooks: Hooks | None = None,
        subagent: str | None = None,
    ) -> None:
        self.snapshot, self.model = snapshot, model
        self.notices: list[Notice] = []
        self.offers_subagents = model.tools and bool(snapshot.agents)
        # The expected tools, until pi starts and reports the real ones.
        tools = (*DEFAULT_TOOLS, TOOL_NAME) if self.offers_subagents else DEFAULT_TOOLS
        self.pi_text = PiText(tools if model.tools else ())
        self.tool_layers: list[Layer] = []
        self._hooks, self._subagent = hooks or Hooks(), subagent

    @property
    def layers(self) -> list[Layer]:
        layers = self.snapshot.layers(self.pi_text)
        return self.tool_layers + self._hooks.layers(layers, self._subagent)

    @property
    def texts(self) -> Prompts:
        return render(self.layers)

    @property
    def unmet_needs(self) -> list[Notice]:
        settings, model = self.snapshot.inputs.settings, self.model
        declared = dict(zip(settings.chain, settings.model_chain_capabilities, strict=False))
        has = declared.get(model, Capabilities(tools=model.tools, vision=model.vision)).model_dump()
        return [
            Notice(f"{skill.source} needs {need}, which {model} lacks.", code="skill_unmet")
            for skill in self.snapshot.rules
            if skill.sent
            for need in skills.needs(skill)
            if has.get(need) is False
        ]

    def options(self, **particulars: Any) -> Options:
        model, providers = self.model, self.snapshot.inputs.settings.model_providers
        return Options(model.provider, model.model, providers, model.tools, **particulars)

    def setup(self) -> Setup:
        inputs = self.snapshot.inputs
        tool = tool_definition(self.snapshot.agents) if self.offers_subagents else None
        # Requests share OpenAI's cache only if they share this key.
        place = json.dumps([inputs.settings.bot_username, inputs.caller.space])
        cache_key = hashlib.sha256(place.encode()).hexdigest()[:32]
        return Setup(tool, cache_key, flood_note())

    def system(self, pi: Ready) -> str:
        self.pi_text = PiText(pi.tools, pi.preamble, pi.ending)
        # A name may end in a thinking level, as in claude-opus-4-8:high.
        if pi.model not in (self.model.model, self.model.model.rpartition(":")[0]):
            self.notices.append(
                Notice(
                    f"pi resolved {self.model} to {pi.model}. Use the exact id.",
                    code="model_guessed",
                )
            )
        elif not pi.listed:
            self.notices.append(
                Notice(
                    f"pi does not list {self.model}, so it gets default parameters, and its cost "
                    "may count as 0. Check the name, or declare the model in MODEL_PROVIDERS.",
                    code="model_unlisted",
                )
            )
        return self.texts.system

    def plan(self) -> RequestPlan:
        """Return the part of the plan that is the same for every request to this model."""
        stable = shared_start(self.layers)
        return RequestPlan(
            image_note=wording.say("notes/image_dropped"),
            reminder=self.reminder(),
            interlude=wording.say("notes/interlude"),
            stable=stable._asdict() if any(stable) else None,
        )

    def reminder(self) -> str:
        kept = (b for b in self.layers if b.sent and b.kind.name in _REMINDED)
        texts = (markup.clip(layer.text, _REMINDER_CHARS) for layer in kept)
        return "\n\n".join([wording.say("notes/reminder"), *texts])

    def captured(self, body: dict[str, Any]) -> events.Sent:
        sent = events.read_request(body)
        self.tool_layers = [self._tool_layer(tool) for tool in sent.tools]
        return sent

    def _tool_layer(self, tool: dict[str, Any]) -> Layer:
        name = events.tool_name(tool)
        text = json.dumps(tool, ensure_ascii=False, separators=(",", ":"))
        why = _PLACEHOLDER if name.startswith("__pi_") else ALWAYS
        if name == TOOL_NAME:
            source = self.snapshot.inputs.global_dir.source("agents")
            return Layer(f"tool.{name}", kinds.AGENTS_TOOL, source, text)
        return Layer(f"tool.{name}", kinds.TOOL, "pi", text, why=why)


def flood_note() -> str:
    """Return the note that the bridge appends when it stops a command for printing too much."""
    return wording.say("notes/flood", megabytes=MAX_OUTPUT_BYTES // 10**6)
