"""The settings that say where pi runs and what confines it.

They are read with the standard library alone, so that pi can boot while Python is still importing
what the other settings need.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from agent_entry.errors import SettingError

PREFIX = "MERCURY_"
IN_IMAGE = Path(__file__).resolve().parent == Path("/app/agent_entry")

_SANDBOXES = ("auto", "bwrap", "landlock", "off")
# The same spellings as pydantic's.
_ON, _OFF = ("1", "on", "t", "true", "y", "yes"), ("0", "off", "f", "false", "n", "no")


@dataclass(frozen=True)
class Machine:
    home: Path
    path: str
    cache_dir: Path
    io_dir: Path | None
    trace_dir: Path | None
    global_dir: Path
    docs_dir: Path
    pi_bin: str
    browsers: tuple[str, ...]
    sandbox: str
    skips_bubblewrap: bool
    denied: list[str]

    @classmethod
    def read(cls, environ: Mapping[str, str]) -> Self:
        def folder(name: str) -> Path | None:
            return Path(value) if (value := variable(environ, name)) else None

        home = folder("HOME") or Path.home()
        browsers = (
            variable(environ, "CHROME_BINARY"),
            variable(environ, "PUPPETEER_EXECUTABLE_PATH"),
        )
        disabled = _choice(environ, "DISABLE_BUBBLEWRAP", _OFF + _ON) in _ON
        return cls(
            home=home,
            path=variable(environ, "PATH") or "/usr/local/bin:/usr/bin:/bin",
            cache_dir=(folder("XDG_CACHE_HOME") or home / ".cache").absolute(),
            io_dir=folder("IO_DIR"),
            trace_dir=folder("TRACE_DIR"),
            global_dir=(folder("PI_CODING_AGENT_DIR") or home / ".pi/agent")
            .expanduser()
            .absolute(),
            docs_dir=folder("DOCS_DIR") or Path("/docs/mercury"),
            pi_bin=variable(environ, "PI_BIN"),
            browsers=tuple(filter(None, browsers)),
            sandbox=_choice(environ, "AGENT_SANDBOX", _SANDBOXES),
            # gVisor is a sandbox already.
            skips_bubblewrap=disabled or variable(environ, "CONTAINER_RUNTIME") == "runsc",
            # The host sets this one with the prefix, so that spelling must win.
            denied=commas(environ.get("MERCURY_DENIED_CLIS") or variable(environ, "DENIED_CLIS")),
        )


def variable(environ: Mapping[str, str], name: str) -> str:
    """Its value under either spelling. A blank variable is an unset one."""
    return environ.get(name, "").strip() or environ.get(PREFIX + name, "").strip()


def pi_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Only what is needed to find and start pi."""
    names = ("HOME", "PATH", "XDG_CACHE_HOME", "PI_BIN")
    return {name: value for name in names if (value := variable(environ, name))}


def commas(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def malformed(environ: Mapping[str, str], name: str, problem: str) -> SettingError:
    bare = name.removeprefix(PREFIX)
    spelt = next((n for n in (name, bare, PREFIX + bare) if environ.get(n, "").strip()), name)
    return SettingError(spelt, problem)


def _choice(environ: Mapping[str, str], name: str, choices: tuple[str, ...]) -> str:
    """The first choice is the default."""
    chosen = variable(environ, name).lower() or choices[0]
    if chosen not in choices:
        raise malformed(environ, name, f"it should be one of {', '.join(choices)}")
    return chosen
