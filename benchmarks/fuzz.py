"""Fuzz a reader: `python -m benchmarks.fuzz frontmatter|events|trace|network SECONDS`.

It needs atheris.

A crash, or an input that takes over five seconds, ends the run and is saved in the current folder.
"""

import json
import re
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["agent_entry"]):
    from agent_entry.cli.commands.traces.show import TraceReport
    from agent_entry.cli.traces.read import parse_trace
    from agent_entry.runtime.errors import SettingError
    from agent_entry.runtime.network_policy import NetworkPolicy, address_of, name_of, scope_of
    from agent_entry.runtime.pi.events import EventReader, text_of
    from agent_entry.runtime.prompt import frontmatter
    from agent_entry.runtime.prompt.files import Unreadable
    from agent_entry.runtime.sandbox.network import protocols
    from agent_entry.runtime.text import decode

TRACE = Path(__file__).parents[1] / "tests/fixtures/trace-v1.jsonl"


def read_frontmatter(data):
    with suppress(Unreadable):
        document = frontmatter.parse(decode(data).text)
        for name in document.fields:
            "".join([document.text(name), *document.items(name)]).encode()


def read_events(data):
    whole = list(EventReader().feed(data))
    size, reader = 1 + len(data) % 23, EventReader()
    chunks = (data[start : start + size] for start in range(0, len(data), size))
    assert json.dumps([e for chunk in chunks for e in reader.feed(chunk)]) == json.dumps(whole)
    for event in whole:
        text_of(event.get("content")).encode()


def read_trace(data):
    report = TraceReport.of("fuzz", parse_trace(data))
    json.dumps(report.dump(), allow_nan=False)
    report.page().encode()


def read_network(data):
    """The policy and each parser. No name may pass for one under `*.test` that is not."""
    policy, text = NetworkPolicy.parse({"A": "*.test"}), data.decode(errors="replace")
    with suppress(SettingError):
        rules = NetworkPolicy.parse({"A": text}).rules
        assert NetworkPolicy.parse({"A": ",".join(rule.text for rule in rules)}).rules == rules
    hosts = [text]
    with suppress(ValueError):
        hosts.append(protocols.server_name(data))
    with suppress(ValueError):
        hosts.append(protocols.proxy_request(data).host)
    with suppress(ValueError):
        assert len(protocols.dns_answer(data, hosts.append)) <= len(data)
    for host in hosts:
        if address := address_of(host):
            assert bool(policy.for_address(address, 443)) == (scope_of(address) == "local")
        elif policy.may_resolve(name_of(host), 443):
            assert re.fullmatch(r"[\w.-]+\.test\.?", host, re.ASCII | re.IGNORECASE)


def short(value):
    """Keep a real trace's shape, but not the long texts that would soak up the mutations."""
    if isinstance(value, dict):
        return {name: short(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(short, value[:2]))
    return value[:32] if isinstance(value, str) else value


def trace_seeds():
    lines = [json.dumps(short(json.loads(line))) + "\n" for line in TRACE.read_text().splitlines()]
    return ["".join(lines[start : start + 4]) for start in range(len(lines))]


TARGETS = {
    "frontmatter": (
        read_frontmatter,
        [
            '---\nstatus: active\nkeywords: ["a", b]\nsummary: >\n  Two\n  lines\n---\n# Title\n',
            "---\nname: &a !!str x\ndescription: Use when: asked\ntools:\n  - *a\n  - 'b'\n---\n",
            '---\n? [a]\n: {b: "\\ud83d\\x41"}\n<<: |+2\n  c # d\n%YAML 1.1\n...\n',
        ],
    ),
    "events": (
        read_events,
        [
            '{"type":"message_update","delta":"a"}\n{"type":"x","content":[{"text":"\\ud83d"}]}\r\n',
            '{"type":"message_end","message":{"role":"user","content":"é"}}\n[1e999]\n',
        ],
    ),
    "trace": (read_trace, trace_seeds()),
    "network": (
        read_network,
        [
            "public, *.a.test:993, 10.0.0.0/8, [fd12::1]:80, bücher.test",
            "CONNECT a.test:443 HTTP/1.1\r\n\r\n",
            "GET http://[::ffff:127.0.0.1]:80/a HTTP/1.1\r\nConnection: a\r\n\r\n",
            "id\1\0\0\1\0\0\0\0\0\0\1a\4test\0\0\1\0\1",
            f"\x16\3\1\0\x3e\1\0\0\x3a{'r' * 34}\0\0\2cc\1\0\0\x0f\0\0\0\x0b\0\x09\0\0\6a.test",
        ],
    ),
}

if __name__ == "__main__":
    target, seeds = TARGETS[sys.argv[1]]
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_text(seed)
        atheris.Setup([sys.argv[0], corpus, f"-max_total_time={sys.argv[2]}", "-timeout=5"], target)
        atheris.Fuzz()
