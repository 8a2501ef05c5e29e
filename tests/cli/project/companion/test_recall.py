"""The search for older messages. Each case runs under Bun and in a preview, which must agree."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from agent_entry.cli.image.scripted import ScriptedModel, Step, in_order
from agent_entry.cli.project.environment import MAX_VARIABLE_BYTES
from agent_entry.cli.project.recall import FORGOTTEN_FILE, INDEX_FOLDER, forget_messages
from agent_entry.runtime.errors import EntryError
from tests.cli.project.companion import test_companion
from tests.support.bot import AGENT_ENTRY, FIXTURES
from tests.support.companion_host import CompanionHost

club, host = test_companion.club, test_companion.host

ADMIN, MEMBER = "example:ada", "example:ben"
HOUR, APRIL = 3_600_000, 1_775_044_800_000
CODE, QUESTION = "Cleo: The locker code is 4711.", "What is the locker code?"
INDEX = f".mercury/{INDEX_FOLDER}/main.db"


def say(club, *texts, role="ambient", space="main", at=APRIL, gap=24 * HOUR):
    """Store messages. By default each is a conversation of its own."""
    rows = [(space, role, text, at + number * gap) for number, text in enumerate(texts)]
    club.sql("INSERT INTO messages VALUES (NULL, ?, ?, ?, ?)", *rows)


def push_out(club):
    say(club, *(f"Ada: hm {number}" for number in range(50)), at=APRIL + 2400 * HOUR)


@pytest.fixture
def search(club, host):
    """Return the contents of what the run is given, best first."""

    def both(message=QUESTION, caller=MEMBER):
        preview = club.launch(caller=caller, message=message)
        permissions = preview.environ["CALLER_PERMISSIONS"].split(",")
        handled = host(caller=caller, prompt=message, permissions=permissions)
        both.variable = handled.env.get("RECALLED_MESSAGES", "[]")
        assert json.loads(both.variable) == json.loads(
            preview.environ.get("RECALLED_MESSAGES", "[]")
        )
        assert handled.warnings == []
        return [row["content"] for row in json.loads(both.variable)]

    return both


def indexed(club, word):
    with closing(sqlite3.connect(club.root / INDEX)) as index:
        return bool(index.execute("SELECT 1 FROM words WHERE words MATCH ?", [word]).fetchall())


def test_a_run_gets_the_layer_that_inspect_shows(club, bot, host):
    calls = [{"at": APRIL - 40, "id": "example:cleo"}]
    club.write(".mercury/agent-entry/speakers/main.json", json.dumps({"calls": calls}))
    say(club, "The locker code is 4711.", "Which locker?", role="user", gap=HOUR)
    say(club, "Noted.", role="assistant", at=APRIL + HOUR + 1)
    say(club, "Ada: The locker code is now <0815>.", at=APRIL + 48 * HOUR)
    push_out(club)
    club.lend_to(bot)
    with ScriptedModel(in_order(Step("Fine."))) as model:
        payload = bot.payload | {"prompt": "Locker code?"}
        container = {"command": [AGENT_ENTRY], "env": bot.environ(model), "payload": payload}
        assert host(container, prompt=payload["prompt"]).result["ok"]
    inspect = "inspect", "Locker code?", "--as", MEMBER, "--json"
    shown = json.loads(club.command(*inspect, env={"PI_BIN": bot.env["PI_BIN"]}).stdout)
    (layer,) = (one["text"] for one in shown["blocks"] if one["id"] == "recall")
    assert layer.split("\n")[2:-1] == [
        "2026-04-01 Cleo Placeholder: The locker code is 4711.",
        "2026-04-01 Someone: Which locker?",
        "2026-04-01 <assistant>Noted.</assistant>",
        "2026-04-03 Ada: The locker code is now &lt;0815&gt;.",
    ]
    assert layer in model.requests[0].user


# Who sees what


def test_only_this_space_is_searched(club, search):
    say(club, "Ada: The committee's locker code is 9999.", space="committee")
    say(club, CODE)
    assert (search(caller=ADMIN)[0], "9999" in search.variable) == (CODE, False)


@pytest.mark.parametrize("boundary", [(5, 0), (None, 5)], ids=["compact", "clear"])
def test_nothing_behind_a_boundary_is_recalled_even_as_a_neighbour(club, search, boundary):
    say(club, CODE, "Ada: We need a new locker code.", gap=1)
    assert CODE in search(caller=ADMIN)
    club.sql("INSERT INTO chat_state VALUES ('main', ?, ?)", boundary)
    assert search(caller=ADMIN) == ["Ada: We need a new locker code."]


@pytest.mark.parametrize(
    "change", ["UPDATE space_config SET value = 'clear'", "DELETE FROM space_config"]
)
def test_a_space_without_history_recalls_nothing_and_keeps_no_index(club, search, change):
    say(club, CODE)
    assert (search(caller=ADMIN)[0], indexed(club, "4711")) == (CODE, True)
    club.sql(f"{change} WHERE key = 'context.mode'")
    assert (search(caller=ADMIN), (club.root / INDEX).exists()) == ([], False)


def test_a_member_recalls_only_what_was_said_since_they_came(club, search):
    say(club, CODE, "Ada: Ben needs the locker code.", gap=HOUR)
    say(club, "Cleo: A late copy of the locker code: 4711.", at=APRIL)
    club.sql("UPDATE space_roles SET created_at = ?", [APRIL + HOUR])
    club.sql("INSERT INTO space_roles VALUES ('committee', ?, '', 'member', 0)", [MEMBER])
    assert search() == ["Ada: Ben needs the locker code."]
    assert search(caller="example:stranger") == []
    assert CODE in search(caller=ADMIN)
    club.configure("role.member.permissions", "prompt,compact")
    assert CODE in search()


def test_without_the_times_at_which_members_came_only_an_admin_recalls(club, search):
    say(club, CODE)
    club.sql("ALTER TABLE space_roles DROP created_at")
    assert (search(), CODE in search(caller=ADMIN)) == ([], True)
    assert "recall_failed" not in [one.code for one in club.launch(message=QUESTION).notices]


def test_a_message_that_the_host_deleted_is_not_recalled(club, host, search):
    say(club, CODE, "Ada: Which locker code?")
    assert CODE in search()
    club.sql("DELETE FROM messages WHERE content = ?", [CODE])
    given = host(prompt=QUESTION).env["RECALLED_MESSAGES"]
    assert ("Which locker" in given, "4711" in given) == (True, False)


def test_a_space_that_was_deleted_and_made_again_starts_afresh(club, search):
    say(club, CODE)
    assert CODE in search()
    club.sql("DELETE FROM messages")
    say(club, *["Ada: hm"] * 4, "Ada: Lockers cost 5 euros.", at=APRIL + 1)
    assert (search(), indexed(club, "4711")) == (["Ada: Lockers cost 5 euros."], False)


def test_a_forgotten_message_leaves_the_index_and_stays_out(club, search):
    say(club, CODE, "Ada: Which locker code?", "Ben: Not my locker.", gap=1)
    assert CODE in search()
    forget_messages(club.root / ".mercury", [5])
    forget_messages(club.root / ".mercury", [7])
    assert not (club.root / INDEX).exists()
    assert search("Locker code?") == ["Ada: Which locker code?"]
    assert (indexed(club, "locker"), indexed(club, "4711")) == (True, False)


def test_an_index_from_before_the_list_of_forgotten_messages_is_built_again(club, search):
    say(club, CODE, "Ada: Which locker code?")
    assert CODE in search()
    shutil.copy(FIXTURES / "forgotten-v1.json", club.root / ".mercury" / FORGOTTEN_FILE)
    assert (CODE in search(), indexed(club, "4711")) == (False, False)


@pytest.mark.parametrize("text", ["", '{"version": 2, "ids": []}', '{"version": 1, "ids": ["5"]}'])
def test_if_it_is_unknown_what_was_forgotten_nothing_is_recalled(club, host, text):
    say(club, CODE)
    file = club.write(f".mercury/{FORGOTTEN_FILE}", text)
    handled, preview = host(prompt=QUESTION), club.launch(message=QUESTION)
    assert "RECALLED_MESSAGES" not in handled.env | preview.environ
    assert "CALLER_PERMISSIONS" in handled.env
    assert "forgotten.json is damaged" in handled.warnings[0]
    assert "recall_failed" in [notice.code for notice in preview.notices]
    with pytest.raises(EntryError, match="is damaged"):
        forget_messages(club.root / ".mercury", [6])
    assert file.read_text() == text


# What is found

ELSEWHERE = [
    "Ada: See you later",
    "Dan: נתראה בערב",
    "Sam: أراك غدا",
    "Ivan: Увидимся",
    "Li: 明天见",
]


@pytest.mark.parametrize(
    ("said", "asked"),
    [
        ("I was painting lockers", "Who painted a LOCKER?"),
        ("Las llaves están en la cafetería", "¿Dónde queda el café?"),
        ("שמתי את המפתחות בארון", "איפה המַפְתֵּחַ?"),
        ("הארונות נעולים", "מה עם הארון?"),
        ("رسوم الإشتراك ثلاثون", "كم اشتراكنا؟"),
        ("Взносы теперь 50 евро", "Какой размер взноса?"),
        ("Поеду на дачу", "Кто на даче?"),
        ("今年的会费改成五十欧元了", "会费是多少"),
        ("我的猫病了", "猫呢？"),
        ("회비는 오만원입니다", "회비가 얼마예요?"),
        ("चाबी अलमारी में है", "चाबी कहाँ?"),
        ("Boiler🥶 broke", "boiler?"),
        ("The wifi password is plum", "wifi password"),
    ],
)
def test_a_word_is_found_in_another_form_in_any_script(club, search, said, asked):
    say(club, *ELSEWHERE, f"Noa: {said}", *ELSEWHERE)
    assert search(asked)[0] == f"Noa: {said}"


@pytest.mark.parametrize("word", ["Thanks!", "Thanks 🙏", "תודה", "شكرا", "Спасибо!", "谢谢你！"])
def test_thanks_recalls_nothing_though_it_would_match(club, host, word):
    say(club, f"Ada: {word}")
    assert "RECALLED_MESSAGES" in club.launch(message=f"{word}?").environ
    assert "RECALLED_MESSAGES" not in host(prompt=word).env | club.launch(message=word).environ


def test_a_few_words_that_are_common_in_the_chat_recall_nothing(club, search):
    say(club, *["Ada: Thank you"] * 9)
    assert search("Thank you!") == []
    assert search("Who said thank you?")


def test_the_answer_comes_with_its_question_but_not_the_next_days_talk(club, search):
    say(club, "Ada: Locker code, anyone?", "Cleo: 4711", gap=60_000)
    say(club, "Cleo: Lovely weather", at=APRIL + 24 * HOUR)
    assert search("Locker code?") == ["Ada: Locker code, anyone?", "Cleo: 4711"]


def test_what_the_person_who_is_asked_about_said_comes_first(club, search):
    calls = [{"at": APRIL - 1, "id": "example:cleo"}]
    club.write(".mercury/agent-entry/speakers/main.json", json.dumps({"calls": calls}))
    say(club, "I bought new shoes today", role="user")
    say(club, "🌸 Noa 🌸: I bought shoes too", "Ada: Shoes!", at=APRIL + 24 * HOUR)
    for name, first in {"Cleo": "I bought", "Noa": "🌸", "Cleopatra": "Ada"}.items():
        assert search(f"{name}'s shoes?")[0].startswith(first)


def test_a_long_message_is_cut_to_the_part_that_matches(club, search):
    say(club, f"Ada: {'lorem ' * 500}The Locker code is 4711. {'ipsum ' * 500}")
    (found,) = search("Locker code?")
    assert (found[:6], found[-1], "is 4711" in found, len(found)) == ("Ada: …", "…", True, 607)


@pytest.mark.parametrize(
    ("before", "said", "asked"),
    [
        ("schön 🌸 ", "Die Tür klemmt", "Welche Tür?"),
        ("бла бла ", "ЧАЙНИК сломан", "Где чайник?"),
        ("בלה בלה ", "הארון נעול", "מה עם הארון?"),
        ("안녕하십니까 ", "회비는 오만원", "회비가 얼마?"),
    ],
)
def test_the_part_that_matches_is_found_however_it_is_spelt(club, search, before, said, asked):
    say(club, f"Ada: {before * 300}{said} {'ipsum ' * 500}")
    assert said in search(asked)[0]


def test_a_tasks_prompt_is_not_something_that_was_said(club, search):
    prompt = "Post the route and start time for this Tuesday."
    say(club, prompt, f"{prompt} Please.", role="user")
    assert [text for text in search(prompt) if "Post" in text] == [f"{prompt} Please."]


@pytest.mark.parametrize(
    ("task", "expected"),
    [(None, ["Noted", "Reset"]), ("7 once", ["Noted"]), ("silent 7 once", [])],
)
def test_a_task_that_is_gone_leaves_only_what_it_posted(club, search, task, expected):
    calls = [{"at": APRIL - 1, "id": ADMIN} | ({"task": task} if task else {})]
    club.write(".mercury/agent-entry/speakers/main.json", json.dumps({"calls": calls}))
    said = {
        "user": "Reset the locker code.",
        "ambient": "Cleo: My locker!",
        "assistant": "Noted: the locker code.",
    }
    for number, (role, text) in enumerate(said.items()):
        say(club, text, role=role, at=APRIL + number * 120_000)
    older = [{"role": role, "content": text} for role, text in said.items()]
    older[0]["scheduled"] = task
    case = json.loads(club.launch(message="Locker?", older=older).environ["RECALLED_MESSAGES"])
    for found in (search("Locker?"), [row["content"] for row in case]):
        assert sorted(text[:5] for text in found) == ["Cleo:", *expected]


@pytest.mark.parametrize(
    "message",
    ['locker" OR x:* NEAR( -^', "locker code \0 \ud83d '; --", "? " * 5000, "locker " * 50_000],
)
def test_odd_messages_and_rows_are_only_text(club, search, message):
    say(club, CODE, b"Ada: locker \xff", None, "", "[*?: locker\0x", "\U0001f600" * 90)
    club.sql(
        "INSERT INTO messages VALUES (NULL, 'main', ?, 'locker', ?)", ("tool", 1), ("user", None)
    )
    assert (CODE in search(message)) == ("locker" in message)


def test_the_variable_stays_within_its_limit(club, search):
    club.write(".env", "MERCURY_RECALL_TOKENS=10000")
    say(club, *(f"Ada: locker {number} " + "\x01锅" * 400 for number in range(60)))
    assert len(search()) > 20
    assert len(search.variable.encode()) < MAX_VARIABLE_BYTES


def test_with_a_size_of_0_nothing_is_searched_or_indexed(club, search):
    say(club, CODE)
    assert CODE in search()
    club.write(".env", "MERCURY_RECALL_TOKENS=0")
    assert (search(), (club.root / INDEX).exists()) == ([], False)


# The index


def test_the_index_grows_in_steps_is_private_and_can_be_deleted(club, search):
    say(
        club, *(f"Ada: locker {number} {'code ' * (number % 7)}" for number in range(130)), gap=HOUR
    )
    search()
    club.sql("INSERT INTO messages VALUES (25000, 'main', 'ambient', ?, ?)", (CODE, APRIL * 2))
    found = search()
    assert CODE in found
    assert (club.root / INDEX).parent.stat().st_mode & 0o777 == 0o700
    mounts = [str(one) for one in club.launch().mounts.values() if one]
    assert mounts
    assert not str(club.root / INDEX).startswith(tuple(mounts))
    shutil.rmtree((club.root / INDEX).parent)
    assert search() == found


def test_while_the_index_is_being_built_a_message_goes_without_the_layer(club, bun):
    say(club, CODE)
    # The steps up to this id would take hours.
    club.sql("INSERT INTO messages VALUES (1e15, 'main', 'ambient', 'Ada: hm', ?)", [APRIL])
    host = CompanionHost(club, bun)
    try:
        env = host.start().hook(prompt=QUESTION)["env"]
        assert ("SPACE_MEMBERS" in env, "RECALLED_MESSAGES" in env) == (True, False)
        assert "the index is still being built" in host.log[-1]
        club.sql("DELETE FROM messages WHERE id = 1e15")
        assert "4711" in host.start().hook(prompt=QUESTION)["env"]["RECALLED_MESSAGES"]
    finally:
        host.stop()


def test_a_damaged_index_costs_the_layer_once(club, host, search):
    say(club, CODE)
    club.write(INDEX, "not a database" * 100)
    handled = host(prompt=QUESTION)
    assert ("SPACE_MEMBERS" in handled.env, len(handled.warnings)) == (True, 1)
    assert CODE in search()
