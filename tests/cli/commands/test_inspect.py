import json
import re
import sqlite3
from contextlib import closing

import pytest

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
from agent_entry.cli.main import COMMANDS
from agent_entry.cli.project import example
from agent_entry.runtime.matching import matching_lines
from tests.support.bot import ASCII_LOCALE, FIRST, OPUS, write
from tests.support.people import (
    HOSTILE,
    call,
    call_json,
    on_a_terminal,
    widest,
    words,
)

EPISODE = "---\nstatus: active\nkeywords: [{}]\nsummary: {}\n---\n"


def environ(bot, model=None, **extra):
    bot.write_input()
    return bot.environ(model, **extra)


def without_clock(prompt):
    return re.sub(r"<run_budget>.*</run_budget>", "<clock>", prompt, count=1)


@pytest.fixture
def project(tmp_path):
    return example.create(tmp_path / "club")


@pytest.fixture
def in_project(project, pi):
    return {"cwd": project.root, "env": {"PI_BIN": pi}}


def files_of(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


# The other two pairs are those of test_every_layer_stands_in_its_place.
@pytest.mark.parametrize(
    ("choice", "override"), [(OPUS, "false"), (FIRST, "true")], ids=["anthropic", "openai"]
)
def test_the_report_equals_what_the_model_receives(bot, override, choice):
    bot.load_sample("2-member-attachment-history")
    bot.env |= {"OVERRIDE_PI_SYSTEM_PROMPT": override, "MODEL_CHAIN": [choice]}
    bot.write("AGENTS.md", "ענה בעברית & be brief.")
    bot.write("MEMORY.md", "The bridge is closed.")
    bot.write_global("skills/pace/SKILL.md", "---\ndescription: Works out a pace.\n---\n")
    bot.write_global("agents/scout.md", "---\nname: scout\ndescription: Looks.\n---\nLook.")
    with ScriptedModel(in_order(Step("Fine."))) as model:
        report = call_json("inspect", env=environ(bot, model))
        assert model.requests == []
        assert not (bot.io / "result.json").exists()
        ran = bot.run_against(model)

    assert report["system"] == ran.system
    assert without_clock(report["user"]) == without_clock(ran.user)
    schemas = [json.loads(b["text"]) for b in report["blocks"] if b["prompt"] == "tools"]
    assert schemas == ran.requests[0].body["tools"]


def test_the_prompt_is_exact_when_piped_and_inert_on_a_terminal(bot):
    bot.payload["prompt"] = f"{HOSTILE}\r\nbye"
    env = environ(bot)
    report = call_json("inspect", env=env)
    assert call("inspect", "--prompt", "--only", "system", env=env).stdout == report["system"]
    piped = call("inspect", "--prompt", env=env).stdout
    assert f"\n{report['system']}\n" in piped
    assert piped.endswith(f"{HOSTILE}\r\nbye\n")
    shown = on_a_terminal("inspect", "--prompt", env=env)
    assert r"\u001b[2J" in shown
    assert "\x1b" not in shown


def test_the_payload_may_come_on_stdin(bot):
    payload = json.dumps(bot.payload).encode()
    report = call_json("inspect", env=bot.environ(IO_DIR=None), stdin=payload)
    assert report["user"].endswith(bot.payload["prompt"])


def test_one_grep_finds_four_language_rules_with_where_and_when(project, in_project):
    write(project.data_dir / "active-profile.json", '{"profilePrompt": "Always reply in French."}')
    write(project.workspace("main") / "AGENTS.md", "# Rules\nReply in Hebrew.")
    with closing(sqlite3.connect(project.data_dir / "state.db")) as database, database:
        database.execute(
            "UPDATE space_config SET value = 'REPLY IN Dutch.' WHERE key = 'system_prompt'"
        )
        database.execute(
            "UPDATE space_preferences SET value = 'reply in Greek' WHERE key = 'language'"
        )

    shown = call("inspect", "--space", "main", "--grep", "reply in ", **in_project).stdout

    rules = [
        ("French", "profile author", ".mercury/active-profile.json", "host restart"),
        ("Dutch", "space admin", "space_config.system_prompt", "next run"),
        ("Hebrew", "operator or agent", ".mercury/spaces/main/AGENTS.md", "next run"),
        ("Greek", "space admin", "mrctl prefs set", "next run"),
    ]
    paragraphs = [words(part) for part in shown.split("\n\n") if "│" in part]
    assert len(paragraphs) == len(rules)
    for paragraph, rule in zip(paragraphs, rules, strict=True):
        assert re.search(".*".join(map(re.escape, rule)), paragraph)
    assert "host.extensions was not searched" in shown
    assert widest(shown) <= 80


def test_grep_ignores_case_form_and_escaping(bot):
    bot.payload["preferences"] = [{"key": "units", "value": "At the Café: km & miles, Straße"}]
    (found,) = call_json("inspect", "--grep", "KM & MILES", env=environ(bot))["blocks"]
    assert (found["id"], found["lines"][0]["number"]) == ("preferences", 2)
    for phrase in ("km &amp; miles", "cafe\u0301", "STRASSE", "ｋｍ &"):
        assert list(matching_lines(found["text"], phrase)) == [2]


def test_arguments_survive_an_ascii_locale(project, pi):
    asked = ("inspect", "מתי רצים?", "--as", "api:דנה")
    where = {"cwd": project.root, "env": {"PI_BIN": pi} | ASCII_LOCALE}
    assert "api:דנה" in call(*asked, "--prompt", **where).stdout
    found = call_json(*asked, "--grep", "רצים", **where)["blocks"]
    assert [layer["id"] for layer in found] == ["message"]


def test_grep_marks_a_layer_that_was_not_sent_and_shows_the_match_in_a_long_line(bot):
    bot.write("AGENTS.md", "ß" * 500 + " Speak Welsh. " + "x" * 500)
    bot.write("AGENTS.override.md", "Be brief.")
    shown = call("inspect", "--grep", "welsh", env=environ(bot)).stdout
    assert "NOT SENT" in shown
    assert "Welsh" in shown
    assert "AGENTS.override.md is used instead" in shown
    assert shown.count("ß") < 100


def test_every_layer_left_out_or_clipped_has_a_cause_and_a_fix(bot):
    bot.payload |= {
        "callerRole": "member",
        "messages": [{"role": "ambient", "content": "chat"}] * 40,
        "preferences": [{"key": "long", "value": "x" * 5000}],
    }
    bot.write("AGENTS.md", "Used.")
    bot.write("CLAUDE.md", "Shadowed.")
    bot.write("MEMORY.md", "m" * 200_001)
    bot.write(".pi/skills/mute/SKILL.md", "No description.")
    bot.write("knowledge/members/nobody.md", "A note.")
    bot.write("knowledge/episodes/other.md", EPISODE.format("shirts", "Shirts."))
    bot.write("knowledge/episodes/long.md", EPISODE.format("run", "word " * 2000))
    bot.write("knowledge/episodes/bare.md", "No frontmatter.")
    env = environ(bot)

    cut = [b for b in call_json("inspect", env=env)["blocks"] if b["decision"] != "included"]
    shown = words(call("inspect", "--all", env=env).stdout)

    assert {layer["id"] for layer in cut} >= {
        *("platform.moderation", "instructions.space.CLAUDE.md", "skill.mute", "memory"),
        *("episode.other", "episode.long", "episode.bare", "ambient", "preferences"),
        "member_note.nobody",
    }
    for layer in cut:
        assert re.fullmatch(r".+\. [A-Z].+\.", layer["reason"]), layer["id"]
        assert f"{layer['decision']} └ {layer['reason']}" in shown


def test_thousands_of_episodes_do_not_flood_the_report(bot):
    for number in range(2000):
        bot.write(f"knowledge/episodes/{number}.md", EPISODE.format(f"topic{number}", "Zebras."))
    bot.write("knowledge/episodes/odd.md", "No frontmatter.")
    env = environ(bot)
    table, found = (call("inspect", *flags, env=env).stdout for flags in ([], ["--grep", "zebra"]))
    assert "episode.* (1,997)" in table
    assert "episode.odd" in table
    assert "episode.* (1,997)" in found
    assert max(table.count("\n"), found.count("\n")) < 100
    layers = call_json("inspect", env=env)["blocks"]
    assert sum(layer["id"].startswith("episode.") for layer in layers) == 2001


def test_the_table_fits_honours_no_color_and_is_not_driven_by_chat_text(bot):
    bot.payload |= {"authorName": HOSTILE + "長" * 60, "prompt": HOSTILE}
    bot.write(f"knowledge/episodes/\x1b[2J{'長' * 50}.md", "No frontmatter.")
    env = environ(bot)
    for flags in ([], ["--grep", "loud"]):
        plain = on_a_terminal("inspect", *flags, env=env | {"NO_COLOR": "1"})
        assert not set(plain) & set("\x1b\x07\x9b\u202e")
        assert "red]loud[/nothing]" in plain
        assert widest(plain) <= 80
    escapes = set(re.findall(r"\x1b(\[[\d;]*m|.)", on_a_terminal("inspect", env=env)))
    assert "[32m" in escapes
    assert all(escape.endswith("m") for escape in escapes)


def test_secrets_stay_out_of_notices_and_errors(bot):
    secret = "hunter2-hunter2"
    bot.payload["extraEnv"] = {"MY_TOKEN": secret}
    notices = call_json("inspect", env=environ(bot, TZ=secret))["notices"]
    assert any("('[redacted]')" in notice for notice in notices)
    bot.payload["spaceWorkspace"] = f"/absent/{secret}"
    assert "/absent/[redacted] is missing" in call("inspect", env=environ(bot), code=1).stderr


@pytest.mark.parametrize("of_project", [True, False])
def test_the_page_masks_a_secret_that_the_prompt_holds(bot, club, pi, tmp_path, of_project):
    secret, page = "hunter2-hunter2", tmp_path / "page.html"
    club.lend_to(bot)
    club.write(".mercury/spaces/main/MEMORY.md", f"Log in with {secret}.")
    with (club.root / ".env").open("a") as env:
        env.write(f"\nSHOP_TOKEN={secret}\n")
    bot.payload["extraEnv"] = {"SHOP_TOKEN": secret}
    flags = ["--project", club.root, "--space", "main"] if of_project else []
    assert secret in call("inspect", "--prompt", "--html", page, *flags, env=environ(bot)).stdout
    assert ("Log in with [redacted]." in page.read_text(), secret in page.read_text()) == (
        True,
        False,
    )


def test_a_project_report_is_a_preview_that_changes_nothing(project, in_project):
    before = files_of(project.root)
    in_project["env"] |= {"IO_DIR": "/absent", "MODEL_CHAIN": "junk", "BOT_USERNAME": "stray"}
    asked = ("inspect", "--space", "main", "--as", "example:ada", "Is the bridge open?")
    report, shown = call_json(*asked, **in_project), call(*asked, "--all", **in_project).stdout

    assert (report["run"]["project"], report["run"]["role"]) == (str(project.root), "admin")
    assert "You are Pacer" in report["system"]
    assert "/spaces/main/AGENTS.md" in report["system"]
    assert str(project.root) not in report["system"]
    assert "<active_episodes>" in report["user"]
    hosts = [layer["id"] for layer in report["blocks"] if layer["id"].startswith("host.")]
    assert hosts == ["host.extensions", "host.profile", "host.character", "host.space"]
    assert "From the project's files" in shown
    assert "host.extensions extension author ? ? unknown" in words(shown)
    assert files_of(project.root) == before


def test_with_no_arguments_a_project_shows_its_main_space_and_the_other_choices(in_project):
    shown = words(on_a_terminal("inspect", "--all", cwd=in_project["cwd"], env=in_project["env"]))
    assert "Pacer in main" in shown
    assert "No space was named, so this is main. Choices for --space: committee, main." in shown
    assert "No message was given" in shown
    report = call_json("inspect", "Is the bridge open?", **in_project)
    assert report["run"]["space"] == "main"
    assert "No message was given" not in " ".join(report["notices"])


def test_wrappers_placeholders_and_routine_notices_are_folded(in_project):
    folded, whole = (call("inspect", *flags, **in_project).stdout for flags in ([], ["--all"]))
    for hidden in ("wrapper.skill.end", "  preamble", "platform.reply_anchor", "host.extensions"):
        assert (hidden in whole, hidden in folded) == (True, False)
    assert "wrapper.* (4) agent image" in words(folded)
    assert "platform.moderation" in folded
    notices = folded.partition("\nNotices\n")[2].splitlines()
    assert [line[:4] for line in notices] == ["  ! "] * 2
    assert "Using the default for --space, --as, MESSAGE." in notices[1]


def test_a_refusal_comes_first_in_every_form(project, in_project, tmp_path):
    refusal = "The run would be refused"
    assert refusal not in call("inspect", **in_project).stdout
    write(project.workspace("main") / "AGENTS.md", "x" * 2_000_000)
    for flags in ([], ["--grep", "run"]):
        shown = call("inspect", *flags, **in_project).stdout
        assert (shown.startswith(refusal), shown.count(refusal)) == (True, 1)
    done = call("inspect", "--prompt", "--html", tmp_path / "page.html", **in_project)
    assert refusal in done.stderr
    assert f'</header>\n<p class="card failure">{refusal}' in (tmp_path / "page.html").read_text()


def test_with_no_arguments_and_no_project_both_ways_are_named(tmp_path):
    said = call("inspect", cwd=tmp_path, code=2).stderr
    assert "Give --project" in said
    assert "set IO_DIR or pipe in" in said


def test_a_task_is_previewed_as_its_creator(in_project):
    report = call_json("inspect", "--task", 1, **in_project)
    assert report["run"]["caller"] == "example:ada"
    assert report["user"].endswith("Post the route and start time for this Tuesday.")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--space", "mian"], "committee, main"),
        (["--space", "main", "--project", ".mercury/global"], "not a Mercury project"),
        (["--task", "1", "hello"], "Leave out --as and MESSAGE"),
        (["--space", "main", "--grep", " "], "needs some text"),
        (["--space", "main", "--grep", "x", "--prompt"], "Leave out --prompt"),
        (["--space", "main", "--json", "--prompt"], "not both"),
        (["--space", "main", "--only", "user"], "Add --prompt"),
    ],
)
def test_wrong_usage_gets_a_cause_and_a_fix(in_project, arguments, message):
    assert message in call("inspect", *arguments, code=2, **in_project).stderr


@pytest.mark.parametrize(
    "command", [*COMMANDS, "traces list", "traces show", "traces diff", "traces prune"]
)
def test_help_has_an_example(command):
    shown = call(*command.split(), "--help").stdout
    assert re.search(f"example:\n  .*agent-entry {command}\\b", shown)
    assert widest(shown) <= 80
