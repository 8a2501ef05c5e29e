"""The released `Briefing` class, which answers the bridge's questions as raw JSON events."""

from typing import Any

from agent_entry.errors import EntryError
from agent_entry.pi.events import Event, Ready, question_of
from agent_entry.run.leg_prompt import LegPrompt


class Briefing(LegPrompt):
    def answer(self, question: Event, *, capture: bool) -> Any:
        if question["type"] == "load":
            return {"subagent": self.setup().subagent, "capture": capture}
        if isinstance(ready := question_of(question), Ready):
            return self.system(ready)
        raise EntryError(f"pi rejects MODEL_PROVIDERS. Correct it: {question['error']}")
