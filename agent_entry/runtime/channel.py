"""Read the payload from the host, and write the result back.

This module uses only the standard library, so that even a failed import can be reported.
"""

import json
import os
import re
import stat
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from agent_entry.runtime.atomic import replace_file
from agent_entry.runtime.early_settings import EarlySettings
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.result import Result
from agent_entry.runtime.text import decode, parse_json

MAX_INPUT_BYTES = 32 * 1024 * 1024

# Chat text cannot match: inside a JSON string these quotes would be escaped.
_NONCE = re.compile(rb'"nonce"\s*:\s*"([\w-]{1,64})"')
_SPACE = re.compile(rb'"spaceId"\s*:\s*"[\w-]*"')


class Channel:
    """Uses `input.json` and `result.json` in IO_DIR, or stdin and stdout if IO_DIR is unset."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.io_dir = str(EarlySettings(environ).io_dir or "")
        self._io_mode: int | None = None
        self._nonce = "unknown"
        self._withdrawn = b""

    def receive(self) -> bytes:
        if self.io_dir:
            data = self._read_file(self.io_dir)
        else:
            data = sys.stdin.buffer.read(MAX_INPUT_BYTES + 1)
            # Found without parsing, so that a bad payload is still answered under its own nonce.
            self._nonce = [self._nonce, *map(bytes.decode, _NONCE.findall(data))][-1]
        if len(data) > MAX_INPUT_BYTES:
            raise EntryError("input.json is over 32 MB. Send less history or a shorter message.")
        return data

    def withdraw_input(self) -> None:
        """Blank input.json until the run ends, as it repeats secrets of the environment."""
        if self.io_dir:
            self._withdrawn = self._read_file(self.io_dir)
            # The companion may have yet to read whose run this is.
            space = b"".join(_SPACE.findall(self._withdrawn)[:1])
            self._overwrite_input(space.ljust(len(self._withdrawn)))

    def _overwrite_input(self, data: bytes) -> None:
        # In place, so that it needs no room on a full disk. A tool may have put a link there.
        path, flags = f"{self.io_dir}/input.json", os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        try:
            with open(os.open(path, flags), "wb") as file:
                file.write(data)
        except PermissionError:  # It is the host's, in a folder that is ours.
            replace_file(path, data, durable=False)

    def deliver(self, result: Result) -> None:
        if self.io_dir:
            self._write_file(self.io_dir, result)
            return
        body = {"reply": result["reply"], "usage": result["usage"]} if result["ok"] else result
        marker = f"---MERCURY_CONTAINER_RESULT_{self._nonce}"
        print(f"{marker}_START---\n{json.dumps(body)}\n{marker}_END---", flush=True)

    def _read_file(self, io_dir: str) -> bytes:
        try:
            self._io_mode = stat.S_IMODE(os.stat(io_dir).st_mode)
            with open(os.path.join(io_dir, "input.json"), "rb") as file:
                return file.read(MAX_INPUT_BYTES + 1)
        except OSError as error:
            raise EntryError(
                f"Cannot read input.json in {io_dir} ({error.strerror}). "
                "Check IO_DIR, and the file's owner and mode."
            ) from None

    def _write_file(self, io_dir: str, result: Result) -> None:
        # Landlock does not stop chmod, so the agent may have locked us out.
        if self._io_mode is not None:
            with suppress(OSError):
                os.chmod(io_dir, self._io_mode)
        if self._withdrawn:
            with suppress(OSError):
                self._overwrite_input(self._withdrawn)
        try:
            # The host parses the file as soon as it appears, and then deletes it.
            replace_file(f"{io_dir}/result.json", json.dumps(result).encode(), durable=False)
        except OSError as error:
            raise EntryError(
                f"Cannot write result.json in {io_dir} ({error.strerror}). "
                "Point IO_DIR at a writable folder that holds input.json."
            ) from None


def parse_input(data: bytes) -> Any:
    try:
        return parse_json(decode(data).text)
    except ValueError as error:
        raise EntryError(f"input.json is not valid JSON ({error}). Correct the payload.") from None
