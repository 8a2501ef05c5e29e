"""The class of each error, and the wait that it gets."""

import json

import pytest

from agent_entry.cli.image.scripted import ScriptedModel, Step
from agent_entry.runtime.loop.chain import wait_before_retry
from agent_entry.runtime.loop.failures import (
    RULES,
    Failure,
    FailureKind,
    response_failure,
    rule_for,
)
from agent_entry.runtime.pi.events import Response
from agent_entry.runtime.settings import Model
from tests.support.bot import FIRST, GEMINI, OPUS, SAMPLES, SPARE
from tests.support.host import host_message

LEG = Model(provider="p", model="m")
REPLIES = {
    f"{row['server']}-{row['case']}".replace(" ", "-"): row
    for path in sorted(SAMPLES.glob("provider-errors*.json"))
    for row in json.loads(path.read_text())
}


def replay(name):
    row = REPLIES[name]
    headers = {"retry-after": row["retry_after"]} if row.get("retry_after") else {}
    return Step(status=row["status"], body=row["body"], headers=headers)


def test_every_sample_gets_its_class_through_pi_and_every_rule_has_a_sample(bot):
    with ScriptedModel(lambda request: replay(request.model)) as model:
        ours = model.providers()["scripted"]
        providers = {
            name: ours | {"api": row.get("api", ours["api"]), "models": [{"id": name}]}
            for name, row in REPLIES.items()
        }
        chain = [{"provider": name, "model": name} for name in REPLIES]
        bot.env |= {"MODEL_RETRY_MAX_PER_LEG": 0, "TRACE_RUNS": "on", "MODEL_CHAIN": chain}
        assert bot.run_against(model, MODEL_PROVIDERS=providers).error
    lines = map(json.loads, (bot.io / "trace.jsonl").read_text().splitlines())
    failed = {line["leg"].partition("/")[0]: line for line in lines if line.get("failure")}
    classes = {name: line["failure"] for name, line in failed.items()}
    assert classes == {name: row["class"] for name, row in REPLIES.items()}
    signs = [[], ["wait"], ["spent"], ["overflow"]]
    fitting = ((f, rule_for(f["status"], f["error"], s)) for f in failed.values() for s in signs)
    used = {rule.name for f, rule in fitting if rule.kind.name.lower() == f["failure"]}
    # These two are no provider's reply, and have tests of their own.
    assert [rule.name for rule in RULES if rule.name not in used] == ["disk", "certificate"]


def test_pis_own_tests_of_an_error_work_on_node_too(bot, pi_on_node):
    ran = bot.run(replay("Groq-too-long"), PI_BIN=pi_on_node, MODEL_CHAIN=[FIRST])
    assert ran.error.startswith("Context overflow")


@pytest.mark.parametrize(
    ("model", "fault"),
    [
        (GEMINI, replay("Gemini-per-minute")),
        (FIRST, Step("Slow down", status=429, headers={"retry-after-ms": "1500"})),
        (OPUS, Step("Down", status=503, headers={"retry-after": "1.5"})),
        (GEMINI, Step("Slow down", status=429, headers={"retry-after": "1.5"})),
    ],
    ids=["in-the-body", "in-milliseconds", "on-a-503", "in-geminis-header"],
)
def test_the_wait_that_a_provider_asks_for_is_found(bot, model, fault):
    ran = bot.run(fault, Step("Fine."), MODEL_CHAIN=[model])
    assert ran.reply == "Fine."
    assert ran.requests[1].received - ran.requests[0].received >= 1.5


def waits(failure, *, is_last):
    found = (wait_before_retry(failure, retries, 2, is_last=is_last) for retries in range(99))
    return [wait for wait in found if wait is not None]


@pytest.mark.parametrize(
    ("kind", "asked", "with_a_spare", "as_the_last"),
    [
        (FailureKind.OUTAGE, None, [0.3, 0.6], [1, 2, 4, 8, 16, 16]),
        (FailureKind.RATE_LIMIT, None, [], [1, 2, 4, 8, 16, 16]),
        (FailureKind.OUTAGE, 1, [1, 1], [1] * 6),
        (FailureKind.OUTAGE, 30, [], [30] * 6),
        (FailureKind.CRASH, None, [0.3, 0.6], [0.3, 0.6]),
        (FailureKind.BILLING, None, [], []),
    ],
)
def test_the_last_model_is_the_patient_one(kind, asked, with_a_spare, as_the_last):
    failure = Failure(kind, LEG, retry_after=asked)
    assert waits(failure, is_last=False) == with_a_spare
    assert waits(failure, is_last=True) == as_the_last


@pytest.mark.parametrize("first", [Step("Down", status=500), Step(delay=600)], ids=["500", "slow"])
def test_a_fallback_without_a_key_leaves_the_real_model_as_the_last(bot, first):
    chain = [SPARE, {"provider": "groq", "model": "openai/gpt-oss-20b"}]
    steps = [first] * (1 if first.delay else 2) + [Step("Fine.")]
    ran = bot.run(*steps, MODEL_CHAIN=chain, MODEL_STALL_MS=1000, MODEL_RETRY_MAX_PER_LEG=1)
    assert ran.reply == "Fine."


def test_an_error_keeps_its_own_words_and_no_literal_line_break(bot):
    error = bot.run(replay("Gemini-per-day"), MODEL_CHAIN=[GEMINI]).error
    assert "your current quota, please check your plan and billing details. * Quota" in error
    assert host_message(error) == "billing"
    error = bot.run(Step("Access denied: ETIMEDOUT, overloaded", status=404)).error
    assert error.endswith(": …: …, …ed.")


def test_a_small_window_and_a_missing_key_are_explained(bot):
    server = {"baseUrl": "http://127.0.0.1:9/v1", "api": "openai-completions"}
    server["models"] = [{"id": "first", "contextWindow": 4096}]
    assert "set MERCURY_ANTHROPIC_API_KEY" in bot.run(MODEL_PROVIDERS={"scripted": server}).error
    bot.env["MODEL_CHAIN"] = [FIRST]
    assert '"apiKey": "unused"' in bot.run(MODEL_PROVIDERS={"scripted": server}).error
    error = bot.run(MODEL_PROVIDERS={"scripted": server | {"apiKey": "unused"}}).error
    assert "the window is 4,096 tokens, pi reserves 4,096" in error
    assert "contextWindow" in error


@pytest.mark.parametrize(
    ("error", "status", "retry_after", "kind"),
    [
        (
            "429: Limit reached. Upgrade at https://x.example/settings/billing",
            429,
            None,
            FailureKind.RATE_LIMIT,
        ),
        ("429: Resource has been exhausted (e.g. check quota).", 429, None, FailureKind.RATE_LIMIT),
        ("429: Quota exceeded for this minute", 429, "20", FailureKind.RATE_LIMIT),
        ('429: {"code":"insufficient_quota"}', 429, "20", FailureKind.BILLING),
        (
            "429: Quota exceeded for generate_content_requests_per_minute",
            429,
            None,
            FailureKind.RATE_LIMIT,
        ),
        ("500: Failed to fetch the credit balance", 500, None, FailureKind.OUTAGE),
        ("429: You exceeded your current quota", 429, None, FailureKind.BILLING),
        ("400: cannot parse 'my credit card limit'", 400, None, FailureKind.REJECTED),
        ('{"error":{"code":400,"message":"API key not valid."}}', None, None, FailureKind.BAD_KEY),
        ("OpenAI API error (503): after 401 ms", None, None, FailureKind.OUTAGE),
        ("rate_limit_exceeded: Slow down", 200, None, FailureKind.RATE_LIMIT),
        ("Google prompt blocked: PROHIBITED_CONTENT", None, None, FailureKind.UNUSABLE),
        ("Connection error: refused after 401 ms", None, None, FailureKind.OUTAGE),
        # As the compiled pi words them.
        (
            "ECONNREFUSED: Unable to connect. Is the computer able to access the url?",
            None,
            None,
            FailureKind.OUTAGE,
        ),
        (
            "ECONNRESET: The socket connection was closed unexpectedly.",
            200,
            None,
            FailureKind.OUTAGE,
        ),
        ("Request timed out.: The operation timed out. (23)", None, None, FailureKind.OUTAGE),
        ("Connection error.: getaddrinfo EAI_AGAIN model.test", None, None, FailureKind.OUTAGE),
        (
            "Proxy refused to open a tunnel: 407 Proxy Authentication Required",
            None,
            None,
            FailureKind.OUTAGE,
        ),
    ],
)
def test_an_error_is_classed_by_what_the_provider_meant(error, status, retry_after, kind):
    response = Response("error", error=error, status=status, retry_after=retry_after)
    assert response_failure(LEG, response).kind is kind
