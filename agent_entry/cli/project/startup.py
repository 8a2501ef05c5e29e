"""What the host does only at start-up, and which changes are waiting for it.

At each start the host loads its settings and extensions, and refills `global/skills` from them.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agent_entry.cli.project.config import LOCAL_ENV, read_bytes, read_text
from agent_entry.cli.project.folder import Folder
from agent_entry.runtime.prompt import kinds
from agent_entry.runtime.prompt.skills import BUILT_IN
from agent_entry.runtime.text import first_few, parse_json

_BY_HAND = {"owner": "operator", "takes_effect": "next run, but a host restart deletes the skill"}
# A `.skill()` call that is not commented out, and its argument if that is a string literal.
_SKILL_CALL = re.compile(r"""^(?:(?!//)[^*\n])*?\.skill\(\s*(?:(["'`])([^"'`$]+)\1\s*\))?""", re.M)
_REQUIRES_CALL = re.compile(r"^(?:(?!//)[^*\n])*?\.requires\(\s*\[([^]]*)\]", re.M)
# The variable, or the constant that holds its name, in a `.connection()` call.
_LITTER = re.compile(r"\.git(keep)?|node_modules|__pycache__|\.DS_Store|\..+\.swp|.+~")
_CREDENTIAL = re.compile(
    r"""^(?:(?!//)[^*\n])*?\.connection\([\s\S]*?\bcredential\w*:\s*["'`]?(\w+)""", re.M
)
_CLI_CALL = re.compile(
    r"""^(?:(?!//)[^*\n])*?\.cli\(\s*\{(?:[^{}]|\$\{[^{}]*\})*?\bname:\s*["'`]([\w.+-]+)["'`]""",
    re.M,
)
_USUAL_FOLDER = "skill"

# Relative to the data folder. The companion writes this file.
FILE = "agent-entry/startup.json"
# Only code and text files count, as an extension may also keep logs or a database in its folder.
LOADED_NAMES = r"\.([cm]?[jt]sx?|json|ya?ml|md|txt|sh|py)$"

_VERSION = 1


def hand_placed_skills(folder: Folder) -> list[Path]:
    found = sorted((folder.global_dir / "skills").glob("*/")) if folder.hosted else []
    return [p for p in found if p.name not in BUILT_IN and p.name not in folder.extensions]


def skills_at_next_start(folder: Folder) -> dict[str, Path | None]:
    """Return the extensions' skills that differ from their copies in the global folder.

    Each key is the copy's path in that folder. The host refreshes the copies at its next start, and
    None stands for a copy that it will delete.
    """
    differing: dict[str, Path | None] = {}
    for name, extension in folder.extensions.items():
        copy = _contents(folder.global_dir / "skills" / name) if folder.hosted else {}
        if folder.hosted and not copy and _lacks_credential(folder, extension):
            continue
        if skill := _skill_of(extension):
            if _contents(skill) != copy:
                differing[f"skills/{name}"] = skill
        elif copy and _has_no_skill(extension):
            differing[f"skills/{name}"] = None
    return differing


def extension_needs(extension: Path) -> list[str]:
    """Return the model capabilities that an extension's code requires."""
    calls = (_REQUIRES_CALL.search(read_text(code)) for code in extension.glob("*.[jt]s"))
    return [need for call in calls if call for need in re.findall(r"\w+", call[1])]


def extension_programs(folder: Folder) -> dict[str, str]:
    """Map each program that the host should add to the image to the extension that declares it."""
    return {
        program: name
        for name, extension in folder.extensions.items()
        if not _lacks_credential(folder, extension)
        for code in sorted(extension.glob("*.[jt]s"))
        for program in _CLI_CALL.findall(read_text(code))
    }


def skill_origin(folder: Folder, source: str) -> dict[str, str]:
    """Return corrections to a layer's record, for a source that is a global skill or an extension.

    The project's files show the true source, owner and time of effect, which a run cannot see.
    """
    at_restart = {"takes_effect": kinds.EXTENSIONS.takes_effect}
    if any(source.startswith(f"{path}/") for path in folder.extensions.values()):
        return at_restart
    root = folder.global_dir / "skills"
    name, _, inside = source.removeprefix(f"{root}/").partition("/")
    if not (source.startswith(f"{root}/") and inside):
        return {}
    if not (extension := folder.extensions.get(name)):
        return {} if name in BUILT_IN else _BY_HAND
    places = (one / inside for one in (extension, *extension.glob("*/")))
    originals = [place for place in places if place.is_file()]
    if skill := _skill_of(extension):
        originals = [skill / inside]
    return at_restart | {"source": str(originals[0] if len(originals) == 1 else extension)}


def files_in(folder: Path) -> dict[str, Path]:
    """Return a folder's files by relative path, without those that tools leave in it."""
    found: dict[str, Path] = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not _LITTER.fullmatch(name)]
        names[:] = [name for name in names if not _LITTER.fullmatch(name)]
        found |= {os.path.relpath(Path(parent, name), folder): Path(parent, name) for name in names}
    return dict(sorted(found.items()))


def _lacks_credential(folder: Folder, extension: Path) -> bool:
    """Whether the host skips an extension, as the credential of its connection is unset."""
    code = "\n".join(map(read_text, sorted(extension.glob("*.[jt]s"))))
    if not (found := _CREDENTIAL.search(code)):
        return False
    constant = re.search(rf"""\b{found[1]}\s*=\s*["'`](\w+)""", code)
    return not folder.config.variables.get(constant[1] if constant else found[1], "").strip()


def _skill_of(extension: Path) -> Path | None:
    """Return an extension's skill folder, which only the extension's code names."""
    if not (call := _skill_call(extension)):
        return None
    skill = Path(os.path.normpath(extension / (call[2] or _USUAL_FOLDER)))
    return skill if skill.is_dir() else None


def _has_no_skill(extension: Path) -> bool:
    """For an extension with no known skill folder: whether its code shows that it has none."""
    if call := _skill_call(extension):
        return bool(call[2])
    files = files_in(extension)
    return "index.ts" in files and not any("SKILL.md" in name for name in files)


def _skill_call(extension: Path) -> re.Match[str] | None:
    code = sorted(extension.glob("*.[jt]s"), key=lambda path: path.stem != "index")
    return next(filter(None, (_SKILL_CALL.search(read_text(path)) for path in code)), None)


def _contents(folder: Path) -> dict[str, bytes]:
    return {name: read_bytes(path) for name, path in files_in(folder).items()}


class Waiting(NamedTuple):
    file: Path
    cause: str


def loaded(folder: Folder) -> dict[str, str] | None:
    """Return the file hashes from the host's last start, or None if no companion recorded them."""
    with suppress(ValueError):
        match parse_json(read_text(folder.data_dir / FILE)):
            case {"version": version, "files": dict(files)} if version == _VERSION:
                # If the companion has been removed, its record is from some earlier start.
                return files if folder.has_companion else None
    return None


def waiting(folder: Folder | None) -> list[Waiting]:
    if folder is None or folder.is_new:
        return []
    found = [] if (hashes := loaded(folder)) is None else list(_changed(folder, hashes))
    for copy, skill in skills_at_next_start(folder).items():
        extension = folder.extensions[copy.removeprefix("skills/")]
        # The host skips a skill that needs a capability which no model has.
        may_be_left_out = extension_needs(extension) and not (folder.global_dir / copy).exists()
        if not may_be_left_out and extension not in dict(found):
            cause = (
                f"Runs get {folder.global_dir / copy}, which the next start replaces or deletes."
            )
            found.append(Waiting(skill or extension, cause))
    return found


def _changed(folder: Folder, hashes: dict[str, str]) -> Iterator[Waiting]:
    config = folder.config
    settings = {
        ".env": config.env_file,
        LOCAL_ENV: config.env_file.with_name(LOCAL_ENV),
        "mercury.yaml": config.yaml_file,
        "profile": folder.profile_file,
    }
    paths = settings | dict(_extension_files(folder))
    today = {
        key: hashlib.sha256(read_bytes(path)).hexdigest()
        for key, path in paths.items()
        if path.is_file()
    }
    differing = {key for key in today.keys() | hashes if today.get(key) != hashes.get(key)}
    if config.from_env.get("CONFIG_FILE") and config.get("CONFIG_FILE").lower() in ("", "none"):
        differing.discard("mercury.yaml")
    by_extension: dict[str, list[str]] = {}
    for key in sorted(differing):
        if key in settings:
            how = "removed" if key not in today else "changed" if key in hashes else "added"
            yield Waiting(settings[key], f"It was {how} after the host started.")
        else:
            name, _, path = key.removeprefix("extensions/").partition("/")
            by_extension.setdefault(name, []).append(path)
    for name, files in by_extension.items():
        cause = f"This extension changed after the host started: {first_few(files, 5)}."
        yield Waiting(folder.extensions_dir / name, cause)


def _extension_files(folder: Folder) -> Iterator[tuple[str, Path]]:
    for name, extension in folder.extensions.items():
        for path, file in files_in(extension).items():
            key = os.path.join("extensions", name, path)
            if re.search(LOADED_NAMES, key) and not re.search(r"/(\.|node_modules/)", key):
                yield key, file
