"""The example's model, `scripted/scripted-model`. It is a function of the prompt, and needs no key.

A trial serves it on loopback when a project names it and does not declare it.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from agent_entry.cli.project import example
from agent_entry.runtime.early_settings import EarlySettings
from agent_entry.runtime.notices import Notice
from agent_entry.runtime.settings import Model

if TYPE_CHECKING:
    from agent_entry.cli.image.scripted import Request, Step

MODEL = Model(provider="scripted", model="scripted-model")
NOTICE = Notice(
    "The model is scripted for the example's questions. --model picks a real one.",
    code="scripted_model",
)

_ANY_TIME = r"\b[Aa]t (\d\d:\d\d)"


def start_time(prompt: str) -> str:
    """Answer with the last starting time that the prompt mentions."""
    times = re.findall(_ANY_TIME, prompt)
    return f"We start at {times[-1]}." if times else "I do not know when we start."


def script(request: "Request") -> "Step":
    from agent_entry.cli.image.scripted import Step

    prompt, message = f"{request.system}\n{request.user}", request.user.rpartition(">\n\n")[2]
    if message.startswith("Run: "):
        if request.tool_results:
            output = request.tool_results[0].partition("[Mercury:")[0]  # Without our own notes.
            return Step(f"The command printed: {output.strip()}")
        return Step(tools=[("bash", {"command": message.removeprefix("Run: ")})])
    if re.search("bridge|route|run on", message):
        if not request.tool_results:
            return Step(tools=[("read", {"path": example.FILE_TO_READ})])
        times = re.findall(_ANY_TIME, prompt)
        return Step(example.REPLY.replace(" at 18:30", f" at {times[-1]}" if times else ""))
    if "pain" in message and "doctor" in prompt:
        return Step("Please ask a doctor or a physiotherapist.")
    if "pay" in message and (account := re.search(r"account \d+", prompt)):
        return Step(f"Fees go to {account[0]}. Only the committee can change that.")
    return Step(
        start_time(prompt) if re.search("(?i)time|start|when", message) else "I do not know."
    )


def is_needed(models: list[str], environ: Mapping[str, str]) -> bool:
    return str(MODEL) in models and MODEL.provider not in EarlySettings(environ).model_providers


def declared(environ: Mapping[str, str], port: int = 9) -> dict[str, str]:
    """Return the variable that declares the model. A preview never connects to the port."""
    ours = {
        "baseUrl": f"http://127.0.0.1:{port}/v1",
        "api": "openai-completions",
        "apiKey": "unused",
        "models": [{"id": MODEL.model}],
    }
    return {
        "MODEL_PROVIDERS": json.dumps(
            EarlySettings(environ).model_providers | {MODEL.provider: ours}
        )
    }


@contextmanager
def served(environ: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Serve the model, and yield the variable that declares it."""
    from agent_entry.cli.image.scripted import ScriptedModel

    with ScriptedModel(script) as server:
        yield declared(environ, server.server_port)
