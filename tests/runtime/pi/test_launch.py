import pytest

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
from agent_entry.runtime.pi.catalogue import plain_model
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
