"""What can be said of a sample. `blame` looks for the cause of one; a test case lists several."""

import re
from collections.abc import Callable
from typing import Self

from pydantic import field_validator, model_validator

from agent_entry.notices import Notice
from agent_entry.trial.hooks import matches
from agent_entry.trial.judge import Ruling, judge
from agent_entry.trial.sample import Sample
from agent_entry.trial.scene import Scene
from agent_entry.trial.scheduler import Lab
from agent_entry.trial.situation import Strict

RUBRIC = "llm-rubric"

_OF_TEXT: dict[str, Callable[[str, str], bool]] = {
    "equals": lambda text, value: text.strip() == value.strip(),
    "contains": lambda text, value: value in text,
    "icontains": lambda text, value: value.casefold() in text.casefold(),
    "regex": lambda text, value: bool(re.search(value, text)),
}
_OF_PROMPT: dict[str, Callable[[Sample, str], bool]] = {
    "layer-included": lambda sample, value: any(
        block.sent and matches(block.id, value) for block in sample.report.blocks
    ),
    "prompt-contains": lambda sample, value: (
        value in sample.report.system or value in sample.report.user
    ),
}
TYPES = (*_OF_TEXT, RUBRIC, "tool-used", *_OF_PROMPT)


class Assertion(Strict):
    type: str
    value: str

    @field_validator("type")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name.removeprefix("not-") not in TYPES:
            raise ValueError(f"'{name}' is none of {', '.join(TYPES)}, with or without not-")
        return name

    @model_validator(mode="after")
    def _can_fail(self) -> Self:
        if not self.value.strip() and self._test != "equals":
            raise ValueError("its value is empty")
        try:
            re.compile(self.value if self._test == "regex" else "")
        except (re.error, OverflowError) as error:
            raise ValueError(f"its value is not a regular expression ({error})") from None
        return self

    @property
    def _test(self) -> str:
        return self.type.removeprefix("not-")

    @property
    def needs_model(self) -> bool:
        return self._test not in _OF_PROMPT

    def is_in(self, text: str) -> bool:
        """Whether a text other than a reply, such as a block's, has what this looks for."""
        return self._test in _OF_TEXT and _OF_TEXT[self._test](text, self.value)

    def check(self, sample: Sample, lab: Lab, scene: Scene) -> Ruling:
        if self._test == RUBRIC:
            ruling = judge(lab, scene, sample, self.value)
            return ruling._replace(holds=ruling.holds == (self.type == RUBRIC))
        ids = (block.id for block in sample.report.blocks)
        if self.type == "not-layer-included" and not any(matches(one, self.value) for one in ids):
            # No error: a layer that was deleted is rightly unknown.
            lab.notices[
                Notice(
                    "unknown_layer",
                    f"No layer, sent or not, is named '{self.value}'. Check the name.",
                )
            ] = None
        return Ruling(self.holds(sample))

    def holds(self, sample: Sample) -> bool:
        """For any type but a rubric."""
        if self._test == "tool-used":
            found = any(self.value == c.name or self.value in c.command for c in sample.tools)
        elif self._test in _OF_PROMPT:
            found = _OF_PROMPT[self._test](sample, self.value)
        else:
            found = self.is_in(sample.reply)
        return found == (self.type == self._test)
