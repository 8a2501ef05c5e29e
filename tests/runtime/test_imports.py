"""Every message pays for each import, so a new one has to be added here on purpose."""

import sys

from tests.support.host_api import StandInHost

PACKAGES = {
    *("agent_entry", "anyio", "landlockpy", "structlog", "yaml", "cython_runtime"),
    *("pydantic", "pydantic_core", "pydantic_settings", "annotated_types", "dotenv"),
    *("typing_extensions", "typing_inspection"),
}
DEAR_STANDARD_MODULES = {"http", "sqlite3", "unittest", "multiprocessing", "xml", "pydoc"}

# As in the image, where these are not installed.
RECORDER = """
import atexit, sys
sys.modules.update(dict.fromkeys(["greenlet", "sniffio", "colorama"]))
before = set(sys.modules)
atexit.register(lambda: open({path!r}, "w").write(" ".join(set(sys.modules) - before)))
"""


def test_a_run_imports_only_what_is_listed(bot):
    record = bot.root / "imported"
    (bot.root / "sitecustomize.py").write_text(RECORDER.format(path=str(record)))
    bot.write(".pi/skills/a/SKILL.md", "---\nname: a\ndescription: Use when: asked\n---\n")
    bot.write("knowledge/episodes/a.md", '---\nstatus: active\nkeywords: ["run"]\n---\n')
    # The relay listens, but nobody asks the host anything.
    with StandInHost({}) as host:
        relayed = {"AGENT_SECRETS": "private", "API_URL": host.url}
        bot.env["CALLER_PERMISSIONS"] = "prompt"
        assert bot.run(PYTHONPATH=bot.root, TRACE_RUNS="on", **relayed).reply

    modules = [name.split(".") for name in record.read_text().split()]
    top = {parts[0] for parts in modules if not parts[0].startswith("_")}
    assert "pydantic" in top
    assert top - sys.stdlib_module_names <= PACKAGES
    assert not top & DEAR_STANDARD_MODULES
    of_the_operator = {
        parts[2] for parts in modules if parts[:2] == ["agent_entry", "cli"] and parts[2:]
    }
    assert of_the_operator == {"main"}
