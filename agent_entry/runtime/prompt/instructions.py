"""The operator's instructions: files, and the host's own text.

The files are `AGENTS.md` or `CLAUDE.md`, in the global directory and in the space. The host's text
comes from extensions, the profile, the character and the space prompt.
"""

import hashlib
import re
from dataclasses import replace

from agent_entry.runtime.notices import Notice
from agent_entry.runtime.prompt import kinds, markup
from agent_entry.runtime.prompt.files import Mount, Unreadable, misnamed
from agent_entry.runtime.prompt.layers import Layer, LayerKind
from agent_entry.runtime.prompt.markup import wrap
from agent_entry.runtime.prompt.skills import CODE
from agent_entry.runtime.settings import Fingerprint, Settings
from agent_entry.runtime.text import first_few, lazy_regex

# In order of precedence, as in pi.
NAMES = ("AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD")
NO_PERSONA = "no_persona"

_NOT_READ = Notice(
    "Other agents read a file of this name, but Mercury does not.",
    "Move its text into AGENTS.md.",
    fault=True,
)
_NEAR_MISS = re.compile(r"(?i)(agents?|claude|soul)(\.override)?(\.md|\.markdown|\.txt)+")
_MISNAMED = Notice("Its name is not exactly AGENTS.md.", "Rename it, or merge the two.", fault=True)
_DANGLING = Notice("It is a broken symlink.", "Put the file itself there.", code="dangling_link")
# Claude Code's syntax for including another file.
_IMPORT = lazy_regex(r"(?<!\S)@([\w./~-]{0,300}\w)")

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
    "text was left whole.",
    "Run `agent-entry install` in the project.",
    code="character_unknown",
)
_STALE_PARTS = Notice(
    "HOST_PROMPT_PARTS does not match the host's text, so that text is one layer.",
    "Restart the host if the profile has changed.",
    code="host_text_stale",
)


def instruction_layers(
    global_dir: Mount, workspace: Mount, settings: Settings
) -> tuple[list[Layer], list[Notice]]:
    """Return the instruction layers, and any reasons to refuse the run."""
    shared, shared_refusals = _directory(global_dir, kinds.GLOBAL_INSTRUCTIONS)
    own, refusals = _directory(workspace, kinds.SPACE_INSTRUCTIONS)
    if not settings.persona_exclusive:
        refusals += shared_refusals
    else:
        shared = [layer.excluded(EXCLUSIVE) if layer.sent else layer for layer in shared]
        if not any(layer.sent for layer in own) and not _may_have_space_prompt(settings):
            text = (
                f"The persona is exclusive, but {workspace.source('AGENTS.md')} is missing or "
                "empty, and the space has no system_prompt."
            )
            refusals.append(
                Notice(text, f"Write the persona there. {END_EXCLUSIVE}", code=NO_PERSONA)
            )
    return wrap(shared + own), refusals


def _may_have_space_prompt(settings: Settings) -> bool:
    """Without the companion's word on its parts, any text from the host may be the space's."""
    known = settings.host_prompt_parts
    return bool(settings.ext_system_prompt.strip()) and (known is None or "space" in known)


def _directory(mount: Mount, kind: LayerKind) -> tuple[list[Layer], list[Notice]]:
    layers: list[Layer] = []
    refusals: list[Notice] = []
    chosen = None
    present = _present(mount)
    for name in present:
        layer = Layer(f"instructions.{mount.name}", kind, mount.source(name))
        try:
            layer = _read(mount, name, layer)
        except Unreadable as error:
            layer = layer.excluded(error.why)
            if mount.dangles(name):
                layer = replace(layer, why=_DANGLING, flaws=(_DANGLING,))
            elif chosen is None:
                cause = f"The instructions file {layer.source} is unusable. {layer.why.cause}"
                refusals.append(Notice(cause, layer.why.fix, code="instructions_unusable"))
        if layer.sent and chosen:
            fix = "Merge the two files, and delete one."
            layer = layer.excluded(Notice(f"{chosen} is used instead.", fix, fault=True))
        elif layer.sent:
            chosen = name
            layer = replace(layer, flaws=(*layer.flaws, *_unread_imports(mount, layer.text)))
        plain = layer.sent or len(present) == 1
        layers.append(layer if plain else replace(layer, id=f"{layer.id}.{name}"))
    sent = "".join(layer.text for layer in layers if layer.sent)
    for name in misnamed(mount, _NEAR_MISS, NAMES):
        layer = Layer(f"instructions.{mount.name}.{name}", kind, mount.source(name))
        # SOUL.md is not a fault if the instructions name it: they may tell the model to open it.
        soul = replace(_NOT_READ, fault=name not in sent)
        layers.append(layer.excluded(soul if name.lower().startswith("soul") else _MISNAMED))
    return layers, refusals


def _unread_imports(mount: Mount, text: str) -> list[Notice]:
    """Report each `@path` outside code. A mention such as `@dana` is no path."""
    named = dict.fromkeys(_IMPORT.findall(CODE.sub("", text)) if "@" in text else ())
    paths = [
        f"@{path}"
        for path in named
        if path.startswith(("./", "../", "~/"))
        or ("/" in path and path.endswith(".md"))
        or ("." in path and mount.exists(path))
    ]
    if not paths:
        return []
    cause = f"It imports {first_few(paths, 5)}, but Mercury sends no imported file."
    fix = "Put the text itself there. Or drop the @, and tell the bot when to read the file."
    return [Notice(cause, fix, code="import_ignored")]


def _present(mount: Mount) -> list[str]:
    found = [name for name in NAMES if mount.exists(name) and not mount.is_folder(name)]
    # On a case-insensitive file system, AGENTS.MD is the same file as AGENTS.md.
    return [name for name in found if name[:-2] + "md" not in found or name.endswith("md")]


def _read(mount: Mount, name: str, layer: Layer) -> Layer:
    file = mount.read_whole(name)
    layer = replace(layer, stamp=mount.stamp(name, file), flaws=file.flaws)
    if not file.text.strip():
        return layer.excluded(Notice("It is empty.", "Write instructions in it to have it sent."))
    opening = markup.opening("project_instructions", path=mount.location(name))
    body = markup.as_written(file.text.strip())
    return replace(layer, text=f"{opening}\n{body}\n</project_instructions>")


def fingerprint(text: str) -> Fingerprint:
    data = text.encode()
    return Fingerprint(bytes=len(data), sha256=hashlib.sha256(data).hexdigest())


def host_layers(settings: Settings) -> list[Layer]:
    return [
        replace(layer, text=markup.defuse(layer.text), flaws=(markup.HIDDEN_TEXT,))
        if markup.has_hidden_text(layer.text)
        else layer
        for layer in _host_layers(settings)
    ]


def _host_layers(settings: Settings) -> list[Layer]:
    text, known = settings.ext_system_prompt, settings.host_prompt_parts
    if not text:
        return []
    parts = None if known is None else _split_host_text(text, known)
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


def _split_host_text(text: str, known: dict[str, Fingerprint]) -> dict[str, str] | None:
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
