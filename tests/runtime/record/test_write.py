"""What a real run leaves in its trace."""

import json
import os
import resource
import shutil
import stat
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_entry.cli.image.scripted import ScriptedModel, Step
from agent_entry.cli.traces.read import read_trace, record_of
from agent_entry.cli.traces.recorded import layers_from
from agent_entry.cli.traces.spans import spans
from agent_entry.runtime.prompt.layers import render
from agent_entry.runtime.record.trace import timestamp
from tests.support.bot import AGENT_ENTRY, FIRST, OPUS, SPARE, Bot, bash, by_model, numbered, write
from tests.support.people import assert_nothing_is_lost, call_json

DAY = 86_400
A_TRACE = '{"v":1,"ts":"2026-01-01T00:00:00.000+00:00","event":"run"}\n'


@pytest.fixture(autouse=True)
def trace(bot):
    bot.env |= {"TRACE_RUNS": "true", "TRACE_DIR": bot.traces, "CONTAINER_NAME": "this-run"}
    return bot.traces / "this-run.jsonl"


def misfits(line):
    """Name the fields of a line that the schema does not know, or would drop or change."""
    read = record_of(line).model_dump(by_alias=True, exclude_unset=True)
    read = json.loads(json.dumps(read, default=timestamp)) | {"v": 1}
    return [name for name in line if name not in read or read[name] != line[name]]


def events(path, name=None):
    """Return a trace's lines, each of which must fit the schema exactly."""
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    assert [(line["event"], name) for line in lines for name in misfits(line)] == []
    return [line for line in lines if name in (None, line["event"])]


def test_a_field_that_does_not_fit_the_schema_is_noticed():
    line = {"v": 1, "event": "response", "text": "Hi", "status": "404 Gone", "colour": "red"}
    assert misfits(line | {"usage": {"inputTokens": -1}}) == ["status", "colour", "usage"]


def test_a_run_is_recorded_in_order_and_in_private(bot, trace):
    bot.payload["prompt"] = "שלום\u2028world"
    ran = bot.run(bash("echo hi"), Step("Fine."))
    lines = events(trace)
    order = ["run", "context", "request", "response", "tool", "tool", "response", "result"]
    assert [line["event"] for line in lines] == order
    assert {line["v"] for line in lines} == {1}
    assert (lines[5]["arguments"], lines[5]["result"]) == ({"command": "echo hi"}, "hi\n")
    assert lines[6]["usage"]["inputTokens"] == ran.requests[1].input_tokens
    assert lines[-1].items() >= ran.result.items()
    assert "שלום" in trace.read_text()
    assert (stat.S_IMODE(trace.stat().st_mode), stat.S_IMODE(bot.traces.stat().st_mode)) == (
        0o600,
        0o700,
    )


def test_everything_that_is_written_is_read_back(bot, trace):
    """The first model has no tools and fails. The second starts two subagents and writes a file."""
    bot.write_global("agents/scout.md", "---\nname: scout\ndescription: d\n---\nYou scout.")
    for number in range(203):
        bot.write(f"knowledge/episodes/{number}.md", "No header.")
    calls = [("subagent", {"agent": "scout", "task": task}) for task in ("North", "South")]

    def script(request):
        if request.model == "first":
            return Step("Gone", status=404)
        if "You scout." in request.system:
            return Step("Lit.")
        if request.tool_results:
            return Step("North.", reasoning="Both are lit.", cache_read_tokens=900)
        return Step(tools=[*calls, ("write", {"path": "MEMORY.md", "content": "North is lit."})])

    ran = bot.run(script=script, MODEL_CHAIN=[FIRST | {"tools": False}, OPUS])
    shown = call_json("traces", "show", trace)
    assert_nothing_is_lost(events(trace), shown)
    assert ran.result["usage"].items() <= shown["result"]["usage"].items()
    assert (shown["attempts"], shown["unlisted"]) == (2, {"episode": 3})
    assert shown["replay"]["payload"]["prompt"] == shown["run"]["message"] == bot.payload["prompt"]
    assert shown["result"]["changed"] == ["MEMORY.md"]
    assert shown["turns"][-1]["cache_read_measured"] == 900
    assert shown["events"][-2]["reasoning"] == "Both are lit."

    assert shown["system"] == ran.requests[1].system != ran.requests[0].system
    assert render(layers_from(shown["blocks"])).system == ran.requests[1].system
    assert render(layers_from(shown["first_blocks"])).system == ran.requests[0].system

    spans_by_key = {span.key: span for span in spans("name", read_trace(trace))}
    tasks = [
        (span.content["gen_ai.input.messages"], spans_by_key[span.parent].content)
        for span in spans_by_key.values()
        if span.subject == "scout"
    ]
    assert sorted(("North" in asked, "North" in str(call)) for asked, call in tasks) == [
        (False, False),
        (True, True),
    ]


@pytest.mark.parametrize(
    ("chain", "override"),
    [([OPUS, SPARE], "true"), ([FIRST, OPUS], "false")],
    ids=["to-openai", "to-anthropic"],
)
def test_traced_prompts_equal_what_the_server_received(bot, trace, override, chain):
    bot.write_global("agents/worker.md", "---\nname: worker\ndescription: d\n---\nYou work.")
    bot.payload["prompt"] = "  Spaces at both ends \ufeff\n"
    call = Step(tools=[("subagent", {"agent": "worker", "task": "Count"})])
    steps = Step("", status=404), call, Step("Three."), Step("", status=500), Step("Fine.")
    ran = bot.run(*steps, MODEL_CHAIN=chain, OVERRIDE_PI_SYSTEM_PROMPT=override)
    first, fallback, child, _, resumed = ran.requests
    assert [
        (t["system"], [t["user"], *t["follow_ups"]], t["tools"]) for t in events(trace, "request")
    ] == [
        (sent.system, sent.user_messages, sent.body["tools"])
        for sent in (first, fallback, child, resumed)
    ]
    assert [t["subagent"] for t in events(trace, "request")] == [None, None, "worker#1", None]
    layers = events(trace, "context")[0]["blocks"]
    assert first.user == "\n\n".join(layer["text"] for layer in layers if layer["prompt"] == "user")


@pytest.mark.parametrize(
    "api", ["openai-responses", "google-generative-ai", "mistral-conversations"]
)
def test_prompts_are_found_in_other_providers_requests_too(bot, trace, api):
    with ScriptedModel(lambda _request: Step("Not spoken here", status=400)) as model:
        providers = {"scripted": model.providers("first")["scripted"] | {"api": api}}
        ran = bot.run_against(model, MODEL_PROVIDERS=providers, MODEL_CHAIN=[FIRST])
    (traced,), received = events(trace, "request"), json.dumps(ran.requests[0].body)
    assert "## Memory" in traced["system"]
    assert traced["user"].startswith("<caller")
    assert all(json.dumps(traced[prompt]) in received for prompt in ("system", "user"))
    assert events(trace, "context")[0]["blocks"][0]["id"] == "tool.read"


def test_arguments_too_deep_to_trace_do_not_fail_the_run(bot):
    deep = json.loads("[" * 600 + "]" * 600)
    assert (
        bot.run(Step(tools=[("bash", {"command": "true", "x": deep})]), Step("Fine.")).reply
        == "Fine."
    )


def test_a_failure_is_recorded_with_what_was_done_next(bot, trace):
    script = by_model(spare=[Step("Bad key", status=401)], others=[Step("Down", status=500)])
    bot.run(script=script, MODEL_CHAIN=[OPUS, SPARE], MODEL_RETRY_MAX_PER_LEG=1)
    assert [
        (line["failure"], line["status"], line["action"]) for line in events(trace, "response")
    ] == [
        ("outage", 500, "retry"),
        ("outage", 500, "next_leg"),
        ("authentication", 401, "fail"),
    ]


def test_a_run_that_never_reaches_a_model_is_recorded_too(bot, trace):
    bot.payload["callerRole"] = "member"
    bot.run(PERSONA_EXCLUSIVE="true")
    bot.payload = b"{"
    bot.run()
    assert [line["event"] for line in events(trace)] == ["run", "context", "result", "result"]


def test_with_tracing_off_nothing_is_written(bot):
    assert bot.run(TRACE_RUNS=None).reply
    assert bot.run(TRACE_RUNS=None, TRACE_DIR=None).reply
    assert list(bot.root.rglob("*.jsonl")) == []


def test_without_a_directory_it_appends_to_the_companions_file(bot):
    prepared = write(bot.io / "trace.jsonl", A_TRACE.strip())
    os.link(prepared, bot.root / "kept.jsonl")
    bot.run(TRACE_DIR=None)
    assert [line["event"] for line in events(bot.root / "kept.jsonl")][:3] == [
        "run",
        "run",
        "context",
    ]


def test_secrets_are_masked_and_ordinary_values_are_not(bot, trace):
    secrets = {"NOTES_TOKEN": 'tok"en/é-12345', "DB_PASSWORD": "hunter2hunter2"}
    only_in_payload = "payload-secret-1"
    config = json.dumps({"nested": [{"apiKey": "inner-key-123", "region": "europe-west"}]})
    bot.payload["extraEnv"] = {"MAIL_SESSION": only_in_payload, "NOTES_DIR": "ordinary-notes"}
    bot.env |= secrets | {"CONFIG": config, "MERCURY_EXT_SYSTEM_PROMPT": "Cite the note's title."}
    as_json = "python -c 'import json, os; print(json.dumps(dict(os.environ)))'"
    command = f"env; {as_json}; echo {only_in_payload} ordinary-notes"
    ran = bot.run(bash(command), Step("It is hunter2hunter2."))
    assert ran.reply == "It is [redacted]."
    assert "inner-key-123" in ran.tool_results[0]
    written = trace.read_text()
    assert [s for s in ("-12345", "hunter2", only_in_payload, "inner-key") if s in written] == []
    assert all(
        text in written for text in ("ordinary-notes", "europe-west", "Cite the note's title.")
    )


def test_a_tool_result_is_redacted_before_it_is_clipped_but_a_prompt_is_whole(bot, trace):
    bot.write_global("agents/worker.md", "---\nname: worker\ndescription: d\n---\n")
    bot.payload["prompt"] = "word " * 40_000 + "end"
    call = Step(tools=[("subagent", {"agent": "worker", "task": "Talk"})])
    bot.run(call, Step(numbered("my-secret-value", 9000)), Step("Fine."), A_KEY="my-secret-value")
    result = events(trace, "tool")[1]["result"]
    assert 60_000 < len(result.encode()) <= 65_536
    assert "my-" not in result
    assert events(trace, "request")[0]["user"].endswith(bot.payload["prompt"])


@pytest.mark.parametrize("fault", ["not-a-folder", "fifo", "link"])
def test_a_trace_that_cannot_be_opened_does_not_fail_the_run(bot, trace, fault):
    other = write(bot.root / "other", "untouched")
    if fault == "not-a-folder":
        bot.env["TRACE_DIR"] = other / "traces"
    else:
        bot.traces.mkdir()
        os.mkfifo(trace) if fault == "fifo" else trace.symlink_to(other)
    ran = bot.run()
    assert (ran.reply, other.read_text()) == ("Fine.", "untouched")
    assert "trace cannot be written" in ran.notices


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_running_out_of_room_does_not_fail_the_run(bot, trace):
    def script(_request):
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (trace.stat().st_size + 10,) * 2)
        return Step("Fine.")

    with ScriptedModel(script) as model:
        process = bot.start(model)
        ran = bot.finish(process, model)
    assert ran.reply == "Fine."
    assert "trace cannot be written" in ran.notices


def test_a_trace_that_fills_the_io_directory_gives_way_to_the_result(bot):
    small = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    mount = 'mount -t tmpfs -o size=64k none "$IO_DIR"'
    if (
        not shutil.which("unshare")
        or subprocess.run([*small, mount], env=bot.environ(), capture_output=True).returncode
    ):
        pytest.skip("a small file system cannot be mounted here")
    bot.payload["prompt"], reply = "word " * 2000, numbered("שלום", 400) + "."
    script = f'{mount}; cat > "$IO_DIR/input.json"; "$0"; cat "$IO_DIR/result.json"'
    with ScriptedModel(lambda _request: Step(reply)) as model:
        done = subprocess.run(
            [*small, script, AGENT_ENTRY],
            env=bot.environ(model, TRACE_DIR=None, AGENT_SANDBOX="off"),
            input=json.dumps(bot.payload),
            capture_output=True,
            text=True,
        )
    assert "The trace was cut short" in done.stderr
    assert json.loads(done.stdout)["reply"] == reply


def test_twenty_runs_at_once_lose_nothing(bot, pi):
    def run(number):
        other = Bot(bot.root / str(number), pi, bot.env["AGENT_SANDBOX"])
        other.program = False
        other.payload |= {"prompt": f"message {number}", "nonce": f"{number:016}"}
        other.env |= {"TRACE_RUNS": "true", "TRACE_DIR": bot.traces}
        return other.run(script=lambda request: Step(request.user.rpartition("\n")[2])).reply

    with ThreadPoolExecutor(20) as pool:
        replies = list(pool.map(run, range(20)))
    traces = [events(path) for path in bot.traces.iterdir()]
    assert sorted(lines[-1]["reply"] for lines in traces) == sorted(replies)
    assert {len(lines) for lines in traces} == {5}


def aged(path, days, content=A_TRACE):
    os.utime(write(path, content), (time.time() - days * DAY,) * 2)
    return path.name


@pytest.mark.parametrize("tracing", ["true", "false"])
def test_only_traces_past_seven_days_are_removed(bot, trace, tracing):
    aged(bot.traces / "old.jsonl", 7.1)
    aged(bot.traces / "mercury-lab-1798188122469-1.jsonl", 7.1, content="")
    kept = {
        aged(bot.traces / "recent.jsonl", 6.9),
        aged(bot.traces / "notes.txt", 99),
        aged(bot.traces / "data.jsonl", 99, content='{"rows": 1}\n'),
    }
    bot.run(TRACE_RUNS=tracing)
    assert set(os.listdir(bot.traces)) - {trace.name} == kept


def test_a_relative_directory_lies_in_the_workspace_with_a_notice(bot):
    ran = bot.run(TRACE_DIR="traces")
    assert events(bot.workspace / "traces/this-run.jsonl", "result")
    assert "later runs" in ran.notices


def test_the_agent_cannot_link_that_directory_elsewhere(bot):
    old = aged(bot.traces / "old.jsonl", 99)
    (bot.workspace / "traces").symlink_to(bot.traces)
    assert "leads out of the workspace" in bot.run(TRACE_DIR="traces").notices
    assert os.listdir(bot.traces) == [old]
