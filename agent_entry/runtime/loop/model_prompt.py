"""What one model is sent: its prompts, and the adjustments that make a request acceptable to it.

Runs and previews share this code, so their prompts cannot differ.
"""

import hashlib
import json
import re
import sys
from typing import Any

from agent_entry.runtime.loop.failures import PI_MARGIN_TOKENS, Failure, FailureKind
from agent_entry.runtime.loop.hooks import Hooks
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.pi import events
from agent_entry.runtime.pi.events import Ready, TurnStarted
from agent_entry.runtime.pi.launch import DEFAULT_TOOLS, PiOptions
from agent_entry.runtime.pi.session import MAX_OUTPUT_BYTES, RequestPlan, SessionSetup
from agent_entry.runtime.prompt import fitting, kinds, skills, wording
from agent_entry.runtime.prompt.agents import TOOL_NAME, tool_definition
from agent_entry.runtime.prompt.layers import ALWAYS, Layer, Prompts, join, render, shared_start
from agent_entry.runtime.prompt.platform import PiText
from agent_entry.runtime.prompt.snapshot import Snapshot
from agent_entry.runtime.result import Usage
from agent_entry.runtime.settings import Capabilities, Model
from agent_entry.runtime.text import lazy_regex

# A summary stands in for these. The rest of the user prompt is sent again after it.
_SUMMARISED = (kinds.HISTORY.name, kinds.AMBIENT.name, kinds.RECALL.name)
_PLACEHOLDER = Notice("pi adds it for newer Claude models. It cannot be called.")

# The room that is kept for the answer. A small window keeps a sixteenth of itself.
_ANSWER_TOKENS = 2048
# Less optional context than this is dropped whole, and not halved again.
_LEAST_CONTEXT_TOKENS = 500
# Lower than pi's own ratio, so that pi agrees that a clipped request fits.
_CHARS_PER_TOKEN = 3
# Clipping less text than this would not help.
_LEAST_RESULT_CHARS = 4_000
_MOST_HALVINGS = 4
_ALL = 10**9

# Tokenizers spend at least a token on each of these, and next to nothing on padding.
_WORD = lazy_regex(r"[\u3040-\u9fff]{1,3}|[^\W_]{1,12}")

# The words by which a provider's 4xx names what it refused.
_IMAGE = lazy_regex(r"image|vision|multi-?modal", re.IGNORECASE)
_THINKING = lazy_regex(r"thinking\W{1,3}block|redacted_thinking|encrypted.content", re.IGNORECASE)
_CALLS = lazy_regex(
    r"thought_?signature|reasoning_content|toolConfig|without\W+tools|role 'tool'", re.IGNORECASE
)


class ModelPrompt:
    """The layers of a snapshot as one model gets them, with what pi adds for that model."""

    def __init__(
        self,
        snapshot: Snapshot,
        model: Model,
        hooks: Hooks,
        subagent: str | None = None,
    ) -> None:
        self.snapshot, self.model = snapshot, model
        self.notices: list[Notice] = []
        self.offers_subagents = model.tools and bool(snapshot.agents)
        # The expected tools, until pi starts and reports the real ones.
        tools = (*DEFAULT_TOOLS, TOOL_NAME) if self.offers_subagents else DEFAULT_TOOLS
        self.pi_text = PiText(tools if model.tools else ())
        self.tool_layers: list[Layer] = []
        self._hooks, self._subagent = hooks, subagent
        # The tokens that the two prompts may take. It is known once pi reports the window.
        self.room = sys.maxsize
        self.summarised = False
        self._assembled: list[Layer] = []
        self._assembled_for: tuple[PiText, int] | None = None
        self._whole: list[Layer] = []

    @property
    def layers(self) -> list[Layer]:
        """Every layer. They are assembled again only for another text of pi's, or less room."""
        if self._assembled_for != (self.pi_text, self.room):
            self._whole = self.snapshot.layers(self.pi_text)
            self._assembled = self._hooks.layers(self._within(self.room), self._subagent)
            self._assembled_for = self.pi_text, self.room
        return self.tool_layers + self._assembled

    @property
    def tokens(self) -> int:
        return fitting.tokens(self._standing(self.layers))

    @property
    def required_tokens(self) -> int:
        return min(self.tokens, fitting.tokens(self._within(0)))

    @property
    def cuts(self) -> list[Notice]:
        """A notice if optional context was cut to fit this model."""
        return [one.why.about(str(self.model)) for one in self.layers if one.kind is kinds.CUTS]

    def fit(self, room: int) -> bool:
        """Cut optional context to get within `room` tokens. Return whether any was cut."""
        if (before := self.tokens) > room:
            self.room = min(self.room, room)
        return self.tokens < before

    def _within(self, room: int) -> list[Layer]:
        return fitting.fit(self._whole, room, self.snapshot.inputs.caller.id)

    def _standing(self, layers: list[Layer]) -> list[Layer]:
        gone = _SUMMARISED if self.summarised else ()
        return [one for one in layers if one.kind.prompt != "tools" and one.kind.name not in gone]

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

    def options(self, **particulars: Any) -> PiOptions:
        model, providers = self.model, self.snapshot.inputs.settings.model_providers
        return PiOptions(model.provider, model.model, providers, model.tools, **particulars)

    def setup(self) -> SessionSetup:
        inputs = self.snapshot.inputs
        tool = tool_definition(self.snapshot.agents) if self.offers_subagents else None
        # Requests share OpenAI's cache only if they share this key.
        place = json.dumps([inputs.settings.bot_username, inputs.caller.space])
        cache_key = hashlib.sha256(place.encode()).hexdigest()[:32]
        return SessionSetup(tool, cache_key, flood_note())

    def system(self, pi: Ready) -> str:
        self.pi_text = PiText(pi.tools, pi.preamble, pi.ending)
        # A name may end in a thinking level, as in claude-opus-4-8:high.
        if pi.model not in (self.model.model, self.model.model.rpartition(":")[0]):
            self.notices.append(
                Notice(
                    f"pi resolved {self.model} to {pi.model}.",
                    "Use the exact id.",
                    code="model_guessed",
                )
            )
        elif not pi.listed:
            self.notices.append(
                Notice(
                    f"pi does not list {self.model}, so it gets default parameters, and its cost "
                    "may count as 0.",
                    "Check the name, or declare the model in MODEL_PROVIDERS.",
                    code="model_unlisted",
                )
            )
        return self.texts.system

    def plan(self) -> RequestPlan:
        """Return the part of a request's plan that comes from the layers."""
        stable, user = shared_start(self.layers), join(self._standing(self.layers), "user")
        return RequestPlan(
            user=f"{wording.say('notes/reminder')}\n\n{user}" if self.summarised else user,
            interlude=wording.say("notes/interlude"),
            stable=stable._asdict() if any(stable) else None,
        )

    def truncation(self, usage: Usage) -> list[Notice]:
        """Return a notice if the server counted too few tokens to have read the whole prompt."""
        counted = usage["inputTokens"] + usage["cacheReadTokens"] + usage["cacheWriteTokens"]
        text = "".join(render(self._standing(self.layers)))
        if not 0 < counted < 0.8 * len(_WORD.findall(text)):
            return []
        return [
            Notice(
                f"The server of {self.model} counted {counted:,} tokens for {len(text):,} "
                "characters, so it seems to have cut the prompt, instructions included.",
                "Raise the server's window, and give it as contextWindow in MODEL_PROVIDERS.",
                code="prompt_truncated",
            )
        ]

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


def room_in(turn: TurnStarted) -> int:
    """Return the tokens that a request has for the two prompts and the tool results."""
    return _limit(turn) - int(turn.other_chars / fitting.CHARS_PER_TOKEN)


def _limit(turn: TurnStarted) -> int:
    if turn.window <= 0:  # pi takes that for no limit.
        return _ALL
    return turn.window - PI_MARGIN_TOKENS - min(_ANSWER_TOKENS, turn.window // 16)


class RequestAdapter:
    """The adjustments to one model's requests. They persist across that model's retries."""

    def __init__(self, prompt: ModelPrompt) -> None:
        self.notices: list[Notice] = []
        self._prompt, model = prompt, prompt.model
        self._model, self._turn = model, TurnStarted(images=0)
        self._dropped_images = 0 if model.vision else _ALL
        self._drop_thinking = False
        # Bedrock refuses earlier calls in a request that declares no tools.
        self._calls_as_text = model.provider == "amazon-bedrock" and not model.tools
        self._result_chars: int | None = None
        self._halvings = 0

    def plan(self, turn: TurnStarted) -> dict[str, Any]:
        """Fit this turn's request to the model, and return the plan for the bridge."""
        self._turn, self._prompt.summarised = turn, turn.summarised
        # Once the server has counted a request, pi's figure is better than our estimate.
        if not turn.result_chars or self._is_cut or turn.tokens > _limit(turn):
            self._share(room_in(turn))
        blind = self._dropped_images == _ALL
        return self._prompt.plan()._asdict() | {
            "is_cut": self._is_cut,
            "drop_images": self._dropped_images,
            "image_note": wording.say("notes/no_vision" if blind else "notes/image_dropped"),
            "drop_thinking": self._drop_thinking,
            "calls_as_text": self._calls_as_text,
            "result_chars": self._result_chars,
            "notes": wording.table("notes/requests"),
        }

    @property
    def images(self) -> int:
        """The number of images in the last request."""
        return max(0, self._turn.images - self._dropped_images)

    @property
    def can_clip(self) -> bool:
        return self._sent_chars > _LEAST_RESULT_CHARS and self._halvings < _MOST_HALVINGS

    @property
    def can_shrink(self) -> bool:
        return self.can_clip or self._prompt.tokens > self._prompt.required_tokens

    def drop_images(self) -> bool:
        """Drop the older half of the remaining images. Return False if none remain."""
        if images := self.images:
            self._dropped_images += max(1, images // 2)
        return images > 0

    def adapt(self, failure: Failure) -> bool:
        """Adjust later requests to avoid this failure. Return False if no adjustment is left."""
        if failure.too_large and self.drop_images():
            return True
        if failure.kind is FailureKind.OVERFLOW:
            return self._halve()
        if failure.kind is not FailureKind.REJECTED:
            return False
        if self.images and _IMAGE.search(failure.detail):
            self._dropped_images, refused = _ALL, "an image"
        elif (
            self._turn.has_thinking and not self._drop_thinking and _THINKING.search(failure.detail)
        ):
            self._drop_thinking, refused = True, "a thinking block"
        elif self._turn.result_chars and not self._calls_as_text and _CALLS.search(failure.detail):
            self._calls_as_text, refused = True, "the earlier tool calls"
        else:
            return False
        text = f"{self._model} refused {refused}, so the request was sent again in another form."
        self.notices.append(Notice(text, code="request_refused"))
        return True

    def _share(self, room: int) -> None:
        """Share `room` out. Tool results may take half of it from the optional context."""
        prompt, results = self._prompt, self._sent_chars // _CHARS_PER_TOKEN
        least = (room + prompt.required_tokens) // 2
        if prompt.tokens + results > room:
            # Make room for as many results again, as each new cut costs the provider's cache.
            prompt.fit(max(least, room - 2 * results))
        if self._turn.result_chars > _LEAST_RESULT_CHARS:
            self._clip_to((room - min(least, prompt.tokens)) * _CHARS_PER_TOKEN)

    def _halve(self) -> bool:
        """Halve the tool results or the optional context, whichever is larger."""
        prompt = self._prompt
        optional = prompt.tokens - prompt.required_tokens
        if self.can_clip and self._sent_chars > optional * _CHARS_PER_TOKEN:
            self._halvings += 1
            self._clip_to(self._sent_chars // 2)
            return True
        return prompt.fit(prompt.tokens - optional // 2 if optional > _LEAST_CONTEXT_TOKENS else 0)

    @property
    def _is_cut(self) -> bool:
        return self._result_chars is not None or bool(self._prompt.cuts)

    @property
    def _sent_chars(self) -> int:
        limit = _ALL if self._result_chars is None else self._result_chars
        return min(limit, self._turn.result_chars)

    def _clip_to(self, chars: int) -> None:
        limit = _ALL if self._result_chars is None else self._result_chars
        self._result_chars = max(0, min(chars, limit))
        if self._result_chars < self._turn.result_chars:
            text = f"Tool results were clipped to fit the context window of {self._model}."
            self.notices.append(Notice(text, code="results_clipped"))
