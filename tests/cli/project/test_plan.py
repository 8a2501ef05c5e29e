import json
from datetime import UTC, datetime

import pytest

from agent_entry.cli.project import Project, example
from agent_entry.cli.project.environment import passed_by_host
from agent_entry.runtime.errors import UsageError
from agent_entry.runtime.payload import ALL_PERMISSIONS, MEMBER_PERMISSIONS
from agent_entry.runtime.prompt.layers import join
from agent_entry.runtime.prompt.snapshot import take_snapshot
from agent_entry.runtime.settings import Model
from tests.support.project import GLOBAL, MAIN

PROFILE = ".mercury/active-profile.json"


def layers(launch):
    snapshot = take_snapshot(launch.inputs, datetime.now(UTC), 300)
    return {layer.id: layer for layer in snapshot.rules + snapshot.user}


def chat(club, *roles):
    club.sql("DELETE FROM messages")
    rows = [(number, role, f"{role[0]}{number}") for number, role in enumerate(roles, 1)]
    club.sql("INSERT INTO messages VALUES (?, 'main', ?, ?, 1772474400000)", *rows)


def history(club, **request):
    return [row["content"] for row in club.launch(**request).payload["messages"]]


def test_a_preview_equals_a_real_run_apart_from_its_paths(club, bot):
    launch = club.lend_to(bot)
    ran = bot.run(**launch.environ)
    expected = layers(launch)
    system = ran.system.replace(str(club.root / GLOBAL), "/home/mercury/.pi/agent")
    assert join(expected.values(), "system") in system.replace(
        str(club.root / MAIN), "/spaces/main"
    )
    after_clock = join(expected.values(), "user").partition("</run_budget>")[2]
    assert "Footbridge closure" in after_clock
    assert ran.user.partition("</run_budget>")[2] == after_clock


def test_the_example_shows_a_matching_episode_and_has_the_file_to_read(club):
    found = layers(club.launch(caller=example.CALLER, message=example.MESSAGE))
    episodes = [layer.sent for name, layer in found.items() if name.startswith("episode.")]
    assert episodes == [True, False, False]
    assert "Park Loop" in (club.root / MAIN / example.FILE_TO_READ).read_text()


@pytest.mark.parametrize(
    ("caller", "role"),
    [("system", "system"), ("example:cleo", "admin"), ("example:ben", "coach"), ("new", "member")],
)
def test_a_configured_admin_beats_the_stored_role(club, caller, role):
    club.write(".env", "MERCURY_ADMINS=someone, example:cleo")
    club.sql("UPDATE space_roles SET role = 'coach' WHERE platform_user_id = 'example:ben'")
    assert club.launch(caller=caller).payload["callerRole"] == role


def test_permissions_come_from_the_space_then_the_profile_then_the_defaults(club):
    def held(caller="example:ben"):
        found = club.launch(caller=caller).inputs.caller
        return found.permissions, found.permissions_source

    club.write(PROFILE, '{"memberPermissions": null}')
    assert held() == (MEMBER_PERMISSIONS, "role defaults")
    club.configure("role.member.permissions", "prompt, stop", by="dm-auto-space")
    assert held() == (("prompt", "stop"), "space_config role.member.permissions")
    club.write(PROFILE, '{"memberPermissions": ["clear"]}')
    assert held() == (
        ("clear", "media.receive", "media.send"),
        "memberPermissions in active-profile.json",
    )
    club.write(PROFILE, '{"memberPermissions": ["clear", "media.send"]}')
    assert held()[0] == ("clear", "media.send")
    club.configure("role.member.permissions", "")
    assert held() == ((), "space_config role.member.permissions")
    assert held("example:ada") == (ALL_PERMISSIONS, "role defaults")


def test_the_default_caller_is_an_ordinary_member_and_is_named(club):
    spec = club.launch()
    assert spec.inputs.caller.id == "example:ben"
    assert "No caller was named, so this is a message from example:ben" in str(spec.notices[0])
    assert "example:cleo" in str(club.launch(caller="Cleo").notices[0])


def test_a_task_runs_as_its_creator(club):
    payload = club.launch(None, task=1).payload
    assert (payload["spaceId"], payload["callerId"]) == ("main", "example:ada")
    assert payload["prompt"].startswith("Post the route")
    assert "authorName" not in payload
    with pytest.raises(UsageError, match=r"no task 9\. .* 1 \(weekly-plan, in main\)"):
        club.launch(None, task=9)
    with pytest.raises(UsageError, match="belongs to the space 'main'"):
        club.launch("committee", task=1)


def test_the_window_counts_user_turns(club):
    chat(club, "user", "assistant", "user", "assistant", "assistant", "user")
    club.configure("context.window_size", "2")
    assert history(club) == ["u3", "a4", "a5", "u6"]


def test_the_window_looks_at_five_rows_a_turn(club):
    chat(club, "user", *["assistant"] * 6)
    club.configure("context.window_size", "1")
    assert history(club) == ["a3", "a4", "a5", "a6", "a7"]


def test_the_default_window_is_the_projects_or_ten(club):
    chat(club, *["user"] * 12)
    club.sql("DELETE FROM space_config WHERE key = 'context.window_size'")
    assert len(history(club)) == 10
    club.write("mercury.yaml", "context:\n  window_size: 3\n")
    assert history(club) == ["u10", "u11", "u12"]


def pushed_out(club, **request):
    return [text for text in map(str, club.launch(**request).notices) if "pushed" in text]


def test_overheard_messages_push_turns_out_and_a_notice_counts_them(club):
    chat(club, *["user"] * 5, *["ambient"] * 45)
    assert (len(history(club)), pushed_out(club)) == (50, [])
    chat(club, *["user"] * 5, *["ambient"] * 49)
    assert history(club)[:2] == ["u5", "a6"]
    assert "pushed 4 earlier turns out" in pushed_out(club)[0]


def test_overheard_messages_before_the_windows_first_turn_are_cut(club):
    chat(club, "ambient", "user", "ambient")
    club.configure("context.window_size", "1")
    assert history(club) == ["u2", "a3"]


def test_on_a_later_host_overheard_messages_have_a_budget_of_their_own(club):
    chat(club, "user", *["ambient"] * 40)
    club.configure("context.window_size", "1")
    later = {"host_version": (0, 16)}
    assert history(club, **later) == ["u1", *(f"a{number}" for number in range(12, 42))]
    assert pushed_out(club, **later) == []


def test_a_row_carries_its_attachments(club):
    club.sql("ALTER TABLE messages ADD attachments")
    club.sql("UPDATE messages SET attachments = ? WHERE id = ?", ('[{"path": "a"}]', 1), ("[", 2))
    rows = club.launch().payload["messages"]
    assert [row.get("attachments") for row in rows] == [[{"path": "a"}], None, None, None]


@pytest.mark.parametrize("asked", [{}, {"task": 1}])
def test_a_given_history_replaces_the_stored_one(club, asked):
    assert history(club, history=[], **asked) == []
    assert history(club, history=[{"role": "user", "content": "Hi"}], **asked) == ["Hi"]


@pytest.mark.parametrize(("mode", "others"), [("all", {"NOTES_DIR": "n"}), ("claimed", {})])
def test_the_host_passes_provider_keys_in_both_modes_and_never_its_own(club, mode, others):
    club.write("mercury.yaml", f"agent: {{env_passthrough: {mode}}}")
    lines = ["GROQ_API_KEY=k", "NOTES_DIR=n", "API_SECRET=s", "CHAT_API_KEY=c", "IO_DIR=/io"]
    club.write(".env", "".join(f"MERCURY_{line}\n" for line in lines) + "BARE=b")
    assert passed_by_host(Project.open(club.root)) == {"GROQ_API_KEY": "k"} | others


@pytest.mark.parametrize("boundaries", [(2, 1), (1, 2), (2, None)])
def test_history_starts_after_the_later_boundary(club, boundaries):
    chat(club, "user", "ambient", "user")
    club.sql("INSERT INTO chat_state VALUES ('main', ?, ?)", boundaries)
    assert history(club) == ["u3"]


def test_clear_mode_has_no_history(club):
    club.configure("context.mode", "clear")
    assert history(club) == []


def test_a_spaces_model_replaces_the_chain(club):
    club.write(
        "mercury.yaml", "model: {provider: a, model: b, fallback_provider: c, fallback: 'd:7b'}"
    )
    assert list(map(str, club.launch().inputs.settings.chain)) == ["a/b", "c/d:7b"]
    club.configure("model.active", "c:d:7b")
    assert list(map(str, club.launch().inputs.settings.chain)) == ["c/d:7b"]


def test_secrets_stay_in_the_env_file(club):
    club.write(".env", "MERCURY_ANTHROPIC_API_KEY=hunter2\nMERCURY_API_SECRET=hunter2\n")
    launch = club.launch()
    assert "hunter2" not in json.dumps([launch.environ, launch.payload])


def test_a_member_list_too_long_to_pass_is_partial_except_for_who_may_ask(club):
    rows = [(f"example:{number}", "A runner") for number in range(3000)]
    club.sql("INSERT INTO space_roles VALUES ('main', ?, ?, 'member', 0)", *rows)
    assert 'partial="true"' in layers(club.launch(caller="example:ben"))["members"].text
    assert len(club.launch(caller="example:ada").inputs.roster.members) == 3003


@pytest.mark.parametrize("name", ["mercury.yml", "conf/bot.yaml"])
def test_the_settings_and_the_data_may_lie_elsewhere(club, name):
    (club.root / "mercury.yaml").unlink()
    (club.root / ".mercury").rename(club.root / "data")
    club.write(name, "runtime: {data_dir: data}")
    chosen = f"MERCURY_CONFIG_FILE={name}" if "/" in name else ""
    club.write(".env", f"MERCURY_TRACE_TTL_DAYS=1.5\n{chosen}")
    project = Project.open(club.root)
    assert (project.traces_dir, project.trace_ttl_days) == (club.root / "data/traces", 1.5)
    assert club.findings() == []


@pytest.mark.parametrize(
    ("admin", "caller", "role"),
    [
        ("+4912", "whatsapp:4912@s.whatsapp.net", "admin"),
        ("whatsapp:4912@lid", "whatsapp:+4912", "admin"),
        ("ada", "telegram:ada", "admin"),
        ("+4912", "whatsapp:49123@s.whatsapp.net", "member"),
    ],
)
def test_an_admin_is_matched_without_platform_plus_or_domain(club, admin, caller, role):
    club.write(".env", f"MERCURY_ADMINS={admin}")
    launch = club.launch(caller=caller)
    assert launch.payload["callerRole"] == role
    assert any("a new member" in str(one) for one in launch.notices) == (role == "member")


def test_an_older_profile_has_its_prompt_under_another_name(club):
    club.write(PROFILE, '{"systemPrompt": "Old.", "profilePrompt": null}')
    assert layers(club.launch())["host.profile"].text == "Old."
    club.write(PROFILE, '{"systemPrompt": "Old.", "profilePrompt": "New."}')
    assert layers(club.launch())["host.profile"].text == "New."


def test_a_spaces_model_is_ignored_unless_it_is_in_the_chain(club):
    club.configure("model.active", "openai:gpt-4o")
    spec = club.launch()
    assert list(map(str, spec.chain)) == ["anthropic/claude-opus-4-8"]
    assert any("not in the model chain, so it is ignored" in str(one) for one in spec.notices)
    assert [finding["spaces"] for finding in club.findings()] == [["main"]]


def test_a_model_has_no_tools_if_the_file_or_the_variable_says_so(club):
    def tools(**request):
        return [model.tools for model in club.launch(**request).inputs.settings.chain]

    club.write("mercury.yaml", "model_chain: [{provider: a, model: b}, {provider: a, model: c.1}]")
    club.write(".mercury/model-capabilities.yaml", "models:\n  c.1:\n    tools: false\n")
    assert tools() == [True, False]
    assert tools(model=Model(provider="other", model="c.1")) == [False]
    club.configure("model.active", "a:c.1")
    assert tools() == [False]
    club.write(".env", 'MERCURY_MODEL_CAPABILITIES={"tools": true}')
    assert tools() == [True]
    club.configure("model.active", "")
    club.write(".env", 'MERCURY_MODEL_CAPABILITIES={"tools": false}')
    assert tools() == [False, False]


def test_a_trial_withholds_images_only_where_a_real_run_would(club):
    def sees():
        model = Model(provider="anthropic", model="claude-sonnet-5-5")
        return club.launch(model=model).inputs.settings.chain[0].vision

    assert sees()
    for fields, vision in [("{tools: true}", False), ("{vision: true}", True)]:
        club.write(".mercury/model-capabilities.yaml", f"models:\n  claude-sonnet-5-5: {fields}\n")
        assert sees() == vision
    for fields, vision in [('{"tools": true}', False), ('{"vision": true}', True)]:
        club.write(".env", f"MERCURY_MODEL_CAPABILITIES={fields}")
        assert sees() == vision


def test_a_given_role_brings_its_permissions(club):
    caller = club.launch(caller="example:ben", role="admin").inputs.caller
    assert (caller.role, caller.permissions) == ("admin", ALL_PERMISSIONS)


@pytest.mark.parametrize("key", ["persona.exclusive", "agent-entry.persona_exclusive"])
def test_either_key_makes_a_persona_exclusive(club, key):
    assert layers(club.launch())["host.character"].sent
    club.configure(key, "true")
    assert not layers(club.launch())["host.character"].sent


@pytest.mark.parametrize("value", [None, b"\xff\x00", 7, ""])
def test_no_stored_value_stops_a_preview(club, value):
    columns = {
        "space_roles": ("platform_user_id", "display_name", "role"),
        "messages": ("role", "content", "created_at"),
        "space_preferences": ("key", "value"),
        "project_config": ("value",),
        "tasks": ("name", "prompt", "created_by", "active"),
        "chat_state": ("min_message_id",),
    }
    club.sql("INSERT INTO chat_state VALUES ('main', 0, 0)")
    club.sql("INSERT INTO spaces VALUES (?, '')", (value,))
    for table, names in columns.items():
        for name in names:
            # The second row, if there is one: the first member is the admin.
            row = f"(SELECT min(2, max(rowid)) FROM {table})"
            club.sql(f"UPDATE {table} SET {name} = ? WHERE rowid = {row}", (value,))
            for request in ({}, {"task": 1}):
                assert "Cleo" in layers(club.launch(None, **request))["members"].text


def test_a_member_with_no_id_is_left_out_with_a_reason(club):
    club.sql("INSERT INTO space_roles VALUES ('main', NULL, 'Nobody', 'member', 0)")
    assert club.launch().inputs.roster.unreadable == 1
