"""The host's own text: extensions, profile, character and space prompt."""

import hashlib
from dataclasses import replace

from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt import kinds, markup
from agent_entry.runtime.prompt.layers import Layer
from agent_entry.runtime.settings import Fingerprint, Settings

CHARACTER_HEADING = "## Bot Character (set by the owner — applies to all conversations)"
END_EXCLUSIVE = (
    "To end the exclusive persona, set agent-entry.persona_exclusive to false with `mrctl config "
    "set`, and persona.exclusive, if it is set, in the host's console."
)
EXCLUSIVE = Notice("This space has an exclusive persona.", END_EXCLUSIVE)

# In the order in which the host joins them.
_PARTS = {
    "extensions": (kinds.EXTENSIONS, "before_container hooks in .mercury/extensions"),
    "profile": (kinds.PROFILE, ".mercury/active-profile.json (mercury profiles apply)"),
    "character": (kinds.CHARACTER, "project_config.character (mrctl character set)"),
    "space": (kinds.SPACE_PROMPT, "space_config.system_prompt (dashboard, Spaces)"),
}
_UNKNOWN_CHARACTER = Notice(
    "PERSONA_EXCLUSIVE is on, but the character's place in the host's text is unknown, so that "
    "text was left whole. Run `agent-entry install` in the project.",
    code="character_unknown",
)
_STALE_PARTS = Notice(
    "HOST_PROMPT_PARTS does not match the host's text, so that text is one layer. "
    "Restart the host if the profile has changed.",
    code="host_text_stale",
)


def fingerprint(text: str) -> Fingerprint:
    data = text.encode()
    return Fingerprint(bytes=len(data), sha256=hashlib.sha256(data).hexdigest())


def host_layers(settings: Settings) -> list[Layer]:
    return [
        replace(layer, text=markup.defuse(layer.text), flaws=(markup.HIDDEN_TEXT,))
        if markup.has_hidden_text(layer.text)
        else layer
        for layer in _layers(settings)
    ]


def _layers(settings: Settings) -> list[Layer]:
    text, known = settings.ext_system_prompt, settings.host_prompt_parts
    if not text:
        return []
    parts = None if known is None else _split(text, known)
    if parts is None:
        notices: tuple[Notice, ...] = (_STALE_PARTS,) if known is not None else ()
        notices += (_UNKNOWN_CHARACTER,) if settings.persona_exclusive else ()
        source = "MERCURY_EXT_SYSTEM_PROMPT"
        return [Layer("host.prompt", kinds.HOST_TEXT, source, text, notices=notices)]
    layers = {
        name: Layer(f"host.{name}", kind, source, parts[name])
        for name, (kind, source) in _PARTS.items()
        if name in parts
    }
    if settings.persona_exclusive and "character" in layers:
        layers["character"] = layers["character"].excluded(EXCLUSIVE)
    return list(layers.values())


def _split(text: str, known: dict[str, Fingerprint]) -> dict[str, str] | None:
    """Split the host's text into its parts, or return None if the fingerprints do not match.

    The known parts are taken off the end. What remains came from extensions.
    """
    parts: dict[str, str] = {}
    rest = b"\n\n" + text.encode()
    for name in ("space", "character", "profile"):
        # A host that knows exclusive personas has already left the character out.
        if name not in known or (name == "character" and CHARACTER_HEADING not in text):
            continue
        rest, part = rest[: -known[name].bytes], rest[-known[name].bytes :]
        if hashlib.sha256(part).hexdigest() != known[name].sha256 or not rest.endswith(b"\n\n"):
            return None
        parts[name], rest = part.decode(errors="replace"), rest[:-2]
    if "character" not in parts and CHARACTER_HEADING.encode() in rest:
        return None  # The character was set after the fingerprints were taken.
    return {"extensions": rest[2:].decode(), **parts} if rest else parts
