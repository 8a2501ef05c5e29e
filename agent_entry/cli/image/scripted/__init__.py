"""A model server that follows a script, in Anthropic's, Gemini's and both of OpenAI's formats.

It is no language model. `demo`, `verify` and the tests use it to run real pi without a provider.
Standard library only.
"""

from agent_entry.cli.image.scripted.script import Json, Request, Script, Step, in_order
from agent_entry.cli.image.scripted.server import ScriptedModel

__all__ = ["Json", "Request", "Script", "ScriptedModel", "Step", "in_order"]
