"""Save synthesized speech, only ever inside the workspace."""

import binascii
import os

from agent_entry.errors import EntryError
from agent_entry.mrctl import console


def destination(out: str) -> str:
    """Resolve `..` and symlinks in --out, and check that it names a file inside the workspace."""
    workspace = os.environ.get("SPACE_WORKSPACE") or f"/spaces/{os.environ['SPACE_ID']}"
    root = os.path.realpath(workspace)
    path = os.path.realpath(os.path.join(root, console.to_os(out)))
    # After a loop of links, realpath leaves later links unresolved; a second pass shows that.
    if os.path.commonpath([root, path]) != root or os.path.realpath(path) != path:
        raise EntryError(f"--out must be inside the workspace, {console.from_os(workspace)}")
    if out.endswith("/") or path == root or (os.path.lexists(path) and not os.path.isfile(path)):
        raise EntryError(f"--out must name a regular file, which {out} is not")
    return path


def save(out: str, audio_base64: str, mime_type: str) -> None:
    audio = binascii.a2b_base64(audio_base64, strict_mode=True)
    path = destination(out)  # Again, because links may have changed while the host worked.
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(audio)
    except OSError as error:
        raise EntryError(f"Cannot write {out}: {error.strerror}") from None
    console.tell(f"Wrote {len(audio)} bytes to {console.from_os(path)} ({mime_type})")
