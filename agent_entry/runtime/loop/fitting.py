"""Fit a conversation to one model: clip it to the window, and leave out what is refused."""

import re
from typing import Any

from agent_entry.runtime.loop.failures import PI_MARGIN_TOKENS, Failure, FailureKind
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.pi.events import TurnStarted
from agent_entry.runtime.prompt import wording
from agent_entry.runtime.settings import Model

# pi's safety margin, plus some room for the answer.
_RESERVED_TOKENS = PI_MARGIN_TOKENS + 2048
# Lower than pi's own ratio, so that pi agrees that a clipped request fits.
_CHARS_PER_TOKEN = 3
# Clipping less text than this would not help.
_LEAST_RESULT_CHARS = 4_000
_MOST_HALVINGS = 4
_ALL = 10**9

# The words by which a provider's 4xx names what it refused.
_IMAGE = re.compile(r"image|vision|multi-?modal", re.IGNORECASE)
_THINKING = re.compile(r"thinking\W{1,3}block|redacted_thinking|encrypted.content", re.IGNORECASE)
_CALLS = re.compile(
    r"thought_?signature|reasoning_content|toolConfig|without\W+tools|role 'tool'", re.IGNORECASE
)


class RequestAdapter:
    """The adjustments to one model's requests. They persist across that model's retries."""

    def __init__(self, model: Model) -> None:
        self.notices: list[Notice] = []
        self._model, self._turn = model, TurnStarted(images=0)
        self._dropped_images = 0 if model.vision else _ALL
        self._drop_thinking = False
        # Bedrock refuses earlier calls in a request that declares no tools.
        self._calls_as_text = model.provider == "amazon-bedrock" and not model.tools
        self._result_chars: int | None = None
        self._halvings = 0

    def plan(self, turn: TurnStarted, system: str) -> dict[str, Any]:
        """Return the changes that the bridge must make to this turn's request."""
        self._turn = turn
        room = turn.window - _RESERVED_TOKENS
        is_full = self._result_chars is not None or turn.tokens > room
        if is_full and turn.result_chars > _LEAST_RESULT_CHARS:
            self._clip_to(room * _CHARS_PER_TOKEN - turn.other_chars - len(system))
        blind = self._dropped_images == _ALL
        return {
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

    def drop_images(self) -> bool:
        """Drop the older half of the remaining images. Return False if none remain."""
        if images := self.images:
            self._dropped_images += max(1, images // 2)
        return images > 0

    def adapt(self, failure: Failure) -> bool:
        """Adjust later requests to avoid this failure. Return False if no adjustment is left."""
        if failure.too_large and self.drop_images():
            return True
        if failure.kind is FailureKind.OVERFLOW and self.can_clip:
            self._halvings += 1
            self._clip_to(self._sent_chars // 2)
            return True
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
