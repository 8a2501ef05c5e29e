import pytest

from agent_entry.errors import EntryError
from agent_entry.settings import Leg, Settings


def test_the_defaults_owe_nothing_to_this_processs_environment(monkeypatch):
    monkeypatch.setenv("MODEL", "stray")
    settings = Settings.load({"MODEL_CHAIN": " "})
    assert settings.chain == [Leg(provider="anthropic", model="claude-opus-4-8")]
    assert settings.stall_seconds == 60


def test_each_variable_is_also_read_with_the_prefix():
    settings = Settings.load({"MERCURY_TRACE_RUNS": " True ", "MERCURY_MODEL": "a", "MODEL": "b"})
    assert (settings.trace_runs, settings.model) == (True, "b")


def test_the_hosts_own_denied_list_wins():
    settings = Settings.load({"MERCURY_DENIED_CLIS": "a, b,", "DENIED_CLIS": "c"})
    assert settings.machine.denied == ["a", "b"]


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
    ],
)
def test_a_malformed_value_names_its_variable_but_not_itself(name, value):
    with pytest.raises(EntryError, match=f"setting {name} is malformed") as caught:
        Settings.load({name: value})
    assert "sk-secret" not in str(caught.value)
