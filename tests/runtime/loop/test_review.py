"""The review before delivery: what is mended, what the model is told, and what stays whole."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_entry.cli.image.scripted import Step, in_order
from agent_entry.runtime.attachments import Outbox
from agent_entry.runtime.loop.failures import Failure
from agent_entry.runtime.loop.review import review
from agent_entry.runtime.pi.events import Response
from agent_entry.runtime.settings import Model
from tests.support.bot import FIRST, SPARE, bash, by_model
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
    ("At seven.\n**User:** And Friday?\n**Assistant:** Six.", "invented_turn", True),
    ("At seven.\nAlice: Thanks!\nAssistant: Any time.", "invented_turn", True),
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
    ("At seven.\n\nUser: And on Friday?\nAssistant: At six.", "invented_turn", True),
    ("At seven.\nUser: Pay again!", "invented_turn", True),
    ("At seven.\nHuman: Thanks a lot!", "invented_turn", True),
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


GOOD = [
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
