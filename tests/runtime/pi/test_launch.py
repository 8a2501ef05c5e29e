import json
import subprocess

import pytest

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
from agent_entry.runtime.pi.catalogue import (
    delisted_models,
    listed_models,
    models_file,
    plain_model,
)
from tests.support.bot import bash, write


def anthropic(model):
    return [{"provider": "anthropic", "model": model}]


@pytest.mark.parametrize("model", ["claude-sonnet-4-5", "claude-sonnet-4-5-20250929"])
def test_a_delisted_model_gets_the_parameters_that_it_used_to(bot, model):
    ran = bot.run(MODEL_CHAIN=anthropic(model))
    body = ran.requests[0].body
    assert (body["model"], body["max_tokens"]) == (model, 64_000)
    assert body["thinking"] == {"type": "enabled", "budget_tokens": 8192, "display": "summarized"}
    assert model not in ran.notices


@pytest.mark.parametrize(("model", "limit"), [("gpt-5", 128_000), ("o3:high", 100_000)])
def test_a_delisted_fallback_keeps_its_limit_its_price_and_the_operators_gateway(bot, model, limit):
    with ScriptedModel(in_order(Step("Gone", status=404), Step("Fine."))) as server:
        providers = server.providers()
        providers["openai"] = {"baseUrl": providers["scripted"]["baseUrl"], "apiKey": "k"}
        chain = [*anthropic("claude-opus-4-8"), {"provider": "openai", "model": model}]
        ran = bot.run_against(server, MODEL_PROVIDERS=providers, MODEL_CHAIN=chain)
    assert (ran.reply, ran.requests[1].body["max_output_tokens"]) == ("Fine.", limit)
    assert (ran.result["usage"]["cost"] > 0, "does not list" in ran.notices) == (True, False)


def test_a_delisted_model_on_azure_goes_to_the_address_in_its_variable(bot):
    with ScriptedModel(in_order(Step("Fine."))) as server:
        url = server.providers()["scripted"]["baseUrl"]
        bot.env |= {"AZURE_OPENAI_BASE_URL": url, "AZURE_OPENAI_API_KEY": "dummy-key"}
        ran = bot.run_against(server, MODEL_CHAIN=[{"provider": "azure", "model": "gpt-5-mini"}])
    assert (ran.reply, ran.result["usage"]["cost"] > 0) == ("Fine.", True)


def test_pi_takes_every_delisted_model_and_lists_none(pi, tmp_path):
    providers = {}
    for name in delisted_models():
        provider, model = name.split("/", 1)
        assert model not in listed_models()[provider].split()
        providers = models_file(providers, provider, model)["providers"]
        providers[provider]["apiKey"] = "k"
    write(tmp_path / "models.json", json.dumps({"providers": providers}))
    env = {"PI_CODING_AGENT_DIR": tmp_path, "PI_OFFLINE": "1", "HOME": tmp_path}
    env |= dict.fromkeys(["CLOUDFLARE_ACCOUNT_ID", "CLOUDFLARE_GATEWAY_ID"], "x")
    table = subprocess.check_output([pi, "--list-models"], env=env, text=True)
    assert set(delisted_models()) <= {"/".join(row.split()[:2]) for row in table.splitlines()}


@pytest.mark.parametrize("model", ["claude-opus-5-6", "claude-sonnet-5-6"])
def test_the_newest_claude_gets_its_own_limit_price_and_thinking(bot, model):
    ran = bot.run(MODEL_CHAIN=anthropic(model))
    body, cost = ran.requests[0].body, ran.result["usage"]["cost"]
    assert (body["max_tokens"] > 8192, body["thinking"]["type"], cost > 0) == (
        True,
        "adaptive",
        True,
    )


def test_azures_old_provider_name_still_works(bot):
    with ScriptedModel(in_order(Step("Fine."))) as model:
        bot.env["MODEL_PROVIDERS"] = {"azure-openai-responses": model.providers("m")["scripted"]}
        bot.env["MODEL_CHAIN"] = [{"provider": "azure-openai-responses", "model": "m"}]
        ran = bot.run_against(model)
    assert (ran.reply, ran.result["usage"]["provider"]) == ("Fine.", "azure-openai-responses")


@pytest.mark.parametrize(
    ("name", "notice"),
    [("claude-opus-4", "to claude-opus-4-8"), ("unheard-of", "pi does not list")],
)
def test_a_model_that_pi_guesses_at_raises_a_notice(bot, name, notice):
    assert notice in bot.run(MODEL_CHAIN=anthropic(name)).notices


@pytest.mark.parametrize(("model", "most"), [("claude-opus-4-8", 1), (" claude-opus-4-8 ", 2)])
def test_the_pi_that_boots_early_is_used_only_if_the_guess_was_right(bot, pi, model, most):
    script = f'#!/bin/sh\nprintf "<%s>" "$@" START >> {bot.workspace}/boots\nexec {pi} "$@"\n'
    (counting := write(bot.root / "pi", script)).chmod(0o755)
    assert bot.run(PI_BIN=counting, MODEL_CHAIN=anthropic(model)).models == ["claude-opus-4-8"]
    # On a busy machine, a wrong guess is killed before it has written its arguments.
    *boots, _ = (bot.workspace / "boots").read_text().split("<START>")
    assert (len(boots) <= most, "<--model><claude-opus-4-8>" in boots[-1]) == (True, True)


def test_tools_get_a_working_browser_path_but_not_our_private_settings(bot):
    browser = write(bot.root / "chrome", "#!/bin/sh\n")
    browser.chmod(0o755)
    env = {
        "CHROME_BINARY": "/no/such/chrome",
        "PUPPETEER_EXECUTABLE_PATH": browser,
        "NOTES": "kept",
    }
    ran = bot.run(
        bash('echo "$CHROME_BINARY,$NOTES,$IO_DIR,$MODEL_PROVIDERS"'), Step("Fine."), **env
    )
    assert ran.tool_results == [f"{browser},kept,,\n"]


def test_the_global_directory_is_only_read_and_no_scratch_files_remain(bot):
    (bot.root / "tmp").mkdir()
    assert bot.run(bash("mktemp"), Step("Fine."), TMPDIR=bot.root / "tmp").reply == "Fine."
    assert [*bot.global_dir.iterdir(), *(bot.root / "tmp").iterdir()] == []


def test_only_a_suffix_after_a_colon_is_a_thinking_level():
    names = ("high", "mistral-medium", "qwen:high", "qwen:off")
    assert [plain_model(name)["reasoning"] for name in names] == [False, False, True, False]
