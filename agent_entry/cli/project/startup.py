"""Find changes to the files that the host loads only at start-up."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agent_entry.cli.project import global_skills
from agent_entry.cli.project.config import LOCAL_ENV, read_bytes, read_text
from agent_entry.cli.project.folder import Folder
from agent_entry.runtime.text import first_few, parse_json

# Relative to the data folder. The companion writes this file.
FILE = "agent-entry/startup.json"
# Only code and text files count, as an extension may also keep logs or a database in its folder.
LOADED_NAMES = r"\.([cm]?[jt]sx?|json|ya?ml|md|txt|sh|py)$"

_VERSION = 1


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
    for copy, skill in global_skills.at_next_start(folder).items():
        extension = folder.extensions[copy.removeprefix("skills/")]
        # The host skips a skill that needs a capability which no model has.
        may_be_left_out = global_skills.needs(extension) and not (folder.global_dir / copy).exists()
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
        for path, file in global_skills.files_in(extension).items():
            key = os.path.join("extensions", name, path)
            if re.search(LOADED_NAMES, key) and not re.search(r"/(\.|node_modules/)", key):
                yield key, file
