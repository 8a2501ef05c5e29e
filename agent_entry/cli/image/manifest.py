"""Hash each file that goes into the image, and compute one digest over those hashes.

build.sh runs this file as a script to label the image, with whatever Python the machine has. So it
imports nothing from the package, and keeps to old syntax.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

LABEL = "agent-entry.files-sha256"

PACKAGE = Path(__file__).resolve().parents[2]
# .dockerignore leaves out the same names.
_LITTER = {"__pycache__", ".DS_Store"}


def belongs(name: str) -> bool:
    return _LITTER.isdisjoint(name.split("/"))


def installed_files(package: Path = PACKAGE) -> dict[str, bytes]:
    """Return the content of each file that the image gets, keyed by its path in the package."""
    shipped = [package / "__init__.py", *package.glob("runtime/**/*")]
    paths = {path.relative_to(package).as_posix(): path for path in shipped}
    return {
        name: path.read_bytes() for name, path in paths.items() if belongs(name) and path.is_file()
    }


def digest(files: Mapping[str, bytes]) -> str:
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    return hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).hexdigest()


if __name__ == "__main__":
    print(f"{LABEL}={digest(installed_files())}")
