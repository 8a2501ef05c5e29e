import pytest

from agent_entry.runtime.early_settings import PASSED_BY_COMPANION, PASSED_BY_PREVIEW, EarlySettings
from agent_entry.runtime.errors import EntryError
from agent_entry.runtime.settings import Model, Settings


def test_the_defaults_owe_nothing_to_this_processs_environment(monkeypatch):
    monkeypatch.setenv("MODEL", "stray")
    settings = Settings.load({"MODEL_CHAIN": " "})
    assert settings.chain == [Model(provider="anthropic", model="claude-opus-4-8")]
    assert settings.stall_seconds(settings.chain[0]) == 60


def test_each_variable_is_also_read_with_the_prefix():
    settings = Settings.load({"MERCURY_TRACE_RUNS": " True ", "MERCURY_MODEL": "a", "MODEL": "b"})
    assert (settings.trace_runs, settings.model) == (True, "b")


def test_the_hosts_own_denied_list_wins():
    settings = Settings.load({"MERCURY_DENIED_CLIS": "a, b,", "DENIED_CLIS": "c"})
    assert settings.denied == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TRACE_RUNS", "sk-secret"),
        ("MERCURY_TRACE_TTL_DAYS", "-1"),
        ("TRACE_TTL_DAYS", "nan"),
        ("MODEL_CHAIN", '[{"provider": "sk-secret"}]'),
        ("MODEL_CHAIN_CAPABILITIES", "{}"),
        ("MODEL_PROVIDERS", '{"a": {"apiKey": "sk-secret"},}'),
        ("MODEL_RETRY_MAX_PER_LEG", "1.5"),
        ("SPACE_MEMBERS", "sk-secret"),
        ("CONTEXT_DRIFT", "ignore"),
        ("DISABLE_BUBBLEWRAP", "sk-secret"),
        ("MERCURY_AGENT_SECRETS", "sk-secret"),
    ],
)
def test_a_malformed_value_names_its_variable_but_not_itself(name, value):
    with pytest.raises(EntryError, match=f"setting {name} is malformed") as caught:
        Settings.load({name: value})
    assert "sk-secret" not in str(caught.value)


def test_a_run_forgives_only_the_tracing_settings():
    given = {"MERCURY_TRACE_RUNS": "true # note", "TRACE_TTL_DAYS": "a year", "MODEL": "kept"}
    settings, notices = Settings.for_run(EarlySettings(given))
    assert (settings.trace_runs, settings.trace_ttl_days) == (False, float("inf"))
    assert settings.model == "kept"
    assert [str(one).split()[2] for one in notices] == ["MERCURY_TRACE_RUNS", "TRACE_TTL_DAYS"]
    with pytest.raises(EntryError, match="MAX_RUN_TURNS is malformed"):
        Settings.for_run(EarlySettings(given | {"MAX_RUN_TURNS": "0"}))


def test_a_preview_takes_no_secret_and_no_path_of_the_container():
    assert {"AGENT_SECRETS", "PI_BIN"} <= set(PASSED_BY_COMPANION)
    assert {"AGENT_SECRETS", "BOT_USERNAME"} <= set(PASSED_BY_PREVIEW)
    assert not {"API_SECRET", "CALLER_TOKEN", "PI_BIN"} & set(PASSED_BY_PREVIEW)


def test_the_home_of_an_unknown_user_is_a_plain_path():
    machine = EarlySettings({"PI_CODING_AGENT_DIR": "~nobody-here/x"})
    assert machine.global_dir.parts[-2:] == ("~nobody-here", "x")
