"""Where the skills in `global/skills` come from. The host refills that folder at each start."""

from pathlib import Path

from agent_entry.context import kinds
from agent_entry.context.skills import BUILT_IN
from agent_entry.project.folder import Folder

_BY_HAND = {"owner": "operator", "takes_effect": "next run, but a host restart deletes the skill"}


def placed_by_hand(folder: Folder) -> list[Path]:
    found = sorted((folder.global_dir / "skills").glob("*/"))
    return [path for path in found if path.name not in BUILT_IN and not _extension(folder, path)]


def origin(folder: Folder, source: str) -> dict[str, str]:
    """The fields of a block's record that the project's files tell better than a run can."""
    root = folder.global_dir / "skills"
    name, _, inside = source.removeprefix(f"{root}/").partition("/")
    if not (source.startswith(f"{root}/") and inside):
        return {}
    if not (extension := _extension(folder, root / name)):
        return {} if name in BUILT_IN else _BY_HAND
    # Only the extension's code says which of its folders is the skill.
    places = (one / inside for one in (extension, *extension.glob("*/")))
    originals = [place for place in places if place.is_file()]
    original = originals[0] if len(originals) == 1 else extension
    return {"source": str(original), "takes_effect": kinds.EXTENSIONS.takes_effect}


def _extension(folder: Folder, copy: Path) -> Path | None:
    path = folder.extensions_dir / copy.name
    return path if path.is_dir() else None
