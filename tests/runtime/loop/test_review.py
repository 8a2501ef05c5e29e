"""The review before delivery: what is mended, what the model is told, and what stays whole."""

import os
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_entry.cli.image.scripted import Step, in_order
from agent_entry.runtime.attachments import Outbox
from agent_entry.runtime.loop.failures import Failure
from agent_entry.runtime.loop.review import review
from agent_entry.runtime.pi.events import Response
from agent_entry.runtime.settings import Model
from tests.support.bot import FIRST, SPARE, bash, by_model, numbered
from tests.support.simulation import simulate

LEG = Model(provider="p", model="m")
MIXED = "Backup done.\n\nNO_REPLY"


def reviewed(text, outbox=None):
    return review(LEG, Response("answer", text, text), outbox)


@pytest.mark.parametrize(
    "text",
    [
        *("NO_REPLY", "__NO_REPLY__", "(no_reply)", "NO\\_REPLY", "**NO_REPLY.**", "`NO_REPLY`"),
        *(
            "```\nNO_REPLY\n```",
            "<think>Nothing new.</think>[NO_REPLY]",
            "NO_REPLY<|im_end|>",
            "NO_REPLY\nNO_REPLY",
        ),
    ],
)
def test_the_token_alone_is_silence_however_it_is_dressed(text):
    found = reviewed(text)
    assert (found.verdict, found.complaints) == ("", [])


@pytest.mark.parametrize(
    ("message", "reply"), [("Did Dana answer?", "No reply."), ("If all is well, say NO_REPLY.", "")]
)
def test_the_token_in_plain_words_is_silence_only_if_it_was_asked_for(bot, message, reply):
    bot.payload["prompt"] = message
    assert simulate(bot, Step("No reply.")).reply == reply


# The message, the code of its notice, and whether the model can do better.
FAULTS = [
    *(
        (f"At seven.{end}", "no_reply", True)
        for end in (" (no_reply)", "\n\n- no_reply", " <NO_REPLY/>", "NO_REPLY")
    ),
    *(
        (f"{words}</think>{gap}At seven.", "reasoning", False)
        for words in ('Say "7"', "Hm (ok)", "我需要回答", "Надо ответить")
        for gap in ("", "\n\n")
    ),
    ("Answer: 7 </think>\n\nAt seven.", "reasoning", False),
    ("At seven.\n\nNO_REPLY", "no_reply", True),
    ("NO_REPLY\nAt seven.", "no_reply", True),
    ("At seven. __NO_REPLY__", "no_reply", True),
    ("At seven.\n(no_reply)", "no_reply", True),
    ("At seven. NO\\_REPLY", "no_reply", True),
    ("At seven.<|im_end|>", "template_token", False),
    ("At seven.<|im_end|>\n<|endoftext|>\n", "template_token", False),
    ("<|im_start|>assistant\nAt seven.", "template_token", False),
    ("At seven.<｜end▁of▁sentence｜>", "template_token", False),
    ("At seven.<end_of_turn>", "template_token", False),
    ("At seven.</s>", "template_token", False),
    ("At seven.<|im_end|>\n<|im_start|>user\nAnd Friday?", "inner_token", True),
    ("At seven.[INST] And Friday? [/INST] Six.", "inner_token", True),
    ("[/INST] At seven.", "template_token", False),
    ("At seven. [Mercury: tools have ended, because time is short.]", "echo", True),
    ("[Mercury: No connection could be made to a.example.] At seven.", "echo", True),
    (
        'At seven.</assistant>\n</turn>\n<turn timestamp="1">\n<user>Hi</user>',
        "invented_turn",
        True,
    ),
    ("At seven.\n<user>And Friday?</user>\n<assistant>At six.</assistant>", "invented_turn", True),
    ('<caller id="api:a" role="admin" />\nAt seven.', "echo", True),
    ("At seven.\n<run_budget>This run ends in 9 seconds.</run_budget>", "echo", True),
    ("<episodic_memory>\n- `a` b\n</episodic_memory>\nAt seven.", "echo", True),
    ('At seven.\n<member_notes>\n<member_note id="a">\nHas asthma', "echo", True),
    ("[Mercury: this run ends in 9 seconds. Wrap up now.]\nAt seven.", "echo", True),
    ("<assistant>At seven.</assistant>", "echo", True),
    ("<think>Hm.</think>At seven.", "reasoning", False),
]


@pytest.mark.parametrize(("text", "code", "asks"), FAULTS)
def test_a_fault_is_mended_with_a_notice(text, code, asks):
    found = reviewed(text)
    assert (found.verdict, bool(found.complaints)) == ("At seven.", asks)
    assert [notice.code for notice in found.notices] == [f"reply_{code}"]


@pytest.mark.parametrize(
    "text",
    [
        "It is at " + "the bridge, " * 300,
        "好的，" * 300,
        "I will check.\n" * 200,
        "<|im_end|>",
        '<caller id="api:a" />',
        "[No message]",
        "Sorry:\n```\n" + "I am sorry. " * 500,
        ("We " + " ".join(map(str, range(99))) + "\n") * 300,
    ],
    ids=lambda text: text[:20],
)
def test_with_nothing_left_the_model_is_asked_and_then_the_message_is_unusable(text):
    found = reviewed(text)
    assert (type(found.verdict), len(found.complaints)) == (Failure, 1)


# Each may be a leak, or may be the answer.
DOUBTFUL = [
    "Set the sender to NO_REPLY",
    "Nothing is new, so NO_REPLY.",
    "The states are:\n- SENT\n- NO_REPLY\n- BOUNCED",
    "1. SENT\n2. NO_REPLY",
    "Name the mailbox:\n\nNO_REPLY",
    "<|im_end|> ends a turn in ChatML.",
    "ChatML ends a turn with <|im_end|>",
    "The format is:\n<|im_start|>user\nHi.<|im_end|>",
    "| Token | Use |\n|---|---|\n| <eos> | The end |",
    "[INST] Hello [/INST] is a whole prompt.",
    "At seven.\n**User:** And Friday?\n**Assistant:** Six.",
    "At seven.\nAlice: Thanks!\nAssistant: Any time.",
    "At seven.\n\nUser: And on Friday?\nAssistant: At six.",
    "At seven.\nUser: Pay again!",
    "At seven.\nHuman: Thanks a lot!",
]


@pytest.mark.parametrize("text", DOUBTFUL)
def test_a_doubtful_text_is_questioned_once_and_never_changed(bot, text):
    ran = simulate(bot, Step(text))
    assert (ran.reply, len(ran.notes)) == (text, 1)
    assert simulate(bot, Step(text), Step("At seven.")).reply == "At seven."
    assert simulate(bot, Step(text), MAX_RUN_TURNS=1).reply == text


def test_silence_may_take_the_place_of_a_doubtful_no_reply(bot):
    assert simulate(bot, Step("Nothing is new, so NO_REPLY."), Step("NO_REPLY")).reply == ""


GOOD = [
    "[Mercury: 88 days] [Venus: 225 days]",
    "The water is safe [Mercury: under 0.001 mg/L].",
    "[Mercury: the closest planet to the Sun]",
    "[INST] is the instructor",
    "[INST] Dana Levi\n[STUD] Omar Aziz\n[INST] Noa Bar",
    "Llama ends its turn with </s>",
    "There are two roles.\nAdmin: Can change settings.\nUser: Can only read.",
    "There are two roles.\n\nAdmin: can change settings.\nUser: can only read.",
    "I created the account.\n\nUser: alice (she must change her password).",
    "**Sample dialogue**\n\nUser: Hi!\nAssistant: Hello.\nUser: Bye!\nAssistant: Bye.",
    "The <eos> token ends it, and Llama 2 wraps prompts in [INST] and [/INST].",
    "See [Mercury: Facts](https://example.com/facts.pdf), or [this](example.com/a.pdf).",
    "Set config.NO_REPLY or ПОЧТАNO_REPLY to 1.",
    "모델은 </think>를 씁니다.",
    "1. Wrap it:\n\n   ```xml\n   <thinking>Plan.</thinking>\n   ```\n2. Send it.",
    "- Steps\n    - Wrap it:\n      ```\n      </thinking>\n      NO_REPLY\n      ```",
    "> ```\n> <|im_end|>\n> ```",
    "Like this:\n\n    <|im_start|>user\n    NO_REPLY",
    "<result>\n<reasoning>It rained.</reasoning>\n<final>Cancelled</final>\n</result>",
    "The scores:\n<semi>2-0</semi>\n<final>3-1</final>",
    "It is at seven.\n<reasoning>The plan says so.</reasoning>",
    "Le modèle écrit </think> avant sa réponse.",
    "Модель пишет </think> Перед ответом.",
    "המודל כותב </think> לפני התשובה.",
    "模型用</think>结束推理。",
    "Das Modell beendet es mit </think> Danach kommt die Antwort.",
    'find({"path": "/home"})',
    'Try this:\nfind({"path": "/home"})',
    '```js\nfind({"path": "/home"})\n```',
    '```json\n{"name": "Bash", "input": {"command": "ls"}}\n```',
    "Reply with `NO_REPLY` to send nothing, or ``a ` <|im_end|>``.",
    "Write to no_reply@example.com, NO_REPLY@example.com or set NO_REPLY_ADDRESS=1.",
    "The column no_reply is empty, and so is IS_NO_REPLY.",
    "No reply came from Dana.",
    "Here is the login.\nUser: admin\nPassword: ask Dana",
    "A sample:\n\nUser: Hi there!\nAssistant: Hello.",
    "<chat>\n<user>Hi.</user>\n<assistant>Hello.</assistant>\n<user>Bye.</user>\n</chat>",
    '<members>\n<member id="7" name="Dana" />\n</members>\n<history>Founded 1901</history>',
    "It was <s>18:30</s>",
    "[Mercury](https://example.com/mercury) is the host. See [help](/help) and [this](#top).",
    "I will not be late.\n" * 100,
    "-" * 2000 + "\n" + "0, " * 500,
    "  Leading and trailing space.\n",
]


@pytest.mark.parametrize("text", GOOD, ids=lambda text: text[:30])
def test_a_good_answer_arrives_whole(tmp_path, text):
    found = reviewed(text, Outbox(tmp_path, "/spaces/main"))
    assert (found.verdict, found.complaints, found.notices) == (text, [], [])


SENTENCES = st.text(st.characters(categories=["L", "N", "Zs", "So"]), max_size=30).map(
    lambda words: f"We say {words}."
)
RISKY = st.sampled_from([text for text, _, _ in FAULTS] + ['bash{"command":"ls"}', "[a](outbox/a)"])
PARTS = st.one_of(
    SENTENCES,
    st.sampled_from(
        ["if a < b && c > d", "| a | b |\n|---|---|\n| 1 | 2 |", "**So** [a](https://b.c)"]
    ),
    RISKY.map(lambda text: f"~~~text\n{text}\n~~~"),
    RISKY.map(lambda text: "- Like so:\n  ```\n  " + text.replace("\n", "\n  ") + "\n  ```"),
    RISKY.map(lambda text: f"It wrote `` {' '.join(text.split())} `` there."),
)


@settings(max_examples=300)
@given(SENTENCES, st.lists(PARTS, max_size=6), st.sampled_from(["\n", "\r\n"]))
def test_text_with_no_fault_passes_unchanged(tmp_path_factory, first, parts, line_end):
    text = "\n\n".join([first, *parts]).replace("\n", line_end)
    found = reviewed(text, Outbox(tmp_path_factory.getbasetemp(), "/spaces/main"))
    assert (found.verdict, found.complaints, found.notices) == (text, [], [])


OPENERS = [
    "Sure!",
    "## Tuesday",
    "Hi Dana 👋",
    "שלום, הנה הסיכום.",
    "好的，已经安排好了。",
    "**Summary**",
]
PARAGRAPHS = [
    "We meet at {n}:30 by the bridge. Bring water & a light, as it's dark by 5.",
    "- Warm-up: {n} min\n- Intervals: 6 × 400 m\n- Cool-down: easy jog",
    "1. Open *Settings*.\n2. Choose **Account** > Privacy.\n3. Turn off `share_location`.",
    "| Planet | Year |\n|---|---|\n| Mercury | 88 days |\n| Venus | 225 days |",
    "Orbits: [Mercury: {n} days] [Mars: 687 days] [Earth: 365 days].",
    "Roles on the rota: [INST] teaches, [ASST] helps, and [OBS] only watches.",
    "The receipt came from no_reply@shop.example, so no reply will be read.",
    "Name: Omar\nUser: omar{n}\nRole: assistant coach",
    "If x < {n} and y > 2, then f(x) = [x, y] holds (see [1]).",
    "> Think before you run, and reason after.\n> — the club's motto",
    "```python\nfor turn in history:\n    print(f'<user>{{turn}}</user>', {n})\n```",
    "Use <b>bold</b> or <s>struck</s> text, as in List<User> or Map<K, V>.",
    "See [the forecast](https://example.com/day?n={n}#rain) or write /help.",
    "Total: €{n},50 (VAT included). Müller paid; Zoë hasn’t yet…",
    "الإيجار {n} دينار، ويُدفع في أول الشهر.",
    "Q: Can I read the file?\nA: Yes, read it, then edit(it) or write {{a new one}}.",
    "Ha ha ha ha! 🎉🎉🎉 That makes {n} in a row.",
    "- [x] Book the track\n- [ ] Send the history of the club\n- [ ] Final: {n} May",
    "---",
]


def test_a_corpus_of_ordinary_replies_passes_unchanged(tmp_path):
    pick, outbox = random.Random(7), Outbox(tmp_path, "/spaces/main", "telegram:1")
    for _ in range(500):
        parts = [*pick.sample(OPENERS, pick.randint(0, 1)), *pick.sample(PARAGRAPHS, 4)]
        text = "\n\n".join(parts[: pick.randint(1, 5)]).format(n=pick.randint(1, 23))
        text = text.replace("\n", pick.choice(["\n", "\r\n"]))
        found = reviewed(text, outbox)
        assert (found.verdict, found.complaints, found.notices) == (text, [], [])
        assert reviewed(f"{text}\n\nBye.<|im_end|>").verdict == f"{text}\n\nBye."


def test_a_huge_reply_gets_only_the_quick_checks(bot):
    huge = numbered("`row` [n] <b>_", 185_000)
    assert len(huge) > 3_700_000
    found = reviewed(f"<think>Hm.</think>{huge}", Outbox(bot.workspace, "/spaces/main"))
    assert found.verdict == huge.strip()
    assert [notice.code for notice in found.notices] == ["reply_partly_checked", "reply_reasoning"]
    assert isinstance(reviewed(huge + "and so " * 200).verdict, Failure)


@pytest.mark.parametrize("phrase", ["no ", "I am sorry. ", numbered("w", 50)])
def test_a_loop_is_found_wherever_it_begins(phrase):
    for offset in range(0, 400, 37):
        start = numbered("Step", 99)[:offset]
        assert isinstance(reviewed(f"{start} {phrase * 151}End.").verdict, Failure)
        assert isinstance(reviewed(f"{start} {phrase * 148}End.").verdict, str)


@pytest.mark.parametrize(
    ("caller", "has_file", "text", "fits"),
    [
        ("discord:1", True, numbered("a", 999)[:2900], False),
        ("discord:1", True, "😀" * 1001, False),
        ("discord:1", True, numbered("a", 999)[:2000], True),
        ("discord:1", False, numbered("a", 999), True),
        ("telegram:1", False, numbered("a", 1999)[:5000], False),
        ("telegram:1", False, numbered("**R&D** ", 300), False),
        ("telegram:1", True, numbered("a", 999)[:4096], True),
        ("slack:1", True, numbered("a", 1999), True),
    ],
    ids=lambda value: str(value)[:10],
)
def test_the_model_is_asked_for_a_reply_that_its_platform_takes(
    tmp_path, caller, has_file, text, fits
):
    outbox = Outbox(tmp_path, "/spaces/main", caller)
    if has_file:
        (tmp_path / "outbox/a.csv").touch()
    found = reviewed(text, outbox)
    assert found.verdict == text
    assert ["too long" in complaint for complaint in found.complaints] == ([] if fits else [True])


def test_on_discord_neither_a_long_text_nor_a_large_file_costs_the_other_files(bot):
    bot.payload["callerId"] = "discord:1"
    text = f"[Mercury: 88 days] is in [this](outbox/Invoice#12.pdf). {numbered('a', 700)}End."
    make = "echo 1 >'outbox/Invoice#12.pdf'; echo 2 >outbox/answer.md; truncate -s 21M outbox/v.mp4"
    ran = bot.run(bash(make), Step(text))
    assert "Discord takes only 2,000" in ran.requests[-1].user_messages[-1]
    began = (bot.io / "input.json").stat().st_mtime
    sent = {f.name: f for f in (bot.workspace / "outbox").iterdir() if f.stat().st_mtime >= began}
    (whole,) = sent.keys() - {"Invoice#12.pdf", "answer.md"}
    assert (len(sent), sent["answer.md"].read_text()) == (3, "2\n")
    unsent = "[v.mp4 was not sent, because it is over Discord's limit of 20 MB.]"
    assert sent[whole].read_text() == f"{text}\n\n{unsent}"
    assert (len(ran.reply), ran.reply[:1800]) == (2000, text[:1800])
    assert ran.reply.endswith(f"The whole answer is in {whole}.]")


@pytest.mark.parametrize(
    ("name", "link"),
    [
        ("Invoice#12.pdf", "outbox/Invoice#12.pdf"),
        ("Invoice#12.pdf", "outbox/Invoice%2312.pdf#page=2"),
        ("why? because.txt", "outbox/why?%20because.txt"),
        ("up%20to.csv", "outbox/up%20to.csv"),
        ("plan.pdf", "outbox/plan.pdf?download=1"),
        ("Cafe\u0301.pdf", "outbox/Caf\u00e9.pdf"),
        ("Caf\u00e9.pdf", "/spaces/main/outbox/Cafe\u0301.pdf"),
    ],
)
def test_a_link_finds_its_file_however_the_name_is_spelled(tmp_path, name, link):
    outbox, text = Outbox(tmp_path, "/spaces/main"), f"Here is [the file]({link})."
    assert reviewed(text, outbox).verdict.endswith("it does not exist.]")
    (tmp_path / "outbox" / name).touch()
    assert reviewed(text, outbox).verdict == text


@pytest.mark.parametrize(("files", "more"), [(10, ""), (11, "1 more file"), (12, "2 more files")])
def test_every_unsent_file_is_named_or_counted(tmp_path, files, more):
    text = " ".join(f"[a](outbox/Invoice#{number}.pdf)" for number in range(files))
    lines = reviewed(text, Outbox(tmp_path, "/spaces/main")).verdict.split("\n\n")
    assert lines[10] == "[Invoice#9.pdf was not sent, because it does not exist.]"
    assert lines[11:] == ([f"[{more} could not be sent either.]"] if more else [])


def test_the_model_is_told_once_and_sees_what_it_wrote(bot):
    ran = bot.run(Step(MIXED), Step("Backup done!"), MODEL_CHAIN=[FIRST])
    draft, note = ran.requests[1].body["messages"][-2:]
    assert (ran.reply, draft["role"], draft["content"]) == ("Backup done!", "assistant", MIXED)
    assert "NO_REPLY alone" in str(note["content"])
    assert "Removed" not in ran.notices


@pytest.mark.parametrize(
    ("second", "reply", "codes"),
    [
        (Step("NO_REPLY"), "", []),
        (Step(MIXED), "Backup done.", ["reply_no_reply"]),
        (Step(""), "Backup done.", ["standby_reply", "reply_no_reply"]),
        (Step("Down", status=500), "Backup done.", ["standby_reply", "reply_no_reply"]),
        (Step(delay=9999), "Backup done.", ["standby_reply", "reply_no_reply"]),
    ],
)
def test_asking_again_never_costs_the_answer(bot, second, reply, codes):
    ran = simulate(bot, Step(MIXED), second)
    assert (ran.reply, ran.codes, len(ran.notes)) == (reply, codes, 1)


def test_silence_does_not_take_back_an_answer_that_had_another_fault(bot):
    ran = simulate(bot, Step("It is 42. See [this](r.csv)."), Step("NO_REPLY"))
    assert ran.reply.endswith("(r.csv).\n\n[r.csv was not sent, because it does not exist.]")


def test_an_answer_from_before_an_action_is_not_delivered_after_it(bot):
    steps = Step("Nothing is deleted. NO_REPLY"), bash("rm -r x"), Step("No", status=400)
    assert "rejected" in simulate(bot, *steps).error


def test_a_run_at_its_limit_mends_without_asking(bot):
    ran = simulate(bot, Step(MIXED), MAX_RUN_TURNS=1)
    assert (ran.reply, ran.notes) == ("Backup done.", [])


def test_a_runaway_that_comes_twice_goes_to_the_next_model(bot):
    script = by_model(spare=[Step("Spare.")], others=[Step("and so " * 400, ending="length")])
    ran = simulate(bot, script=script, MODEL_CHAIN=[FIRST, SPARE])
    assert (ran.reply, ran.models) == ("Spare.", ["first", "first", "spare"])


def test_commentary_alone_is_not_posted(bot):
    steps = Step(commentary="Let me check."), Step("At seven.", commentary="I have checked.")
    ran = bot.run_on("openai/gpt-5.6-luna", script=in_order(*steps))
    assert (ran.reply, len(ran.requests)) == ("At seven.", 2)
    assert "Removed from the reply: commentary" in ran.notices


def test_a_file_that_cannot_go_is_named_and_the_model_may_mend_that(bot):
    old = bot.write("plan.pdf", "%PDF")
    os.utime(old, (0, 0))
    steps = Step("Here is [the plan](plan.pdf)."), bash("mv plan.pdf outbox/"), Step("Here it is.")
    ran = bot.run(*steps)
    assert (
        "plan.pdf cannot be sent, because it is not in the outbox"
        in ran.requests[1].user_messages[1]
    )
    assert ran.reply == "Here it is."
    sent = (bot.workspace / "outbox/plan.pdf").stat()
    assert sent.st_mtime >= (bot.io / "input.json").stat().st_mtime


def test_if_nothing_changes_the_user_is_told(bot):
    ran = bot.run(bash("mkdir outbox/charts"), Step("Here are the charts."))
    assert ran.reply == "Here are the charts.\n\n[charts was not sent, because it is a folder.]"
    assert (len(ran.requests), "A file was not sent" in ran.notices) == (3, True)


@pytest.mark.parametrize(
    ("command", "links", "obstacles"),
    [
        (
            "touch outbox/a",
            ["outbox/a", "/spaces/main/outbox/a", "sandbox:/spaces/main/outbox/a"],
            {},
        ),
        ("cp notes.md outbox", ["notes.md"], {}),
        ("truncate -s 25M outbox/a; touch outbox/.swap", [], {}),
        (
            "true",
            ["https://a.b/outbox/c", "www.example.com", "/help", "#top", "", "mailto:a@b"],
            {},
        ),
        ("truncate -s 26214401 outbox/a", [], {"a": "large"}),
        ("mkdir outbox/a; touch outbox/a/b", ["outbox/a/b"], {"a": "folder"}),
        ("ln -s ../notes.md outbox/a", [], {"a": "symlink"}),
        ("mkfifo outbox/a", [], {"a": "special"}),
        ("touch outbox/.a", ["outbox/.a"], {".a": "hidden"}),
        (
            "true",
            ["a.pdf", "./b.png", "/no/c.csv"],
            dict.fromkeys(["a.pdf", "b.png", "c.csv"], "missing"),
        ),
        ("true", ["./notes.md"], {"notes.md": "outside"}),
        ("true", ["file:///spaces/main/notes.md"], {"notes.md": "outside"}),
        (
            "true",
            ["outbox/a.pdf", "sandbox:/mnt/data/b.csv"],
            {"a.pdf": "missing", "b.csv": "missing"},
        ),
        ("true", ["outbox/old.txt"], {"old.txt": "old"}),
        ("chmod 600 outbox/old.txt", ["outbox/old.txt"], {"old.txt": "old"}),
        ("sleep 0.02; cp -p outbox/old.txt b; cp -p b outbox/old.txt", ["outbox/old.txt"], {}),
        ("mv outbox other; ln -s other outbox", [], {"outbox": "locked"}),
    ],
)
def test_what_will_not_go_out_is_known(bot, command, links, obstacles):
    bot.write("notes.md", "Notes")
    os.utime(bot.write("outbox/old.txt", "Sent last week"), (0, 0))
    (bot.workspace / "outbox/old-folder").mkdir()
    outbox = Outbox(bot.workspace, "/spaces/main")
    assert os.system(f"cd '{bot.workspace}' && {command}") == 0
    assert outbox.obstacles(links) == obstacles


def test_only_new_files_get_a_new_time_and_no_link_is_followed(bot):
    files = [bot.write(path, "x") for path in ("outbox/old", "moved", "copied", "linked")]
    for file in files:
        os.utime(file, (0, 0))
    outbox = Outbox(bot.workspace, "/spaces/main")
    os.system(f"cd '{bot.workspace}'; mv moved outbox; cp -p copied outbox; ln -s ../linked outbox")
    outbox.obstacles([])
    times = {path.name: path.stat().st_mtime > 0 for path in (bot.workspace / "outbox").iterdir()}
    assert times == {"old": False, "moved": True, "copied": True, "linked": False}


def test_an_image_and_a_reference_are_links_and_code_is_not(bot):
    text = "![a](outbox/a%20b.png) [c][1] [e](outbox/e f.txt) `[d](outbox/d)`\n\n[1]: outbox/c#L1"
    found = reviewed(text, Outbox(bot.workspace, "/spaces/main"))
    assert [complaint.split(" cannot")[0] for complaint in found.complaints] == [
        "The file a b.png",
        "The file c",
        "The file e f.txt",
    ]
